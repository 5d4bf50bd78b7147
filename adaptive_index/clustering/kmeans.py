"""The classes that replace faiss's `Kmeans` and `Clustering`."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Metric
from adaptive_index.flat import swig
from adaptive_index.flat.base import is_ours, native_of
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.index import AdaptiveFlatIndex, IndexFlatIP, IndexFlatL2
from adaptive_index.flat.inputs import as_table, as_vectors, converted
from adaptive_index.flat.scans import KINDS
from adaptive_index.flat.stand_in import StandIn


def exact_metric(index: Any) -> Metric | None:
    """Return the metric of a flat float32 index, ours or faiss's, that the engine can search. Otherwise None."""
    native: Any = native_of(index) if isinstance(index, faiss.Index) else None
    if type(native) in swig.NATIVE_FLOAT32 and native.metric_type in KINDS and native.d > 0:
        return Metric(KINDS[native.metric_type], native.metric_arg)
    return None


def cluster_into(
    index: Any, x: ArrayLike, k: int, settings: Any, weights: ArrayLike | None = None, given: ArrayLike | None = None
) -> tuple[np.ndarray, list[Any]]:
    """Return the centroids and the statistics, and leave the centroids in `index`, which has an `exact_metric`."""
    from adaptive_index.clustering.training import train  # here, so that a program which only searches starts sooner

    table, metric = as_table(x, index.d), exact_metric(index)
    assert metric
    shares = None if weights is None else converted(weights, np.float32, "weights")
    if shares is not None and shares.shape != (len(table),):
        raise InputError(f"weights must have one number for each of the {len(table)} rows, not {shares.shape}")
    first = np.empty((0, index.d), np.float32) if given is None else as_vectors(given, index.d, "init_centroids")
    centroids, statistics = train(table, k, settings, metric, shares, first)
    flat = AdaptiveFlatIndex if is_ours(index) else swig.real.IndexFlat  # faiss's C++ calls no override either
    flat.reset(index)
    flat.add(index, centroids)
    return centroids, statistics


class Clustering(faiss.Clustering, metaclass=StandIn):
    """`faiss.Clustering`, whose `train` is exact and ours if it is given a flat float32 index.

    Args:
        *arguments: As in faiss: `d`, `k` and perhaps a `ClusteringParameters`.
    """

    _replaces: type = faiss.Clustering

    def train(self, x: ArrayLike, index: faiss.Index, weights: ArrayLike | None = None) -> None:
        """Cluster the rows of `x`, of shape (n, d). The centroids are left in `centroids` and in `index`.

        Raises:
            InputError: An argument has the wrong shape or type.
            RuntimeError: There are fewer rows than clusters, or a value is not finite.
        """
        if exact_metric(index) is None or index.d != self.d or self.centroids.size() % self.d:
            return super().train(x, index, weights)
        given = faiss.vector_to_array(self.centroids).reshape(-1, self.d)
        centroids, statistics = cluster_into(index, x, self.k, self, weights, given)
        faiss.copy_array_to_vector(centroids.ravel(), self.centroids)
        for each in statistics:
            entry = faiss.ClusteringIterationStats()
            for name, value in each._asdict().items():
                setattr(entry, name, value)
            self.iteration_stats.push_back(entry)  # type: ignore[attr-defined]


class Kmeans(faiss.Kmeans, metaclass=StandIn):
    """`faiss.Kmeans`, with exact assignments. On a GPU, or with `progressive_dim_steps`, faiss does the work.

    Args:
        d: The length of a vector.
        k: The number of centroids.
        **kwargs: As in faiss, such as `niter`, `nredo`, `seed`, `spherical` and `verbose`.

    Attributes:
        centroids: After `train`, float32 of shape (k, d).
        index: Our flat index, which holds them.
        obj: The objective of each iteration.
        iteration_stats: A dictionary for each iteration, as in faiss.
    """

    _replaces: type = faiss.Kmeans

    def _is_ours(self) -> bool:
        return type(self.cp) is faiss.ClusteringParameters and not self.gpu

    def set_index(self) -> None:
        """Make an empty `index` that suits the settings."""
        if self._is_ours():
            self.index = (IndexFlatIP if self.cp.spherical else IndexFlatL2)(self.d)
        else:
            super().set_index()

    def train(self, x: ArrayLike, weights: ArrayLike | None = None, init_centroids: ArrayLike | None = None) -> float:
        """Cluster the rows of `x`, of shape (n, d), and return the last objective.

        Args:
            x: Rows of float16 or bytes, as in a memmap, are read where they lie.
            weights: One for each row, in the means.
            init_centroids: The first starting centroids, of shape (m, d).

        Raises:
            InputError: An argument has the wrong shape or type.
            RuntimeError: There are fewer rows than clusters, or a value is not finite.
        """
        if not self._is_ours() or exact_metric(self.index) is None or self.index.d != self.d:
            return super().train(x, weights, init_centroids)  # type: ignore[arg-type]
        self.centroids, statistics = cluster_into(self.index, x, self.k, self.cp, weights, init_centroids)
        self.iteration_stats = [each._asdict() for each in statistics]
        self.obj = np.array([each.obj for each in statistics])
        return self.obj[-1] if len(statistics) else 0.0
