"""The types in which rows may be stored. An array's dtype is its tag, and `kernels/rows.py` widens each one."""

import numpy as np

# numpy has neither of these, so each is a record with one field.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # the upper half of a float32
OFFSET_INT8 = np.dtype([("offset_int8", np.uint8)])  # a signed byte plus 128, as faiss stores one

STORED_TYPES = tuple(map(np.dtype, (np.float32, np.float64, np.float16, BFLOAT16, np.uint8, np.int8, OFFSET_INT8)))


def widened(rows: np.ndarray) -> np.ndarray:
    """Return the values as float32, or as float64 if they are that. Nothing is rounded, or copied needlessly."""
    if rows.dtype == BFLOAT16:
        return np.left_shift(rows["bfloat16"], 16, dtype=np.uint32).view(np.float32)
    if rows.dtype == OFFSET_INT8:
        return np.subtract(rows["offset_int8"], 128, dtype=np.float32)
    return rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)
