"""The filter for a batch on rows that are not prepared: a tile is rounded to bytes as it is read, and multiplied.

With e the measured rounding errors and x' the rounded row, a product is off by at most |e_x| |y| + |x'| |e_y|.
"""

from typing import Annotated

import numpy as np

from ..allowances import Allowances
from ..arguments import FloatMatrix, Floats, IntMatrix, Struct, aligned_zeros
from ..coding import LONGEST_ROW_HALF, round_to_bytes
from ..format import WORD
from ..language import HAS_SHORT_SUMS, LANES, SLICE, Lanes, inlined, padded, simd, subroutine, views
from ..rows import Rows, Span, prefetch_row, row_at, rows_ahead
from ..tuning import GROUP
from .bounded_tile import LARGEST_TILE, BoundedTile, QueryScale
from .centring import CentredQueries, centre_row
from .panels import CodedQueries, code_query, multiply_codes, new_coded_queries, new_panel, row_step, store_codes

_TILE_BYTES = 3 * 2**16  # a tile's codes stay in the second-level cache while all queries pass
_STEP, _ERROR = range(2)
_FACTORS = 2 * GROUP


class RoundedQueries(Struct):
    coded: CodedQueries
    scales: FloatMatrix  # for each query: its step, and its distance from its codes


class RoundedTile(Struct):
    most_rows: int
    panel: IntMatrix
    least_terms: Floats  # each row's term, less its margin
    # Scratch
    offset: Floats
    codes: Annotated[np.ndarray, np.int8, 2]  # of 16 rows


def new_rounded_queries(queries: int, d: int) -> RoundedQueries:
    return RoundedQueries(new_coded_queries(queries, d), np.zeros((padded(queries, GROUP), 2), np.float32))


def new_rounded_tile(d: int) -> RoundedTile:
    rows, offset = min(padded(_TILE_BYTES // padded(d) + 1, 64), LARGEST_TILE), aligned_zeros(padded(d), np.float32)
    panel, codes = new_panel(rows, padded(d) // WORD, np.int32), aligned_zeros((LANES, padded(d)), np.int8)
    return RoundedTile(rows, panel, aligned_zeros(rows, np.float32), offset, codes)


@subroutine
def round_queries(centred: CentredQueries, count: int, d: int, rounded: RoundedQueries) -> None:
    for member in range(count):
        step, error = code_query(centred.offsets[member], d, centred.terms[member].largest, rounded.coded, member)
        rounded.scales[member, _STEP], rounded.scales[member, _ERROR] = step, error


@subroutine
def round_tile(
    rows: Rows,
    kind: int,
    span: Span,
    centred: CentredQueries,
    allow: Allowances,
    rounded: RoundedTile,
    tile: BoundedTile,
) -> tuple[float, float]:
    """Return the greatest distance of a row from its codes, and the codes' greatest length, both in the row's steps."""
    size, words = span.stop - span.start, rounded.codes.shape[1] // WORD
    worst_error = longest = np.float32(0)
    for first in range(0, size, LANES):
        for place in range(first, min(first + LANES, size)):
            if place + rows_ahead(rows) < size:
                prefetch_row(rows, row_at(span, place + rows_ahead(rows)))
            term, margin, largest = centre_row(rows, kind, row_at(span, place), centred, allow, rounded.offset)
            step = np.float32(row_step(rounded.offset, rows.d, largest, LONGEST_ROW_HALF * HAS_SHORT_SUMS))
            error, square = round_to_bytes(rounded.offset, rows.d, step, rounded.codes[place - first])
            worst_error, longest = max(worst_error, error), max(longest, square)
            rounded.least_terms[place], tile.widths[place], tile.steps[place] = term - margin, 2 * margin, step
        for word in range(0, words, 4):
            store_codes(
                rounded.panel, first, word, simd.load_transposed(views.viewed_as(rounded.codes, np.int32), word, words)
            )
    return np.sqrt(np.float64(worst_error)), np.sqrt(np.float64(longest))


@inlined
def _slack(
    centred: CentredQueries, queries: RoundedQueries, member: int, extremes: tuple[float, float], allow: Allowances
) -> float:
    """Return the most by which twice a query's product is off, in the row's steps."""
    by_row = allow.row_coding * extremes[0] * centred.terms[member].length
    return 2.002 * (by_row + allow.query_coding * extremes[1] * queries.scales[member, _ERROR])


@inlined
def rounded_scale(
    centred: CentredQueries, queries: RoundedQueries, member: int, extremes: tuple[float, float], allow: Allowances
) -> QueryScale:
    terms, slack = centred.terms[member], _slack(centred, queries, member, extremes, allow)
    return QueryScale(terms.slope, terms.intercept - terms.slope * terms.margin, 0.0, 2 * terms.margin, 2 * slack)


@subroutine
def bound_by_bytes(
    rounded: RoundedTile,
    size: int,
    extremes: tuple[float, float],
    centred: CentredQueries,
    queries: RoundedQueries,
    first: int,
    count: int,
    d: int,
    allow: Allowances,
    tile: BoundedTile,
) -> None:
    """Set the tile's lows for a group of `count` queries from `first` on. `extremes` are what `round_tile` returned."""
    factors = views.on_stack(_FACTORS, np.float32)
    for i in range(GROUP):
        member = first + min(i, count - 1)
        factors[2 * i] = -2 * queries.scales[member, _STEP]
        factors[2 * i + 1] = -_slack(centred, queries, member, extremes, allow)
    for start in range(0, size, SLICE):
        sums = multiply_codes(rounded.panel[start // SLICE], queries.coded, first, d)
        _store_lows(rounded, factors, 0, start, sums[0], tile)
        _store_lows(rounded, factors, 1, start, sums[1], tile)
        _store_lows(rounded, factors, 2, start, sums[2], tile)
        _store_lows(rounded, factors, 3, start, sums[3], tile)
        _store_lows(rounded, factors, 4, start, sums[4], tile)
        _store_lows(rounded, factors, 5, start, sums[5], tile)


@inlined
def _store_lows(rounded: RoundedTile, factors: np.ndarray, i: int, start: int, sums: Lanes, tile: BoundedTile) -> None:
    in_steps = simd.multiply_add(simd.convert(sums, np.float32), factors[2 * i], factors[2 * i + 1])
    steps, terms = simd.load(tile.steps, start, SLICE), simd.load(rounded.least_terms, start, SLICE)
    simd.store(tile.lows[i], start, simd.multiply_add(in_steps, steps, terms))
