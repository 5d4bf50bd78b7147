"""The filter for a few queries on rows that are not prepared: each row's score, summed in float32."""

import numpy as np

from ...runtime.compiling import inlined, subroutine
from ..allowances import Allowances
from ..distance import LARGEST_SQUARE, add_direct_terms, direct_bounds, has_bounds
from ..primitives import simd
from ..primitives.simd import LANES, Lanes
from ..rows import Rows, floats_of, holds_doubles, prefetch_row, rows_ahead
from ..scoring import INNER_PRODUCT, L1, L2
from .bounded_tile import BoundedTile, Span, row_at

ROWS_AT_ONCE = 4


@subroutine
def narrow_query(rows: Rows, kind: int, query: np.ndarray, narrowed: np.ndarray) -> float:
    """Copy the query in float32 and return its length. Return NaN unless this filter can serve it."""
    squares = changes = simd.repeat(0.0)
    for j in range(0, rows.d, LANES):
        values = simd.load(query, j)
        simd.store(narrowed, j, simd.convert(values, np.float32))
        changes = changes + simd.magnitude(values - simd.convert(simd.load(narrowed, j), np.float64))
        squares = simd.multiply_add(values, values, squares)
    fits = simd.total(changes) == 0 and simd.total(squares) < LARGEST_SQUARE
    return np.sqrt(simd.total(squares)) if fits and has_bounds(kind) and not holds_doubles(rows) else np.nan


@subroutine
def bound_by_sums(
    rows: Rows,
    kind: int,
    span: Span,
    query: np.ndarray,
    length: float,
    allow: Allowances,
    spare: np.ndarray,
    tile: BoundedTile,
) -> None:
    """Bound the scores of the span's rows. `spare` has room to widen ROWS_AT_ONCE rows."""
    # A copy of the loop for each kind, with its terms fixed.
    if kind == L2:
        _bound_rows(rows, L2, span, query, length, allow, spare, tile)
    elif kind == INNER_PRODUCT:
        _bound_rows(rows, INNER_PRODUCT, span, query, length, allow, spare, tile)
    else:
        _bound_rows(rows, L1, span, query, length, allow, spare, tile)


@inlined
def _bound_rows(
    rows: Rows,
    kind: int,
    span: Span,
    query: np.ndarray,
    length: float,
    allow: Allowances,
    spare: np.ndarray,
    tile: BoundedTile,
) -> None:
    last, whole, ahead = span.stop - span.start - 1, rows.d & -LANES, max(rows_ahead(rows), ROWS_AT_ONCE)
    # Consecutive rows are read as four long streams, which the processor foresees. It may not foresee four neighbours.
    rounds = last // ROWS_AT_ONCE + 1
    step, gap = (ROWS_AT_ONCE, 1) if len(span.ids) else (1, rounds)
    for number in range(rounds):
        place = number * step
        if len(span.ids):
            for later in range(span.start + place + ahead, min(span.start + place + ahead + 4, len(span.ids))):
                prefetch_row(rows, span.ids[later])
        a = floats_of(rows, row_at(span, place), 0, spare[0])
        b = floats_of(rows, row_at(span, min(place + gap, last)), 0, spare[1])
        c = floats_of(rows, row_at(span, min(place + 2 * gap, last)), 0, spare[2])
        d = floats_of(rows, row_at(span, min(place + 3 * gap, last)), 0, spare[3])
        zeros = simd.repeat(np.float32(0))
        sums = (zeros, zeros), (zeros, zeros), (zeros, zeros), (zeros, zeros)
        for j in range(0, whole, LANES):
            values = simd.load(a, j), simd.load(b, j), simd.load(c, j), simd.load(d, j)
            sums = _add_terms(kind, simd.load(query, j), values, sums)
        if whole < rows.d:
            left = rows.d - whole
            a_end, b_end = simd.load_first(a, whole, left), simd.load_first(b, whole, left)
            c_end, d_end = simd.load_first(c, whole, left), simd.load_first(d, whole, left)
            sums = _add_terms(kind, simd.load(query, whole), (a_end, b_end, c_end, d_end), sums)
        totals = simd.totals(sums[0][0], sums[1][0], sums[2][0], sums[3][0])
        squares = simd.totals(sums[0][1], sums[1][1], sums[2][1], sums[3][1])
        lows, widths = direct_bounds(kind, totals, squares, length, allow)
        _scatter(lows, tile.lows[0], place, gap)
        _scatter(widths, tile.widths, place, gap)


@inlined
def _scatter(four: Lanes, target: np.ndarray, place: int, gap: int) -> None:
    target[place], target[place + gap] = simd.lane(four, 0), simd.lane(four, 1)
    target[place + 2 * gap], target[place + 3 * gap] = simd.lane(four, 2), simd.lane(four, 3)


@inlined
def _add_terms(kind: int, q: Lanes, values: tuple, sums: tuple) -> tuple:
    return (
        add_direct_terms(kind, q, values[0], sums[0][0], sums[0][1]),
        add_direct_terms(kind, q, values[1], sums[1][0], sums[1][1]),
        add_direct_terms(kind, q, values[2], sums[2][0], sums[2][1]),
        add_direct_terms(kind, q, values[3], sums[3][0], sums[3][1]),
    )
