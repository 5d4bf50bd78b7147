"""The filter for rows that are not prepared, where bytes do not pay or cannot tell them apart: sums in float32."""

import numpy as np

from ..allowances import Allowances
from ..arguments import Doubles, FloatMatrix, Struct, aligned_zeros
from ..distance import LARGEST_SQUARE, add_direct_terms, direct_length, direct_scale, direct_values
from ..language import INSTRUCTION_SET, LANES, Lanes, inlined, padded, simd, subroutine
from ..metrics import INNER_PRODUCT, L1, L2, has_bounds, is_similarity
from ..rows import Rows, Span, floats_of, holds_doubles, prefetch_row, row_at, rows_ahead
from .bounded_tile import TILE_STRIDE, BoundedTile, QueryScale

ROWS_AT_ONCE = 4
QUERIES_AT_ONCE = 4 if INSTRUCTION_SET.lanes == 16 else 2  # their sums with those rows fill half of the registers
_REGISTER = INSTRUCTION_SET.lanes
_BLOCK = ROWS_AT_ONCE * _REGISTER


class NarrowedQueries(Struct):
    values: FloatMatrix  # (queries, padded d)
    lengths: Doubles  # NaN for a query that this filter cannot serve
    roundings: Doubles  # each length again, or 0 if neither the query nor the rows are changed by narrowing


def new_narrowed_queries(queries: int, d: int) -> NarrowedQueries:
    return NarrowedQueries(aligned_zeros((queries, padded(d)), np.float32), np.empty(queries), np.empty(queries))


@inlined
def narrow_query(rows: Rows, kind: int, wide: np.ndarray, narrowed: NarrowedQueries, query: int) -> None:
    squares = changes = simd.repeat(0.0)
    for j in range(0, rows.d, LANES):
        values = simd.load(wide, j)
        narrow = simd.convert(values, np.float32)
        simd.store(narrowed.values[query], j, narrow)
        changes = changes + simd.magnitude(values - simd.convert(narrow, np.float64))
        squares = simd.multiply_add(values, values, squares)
    square = simd.total(squares)
    length = narrowed.lengths[query] = direct_length(square) if square < LARGEST_SQUARE and has_bounds(kind) else np.nan
    narrowed.roundings[query] = length if holds_doubles(rows) or simd.total(changes) > 0 else 0.0


@inlined
def sums_scale(kind: int, d: int, narrowed: NarrowedQueries, query: int, allow: Allowances) -> QueryScale:
    slope, intercept, growth, width, per_step = direct_scale(
        kind, d, narrowed.lengths[query], narrowed.roundings[query], allow
    )
    return QueryScale(slope, intercept, growth, width, per_step)


@subroutine
def bound_by_sums(
    rows: Rows,
    kind: int,
    span: Span,
    narrowed: NarrowedQueries,
    members: np.ndarray,
    is_first: bool,
    allow: Allowances,
    spare: np.ndarray,
    tile: BoundedTile,
) -> None:
    """Bound the span's rows for up to QUERIES_AT_ONCE members. If they are not its first, the rows are in cache.

    `spare` has room to widen ROWS_AT_ONCE rows.
    """
    # A copy of the loop for each kind, with its terms fixed.
    if kind == L2:
        _bound_rows(rows, L2, span, narrowed, members, is_first, allow, spare, tile)
    elif kind == INNER_PRODUCT:
        _bound_rows(rows, INNER_PRODUCT, span, narrowed, members, is_first, allow, spare, tile)
    else:
        _bound_rows(rows, L1, span, narrowed, members, is_first, allow, spare, tile)


