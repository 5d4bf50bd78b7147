"""The built-in backends: this project's index and its peers, each behind train, add and search.

All answer as a faiss flat index does: squared L2, best first, padded with id -1. Listing them imports nothing heavy.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import faiss
import numpy as np

from adaptive_index.engine.runtime.mutex import Mutex
from adaptive_index.flat import AdaptiveFlatIndex
from adaptive_index.flat.scans import PADDING
from adaptive_index.flat.swig import real
from adaptive_index.hooks import hookimpl

Answer = tuple[np.ndarray, np.ndarray]
Efforts = Mapping[str, Callable[[np.ndarray, int], Answer]]
_METRIC_NAMES = {getattr(faiss, name): name for name in dir(faiss) if name.startswith("METRIC_")}


@hookimpl
def adaptive_index_backends() -> Mapping[str, Callable[[int, int], Any]]:
    return {
        "adaptive": AdaptiveFlatIndex,
        "faiss-flat": Flat,
        "faiss-panorama": Panorama,
        "sklearn-brute": partial(ScikitLearn, "brute"),
        "sklearn-kd-tree": partial(ScikitLearn, "kd_tree"),
        "sklearn-ball-tree": partial(ScikitLearn, "ball_tree"),
        "paper-scan": _paper_scan,
        "faiss-hnsw": Hnsw,
        "faiss-lsh": Lsh,
        "faiss-pq-fastscan": PqFastScan,
    }


def _require(backend: str, metric: int, *served: int) -> None:
    if metric not in served:
        offered = ", ".join(_METRIC_NAMES[known] for known in served)
        raise ValueError(f"{backend} cannot serve {_METRIC_NAMES.get(metric, f'metric {metric}')}, only {offered}")


def _paper_scan(d: int, metric: int) -> Any:
    from adaptive_index.harness.paper.scan import PaperScan

    return PaperScan(d, metric)


class Flat(real.IndexFlat):
    """faiss's flat index, with its matrix product for every batch that gains from it.

    Left alone, faiss takes that path only from 128,000 query coordinates on, and scans smaller batches several
    times more slowly than it can.
    """

    _SMALLEST_BATCH = 20
    _threshold_lock = Mutex()  # the threshold is one variable for the whole process

    def search(self, x: Any, k: int, **options: Any) -> Answer:
        return self._at_its_best(super().search, x, k, **options)

    def range_search(self, x: Any, thresh: float, **options: Any) -> Any:
        return self._at_its_best(super().range_search, x, thresh, **options)

    def _at_its_best(self, method: Callable[..., Any], x: Any, limit: float, **options: Any) -> Any:
        if len(x) < self._SMALLEST_BATCH:
            return method(x, limit, **options)

        def with_no_threshold() -> Any:
            usual = faiss.cvar.distance_compute_blas_threshold
            try:
                faiss.cvar.distance_compute_blas_threshold = 0
                return method(x, limit, **options)
            finally:
                faiss.cvar.distance_compute_blas_threshold = usual

        return self._threshold_lock.hold(with_no_threshold)


class Panorama:
    """faiss's pruning flat index behind PCA, with levels of the width that measured fastest.

    The PCA is numpy's, because faiss's always centres, which would change inner products.
    """

    _BATCH = 1024
    _SAMPLE = 20_000

    def __init__(self, d: int, metric: int) -> None:
        _require("faiss-panorama", metric, faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT)
        self._centred = metric == faiss.METRIC_L2
        name = "IndexFlatL2Panorama" if self._centred else "IndexFlatIPPanorama"
        if not hasattr(faiss, name):
            raise ValueError(f"faiss-panorama needs {name}, which faiss {faiss.__version__} lacks")
        self._index = getattr(faiss, name)(d, max(1, d // (16 if d <= 256 else 32)), self._BATCH)
        self._mean, self._rotation = np.zeros(d, np.float32), np.eye(d, dtype=np.float32)

    def train(self, x: np.ndarray) -> None:
        if self._index.ntotal or not len(x):  # the rows already added stay in the old basis
            return
        sample = np.array(x[:: len(x) // self._SAMPLE + 1], np.float64)
        if self._centred:
            self._mean = sample.mean(axis=0).astype(np.float32)
            sample -= self._mean
        self._rotation = np.ascontiguousarray(np.linalg.eigh(sample.T @ sample)[1][:, ::-1], np.float32)

    def add(self, x: np.ndarray) -> None:
        self._index.add((x - self._mean) @ self._rotation)

    def search(self, x: np.ndarray, k: int) -> Answer:
        if k > self._BATCH:
            raise ValueError(f"faiss-panorama cannot serve k above {self._BATCH}, got {k}")
        return self._index.search((x - self._mean) @ self._rotation, k)


class ScikitLearn:
    """scikit-learn's NearestNeighbors with one of its algorithms, fitted by `prepare` or by the first search."""

    def __init__(self, algorithm: str, d: int, metric: int) -> None:
        squares_itself = algorithm == "brute"
        measures = {
            faiss.METRIC_L2: "sqeuclidean" if squares_itself else "euclidean",
            faiss.METRIC_L1: "manhattan",
            faiss.METRIC_Linf: "chebyshev",
        }
        _require(f"sklearn-{algorithm.replace('_', '-')}", metric, *measures)
        from sklearn.neighbors import NearestNeighbors

        self._model = NearestNeighbors(algorithm=algorithm, metric=measures[metric])
        self._power = 2 if measures[metric] == "euclidean" else 1
        self._parts, self._rows, self._fitted_rows = [np.empty((0, d), np.float32)], 0, 0

    def train(self, x: np.ndarray) -> None:
        """There is nothing to learn before the rows arrive."""

    def add(self, x: np.ndarray) -> None:
        self._parts.append(np.array(x, np.float32))
        self._rows += len(x)

    def prepare(self) -> None:
        if self._fitted_rows < self._rows:
            self._parts = [np.concatenate(self._parts)]
            self._model.fit(self._parts[0])
            self._fitted_rows = self._rows

    def search(self, x: np.ndarray, k: int) -> Answer:
        self.prepare()
        distances, ids = np.full((len(x), k), PADDING), np.full((len(x), k), -1)
        if (found := min(k, self._rows)) and len(x):
            # The trees share out queries with joblib, which knows nothing of OpenMP's limit.
            self._model.n_jobs = min(faiss.omp_get_max_threads(), len(x))
            nearest, ids[:, :found] = self._model.kneighbors(np.asarray(x, np.float32), found)
            distances[:, :found] = nearest**self._power
        return distances, ids


