"""The first stage for one query: it reads a block's columns in its own order, a pass of several at a time.

After each pass the rows whose bound is above the limit are dropped. A strip is left as soon as refining its last rows
is cheaper than another pass.
"""

import numpy as np

from ..kernels import products, simd
from ..kernels.collecting import READ
from ..kernels.simd import LANES, Lanes
from ..layout.format import LARGEST_CODE, STRIP, WORD
from ..metric import L1
from ..runtime.compiling import step
from .bounds import column_limit
from .state import Scan

_WIDEST_PASS = LANES
_LARGEST_SUM = 2**31 - 1
_LARGEST_LIFT = 2.0**30  # in squared steps; all the gaps of a row add less than this again
_FURTHEST = 2.0**50  # steps: a longer way counts as this, which lowers the bound and keeps its square finite
_ONES = 0x01010101
_SQUARES, _HALVED_SQUARES, _SUMS = range(3)  # how a pass adds up its gaps


@step
def column_at(order: np.ndarray, place: int) -> int:
    """The columns of zeros that fill the last word come last."""
    return order[np.uint64(len(order) - 1 - place)] if place < len(order) else place


@step
def locate_columns(scan: Scan, number: int, order: np.ndarray, start: int, stop: int) -> None:
    block = scan.segment.blocks[number]
    first = block.first_strip * ((len(order) + WORD - 1) & -WORD)
    for place in range(start, stop):
        scan.scratch.lines[np.uint64(place)] = (first + column_at(order, place) * block.strips) * STRIP


@step
def _gather_offset(scan: Scan, number: int, query: int, order: np.ndarray, start: int, stop: int) -> Lanes:
    """Return the query's offset in the columns of a pass, with zeros after it."""
    point, centre, gain = scan.queries.points[query], scan.segment.rotated_centres[number], scan.segment.gains[number]
    gathered = scan.scratch.gathered
    simd.store(gathered, 0, simd.repeat(np.float32(0)))
    for place in range(start, stop):
        column = np.uint64(column_at(order, place))
        gathered[np.uint64(place - start)] = point[column] * gain - centre[column]
    return simd.load(gathered, 0)


@step
def _code_pass(scan: Scan, offset: Lanes, step_size: float) -> tuple[int, float]:
    """Write the query's codes for a pass. Return their form, and the query's distance from their range in steps.

    That is squared, but for L1. A gap stops at 127, so a query far from the centre is compared in double steps.
    """
    scaled, form = offset / step_size, _SUMS if scan.problem.kind == L1 else _SQUARES
    if form == _SQUARES and simd.largest(simd.magnitude(scaled)) > scan.tuning.halving_from:
        scaled, form = scaled * 0.5 - 0.25, _HALVED_SQUARES  # a halved code stands for the middle of two
    inside = simd.smaller(simd.larger(scaled, -LARGEST_CODE), LARGEST_CODE)
    simd.store(scan.scratch.words, 0, simd.reinterpret(simd.convert(simd.nearest_whole(inside), np.int8), np.int32))
    clipped = simd.smaller(simd.magnitude(scaled - inside), _FURTHEST)
    return form, simd.total(clipped if form == _SUMS else clipped * clipped) * (4 if form == _HALVED_SQUARES else 1)


