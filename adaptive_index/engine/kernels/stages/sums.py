"""The filter for a few queries on rows that are not prepared: each row's score, summed in float32."""

import numpy as np

from ..allowances import Allowances
from ..distance import LARGEST_SQUARE, add_direct_terms, direct_bounds, has_bounds
from ..language import LANES, Lanes, inlined, simd, subroutine
from ..rows import Rows, floats_of, holds_doubles, prefetch_row, rows_ahead
from ..scoring import INNER_PRODUCT, L1, L2
from .bounded_tile import BoundedTile, Span, row_at

_ROWS_AT_ONCE = 4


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
    """Bound the scores of the span's rows. `spare` has room to widen a row."""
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
    last, ahead = span.stop - span.start - 1, max(rows_ahead(rows), _ROWS_AT_ONCE)
    for place in range(0, last + 1, _ROWS_AT_ONCE):
        if len(span.ids):  # the processor foresees consecutive rows by itself
            for later in range(span.start + place + ahead, min(span.start + place + ahead + 4, len(span.ids))):
                prefetch_row(rows, span.ids[later])
        # One row after another, since not every processor foresees rows that are read side by side.
        a = _sum_row(rows, kind, row_at(span, place), query, spare)
        b = _sum_row(rows, kind, row_at(span, min(place + 1, last)), query, spare)
        c = _sum_row(rows, kind, row_at(span, min(place + 2, last)), query, spare)
        d = _sum_row(rows, kind, row_at(span, min(place + 3, last)), query, spare)
        totals, squares = simd.totals(a[0], b[0], c[0], d[0]), simd.totals(a[1], b[1], c[1], d[1])
        lows, widths = direct_bounds(kind, totals, squares, length, allow)
        simd.store(tile.lows, place, lows)
        simd.store(tile.widths, place, widths)


@inlined
def _sum_row(rows: Rows, kind: int, row: int, query: np.ndarray, spare: np.ndarray) -> tuple[Lanes, Lanes]:
    values, whole = floats_of(rows, row, 0, spare), rows.d & -LANES
    sums = squares = simd.repeat(np.float32(0))
    for j in range(0, whole, LANES):
        sums, squares = add_direct_terms(kind, simd.load(query, j), simd.load(values, j), sums, squares)
    if whole < rows.d:
        end = simd.load_first(values, whole, rows.d - whole)
        sums, squares = add_direct_terms(kind, simd.load(query, whole), end, sums, squares)
    return sums, squares
