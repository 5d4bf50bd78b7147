"""The filter for a batch on rows that are not prepared: a tile is rounded to bytes as it is read, and multiplied.

With e the measured rounding errors and x' the rounded row, a product is off by at most |e_x| |y| + |x'| |e_y|.
"""

from typing import Annotated

import numpy as np

from ..allowances import Allowances
from ..arguments import Bools, FloatMatrix, Floats, IntMatrix, Struct, aligned_zeros
from ..coding import LONGEST_ROW_HALF, round_to_bytes
from ..language import HAS_SHORT_SUMS, LANES, SLICE, Lanes, inlined, padded, simd, subroutine, views
from ..rows import Span, prefetch_row, row_at, rows_ahead
from ..scoring import Problem
from ..segments import WORD
from ..tuning import GROUP
from .bounded_tile import LARGEST_TILE, BoundedTile, QueryScale, new_bounded_tile
from .centring import CentredQueries, centre_queries, centre_row, choose_centres, new_centred_queries
from .panels import CodedQueries, code_query, multiply_codes, new_coded_queries, new_panel, row_step, store_codes

_TILE_BYTES = 3 * 2**16  # a tile's codes stay in the second-level cache while all queries pass
_STEP, _ERROR = range(2)
_FACTORS = 2 * GROUP


class RoundedQueries(Struct):
    centred: CentredQueries
    coded: CodedQueries
    scales: FloatMatrix  # for each query: its step, and its distance from its codes
    are_coarse: Bools  # for each: bytes have left too many rows, so its survivors are summed


class RoundedTile(Struct):
    most_rows: int
    bounds: BoundedTile
    panel: IntMatrix
    least_terms: Floats  # each row's term, less its margin
    extremes: Floats  # in steps: the greatest distance of a row from its codes, and the codes' greatest length
    codes: Annotated[np.ndarray, np.int8, 2]  # scratch for 16 rows


def new_rounded_queries(queries: int, d: int) -> RoundedQueries:
    scales, flags = np.zeros((padded(queries, GROUP), 2), np.float32), np.empty(queries, np.bool_)
    return RoundedQueries(new_centred_queries(queries, d), new_coded_queries(queries, d), scales, flags)


def new_rounded_tile(d: int) -> RoundedTile:
    rows, bounds = min(padded(_TILE_BYTES // padded(d) + 1, 64), LARGEST_TILE), new_bounded_tile(GROUP, d)
    panel, codes = new_panel(rows, padded(d) // WORD, np.int32), aligned_zeros((LANES, padded(d)), np.int8)
    return RoundedTile(rows, bounds, panel, aligned_zeros(rows, np.float32), np.empty(2, np.float32), codes)


@subroutine
def round_queries(problem: Problem, members: np.ndarray, span: Span, rounded: RoundedQueries) -> None:
    centred, d = rounded.centred, problem.rows.d
    choose_centres(problem, members, span, centred)
    centre_queries(problem, members, centred)
    for member in range(len(members)):
        step, error = code_query(centred.offsets[member], d, centred.terms[member].largest, rounded.coded, member)
        rounded.scales[member, _STEP], rounded.scales[member, _ERROR], rounded.are_coarse[member] = step, error, False


@subroutine
def round_tile(problem: Problem, span: Span, centred: CentredQueries, rounded: RoundedTile) -> None:
    rows, tile, offset = problem.rows, rounded.bounds, rounded.bounds.widened[0]
    size, words = span.stop - span.start, views.viewed_as(rounded.codes, np.int32)
    worst_error = longest = np.float32(0)
    for first in range(0, size, LANES):
        for place in range(first, min(first + LANES, size)):
            if place + rows_ahead(rows) < size:
                prefetch_row(rows, row_at(span, place + rows_ahead(rows)))
            term, margin, largest = centre_row(problem, row_at(span, place), centred, offset)
            step = np.float32(row_step(offset, rows.d, largest, LONGEST_ROW_HALF * HAS_SHORT_SUMS))
            error, square = round_to_bytes(offset, rows.d, step, rounded.codes[place - first])
            worst_error, longest = max(worst_error, error), max(longest, square)
            rounded.least_terms[place], tile.widths[place], tile.steps[place] = term - margin, 2 * margin, step
        for word in range(0, len(words) // LANES, 4):
            store_codes(rounded.panel, first, word, simd.load_transposed(words, word, len(words) // LANES))
    rounded.extremes[0], rounded.extremes[1] = np.sqrt(worst_error), np.sqrt(longest)


@inlined
def _slack(queries: RoundedQueries, member: int, rounded: RoundedTile, allow: Allowances) -> float:
    """Return the most by which twice a query's product is off, in the row's steps."""
    by_row = allow.row_coding * rounded.extremes[0] * queries.centred.terms[member].length
    return 2.002 * (by_row + allow.query_coding * rounded.extremes[1] * queries.scales[member, _ERROR])


@inlined
def rounded_scale(queries: RoundedQueries, member: int, rounded: RoundedTile, allow: Allowances) -> QueryScale:
    terms, slack = queries.centred.terms[member], _slack(queries, member, rounded, allow)
    return QueryScale(terms.slope, terms.intercept - terms.slope * terms.margin, 0.0, 2 * terms.margin, 2 * slack)


@subroutine
def bound_by_bytes(problem: Problem, rounded: RoundedTile, size: int, queries: RoundedQueries, group: range) -> None:
    """Set the tile's lows for a group of members."""
    factors = views.on_stack(_FACTORS, np.float32)
    for i in range(GROUP):
        member = min(group.start + i, group.stop - 1)
        factors[2 * i] = -2 * queries.scales[member, _STEP]
        factors[2 * i + 1] = -_slack(queries, member, rounded, problem.allow)
    for start in range(0, size, SLICE):
        sums = multiply_codes(rounded.panel[start // SLICE], queries.coded, group.start, problem.rows.d)
        _store_lows(rounded, factors, 0, start, sums[0])
        _store_lows(rounded, factors, 1, start, sums[1])
        _store_lows(rounded, factors, 2, start, sums[2])
        _store_lows(rounded, factors, 3, start, sums[3])
        _store_lows(rounded, factors, 4, start, sums[4])
        _store_lows(rounded, factors, 5, start, sums[5])


@inlined
def _store_lows(rounded: RoundedTile, factors: np.ndarray, i: int, start: int, sums: Lanes) -> None:
    in_steps = simd.multiply_add(simd.convert(sums, np.float32), factors[2 * i], factors[2 * i + 1])
    steps, terms = simd.load(rounded.bounds.steps, start, SLICE), simd.load(rounded.least_terms, start, SLICE)
    simd.store(rounded.bounds.lows[i], start, simd.multiply_add(in_steps, steps, terms))
