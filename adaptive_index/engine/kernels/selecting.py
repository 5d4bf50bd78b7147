"""Order statistics of int32 keys by counting, which vectorises where a sort would branch.

The bits of a float32 that is not negative are such a key, in the floats' own order.
"""

import numpy as np

from ..runtime.compiling import step
from . import simd
from .simd import LANES

HIGHEST_KEY = int(np.iinfo(np.int32).max)  # pads a list of keys to whole vectors; no real key is this high


@step
def keys_at(keys: np.ndarray, start: int) -> simd.Lanes:
    return simd.reinterpret(simd.load(keys, start), np.int32)


@step
def count_up_to(keys: np.ndarray, size: int, limit: int) -> int:
    counts = simd.repeat(np.int32(0))
    for start in range(0, size, LANES):
        counts = counts + simd.is_above(keys_at(keys, start), limit)
    return ((size + LANES - 1) & -LANES) + simd.total(counts)


@step
def cutoff(keys: np.ndarray, size: int, low: int, high: int, fewest: int, most: int) -> int:
    """Return a limit from `low` to `high` that admits between `fewest` and `most` keys, or with ties, just more."""
    while low < high:
        middle = (low + high) >> 1
        count = count_up_to(keys, size, middle)
        if count < fewest:
            low = middle + 1
        elif count > most:
            high = middle
        else:
            return middle
    return high
