"""The tables through which one query reads a block's 4-bit columns.

Let x and y be the offsets of row and query, x' the row's levels, a at most 1, and p_j any prices. Then

    |x - y|^2  =  a |x - y/a|^2 + (1 - a) |x|^2 - (1/a - 1) |y|^2
    a |x - y/a|^2  >=  (sum over the columns read of T_j(code)) - (sum over all columns of p_j (x_j - x'_j)^2)
    T_j(c)  =  the least of  a (v - y_j/a)^2 + p_j (v - level c)^2  for v in cell c

So one sum covers the columns read, the unread rest and the coding error. Under L1, T_j(c) is the gap to the cell.
Entries are rounded down to bytes, so every shortcut only lowers the bound.
"""

from typing import NamedTuple

import numpy as np

from ..arguments import FloatMatrix, Floats, Ints, Struct, UnsignedBytes, aligned_empty
from ..distance import Geometry, Visit, add_gaps, as_sum
from ..language import LANES, Lanes, inlined, simd, subroutine
from ..metrics import is_euclidean
from ..segments import EDGES, LARGEST_TERM, LEVELS
from ..tuning import Tuning

TABLES_AT_ONCE = LANES  # their columns lie side by side in the lanes
CELLS = len(LEVELS)
_LEVELS, _EDGES = tuple(LEVELS), tuple(EDGES)
_LARGEST_ENTRY = 255
_LARGEST_FACTOR = 63  # of a term; two of them make one weighted pair
_LARGEST_MULTIPLIER = 127  # of a table's entries
_HIGHEST_PRICE = 1e4
_LEAST_UNIT = 2.0**-100
_TARGET, _SPREAD, _LEAST, _MOST, _WEIGHT = range(5)


class Tables(Struct):
    """A column adds its least entry, and its table's entry times its multiplier in units."""

    entries: UnsignedBytes  # table after table
    multipliers: Ints  # the same for each four columns, whose entries are added before they are multiplied
    least_entries: Floats
    # Scratch
    gathered: FloatMatrix
    exact: FloatMatrix  # (cells, columns)


def new_tables() -> Tables:
    entries, multipliers = aligned_empty(TABLES_AT_ONCE * CELLS, np.uint8), aligned_empty(LANES, np.int32)
    gathered, exact = aligned_empty((5, LANES), np.float32), aligned_empty((CELLS, LANES), np.float32)
    return Tables(entries, multipliers, aligned_empty(LANES, np.float32), gathered, exact)


class Pricing(NamedTuple):
    shrink: float
    price: float  # times a column's weight
    unit: float  # of the sums
    limit: float  # on a row's sum, before any least entry is taken out of it
    term_factors: int  # a word that weights each pair of terms


@subroutine
def choose_pricing(geometry: Geometry, block: np.record, visit: np.record, radius: float, tuning: Tuning) -> Pricing:
    """Any shrink and price give a valid bound. They are chosen so that a row's terms have whole-number factors."""
    allow, square, mean_square = geometry.allow, visit.square, block.mean_square
    # A row within the radius is no longer than the query's offset and the radius together.
    within = as_sum(geometry.kind, radius + allow.rotating * (np.sqrt(square) + radius))
    if not is_euclidean(geometry.kind):
        return Pricing(1.0, 0.0, max(within / tuning.table_units, _LEAST_UNIT), within * (1 + allow.relative), 0)
    shrink = tuning.shrink if within > tuning.near_share * square else 1.0
    room = within + (1 / shrink - 1) * square
    price = min(np.sqrt(shrink * max(room - (1 - shrink) * mean_square, 0.1 * room) / block.mean_error), _HIGHEST_PRICE)
    # Of a far query's limit, most goes with the tables' least entries.
    spread = min(room, 2 * mean_square + 12 * np.sqrt(square * mean_square)) + price * LARGEST_TERM * block.error_unit
    unit = max(spread / tuning.table_units, _LEAST_UNIT)
    by_square = int(min((1 - shrink) * block.square_unit / unit + 0.25, _LARGEST_FACTOR))
    if by_square:
        shrink = 1 - by_square * unit / block.square_unit
    by_error = int(min(price * block.error_unit / unit + 0.5, _LARGEST_FACTOR - 1)) + 1
    price = min(by_error * unit / block.error_unit, 2 * price)
    limit = within + (1 / shrink - 1) * square + allow.column_coding * by_error * unit * LARGEST_TERM
    limit += allow.cancellation * (limit + square) + 2 * visit.square_error - (1 - shrink) * block.least_square
    return Pricing(shrink, price, unit, limit, (by_square | by_error << 8) * 0x10001)


