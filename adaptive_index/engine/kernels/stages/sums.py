"""The filter for rows that are not prepared, where bytes do not pay or cannot tell them apart: sums in float32."""

import numpy as np

from ..allowances import Allowances
from ..arguments import Doubles, FloatMatrix, Struct, aligned_zeros
from ..distance import LARGEST_SQUARE, add_direct_terms, direct_scale, direct_values
from ..language import INSTRUCTION_SET, LANES, Lanes, inlined, padded, simd, subroutine, views
from ..metrics import INNER_PRODUCT, L1, L2, has_bounds, is_similarity
from ..rows import Rows, Span, floats_of, holds_doubles, prefetch_row, row_at, rows_ahead
from ..scoring import Problem
from .bounded_tile import TILE_STRIDE, BoundedTile, QueryScale

ROWS_AT_ONCE = 4
QUERIES_AT_ONCE = 4 if INSTRUCTION_SET.lanes == 16 else 2  # their sums with those rows fill half of the registers
_REGISTER = INSTRUCTION_SET.lanes
_LEAST_LENGTH = 2.0**-100  # of a query, which covers what narrowing loses to underflow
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
    is_served = simd.total(squares) < LARGEST_SQUARE and has_bounds(kind)
    length = narrowed.lengths[query] = np.sqrt(simd.total(squares)) + _LEAST_LENGTH if is_served else np.nan
    narrowed.roundings[query] = length if holds_doubles(rows) or simd.total(changes) > 0 else 0.0


@inlined
def sums_scale(problem: Problem, narrowed: NarrowedQueries, query: int) -> QueryScale:
    length, rounding = narrowed.lengths[query], narrowed.roundings[query]
    return QueryScale(*direct_scale(problem.scoring.kind, problem.rows.d, length, rounding, problem.allow))


@subroutine
def bound_by_sums(
    problem: Problem, span: Span, narrowed: NarrowedQueries, members: np.ndarray, is_first: bool, tile: BoundedTile
) -> None:
    """Bound the span's rows for up to QUERIES_AT_ONCE members. If they are not its first, the rows are in cache."""
    job = problem, span, narrowed, members, is_first, tile
    # A copy of the loop for each kind, with its terms fixed.
    if problem.scoring.kind == L2:
        _bound_rows(L2, job)
    elif problem.scoring.kind == INNER_PRODUCT:
        _bound_rows(INNER_PRODUCT, job)
    else:
        _bound_rows(L1, job)


