"""The vector instructions whose arithmetic is not evident from their names."""

import numpy as np
import pytest
from numba import njit

from adaptive_index.engine import simd
from adaptive_index.engine.layout import ROW_BIAS


@njit
def half_squares_of(words):
    result = np.empty(16, np.int32)
    a, b, c, d = simd.load(words, 0), simd.load(words, 16), simd.load(words, 32), simd.load(words, 48)
    simd.store(result, 0, simd.half_squares(a, b, c, d))
    return result


@pytest.mark.parametrize(("low", "high"), [(-64, 63), (-64, -64), (63, 63), (0, 0), (-1, 1)])
def test_half_squares_are_recomputed_exactly(low, high):
    codes = np.random.default_rng(0).integers(low, high, (4, 16, 4), endpoint=True)  # line, row, column
    words = (codes + ROW_BIAS).astype(np.uint8).reshape(-1).view(np.int32)
    np.testing.assert_array_equal(half_squares_of(words), (codes**2).sum(axis=(0, 2)) // 2)
