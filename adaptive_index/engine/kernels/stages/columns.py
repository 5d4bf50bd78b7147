"""The filter for one query: it reads a block's 4-bit columns in its own order, eight in a pass, through tables.

After each pass, the rows whose sum is above the limit are dropped. A strip is left once refining its last rows is
cheaper than another pass. Sums saturate, which only lowers the bound.
"""

import numpy as np

from ..arguments import CACHE_LINE, Floats, Ints, Longs, Struct, UnsignedShorts, aligned_empty
from ..distance import Visit
from ..language import LANES, Lanes, inlined, lookups, padded, products, simd, subroutine, views
from ..metrics import is_euclidean
from ..segments import STRIP, Segment, column_start, strips_of, terms_start
from ..selecting import mask_count
from ..tuning import Tuning
from .tables import CELLS, TABLES_AT_ONCE, Pricing, Tables, choose_pricing, make_tables, new_tables

PASS = 8  # columns
_QUARTER = STRIP // 4
_LARGEST_SUM = 2**16 - 1


class StripScratch(Struct):
    tables: Tables
    sums: UnsignedShorts  # for each slot
    active: Ints  # the strips that are still being read
    masks: Longs  # the result: a bit for each slot that survives
    keys: Floats  # the result when seeding: for each slot, a number that grows with its likely distance