@inlined
def _bound_rows(
    rows: Rows,
    kind: int,
    span: Span,
    narrowed: NarrowedQueries,
    members: np.ndarray,
    is_first: bool,
    allow: Allowances,
    spare: np.ndarray,
    tile: BoundedTile,
) -> None:
    last, ahead, final = span.stop - span.start - 1, max(rows_ahead(rows), ROWS_AT_ONCE), len(members) - 1
    p, q, r, s = members[0], members[min(1, final)], members[min(2, final)], members[final]
    queries, sizes = (narrowed.values[p], narrowed.values[q], narrowed.values[r], narrowed.values[s]), narrowed.lengths
    for place in range(0, last + 1, ROWS_AT_ONCE):
        if is_first and len(span.ids):  # the processor foresees consecutive rows by itself
            for later in range(span.start + place + ahead, min(span.start + place + ahead + 4, len(span.ids))):
                prefetch_row(rows, span.ids[later])
        four = (
            floats_of(rows, row_at(span, place), 0, spare[0]),
            floats_of(rows, row_at(span, min(place + 1, last)), 0, spare[1]),
            floats_of(rows, row_at(span, min(place + 2, last)), 0, spare[2]),
            floats_of(rows, row_at(span, min(place + 3, last)), 0, spare[3]),
        )
        if final == 0:
            totals = _sum_rows(kind, rows.d, four, queries[0], allow, tile.steps[place:])
            steps = simd.load(tile.steps, place, ROWS_AT_ONCE)
            simd.store(tile.lows, place, direct_values(kind, totals, steps * sizes[p], allow))
        else:
            if is_first and is_similarity(kind):
                _sum_rows(kind, rows.d, four, queries[0], allow, tile.steps[place:])
            steps = simd.load(tile.steps, place, ROWS_AT_ONCE)
            lengths = simd.join(steps * sizes[p], steps * sizes[q], steps * sizes[r], steps * sizes[s])
            lows = direct_values(kind, _sum_block(kind, rows.d, four, queries), lengths, allow)
            simd.store_apart(tile.lows, place, lows, ROWS_AT_ONCE, TILE_STRIDE)


@inlined
def _sum_rows(kind: int, d: int, four: tuple, query: np.ndarray, allow: Allowances, lengths: np.ndarray) -> Lanes:
    """Return one query's totals for four rows, and under inner product set their lengths.

    One row follows another, since not every processor foresees rows that are read side by side.
    """
    a, b = _sum_row(kind, d, four[0], query), _sum_row(kind, d, four[1], query)
    c, e = _sum_row(kind, d, four[2], query), _sum_row(kind, d, four[3], query)
    if is_similarity(kind):
        squares = simd.totals(simd.join(a[1], b[1], c[1], e[1]), ROWS_AT_ONCE)
        simd.store(lengths, 0, simd.root(squares + allow.underflow))
    return simd.totals(simd.join(a[0], b[0], c[0], e[0]), ROWS_AT_ONCE)


@inlined
def _sum_row(kind: int, d: int, values: np.ndarray, query: np.ndarray) -> tuple[Lanes, Lanes]:
    """Return the partial sums of the terms, and those of the row's squares."""
    whole = d & -LANES
    sums = squares = simd.repeat(np.float32(0))
    for j in range(0, whole, LANES):
        some = simd.load(values, j)
        sums, squares = add_direct_terms(kind, simd.load(query, j), some, sums), simd.multiply_add(some, some, squares)
    if whole < d:
        end = simd.load_first(values, whole, d - whole)
        sums, squares = add_direct_terms(kind, simd.load(query, whole), end, sums), simd.multiply_add(end, end, squares)
    return sums, squares


@inlined
def _sum_block(kind: int, d: int, four: tuple, queries: tuple) -> Lanes:
    """Return the totals of four rows for the first query, and then for the others."""
    zeros, whole = simd.repeat(np.float32(0), _BLOCK), d & -_REGISTER
    sums = zeros, zeros, zeros, zeros
    for j in range(0, whole, _REGISTER):
        a, b = simd.load(four[0], j, _REGISTER), simd.load(four[1], j, _REGISTER)
        c, e = simd.load(four[2], j, _REGISTER), simd.load(four[3], j, _REGISTER)
        sums = _add_block(kind, simd.join(a, b, c, e), queries, j, sums)
    if whole < d:
        left, load = d - whole, simd.load_first
        a, b = load(four[0], whole, left, _REGISTER), load(four[1], whole, left, _REGISTER)
        c, e = load(four[2], whole, left, _REGISTER), load(four[3], whole, left, _REGISTER)
        sums = _add_block(kind, simd.join(a, b, c, e), queries, whole, sums)
    return simd.totals(simd.join(sums[0], sums[1], sums[2], sums[3]), LANES)


@inlined
def _add_block(kind: int, values: Lanes, queries: tuple, j: int, sums: tuple) -> tuple:
    a, b = _add_query(kind, values, queries[0], j, sums[0]), _add_query(kind, values, queries[1], j, sums[1])
    if QUERIES_AT_ONCE == 2:
        return a, b, sums[2], sums[3]
    return a, b, _add_query(kind, values, queries[2], j, sums[2]), _add_query(kind, values, queries[3], j, sums[3])


@inlined
def _add_query(kind: int, values: Lanes, query: np.ndarray, j: int, sums: Lanes) -> Lanes:
    some = simd.load(query, j, _REGISTER)
    return add_direct_terms(kind, simd.join(some, some, some, some), values, sums)
