"""Order statistics of int32 keys by counting, which vectorises where a sort would branch."""

import numpy as np

from . import simd
from .compiling import step
from .simd import LANES

HIGHEST_KEY = np.iinfo(np.int32).max  # pads a list of keys to whole vectors; no real key is this high


@step
def count_up_to(keys: np.ndarray, size: int, limit: float) -> int:
    count = 0
    for start in range(0, size, LANES):
        count += simd.bit_count(simd.not_above(simd.load(keys, start), limit))
    return count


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