def new_strip_scratch(rows: int) -> StripScratch:
    slots = padded(rows, STRIP)
    sums, keys = aligned_empty(slots, np.uint16), aligned_empty(slots + LANES, np.float32)
    active, masks = np.zeros(slots // STRIP, np.int32), np.zeros(mask_count(slots), np.int64)
    return StripScratch(new_tables(), sums, active, masks, keys)


@inlined
def _weigh(values: Lanes, weights: int) -> Lanes:
    return simd.reinterpret(products.weighted_pairs(simd.reinterpret(values, np.int32), weights), np.uint16)


@inlined
def _four_tables(tables: Tables, first: int) -> tuple:
    entries, load = tables.entries[first * CELLS :], simd.load
    four = load(entries, 0), load(entries, CELLS), load(entries, 2 * CELLS), load(entries, 3 * CELLS)
    return four, np.int64(tables.multipliers[first])


@inlined
def _add_four(nibbles: np.ndarray, lines: np.ndarray, offset: int, tables: tuple, sums: tuple) -> tuple:
    """Add four columns to a strip's sums, which come in quarters."""
    add, (four, multiplier) = simd.add_saturating, tables
    low, high = lookups.look_up(four[0], simd.load(nibbles, lines[0] + offset, CACHE_LINE))
    more = lookups.look_up(four[1], simd.load(nibbles, lines[1] + offset, CACHE_LINE))
    low, high = add(low, more[0]), add(high, more[1])
    more = lookups.look_up(four[2], simd.load(nibbles, lines[2] + offset, CACHE_LINE))
    low, high = add(low, more[0]), add(high, more[1])
    more = lookups.look_up(four[3], simd.load(nibbles, lines[3] + offset, CACHE_LINE))
    low, high = add(low, more[0]), add(high, more[1])
    even, odd = multiplier * 0x10001, multiplier * 0x1000100
    first_half = add(sums[0], _weigh(low, even)), add(sums[1], _weigh(low, odd))
    return first_half[0], first_half[1], add(sums[2], _weigh(high, even)), add(sums[3], _weigh(high, odd))


@inlined
def _start_sums(segment: Segment, block: np.record, strip: int, pricing: Pricing, sums: np.ndarray) -> None:
    """Set the part of a strip's sums that no column gives."""
    for place in range(0, STRIP, _QUARTER):
        slot, some = strip * STRIP + place, simd.repeat(np.uint16(0), _QUARTER)
        if pricing.term_factors:
            terms = simd.load(segment.terms, terms_start(block, strip) + 2 * place, CACHE_LINE)
            some = _weigh(terms, pricing.term_factors)
        if block.has_lifts:
            lifts = simd.load(segment.lifts, block.first_slot + slot, _QUARTER) * (0.999 / pricing.unit)
            some = simd.add_saturating(some, simd.convert(simd.smaller(lifts, _LARGEST_SUM), np.uint16))
        simd.store(sums, slot, some)


@inlined
def _locate(segment: Segment, block: np.record, order: np.ndarray, first: int, lines: np.ndarray) -> None:
    """Set where the columns of a pass start. The last column stands in where there are too few."""
    for i in range(PASS):
        lines[i] = column_start(segment, block, order[min(first + i, len(order) - 1)])


@inlined
def _prefetch_columns(columns: np.ndarray, order: np.ndarray, first: int) -> None:
    for place in range(first, min(first + TABLES_AT_ONCE, len(order))):
        simd.prefetch(columns, order[place])


@inlined
def _prefetch_strip(nibbles: np.ndarray, lines: np.ndarray, strip: int) -> None:
    for i in range(PASS):
        simd.prefetch(nibbles, lines[i] + strip * CACHE_LINE)


@inlined
def _prefetch_terms(segment: Segment, block: np.record, strip: int) -> None:
    for line in range(0, 2 * STRIP, CACHE_LINE):
        simd.prefetch(segment.terms, terms_start(block, strip) + line)


@subroutine
def prefetch_first_pass(segment: Segment, number: int, order: np.ndarray, tuning: Tuning) -> None:
    lines, block = views.on_stack(PASS, np.int64), segment.blocks[number]
    _prefetch_columns(segment.columns[number], order, 0)
    _locate(segment, block, order, 0, lines)
    for strip in range(min(strips_of(block), tuning.strips_ahead)):
        _prefetch_strip(segment.nibbles, lines, strip)
        _prefetch_terms(segment, block, strip)


@subroutine
def filter_by_columns(visit: Visit, order: np.ndarray, is_seeding: bool, tuning: Tuning, scratch: StripScratch) -> int:
    """Set the scratch's masks, or when seeding its keys. Return how many codes were read."""
    segment, geometry, number, _, state = visit
    block, columns, tables, active = segment.blocks[number], segment.columns[number], scratch.tables, scratch.active
    count, width, radius, read = strips_of(block), len(order), state.radius, 0
    if is_seeding:  # as far as a typical row
        width = min(width, tuning.seeding_columns)
        radius = np.sqrt((block.mean_square + state.square) * (1 if is_euclidean(geometry.kind) else width))
    pricing = choose_pricing(geometry, block, state, radius, tuning)
    limit, lines, next_lines = pricing.limit, views.on_stack(PASS, np.int64), views.on_stack(PASS, np.int64)
    for strip in range(count):
        active[strip] = strip
    _locate(segment, block, order, 0, lines)
    for first in range(0, width, PASS):
        if first % TABLES_AT_ONCE == 0:
            _prefetch_columns(columns, order, first + TABLES_AT_ONCE)
            make_tables(visit, order[first:], pricing, limit, tuning, tables)
        limit -= simd.total(simd.load(tables.least_entries, first % TABLES_AT_ONCE, PASS))
        if limit < 0 and not is_seeding:
            for mask in range(2 * strips_of(block)):
                scratch.masks[mask] = 0
            break
        read += min(PASS, len(order) - first) * (count * STRIP - max((active[count - 1] + 1) * STRIP - block.rows, 0))
        most = _LARGEST_SUM if is_seeding else int(min(limit / pricing.unit, _LARGEST_SUM))
        _locate(segment, block, order, first + PASS if first + PASS < width else first, next_lines)
        count = _make_pass(visit, pricing, first, (lines, next_lines), count, most, tuning, scratch)
        if count == 0:
            break
        lines, next_lines = next_lines, lines
    if is_seeding:
        for slot in range(0, block.rows, LANES):
            simd.store(scratch.keys, slot, simd.convert(simd.load(scratch.sums, slot), np.float32))
    return read


@inlined
def _make_pass(
    visit: Visit, pricing: Pricing, first: int, places: tuple, count: int, most: int, tuning: Tuning, own: StripScratch
) -> int:
    """Add a pass to the sums of the active strips, and mark those up to `most`. Return how many strips stay active."""
    (lines, next_lines), segment, block = places, visit.segment, visit.segment.blocks[visit.number]
    nibbles, sums, active, table = segment.nibbles, own.sums, own.active, first % TABLES_AT_ONCE
    early, late = _four_tables(own.tables, table), _four_tables(own.tables, table + 4)
    kept, fetched, ahead = 0, 0, min(tuning.strips_ahead, count)
    for i in range(count):
        strip = np.int64(active[i])
        slot = strip * STRIP
        if first == 0:
            _prefetch_terms(segment, block, min(strip + ahead, count - 1))
            _start_sums(segment, block, strip, pricing, sums)
        a, b = simd.load(sums, slot, _QUARTER), simd.load(sums, slot + _QUARTER, _QUARTER)
        c, d = simd.load(sums, slot + 2 * _QUARTER, _QUARTER), simd.load(sums, slot + 3 * _QUARTER, _QUARTER)
        quarters = _add_four(nibbles, lines, strip * CACHE_LINE, early, (a, b, c, d))
        a, b, c, d = _add_four(nibbles, lines[4:], strip * CACHE_LINE, late, quarters)
        simd.store(sums, slot, simd.join(a, b, c, d))
        low, high = simd.not_above(simd.join(a, b), most), simd.not_above(simd.join(c, d), most)
        own.masks[2 * strip], own.masks[2 * strip + 1] = low, high
        # There is no branch on the result, which could not be predicted.
        active[kept] = strip
        kept += simd.bit_count(low) + simd.bit_count(high) > tuning.last_rows
        # Towards its end a pass prefetches for the next, so that memory is never idle.
        if i + ahead < count:
            _prefetch_strip(nibbles, lines, active[i + ahead])
        else:
            _prefetch_strip(nibbles, next_lines, active[max(min(fetched, kept - 1), 0)])
            fetched += fetched < kept
    return kept
