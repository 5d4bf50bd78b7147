"""The flat index."""

from abc import ABCMeta
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Ordering
from adaptive_index.flat import swig
from adaptive_index.flat.base import FLOAT32, IndexBase, plain_field, reading_method, require_float32, shape_field
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import as_ids, as_integer, as_vectors
from adaptive_index.flat.selectors import selector_for
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.store import Store

INT32_MAX = 2**31 - 1


class AdaptiveFlatIndex(IndexBase, faiss.IndexFlat):
    """An exact flat index with faiss's interface. It is a `faiss.IndexFlat`, and faiss holds its rows.

    Args:
        d: The length of a vector.
        metric: A faiss metric number. L2 and inner product are pruned, and the others are scanned in full.
        ordering: Which columns to read first: a name from `orderings()`, or an object with `fit` and `scores`.
        rotation: "pca", None, or "auto" for PCA only where it pays.
        auto_prepare: Whether searches build the fast layout once it pays. If false, only `prepare` does.
    """

    def __init__(
        self,
        d: int,
        metric: int = faiss.METRIC_L2,
        ordering: str | Ordering | type[Ordering] = "adaptive",
        rotation: str | None = "auto",
        auto_prepare: bool = True,
    ) -> None:
        native = self._new_native(as_integer(d, "d", 0, INT32_MAX), as_integer(metric, "metric", 0, INT32_MAX))
        self._bind(native, Settings(ordering, rotation, auto_prepare))

    @staticmethod
    def _new_native(d: int, metric: int) -> swig.Native:
        # faiss merges only indexes of one C++ class, and these are the ones that most code makes.
        if metric == faiss.METRIC_L2:
            return faiss.IndexFlatL2(d)
        return faiss.IndexFlatIP(d) if metric == faiss.METRIC_INNER_PRODUCT else faiss.IndexFlat(d, metric)

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        self._native, self._store = native, Store(native, settings)

    code_size = shape_field("code_size")
    compute_distance_subset = reading_method("compute_distance_subset")

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append a float32 copy of the rows of `x`. Their ids go on from `ntotal`."""
        if numeric_type != FLOAT32:
            require_float32(numeric_type)
        native = self._native
        rows = as_vectors(x, native.d)
        self._store.change(native.add_c, len(rows), faiss.swig_ptr(rows))

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike, numeric_type: int = FLOAT32) -> None:
        raise RuntimeError("add_with_ids not implemented for this type of index; wrap it in an IndexIDMap")

    def add_sa_codes(self, codes: np.ndarray, ids: np.ndarray | None = None) -> None:
        """Append rows given as their float32 bytes. `ids` is ignored, as in faiss."""
        self._store.change(self._native.add_sa_codes, codes, ids)

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        """Return a copy of one row."""
        # Before 1.16.1, faiss reads outside its rows for a negative key.
        if not 0 <= key < self.ntotal:
            raise RuntimeError(f"there is no row {key} in an index of {self.ntotal} rows")
        return super().reconstruct(key, x)

    def permute_entries(self, perm: ArrayLike) -> None:
        """Make row i what row `perm[i]` was."""
        self._store.lock.write(self._permute, perm)

    def _permute(self, perm: ArrayLike) -> None:
        sources = as_ids(perm, "perm", self.ntotal)
        outside = sources[(sources < 0) | (sources >= len(sources))]
        if len(outside):
            raise InputError(f"perm holds {outside[0]}, but the index has {len(sources)} rows")
        self._store.forget_layout()
        self._store.change(self._native.permute_entries_c, faiss.swig_ptr(sources))

    def _remove_natively(self, removed: np.ndarray) -> None:
        self._native.remove_ids_c(selector_for(removed))

    def _append_from(self, other: swig.Native, add_id: int) -> None:
        if add_id:
            raise RuntimeError(f"a flat index numbers its own rows, so add_id must be 0, not {add_id}")
        AdaptiveFlatIndex.add(self, swig.rows_view(other))


class StandIn(ABCMeta):
    """Makes a class that replaces one of faiss's count faiss's own instances as its own.

    It derives from ABCMeta only so that a user's subclass can have an abstract base too, as one of faiss's can.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        # A user's subclass has no `_replaces` of its own, and gets the usual rule.
        return type.__subclasscheck__(vars(cls).get("_replaces", cls), subclass)


class IndexFlat(AdaptiveFlatIndex, metaclass=StandIn):
    """`AdaptiveFlatIndex` in place of `faiss.IndexFlat`."""

    _replaces: type = faiss.IndexFlat

    def __init__(self, d: int = 0, metric: int = faiss.METRIC_L2) -> None:
        super().__init__(d, metric)

    @staticmethod
    def _new_native(d: int, metric: int) -> swig.Native:
        return faiss.IndexFlat(d, metric)


class IndexFlatL2(AdaptiveFlatIndex, faiss.IndexFlatL2, metaclass=StandIn):
    """`AdaptiveFlatIndex` in place of `faiss.IndexFlatL2`."""

    _replaces: type = faiss.IndexFlatL2

    def __init__(self, d: int = 0) -> None:
        super().__init__(d, faiss.METRIC_L2)

    cached_l2norms = plain_field("cached_l2norms")
    sync_l2norms = reading_method("sync_l2norms")
    clear_l2norms = reading_method("clear_l2norms")


class IndexFlatIP(AdaptiveFlatIndex, faiss.IndexFlatIP, metaclass=StandIn):
    """`AdaptiveFlatIndex` in place of `faiss.IndexFlatIP`."""

    _replaces: type = faiss.IndexFlatIP

    def __init__(self, d: int = 0) -> None:
        super().__init__(d, faiss.METRIC_INNER_PRODUCT)


def flat_around(native: swig.Native, settings: Settings) -> AdaptiveFlatIndex:
    """Return our index of the class that matches a native's."""
    (kind,) = (kind for kind in (IndexFlat, IndexFlatL2, IndexFlatIP) if kind._replaces is type(native))
    return kind._around(native, settings)