class Hnsw:
    """faiss's graph index, with a beam wide enough for high recall."""

    approximate = True

    def __init__(self, d: int, metric: int) -> None:
        _require("faiss-hnsw", metric, faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT)
        self._index = faiss.IndexHNSWFlat(d, 32, metric)
        self.train, self.add = self._index.train, self._index.add

    def search(self, x: np.ndarray, k: int) -> Answer:
        return self._search(max(64, 2 * k), x, k)

    def efforts(self, k: int) -> Efforts:
        beams = [max(k, 8) << doublings for doublings in range(7)]
        return {f"efSearch={beam}": partial(self._search, beam) for beam in beams}

    def _search(self, beam: int, x: np.ndarray, k: int) -> Answer:
        self._index.hnsw.efSearch = beam
        return self._index.search(x, k)


class _Reranked:
    """Compressed codes pick `k_factor` times k candidates, which are scored again in float32."""

    approximate = True

    def __init__(self, codes: faiss.Index, usual_factor: int) -> None:
        self._index, self._usual_factor = faiss.IndexRefineFlat(codes), usual_factor

    def train(self, x: np.ndarray) -> None:
        self._index.train(x)

    def add(self, x: np.ndarray) -> None:
        self._index.add(x)

    def search(self, x: np.ndarray, k: int) -> Answer:
        return self._search(self._usual_factor, x, k)

    def efforts(self, k: int) -> Efforts:
        return {f"k_factor={factor}": partial(self._search, factor) for factor in (1, 2, 4, 8, 16, 32, 64, 128)}

    def _search(self, factor: int, x: np.ndarray, k: int) -> Answer:
        self._index.k_factor = factor
        return self._index.search(x, k)


class Lsh(_Reranked):
    """faiss's binary codes of random projections."""

    def __init__(self, d: int, metric: int) -> None:
        _require("faiss-lsh", metric, faiss.METRIC_L2)
        super().__init__(faiss.IndexLSH(d, 512, True, True), 32)  # rotated, with learnt thresholds


class PqFastScan(_Reranked):
    """faiss's product quantiser with 4 bits for each pair of columns, whose look-up tables stay in registers."""

    _BITS = 4

    def __init__(self, d: int, metric: int) -> None:
        _require("faiss-pq-fastscan", metric, faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT)
        width = d + d % 2
        codes: Any = faiss.IndexPQFastScan(width, width // 2, self._BITS, metric)
        codes.pq.cp.min_points_per_centroid = 1  # or few rows print a warning for each pair of columns
        if width > d:
            codes = faiss.IndexPreTransform(faiss.RemapDimensionsTransform(d, width), codes)  # adds a column of zeros
        super().__init__(codes, 8)

    def train(self, x: np.ndarray) -> None:
        centroids = 2**self._BITS  # k-means needs a row for each
        super().train(np.resize(x, (centroids, x.shape[1])) if len(x) < centroids else x)
