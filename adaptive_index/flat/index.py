"""The flat index of float32 rows, and the way to ask for another type."""

from typing import Any

import faiss
from numpy.typing import ArrayLike, DTypeLike

from adaptive_index.engine import Ordering
from adaptive_index.flat import stored_types, swig
from adaptive_index.flat.base import FLOAT32, is_ours, require_float32
from adaptive_index.flat.encoding import as_float32_rows
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.fields import plain_field, reading_method
from adaptive_index.flat.flat_base import FlatBase
from adaptive_index.flat.inputs import INT32_MAX, as_integer
from adaptive_index.flat.scalar_quantizer import IndexScalarQuantizer
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.stand_in import StandIn


class _OfAnyStoredType(StandIn):
    """Makes our scalar quantizers count as `AdaptiveFlatIndex`. They cannot inherit from it, as it is an IndexFlat."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if cls is AdaptiveFlatIndex:
            return isinstance(instance, FlatBase) and is_ours(instance)
        return super().__instancecheck__(instance)


class AdaptiveFlatIndex(FlatBase, faiss.IndexFlat, metaclass=_OfAnyStoredType):
    """An exact flat index with faiss's interface. It is a `faiss.IndexFlat`.

    Call `add` to store vectors, which are called rows, and `search` to find the nearest ones. A new index reads every
    row. It gets faster once it is prepared: it then has a layout, a compact copy of the rows with which it prunes
    (rules out) most of them unread. `ordering`, `rotation` and `auto_prepare` affect speed, never answers.

    Args:
        d: The length of a vector.
        metric: A faiss metric number. L2 (squared), inner product and L1 are pruned, and the others are not.
        ordering: Which columns to read first: a name from `orderings()`, or an object with `fit` and `scores`.
        rotation: "pca" to rotate the layout to its principal components, None not to, or "auto" where it pays. Under
            L1 it is never rotated.
        auto_prepare: Whether searches start building the fast layout once it pays. If false, only `prepare` does.
        dtype: The type in which rows are stored: "float32", "float16", "bfloat16", "uint8" or "int8", by name or as a
            numpy type. With any but the first, the index is the swap's `IndexScalarQuantizer`, and so not a
            `faiss.IndexFlat`. A subclass that wants such a type must derive from that class.

    Attributes:
        d: The length of a vector.
        ntotal: The number of rows.
        metric_type: The metric.
        metric_arg: The exponent of `METRIC_Lp`, which you assign.

    Raises:
        InputError: `d`, `metric`, `rotation` or `dtype` is not valid.
        ValueError: No installed plugin offers the ordering.
    """

    def __init__(
        self,
        d: int,
        metric: int = faiss.METRIC_L2,
        ordering: str | Ordering | type[Ordering] = "adaptive",
        rotation: str | None = "auto",
        auto_prepare: bool = True,
        *,
        dtype: DTypeLike = "float32",
    ) -> None:
        d, metric = as_integer(d, "d", 0, INT32_MAX), as_integer(metric, "metric", 0, INT32_MAX)
        stored, settings = stored_types.named(dtype), Settings.of(ordering, rotation, auto_prepare)
        if stored is stored_types.FULL:
            self._bind(self._new_native(d, metric), settings)
        elif type(self) is AdaptiveFlatIndex:
            # faiss and its clients go by the class to know what the codes mean.
            self.__class__ = IndexScalarQuantizer  # type: ignore[assignment]
            self._bind(swig.real.IndexScalarQuantizer(d, stored.qtype, metric), settings)
        else:
            raise InputError(f"to store {stored.name}, a subclass must derive from the swap's IndexScalarQuantizer")

    @staticmethod
    def _new_native(d: int, metric: int) -> swig.Native:
        # faiss merges only indexes of one C++ class, and these are the ones that most code makes.
        if metric == faiss.METRIC_L2:
            return swig.real.IndexFlatL2(d)
        return swig.real.IndexFlatIP(d) if metric == faiss.METRIC_INNER_PRODUCT else swig.real.IndexFlat(d, metric)

    compute_distance_subset = reading_method("compute_distance_subset")

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append a float32 copy of the rows of `x`, of shape (n, d). Their ids go on from `ntotal`.

        Raises:
            InputError: `x` has the wrong shape or type, or a value or a row that float32 cannot hold.
            MemoryError: There is no room for the rows. The index is as it was.
        """
        if numeric_type != FLOAT32:
            require_float32(numeric_type)
        self._store.change_rows(self._store.append, as_float32_rows(x, self._input_d()))


class IndexFlat(AdaptiveFlatIndex):
    """An `AdaptiveFlatIndex` for vectors of length `d` under any faiss metric, in place of `faiss.IndexFlat`."""

    _replaces: type = faiss.IndexFlat

    def __init__(self, d: int = 0, metric: int = faiss.METRIC_L2) -> None:
        super().__init__(d, metric)

    @staticmethod
    def _new_native(d: int, metric: int) -> swig.Native:
        return swig.real.IndexFlat(d, metric)


class IndexFlatL2(AdaptiveFlatIndex, faiss.IndexFlatL2):
    """An `AdaptiveFlatIndex` for vectors of length `d` under squared L2, in place of `faiss.IndexFlatL2`."""

    _replaces: type = faiss.IndexFlatL2

    def __init__(self, d: int = 0) -> None:
        super().__init__(d, faiss.METRIC_L2)

    cached_l2norms = plain_field("cached_l2norms")
    sync_l2norms = reading_method("sync_l2norms")
    clear_l2norms = reading_method("clear_l2norms")


class IndexFlatIP(AdaptiveFlatIndex, faiss.IndexFlatIP):
    """An `AdaptiveFlatIndex` for vectors of length `d` under inner product, in place of `faiss.IndexFlatIP`."""

    _replaces: type = faiss.IndexFlatIP

    def __init__(self, d: int = 0) -> None:
        super().__init__(d, faiss.METRIC_INNER_PRODUCT)
