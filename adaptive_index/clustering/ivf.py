"""IVF indexes that are trained and filled through our k-means and our search. In all else they are faiss's."""

from typing import Any

import faiss
from numpy.typing import ArrayLike

from adaptive_index.clustering.kmeans import cluster_into, exact_metric
from adaptive_index.engine import Engine
from adaptive_index.flat import swig
from adaptive_index.flat.base import FLOAT32
from adaptive_index.flat.ids import as_ids
from adaptive_index.flat.inputs import as_table, as_vectors
from adaptive_index.flat.openmp import with_safe_openmp
from adaptive_index.flat.stand_in import StandIn
from adaptive_index.hooks import ordering_source

_ROWS_AT_ONCE, _ENCODER_SEED = 2**16, 1234  # as in faiss


class _EqualToOriginal(StandIn):
    """Makes our class equal to the one that it replaces. `faiss.contrib` compares IVF classes with `==`."""

    def _original(cls) -> type:
        return vars(cls).get("_replaces", cls)

    def __eq__(cls, other: object) -> bool:
        return cls._original() is (other._original() if isinstance(other, _EqualToOriginal) else other)

    def __hash__(cls) -> int:
        return type.__hash__(cls._original())


class _BuiltExactly:
    """Mixed in ahead of a class whose `add_core` is known to do what its `add` does. A fast-scan index's does not."""

    _replaces: Any

    def train(self: Any, x: ArrayLike, *arguments: Any, **options: Any) -> None:
        """Train on the rows of `x`, of shape (n, d), as faiss does. A flat quantizer gets exact k-means."""
        quantizer = swig.real.downcast_index(self.quantizer)
        is_usual = not (self.clustering_index or ord(self.quantizer_trains_alone) or arguments or options)
        if not is_usual or getattr(self.cp, "use_super_kmeans", False) or exact_metric(quantizer) is None:
            return super().train(x, *arguments, **options)  # type: ignore[misc]
        table = as_table(x, self.d)
        if quantizer.ntotal != self.nlist:
            if self.verbose:
                print(f"Training level-1 quantizer on {len(table)} vectors in {self.d}D", flush=True)
            cluster_into(quantizer, table, self.nlist, self.cp)
        self._train_encoder(table)

    def _train_encoder(self: Any, table: Any) -> None:
        """Only the sample that faiss would draw is converted."""
        from adaptive_index.clustering.training import permutation  # as in `cluster_into`

        is_sampled = 0 < (most := self.train_encoder_num_vectors()) < len(table)
        vectors = as_vectors(table[permutation(len(table), _ENCODER_SEED)[:most]] if is_sampled else table, self.d)
        with_safe_openmp(self.train_c, len(vectors), faiss.swig_ptr(vectors))

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Add the rows of `x`, of shape (n, d), each to the list of its exact nearest centroid."""
        if numeric_type != FLOAT32 or not self._add(x, None):
            super().add(x, *[numeric_type][: numeric_type != FLOAT32])  # type: ignore[misc]

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """`add`, with one int64 id for each row."""
        if numeric_type != FLOAT32 or not self._add(x, as_ids(ids, "ids")):
            super().add_with_ids(x, ids, *[numeric_type][: numeric_type != FLOAT32])  # type: ignore[misc]

    def _add(self: Any, x: ArrayLike, ids: ArrayLike | None) -> bool:
        """Return False, having done nothing, if it is left to faiss."""
        quantizer = swig.real.downcast_index(self.quantizer)
        metric = exact_metric(quantizer)
        if metric is None or not self.is_trained or (quantizer.ntotal, quantizer.d) != (self.nlist, self.d):
            return False
        table = as_table(x, self.d)
        ids = None if ids is None else as_ids(ids, "ids", len(table))
        engine, centroids = Engine(self.d, metric, ordering_source("adaptive")), swig.rows_view(quantizer)
        try:
            for start in range(0, len(table), _ROWS_AT_ONCE):
                rows = as_vectors(table[start : start + _ROWS_AT_ONCE], self.d)
                lists = engine.search(centroids, rows, 1, faiss.omp_get_max_threads(), rounded=True)[1]
                own = None if ids is None else faiss.swig_ptr(ids[start:])
                with_safe_openmp(self.add_core, len(rows), faiss.swig_ptr(rows), own, faiss.swig_ptr(lists))
        finally:
            engine.preparer.cancel()  # a build in the background must not outlast the view of the centroids
        return True

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """A pickle names faiss's class, and so loads without this package. A user's subclass keeps its own."""
        return object.__new__, (type(self)._original(),), self.__getstate__()


class IndexIVFFlat(_BuiltExactly, faiss.IndexIVFFlat, metaclass=_EqualToOriginal):
    """`faiss.IndexIVFFlat`, whose `train`, `add` and `add_with_ids` are exact and ours over a flat quantizer."""

    _replaces = faiss.IndexIVFFlat

    def _train_encoder(self, table: Any) -> None:
        self.is_trained = True  # it stores the rows as they are


class IndexIVFScalarQuantizer(_BuiltExactly, faiss.IndexIVFScalarQuantizer, metaclass=_EqualToOriginal):
    """`faiss.IndexIVFScalarQuantizer`, whose `train`, `add` and `add_with_ids` are exact over a flat quantizer."""

    _replaces = faiss.IndexIVFScalarQuantizer


class IndexIVFPQ(_BuiltExactly, faiss.IndexIVFPQ, metaclass=_EqualToOriginal):
    """`faiss.IndexIVFPQ`, whose `train`, `add` and `add_with_ids` are exact over a flat quantizer."""

    _replaces = faiss.IndexIVFPQ


def adopted_if_ivf(index: Any) -> Any:
    """Give one of those three of faiss's indexes our class. Nobody else may refer to it."""
    for ours in (IndexIVFFlat, IndexIVFScalarQuantizer, IndexIVFPQ):
        if type(index) is ours._replaces:
            index.__class__ = ours
    return index
