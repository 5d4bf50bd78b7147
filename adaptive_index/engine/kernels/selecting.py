"""Picks the lowest of many numbers by counting, which vectorises where a sort would branch, and lists set bits."""

import numpy as np

from .language import LANES, inlined, padded, simd, subroutine

MASK_BITS = 64
_MOST_HALVINGS = 48
_MOST_RANKED = 3 * LANES


@inlined
def pad(values: np.ndarray, size: int) -> None:
    """The functions below read whole vectors, so what follows the values must be infinite."""
    simd.store(values, size, simd.if_positive(simd.load(values, size), np.inf, np.inf))


@inlined
def count_up_to(values: np.ndarray, size: int, limit: float) -> int:
    count = 0
    for start in range(0, size, LANES):
        count += simd.bit_count(simd.not_above(simd.load(values, start), limit))
    return count


@inlined
def _split_at(values: np.ndarray, size: int, limit: float) -> tuple[int, float, float]:
    """Return how many values are at most the limit, the greatest of those, and the least of the others."""
    some = simd.load(values, 0)
    count, below, above = 0, simd.if_positive(some, -np.inf, -np.inf), simd.if_positive(some, np.inf, np.inf)
    for start in range(0, size, LANES):
        some = simd.load(values, start)
        count += simd.bit_count(simd.not_above(some, limit))
        below = simd.if_above(some, limit, below, simd.larger(some, below))
        above = simd.if_above(some, limit, simd.smaller(some, above), above)
    return count, simd.largest(below), simd.smallest(above)


@inlined
def _lowest_but(values: np.ndarray, size: int, others: int) -> float:
    """Return the greatest value that has at most so many below it. Comparing all pairs needs no branch."""
    greatest = simd.if_positive(simd.load(values, 0), -np.inf, -np.inf)
    for start in range(0, size, LANES):
        some = simd.load(values, start)
        below = simd.if_positive(some, 0, 0)
        for i in range(size):
            below = simd.if_above(some, values[i], below + 1, below)
        greatest = simd.if_above(below, others, greatest, simd.larger(some, greatest))
    return simd.largest(greatest)


@subroutine
def cutoff(values: np.ndarray, size: int, ceiling: float, fewest: int, most: int) -> float:
    """Return a limit that admits at least `fewest` values, and but for ties at most `most`. No value may be NaN.

    If fewer than `fewest` are within the finite `ceiling`, it is infinite.
    """
    if fewest < size <= _MOST_RANKED:
        kth = _lowest_but(values, size, fewest - 1)
        return kth if kth <= ceiling else np.inf
    admitted, high, _ = _split_at(values, size, ceiling)
    if admitted < fewest:
        return np.inf
    low = _split_at(values, size, -np.inf)[2] if admitted > most else high
    for _ in range(_MOST_HALVINGS):
        if admitted <= most or low >= high:
            break
        count, below, above = _split_at(values, size, 0.51 * low + 0.49 * high)
        if count >= fewest:
            admitted, high = count, below
        else:
            low = above
    return high


@subroutine
def rough_cutoff(values: np.ndarray, size: int, count: int, spare: np.ndarray) -> float:
    """Return a limit that admits a few more than `count` float32 values, or infinity. NaN counts as infinite.

    The least of every few values stands for them all, which makes this several times as quick as `cutoff`.
    """
    width = (min(4 * count, size) + LANES - 1) & -LANES
    for first in range(0, width, LANES):
        least = simd.repeat(np.float32(np.inf))
        for start in range(first, size, width):
            least = simd.smaller(simd.load(values, start), least)
        simd.store(spare, first, least)
    return cutoff(spare, width, 1e38, count, count + count // 4)


@inlined
def low_bits(count: int) -> int:
    return -1 if count >= MASK_BITS else (1 << count) - 1


@inlined
def mark_up_to(values: np.ndarray, size: int, limit: float, masks: np.ndarray) -> int:
    """Set a bit for each value that is not above the limit, and return how many. Whole masks of values are read."""
    count = 0
    for start in range(0, size, MASK_BITS):
        bits = simd.not_above(simd.load(values, start, MASK_BITS), limit) & low_bits(size - start)
        masks[start // MASK_BITS] = bits
        count += simd.bit_count(bits)
    return count


@subroutine
def list_bits(masks: np.ndarray, size: int, positions: np.ndarray) -> int:
    """Write where the set bits are among the first `size`, and return how many. The masks are used up."""
    used, count = (size + MASK_BITS - 1) // MASK_BITS, 0
    masks[used - 1] &= low_bits(size - (used - 1) * MASK_BITS)
    for first in range(0, used, LANES):
        waiting = simd.not_zero(simd.load(masks, first)) & low_bits(used - first)
        while waiting:  # one loop over masks and bits, since the end of an inner one could not be predicted
            number = first + simd.lowest_bit(waiting)
            bits = masks[number]
            positions[count] = number * MASK_BITS + simd.lowest_bit(bits)
            masks[number] = bits = bits & bits - 1
            waiting &= waiting - (bits == 0)
            count += 1
    return count


def mask_count(size: int) -> int:
    """Return how many masks to allocate for that many bits."""
    return padded(-(-size // MASK_BITS))
