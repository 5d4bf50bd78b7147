"""The `annoy` backend: a forest of random projection trees, answering in faiss's convention."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import faiss
import numpy as np
from annoy import AnnoyIndex

from adaptive_index import hookimpl

TREES = 32
CANDIDATES_PER_NEIGHBOUR = 256


class Annoy:
    approximate = True

    def __init__(self, d: int, metric: int) -> None:
        measures = {faiss.METRIC_L2: "euclidean", faiss.METRIC_INNER_PRODUCT: "dot", faiss.METRIC_L1: "manhattan"}
        if metric not in measures:
            raise ValueError("annoy serves only METRIC_L2, METRIC_INNER_PRODUCT and METRIC_L1")
        self._forest = AnnoyIndex(d, measures[metric])
        self._power = 2 if metric == faiss.METRIC_L2 else 1
        self._padding = np.finfo(np.float32).max * (-1 if metric == faiss.METRIC_INNER_PRODUCT else 1)

    def train(self, x: np.ndarray) -> None:
        """Do nothing: the trees are grown on the stored rows."""

    def add(self, x: np.ndarray) -> None:
        self._forest.unbuild()  # a built forest takes no more rows
        for row_id, row in enumerate(x, self._forest.get_n_items()):
            self._forest.add_item(row_id, row.tolist())

    def prepare(self) -> None:
        if self._forest.get_n_items() and not self._forest.get_n_trees():
            self._forest.build(TREES, n_jobs=faiss.omp_get_max_threads())

    def search(self, x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._search(CANDIDATES_PER_NEIGHBOUR * k, x, k)

    def efforts(self, k: int) -> Mapping[str, Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]]:
        return {f"search_k={factor * k}": partial(self._search, factor * k) for factor in (16, 64, 256, 1024, 4096)}

    def _search(self, candidates: int, x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        self.prepare()
        distances, ids = np.full((len(x), k), self._padding), np.full((len(x), k), -1)

        def answer(i: int) -> None:
            found, scores = self._forest.get_nns_by_vector(x[i].tolist(), k, candidates, True)
            ids[i, : len(found)], distances[i, : len(found)] = found, np.power(scores, self._power)

        threads = min(faiss.omp_get_max_threads(), len(x))
        if threads <= 1:
            list(map(answer, range(len(x))))
        else:
            with ThreadPoolExecutor(threads) as pool:  # Annoy releases the GIL
                list(pool.map(answer, range(len(x))))
        return distances, ids


@hookimpl
def adaptive_index_backends() -> Mapping[str, Callable[[int, int], Annoy]]:
    return {"annoy": Annoy}
