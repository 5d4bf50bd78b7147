"""Rounds vectors to bytes, within limits under which no processor's sums of their products overflow."""

import numpy as np

from .language import LANES, inlined, simd

LARGEST_CODE = 127
LEAST_STEP = 2.0**-60
# A product of two vectors of codes is summed in an int32, which this many columns cannot overflow on any processor.
WIDEST_PRODUCT = (2**31 - 1) // LARGEST_CODE**2
# x86 without VNNI sums a stretch of this many columns in two 16-bit halves. Each half is at most the product of the
# lengths that the row's codes and the query's have in its columns, so those lengths are limited.
STRETCH = 64
LONGEST_ROW_HALF, LONGEST_QUERY_HALF = 220, 148
_ROUNDING_OF_A_HALF = 0.51 * (STRETCH / 2) ** 0.5


@inlined
def step_for_halves(values: np.ndarray, size: int, longest: float) -> float:
    """Return the least step at which the codes in each half of each stretch are no longer than `longest`."""
    largest = np.float32(0)
    for start in range(0, size, STRETCH):
        squares = simd.repeat(np.float32(0))
        for j in range(start, min(start + STRETCH, size), LANES):
            squares = simd.multiply_add(simd.load(values, j), simd.load(values, j), squares)
        first = squares * simd.first_halves()
        largest = max(largest, simd.total(first), simd.total(squares - first))
    return np.sqrt(largest) / (longest - _ROUNDING_OF_A_HALF)


@inlined
def longest_row_codes(width: int) -> float:
    """Return the greatest length that the first `width` stored codes of a row can have."""
    return min(LARGEST_CODE * np.sqrt(width), LONGEST_ROW_HALF * np.sqrt(2 * ((width + STRETCH - 1) // STRETCH)))


@inlined
def round_to_bytes(values: np.ndarray, size: int, step: float, codes: np.ndarray) -> tuple[float, float]:
    """Write the codes. Return the squared distance of the values from them, and their squared length, in steps."""
    errors = squares = simd.repeat(np.float32(0))
    inverse = np.float32(1 / step)
    for j in range(0, size, LANES):
        scaled = simd.load(values, j) * inverse
        whole = simd.nearest_whole(scaled)
        simd.store(codes, j, simd.convert(whole, np.int8))
        errors = simd.multiply_add(scaled - whole, scaled - whole, errors)
        squares = simd.multiply_add(whole, whole, squares)
    return simd.total(errors), simd.total(squares)
