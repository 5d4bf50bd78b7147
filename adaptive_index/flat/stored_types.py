"""The types in which an index can keep its rows. Each but float32 is one of faiss's untrained scalar quantizers."""

from typing import Any, NamedTuple

import faiss
import numpy as np

from adaptive_index.engine import BFLOAT16, OFFSET_INT8
from adaptive_index.flat.errors import InputError


class StoredType(NamedTuple):
    name: str  # as users give it
    dtype: np.dtype  # of faiss's codes, as the engine reads them
    qtype: int | None
    lowest: float
    highest: float


def _floating(name: str, dtype: Any, qtype: int | None, highest: float) -> StoredType:
    return StoredType(name, np.dtype(dtype), qtype, -highest, highest)


FULL = _floating("float32", np.float32, None, float(np.finfo(np.float32).max))
NARROW = (
    _floating("float16", np.float16, faiss.ScalarQuantizer.QT_fp16, 65504),
    _floating("bfloat16", BFLOAT16, faiss.ScalarQuantizer.QT_bf16, 255 * 2.0**120),
    StoredType("uint8", np.dtype(np.uint8), faiss.ScalarQuantizer.QT_8bit_direct, 0, 255),
    StoredType("int8", OFFSET_INT8, faiss.ScalarQuantizer.QT_8bit_direct_signed, -128, 127),
)
BY_QTYPE = {each.qtype: each for each in NARROW}
_BY_NAME = {each.name: each for each in (FULL, *NARROW)}


def named(dtype: Any) -> StoredType:
    """Take a name, or anything that numpy takes for a type. numpy knows "bfloat16" only once ml_dtypes is imported."""
    try:
        return _BY_NAME[dtype if isinstance(dtype, str) and dtype in _BY_NAME else np.dtype(dtype).name]
    except (KeyError, TypeError):
        raise InputError(f"dtype must be one of {', '.join(_BY_NAME)}, not {dtype!r}") from None
