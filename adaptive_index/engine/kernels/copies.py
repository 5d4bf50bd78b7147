"""Finds the rows that equal an earlier row, and those that repeat one nearly."""

import numpy as np

from .arguments import Bools, Longs
from .language import LANES, atomics, inlined, kernel, simd
from .rows import Rows, load_doubles
from .stages.conditions import first_place

_HALVES = 2 * LANES  # of 16 doubles


@inlined
def _hash(rows: Rows, row: int, weights: np.ndarray) -> int:
    """Return -1 for a row that is not finite. Adding zero makes both zeros one."""
    sums, gaps = simd.repeat(0, _HALVES), simd.repeat(0.0)
    for j in range(0, rows.d, LANES):
        values = load_doubles(rows, row, j) + 0.0
        sums = sums + simd.convert(simd.reinterpret(values, np.int32), np.int64) * simd.load(weights, 2 * j, _HALVES)
        gaps = gaps + (values - values)
    return simd.total(sums) & 2**62 - 1 if simd.total(gaps) == 0 else -1


@inlined
def _are_equal(rows: Rows, one: int, other: int) -> bool:
    gaps = simd.repeat(0.0)
    for j in range(0, rows.d, LANES):
        gaps = gaps + simd.magnitude(load_doubles(rows, one, j) - load_doubles(rows, other, j))
    return simd.total(gaps) == 0


@kernel
def find_copies(
    rows: Rows, weights: Longs, table: Longs, hashes: Longs, firsts: Longs, earlier: Longs, stop: Bools
) -> None:
    """Set for each row its first copy, and how many copies come before it. A row that is not finite has none.

    `weights` are two random numbers for each padded column, and `table` holds -1 twice for each row.
    """
    for row in range(len(firsts)):
        if atomics.is_raised(stop, 0):
            return
        key = hashes[row] = _hash(rows, row, weights)
        firsts[row], earlier[row], place = row, 0, first_place(key, len(table))
        if key < 0:
            continue
        while table[place] >= 0:
            last = table[place]
            if hashes[last] == key and _are_equal(rows, row, last):
                firsts[row], earlier[row] = firsts[last], earlier[last] + 1
                break
            place = place + 1 if place + 1 < len(table) else 0
        table[place] = row


@kernel
def mark_repeats(first: Longs, second: Longs, repeats: Longs) -> None:
    """For near pairs in the order of their first rows: a later row repeats the earliest kept one.

    A row is kept while its entry in `repeats` is its own position.
    """
    for pair in range(len(first)):
        kept, later = first[pair], second[pair]
        if later > kept and repeats[kept] == kept and repeats[later] == later:
            repeats[later] = kept