@inlined
def _scaled_gaps(kind: int, gaps: Lanes, shrink: float) -> Lanes:
    return add_gaps(kind, gaps, simd.repeat(np.float32(0))) * shrink


@subroutine
def make_tables(visit: Visit, order: np.ndarray, pricing: Pricing, limit: float, tuning: Tuning, made: Tables) -> None:
    """Make the tables of the first columns in the order. Where it has too few, the others add nothing."""
    kind, columns = visit.geometry.kind, visit.segment.columns[visit.number]
    gathered, exact, shrink = made.gathered, made.exact, pricing.shrink
    for i in range(TABLES_AT_ONCE):
        number = order[min(i, len(order) - 1)]
        column = columns[number]
        gathered[_TARGET, i] = visit.point[number] * np.float32(visit.state.block_length) - column.centre
        gathered[_SPREAD, i], gathered[_WEIGHT, i] = column.spread, column.weight
        gathered[_LEAST, i], gathered[_MOST, i] = column.least, column.most
    targets, spreads = simd.load(gathered[_TARGET], 0) * (1 / shrink), simd.load(gathered[_SPREAD], 0)
    prices = simd.load(gathered[_WEIGHT], 0) * pricing.price
    pulls, outer = prices / (prices + shrink), spreads * _LEVELS[-1]
    # Beyond the outer levels a value has no error, and is limited only by the column's range.
    inside = simd.smaller(simd.larger(targets, simd.load(gathered[_LEAST], 0)), simd.load(gathered[_MOST], 0))
    beyond, least = _scaled_gaps(kind, inside - targets, shrink), simd.repeat(np.float32(np.inf))
    for cell in range(CELLS):
        levels = spreads * _LEVELS[cell]
        best = simd.multiply_add(levels - targets, pulls, targets)
        best = simd.smaller(simd.larger(best, spreads * _EDGES[cell]), spreads * _EDGES[cell + 1])
        entries = simd.multiply_add((best - levels) * prices, best - levels, _scaled_gaps(kind, best - targets, shrink))
        if cell in (0, CELLS - 1):
            entries = simd.if_above(targets * (1 if cell else -1), outer, beyond, entries)
        simd.store(exact[cell], 0, entries)
        least = simd.smaller(entries, least)
    is_used = simd.if_above(simd.lane_numbers(), len(order) - 1, 0, 1)
    simd.store(made.least_entries, 0, least * is_used)
    # A typical row lies near these two cells.
    usual = ((simd.load(exact[4], 0) + simd.load(exact[11], 0)) * 0.5 - least) * is_used
    tops = simd.smaller(simd.totals_of_fours(usual) * tuning.entry_range, max(limit, 0.0))
    in_units = simd.smaller(tops * (1 / (_LARGEST_ENTRY * pricing.unit)), _LARGEST_MULTIPLIER - 1)
    multipliers = simd.convert(in_units, np.int32) + 1
    simd.store(made.multipliers, 0, multipliers)
    scales = is_used * (1 / pricing.unit) / simd.convert(multipliers, np.float32)
    first, second = _four_cells(exact, 0, least, scales), _four_cells(exact, 4, least, scales)
    words = simd.interleave(first, second, _four_cells(exact, 8, least, scales), _four_cells(exact, 12, least, scales))
    simd.store(made.entries, 0, simd.reinterpret(words, np.uint8))


@inlined
def _four_cells(exact: np.ndarray, first: int, least: Lanes, scales: Lanes) -> Lanes:
    """Return for each column a word that holds its entries for four cells."""
    words = simd.repeat(np.int32(0))
    for i in range(4):
        entries = simd.smaller((simd.load(exact[first + i], 0) - least) * scales, _LARGEST_ENTRY)
        words = words + (simd.convert(entries, np.int32) << 8 * i)
    return words
