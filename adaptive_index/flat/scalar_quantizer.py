"""The flat index whose rows are float16, bfloat16 or bytes."""

from typing import Any

import faiss
from numpy.typing import ArrayLike

from adaptive_index.flat import hand_over, swig
from adaptive_index.flat.base import FLOAT32, require_float32
from adaptive_index.flat.fallback import turn_into_faiss
from adaptive_index.flat.fields import plain_field, reading_method, shape_field
from adaptive_index.flat.flat_base import FlatBase
from adaptive_index.flat.inputs import INT32_MAX, as_integer
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.stand_in import StandIn


class IndexScalarQuantizer(FlatBase, faiss.IndexScalarQuantizer, metaclass=StandIn):
    """An `AdaptiveFlatIndex` with float16, bfloat16 or byte rows, in place of `faiss.IndexScalarQuantizer`.

    Rows are stored as faiss stores them. Queries stay float32, and the answer is exact for the stored values.

    Args:
        d: The length of a vector.
        qtype: `QT_fp16`, `QT_bf16`, `QT_8bit_direct` or `QT_8bit_direct_signed`, from `faiss.ScalarQuantizer`. With
            any other kind the result is faiss's own class.
        metric: A faiss metric number.
    """

    _replaces: Any = faiss.IndexScalarQuantizer

    def __init__(self, d: int = 0, qtype: int = faiss.ScalarQuantizer.QT_8bit, metric: int = faiss.METRIC_L2) -> None:
        given = {"d": d, "qtype": qtype, "metric": metric}
        native = self._replaces(*(as_integer(value, name, 0, INT32_MAX) for name, value in given.items()))
        self._bind(native, Settings())

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        if swig.layers(native):
            super()._bind(native, settings)
        else:
            turn_into_faiss(self, native)

    sq = shape_field("sq").getter(lambda self: _Quantizer(self))

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append the rows of `x`, of shape (n, d), rounded as faiss rounds them. Bytes round down.

        Raises:
            InputError: `x` has the wrong shape or type, or a value or a row that the stored type cannot hold.
            MemoryError: There is no room for the rows. The index is as it was.
        """
        require_float32(numeric_type)
        self._store.change_rows(self._extend, self._store.lock.read(self._encoded, x), None)


class _Quantizer(faiss.ScalarQuantizer):
    """An index's `sq`. Reading it is harmless, but whatever could change the meaning of the codes is a hand-over."""

    _native: swig.Native = None
    _store: Any = None

    def __init__(self, index: IndexScalarQuantizer) -> None:
        self._native, self._store = index._native.sq, index._store

    @property
    def this(self) -> Any:
        self._store.hand_over(hand_over.possible_writer())
        return self._native.this

    qtype = shape_field("qtype")
    d = shape_field("d")
    bits = shape_field("bits")
    code_size = shape_field("code_size")
    rangestat = plain_field("rangestat")
    rangestat_arg = plain_field("rangestat_arg")
    trained = plain_field("trained")
    thisown = plain_field("thisown")

    compute_codes = reading_method("compute_codes")
    decode = reading_method("decode")

    def __repr__(self) -> str:
        return repr(self._native)

    def __dir__(self) -> list[str]:
        return hand_over.safe_to_read(self)
