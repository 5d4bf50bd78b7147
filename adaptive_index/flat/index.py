"""The flat index."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Ordering
from adaptive_index.flat import hand_over, swig
from adaptive_index.flat.base import FLOAT32, IndexBase, require_float32
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.fields import plain_field, reading_method, shape_field
from adaptive_index.flat.inputs import as_ids, as_integer, as_vectors, refuse_booleans
from adaptive_index.flat.selectors import selector_for
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.stand_in import StandIn
from adaptive_index.flat.store import Store

INT32_MAX = 2**31 - 1


class AdaptiveFlatIndex(IndexBase, faiss.IndexFlat):
    """An exact flat index with faiss's interface. It is a `faiss.IndexFlat`, and faiss holds its rows.

    Call `add` to store vectors, which are called rows, and `search` to find the nearest ones. A new index reads every
    row. It gets faster once it is prepared: it then has a layout, a compact copy of the rows with which it prunes
    (rules out) most of them unread. The last three arguments affect speed, never answers.

    Args:
        d: The length of a vector.
        metric: A faiss metric number. L2 (squared), inner product and L1 are pruned, and the others are not.
        ordering: Which columns to read first: a name from `orderings()`, or an object with `fit` and `scores`.
        rotation: "pca" to rotate the layout to its principal components, None not to, or "auto" where it pays.
        auto_prepare: Whether searches start building the fast layout once it pays. If false, only `prepare` does.

    Attributes:
        d: The length of a vector.
        ntotal: The number of rows.
        metric_type: The metric.
        metric_arg: The exponent of `METRIC_Lp`, which you assign.

    Raises:
        InputError: `d`, `metric` or `rotation` is not valid.
        ValueError: No installed plugin offers the ordering.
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
            return swig.real.IndexFlatL2(d)
        return swig.real.IndexFlatIP(d) if metric == faiss.METRIC_INNER_PRODUCT else swig.real.IndexFlat(d, metric)

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        self._native, self._store = native, Store(native, settings)

    code_size = shape_field("code_size")
    codes = shape_field("codes").getter(lambda self: hand_over.watched(self._native.codes, self._store.hand_over))

    _reconstruct = reading_method("reconstruct")
    reconstruct_n = reading_method("reconstruct_n")
    compute_distance_subset = reading_method("compute_distance_subset")

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append a float32 copy of the rows of `x`, of shape (n, d). Their ids go on from `ntotal`.

        Raises:
            InputError: `x` has the wrong shape or type.
            MemoryError: There is no room for the rows. The index is as it was.
        """
        if numeric_type != FLOAT32:
            require_float32(numeric_type)
        native = self._native
        rows = as_vectors(x, native.d)
        self._store.change(native.add_c, len(rows), faiss.swig_ptr(rows))

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Raise RuntimeError, as faiss does: only an id map takes ids."""
        raise RuntimeError("add_with_ids not implemented for this type of index; wrap it in an IndexIDMap")

    def add_sa_codes(self, codes: np.ndarray, ids: np.ndarray | None = None) -> None:
        """Append rows given as their float32 bytes. `ids` is ignored, as in faiss."""
        self._store.change(self._native.add_sa_codes, codes, ids)

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        """Return a copy of row number `key`, in the array `x` if given. Raise RuntimeError if there is no such row."""
        refuse_booleans(key, "key")
        # Before 1.16.1, faiss reads outside its rows for a negative key.
        if not 0 <= key < self.ntotal:
            raise RuntimeError(f"there is no row {key} in an index of {self.ntotal} rows")
        return self._reconstruct(key, x)

    def permute_entries(self, perm: ArrayLike) -> None:
        """Make row i what row `perm[i]` was. The index must then be prepared again."""
        self._store.lock.write(self._permute, perm)

    def _permute(self, perm: ArrayLike) -> None:
        sources = as_ids(perm, "perm", self.ntotal)
        outside = sources[(sources < 0) | (sources >= len(sources))]
        if len(outside):
            raise InputError(f"perm holds {outside[0]}, but the index has {len(sources)} rows")
        self._store.change(self._store.reorder, lambda: self._native.permute_entries_c(faiss.swig_ptr(sources)))

    def _extend(self, rows: np.ndarray, ids: np.ndarray | None) -> None:
        self._native.add_c(len(rows), faiss.swig_ptr(rows))

    def _truncate(self, count: int) -> None:
        native = self._native
        if native.ntotal > count:
            native.ntotal = count
            swig.truncate(native.codes, count * native.code_size)

    def _removal(self, kept: np.ndarray) -> Callable[[], None]:
        native, count, selector = self._native, self._native.ntotal, selector_for(~kept)

        def remove() -> None:
            if native.ntotal == count:
                native.remove_ids_c(selector)

        return remove


class IndexFlat(AdaptiveFlatIndex, metaclass=StandIn):
    """An `AdaptiveFlatIndex` for vectors of length `d` under any faiss metric, in place of `faiss.IndexFlat`."""

    _replaces: type = faiss.IndexFlat

    def __init__(self, d: int = 0, metric: int = faiss.METRIC_L2) -> None:
        super().__init__(d, metric)

    @staticmethod
    def _new_native(d: int, metric: int) -> swig.Native:
        return swig.real.IndexFlat(d, metric)


class IndexFlatL2(AdaptiveFlatIndex, faiss.IndexFlatL2, metaclass=StandIn):
    """An `AdaptiveFlatIndex` for vectors of length `d` under squared L2, in place of `faiss.IndexFlatL2`."""

    _replaces: type = faiss.IndexFlatL2

    def __init__(self, d: int = 0) -> None:
        super().__init__(d, faiss.METRIC_L2)

    cached_l2norms = plain_field("cached_l2norms")
    sync_l2norms = reading_method("sync_l2norms")
    clear_l2norms = reading_method("clear_l2norms")


class IndexFlatIP(AdaptiveFlatIndex, faiss.IndexFlatIP, metaclass=StandIn):
    """An `AdaptiveFlatIndex` for vectors of length `d` under inner product, in place of `faiss.IndexFlatIP`."""

    _replaces: type = faiss.IndexFlatIP

    def __init__(self, d: int = 0) -> None:
        super().__init__(d, faiss.METRIC_INNER_PRODUCT)