@step
def load_lines(columns: np.ndarray, lines: np.ndarray, place: int, slot: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return a strip's codes in the four columns from `place` on."""
    starts = (
        lines[np.uint64(place)],
        lines[np.uint64(place + 1)],
        lines[np.uint64(place + 2)],
        lines[np.uint64(place + 3)],
    )
    a, b = simd.load(columns, starts[0] + slot, STRIP), simd.load(columns, starts[1] + slot, STRIP)
    return a, b, simd.load(columns, starts[2] + slot, STRIP), simd.load(columns, starts[3] + slot, STRIP)


@step
def prefetch_strip(columns: np.ndarray, lines: np.ndarray, start: int, stop: int, slot: int) -> None:
    place = start
    while place < stop:
        for i in range(WORD):
            simd.prefetch(columns, lines[np.uint64(place + i)] + slot)
        place += WORD


@step
def prefetch_floats(values: np.ndarray, count: int) -> None:
    for j in range(0, count, LANES):
        simd.prefetch(values, j)


@step
def prefetch_block(scan: Scan, number: int, query: int) -> None:
    """Fetch what a visit reads first."""
    segment, block, order = scan.segment, scan.segment.blocks[number], scan.queries.orders[_order_of(scan, query)]
    prefetch_floats(segment.rotated_centres[number], segment.rotated_centres.shape[1])
    for strip in range(0, block.strips, 4):
        simd.prefetch(segment.strips, block.first_strip + strip)
    width = (len(order) + WORD - 1) & -WORD
    for place in range(_pass_end(scan, 0, width, scan.state.progress[query].first_test)):
        for strip in range(scan.tuning.strips_ahead):
            simd.prefetch(
                segment.columns, (block.first_strip * width + column_at(order, place) * block.strips + strip) * STRIP
            )


@step
def row_cost(scan: Scan) -> int:
    """Return how many bytes of columns can be read in the time that one survivor takes."""
    d, overhead = scan.problem.rows.d, scan.tuning.row_overhead
    return d + overhead if len(scan.segment.row_codes) else 4 * d + 2 * overhead


@step
def _order_of(scan: Scan, query: int) -> int:
    return query if len(scan.queries.orders) > 1 else 0


@step
def _pass_end(scan: Scan, start: int, stop: int, first_test: int) -> int:
    """Passes grow with the columns read, so that tests take a bounded share of the time."""
    size = first_test - start if start < first_test else max(scan.tuning.least_pass, start // 4 & -WORD)
    return min(start + min(size, _WIDEST_PASS), stop)


@step
def _add_pass(
    scan: Scan, sums: Lanes, start: int, end: int, slot: int, later: int, later_slot: int, form: int
) -> Lanes:
    """Add a strip's gaps from place `start` to `end`, and prefetch as many lines from place `later` on."""
    columns, lines, words = scan.segment.columns, scan.scratch.lines, scan.scratch.words
    for word in range((end - start) >> 2):
        for i in range(WORD):
            simd.prefetch(columns, lines[np.uint64(later + WORD * word + i)] + later_slot)
        a, b, c, d = load_lines(columns, lines, start + WORD * word, slot)
        rows = products.interleave(a, b, c, d)
        gaps = products.gaps(products.halved(rows) if form == _HALVED_SQUARES else rows, words[np.uint64(word)])
        sums = products.small_products(sums, gaps, simd.repeat(np.int32(_ONES), STRIP) if form == _SUMS else gaps)
    return sums


@step
def begin_columns(scan: Scan, number: int, query: int) -> None:
    scan.state.progress[query].columns = 0
    scratch, block = scan.scratch, scan.segment.blocks[number]
    all_scales, run = scan.segment.strips[block.first_strip :], 0
    for strip in range(block.strips):
        if strip == 0 or all_scales[strip].step != all_scales[run].step:
            run = strip
            scratch.clipped[run] = 0
        scratch.runs[strip], scratch.live[0, strip], scratch.active[strip] = run, -1, strip
        if block.has_lifts:
            lifts = simd.load(scan.segment.lifts, (block.first_strip + strip) * STRIP, STRIP)
            units = lifts * min(1 / np.float64(all_scales[strip].step) ** 2, 1e30)
            simd.store(scratch.sums, strip * STRIP, simd.convert(simd.smaller(units, _LARGEST_LIFT), np.int32))


@step
def read_columns(scan: Scan, number: int, visit: np.record, start: int, stop: int, for_seeding: bool) -> None:
    """Read the columns from place `start` to `stop` in the query's order, and clear the bits of `live[0]`.

    For seeding nothing is dropped, and the distances so far are left in `bounds[0]`.
    """
    segment, scratch, tuning = scan.segment, scan.scratch, scan.tuning
    block, progress, is_l1 = segment.blocks[number], scan.state.progress[visit.query], scan.problem.kind == L1
    order, all_scales = scan.queries.orders[_order_of(scan, visit.query)], segment.strips[block.first_strip :]
    live, active, ahead = scratch.live[0], scratch.active, tuning.strips_ahead
    first_test = stop if for_seeding else start if start else min(progress.first_test, stop)
    # After seeding, the first pass reads nothing and only tests.
    count, end = block.strips, start if start else _pass_end(scan, start, stop, first_test)
    locate_columns(scan, number, order, start, end)
    while count:
        locate_columns(scan, number, order, end, min(end + _WIDEST_PASS, stop))
        for i in range(min(count, ahead)):
            prefetch_strip(segment.columns, scratch.lines, start, end, active[i] * STRIP)
        offset = _gather_offset(scan, number, visit.query, order, start, end)
        columns_read = min(end, len(order)) - min(start, len(order))
        scan.collector.counters[READ] += _rows_in(active, count, block.rows) * columns_read
        progress.columns += count * (end - start) / block.strips
        next_end = _pass_end(scan, end, stop, first_test)
        most_rows = (next_end - end + tuning.pass_overhead) * STRIP // row_cost(scan) if end < stop else STRIP
        has_sums, run, kept, form, limit, unit = start > 0 or block.has_lifts, -1, 0, 0, 0, 0.0
        for i in range(count):
            strip = active[np.uint64(i)]
            if scratch.runs[np.uint64(strip)] != run:
                run = scratch.runs[np.uint64(strip)]
                scales = all_scales[run]
                form, clipped = _code_pass(scan, offset, scales.step)
                scratch.clipped[run] += clipped
                most = column_limit(scan, visit, scales, end, scratch.clipped[run])
                limit, unit = int(max(most, -1.0)) if most < _LARGEST_SUM else _LARGEST_SUM, scales.step
            if limit < 0:
                live[strip] = 0
                continue
            # Towards its end a pass prefetches for the next, so that memory is never idle.
            wraps = 0 <= i + ahead - count < kept and 2 * end - start <= stop
            later_strip = active[np.uint64(i + ahead - count if wraps else min(i + ahead, count - 1))]
            slot, later, later_slot = strip * STRIP, end if wraps else start, later_strip * STRIP
            sums = simd.load(scratch.sums, i * STRIP, STRIP) if has_sums else simd.repeat(np.int32(0), STRIP)
            if form == _SQUARES:  # three copies of the loop, each with its terms fixed
                sums = _add_pass(scan, sums, start, end, slot, later, later_slot, _SQUARES)
            elif form == _SUMS:
                sums = _add_pass(scan, sums, start, end, slot, later, later_slot, _SUMS)
            else:
                zeros = simd.repeat(np.int32(0), STRIP)
                sums = sums + _add_pass(scan, zeros, start, end, slot, later, later_slot, _HALVED_SQUARES) * 4
            simd.store(scratch.sums, kept * STRIP, sums)
            active[np.uint64(kept)], goes_on = strip, True
            if end >= first_test and for_seeding:
                distances = simd.convert(sums, np.float32) * (unit if is_l1 else unit * unit)
                simd.store(scratch.bounds[0], slot, distances)
            elif end >= first_test:  # with no branch on the result, which could not be predicted
                within = live[np.uint64(strip)] = live[np.uint64(strip)] & simd.not_above(sums, limit)
                goes_on = simd.bit_count(within) > most_rows
            kept += goes_on
        if end == first_test and end > start and not for_seeding:  # a first test that drops little comes too soon
            change = max(WORD, first_test // 8 & -WORD) * ((16 * kept > 15 * count) - (4 * kept < 3 * count))
            progress.first_test = max(first_test + change, tuning.least_pass)
        start, end, count = end, next_end, kept if end < stop else 0


@step
def _rows_in(active: np.ndarray, count: int, rows: int) -> int:
    """Only a block's last strip has padding."""
    return count * STRIP - max((active[count - 1] + 1) * STRIP - rows, 0)