@inlined
def _bound_rows(kind: int, job: tuple) -> None:
    problem, span, narrowed, members, is_first, tile = job
    rows, allow, spare = problem.rows, problem.allow, tile.widened
    last, ahead, final = span.stop - span.start - 1, max(rows_ahead(rows), ROWS_AT_ONCE), len(members) - 1
    p, q, r, s = members[0], members[min(1, final)], members[min(2, final)], members[final]
    queries, sizes = (narrowed.values[p], narrowed.values[q], narrowed.values[r], narrowed.values[s]), narrowed.lengths
    # One query waits for memory. Every processor foresees four runs of rows, but not all foresee rows side by side.
    apart = last // ROWS_AT_ONCE + 1 if final == 0 and not len(span.ids) else 1
    for number in range(last // ROWS_AT_ONCE + 1):
        place = number if apart > 1 else number * ROWS_AT_ONCE
        if is_first:
            for later in range(span.start + place + ahead, min(span.start + place + ahead + 4, len(span.ids))):
                prefetch_row(rows, span.ids[later])
        four = (
            floats_of(rows, row_at(span, place), 0, spare[0]),
            floats_of(rows, row_at(span, min(place + apart, last)), 0, spare[1]),
            floats_of(rows, row_at(span, min(place + 2 * apart, last)), 0, spare[2]),
            floats_of(rows, row_at(span, min(place + 3 * apart, last)), 0, spare[3]),
        )
        if final == 0 or (is_first and is_similarity(kind)):
            totals, steps = _sum_rows(kind, rows.d, four, queries[0], allow)
            if is_similarity(kind):
                simd.store_apart(tile.steps, place, steps, 1, apart)
            simd.store_apart(tile.lows, place, direct_values(kind, totals, steps * sizes[p], allow), 1, apart)
        if final > 0:
            steps = simd.load(tile.steps, place, ROWS_AT_ONCE)
            lengths = simd.join(steps * sizes[p], steps * sizes[q], steps * sizes[r], steps * sizes[s])
            lows = direct_values(kind, _sum_block(kind, rows.d, four, queries), lengths, allow)
            simd.store_apart(tile.lows, place, lows, ROWS_AT_ONCE, TILE_STRIDE)


@inlined
def _sum_rows(kind: int, d: int, four: tuple, query: np.ndarray, allow: Allowances) -> tuple[Lanes, Lanes]:
    """Return one query's totals for four rows, and their lengths."""
    zeros = simd.repeat(np.float32(0), _BLOCK)
    # faiss's rows seldom start on a cache line, and loads that straddle two are slower.
    lead = -views.address(four[0]) // 4 % _REGISTER if d % _REGISTER == 0 else 0
    whole = d - (d - lead) % _REGISTER
    sums = _add_with_squares(kind, four, query, 0, lead, (zeros, zeros)) if lead else (zeros, zeros)
    for j in range(lead, whole, _REGISTER):
        sums = _add_with_squares(kind, four, query, j, _REGISTER, sums)
    if whole < d:
        sums = _add_with_squares(kind, four, query, whole, d - whole, sums)
    return simd.totals(sums[0], ROWS_AT_ONCE), simd.root(simd.totals(sums[1], ROWS_AT_ONCE) + allow.underflow)


@inlined
def _add_with_squares(kind: int, four: tuple, query: np.ndarray, j: int, count: int, sums: tuple) -> tuple:
    values = _load_four(four, j, count)
    squares = simd.multiply_add(_joined(values), _joined(values), sums[1])
    return _add_query(kind, values, _load(query, j, count), sums[0]), squares


@inlined
def _sum_block(kind: int, d: int, four: tuple, queries: tuple) -> Lanes:
    """Return the totals of four rows for the first query, and then for the others."""
    zeros, whole = simd.repeat(np.float32(0), _BLOCK), d & -_REGISTER
    sums = zeros, zeros, zeros, zeros
    for j in range(0, whole, _REGISTER):
        sums = _add_block(kind, _load_four(four, j, _REGISTER), _load_four(queries, j, _REGISTER), sums)
    if whole < d:
        sums = _add_block(kind, _load_four(four, whole, d - whole), _load_four(queries, whole, _REGISTER), sums)
    return simd.totals(_joined(sums), LANES)


@inlined
def _add_block(kind: int, values: tuple, queries: tuple, sums: tuple) -> tuple:
    a, b = _add_query(kind, values, queries[0], sums[0]), _add_query(kind, values, queries[1], sums[1])
    if QUERIES_AT_ONCE == 2:
        return a, b, sums[2], sums[3]
    return a, b, _add_query(kind, values, queries[2], sums[2]), _add_query(kind, values, queries[3], sums[3])


@inlined
def _add_query(kind: int, values: tuple, query: Lanes, sums: Lanes) -> Lanes:
    return add_direct_terms(kind, simd.join(query, query, query, query), _joined(values), sums)


@inlined
def _joined(four: tuple) -> Lanes:
    return simd.join(four[0], four[1], four[2], four[3])


@inlined
def _load_four(four: tuple, j: int, count: int) -> tuple:
    return _load(four[0], j, count), _load(four[1], j, count), _load(four[2], j, count), _load(four[3], j, count)


@inlined
def _load(values: np.ndarray, j: int, count: int) -> Lanes:
    return simd.load(values, j, _REGISTER) if count == _REGISTER else simd.load_first(values, j, count, _REGISTER)
