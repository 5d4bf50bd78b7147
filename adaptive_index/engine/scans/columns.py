"""The first stage for one query: it reads a block's columns in its own order, a pass of several at a time.

After each pass the rows whose bound is above the limit are dropped. A strip is left as soon as refining its last rows
is cheaper than another pass.
"""

import numpy as np

from ..kernels import products, simd
from ..kernels.collecting import READ
from ..kernels.compiling import step
from ..kernels.simd import LANES, Lanes
from ..layout.format import CODE_BIAS, LARGEST_CODE, STRIP, WORD
from ..metric import L1
from .bounds import column_limit
from .state import Scan

_WIDEST_PASS = LANES
_LARGEST_SUM = 65_535
_FULL_SUM = 40_000  # sums are scaled down until the radius is below this
_PLACES = np.arange(LANES, dtype=np.float32)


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
def _code_pass(offset: Lanes, count: int, step_size: float, is_l1: bool, words: np.ndarray, totals: np.ndarray) -> None:
    """Write the query's bytes for a pass in a run's step. Add up how far coding and clipping move it."""
    scaled = offset / step_size
    inside = simd.smaller(simd.larger(scaled, -LARGEST_CODE), LARGEST_CODE)
    # The mean of a row's byte and this is half their gap, rounded up; the half step centres that rounding.
    unrounded = inside + CODE_BIAS if is_l1 else inside * -1 + (CODE_BIAS - 0.5)
    codes = simd.nearest_whole(unrounded)
    pairs = simd.convert(simd.reinterpret(simd.convert(codes, np.uint8), np.uint16), np.int32)
    simd.store(words, 0, pairs * 0x10001)
    moved = simd.if_positive(simd.load(_PLACES, 0) * -1 + count, simd.magnitude(unrounded - codes), 0)
    clipped = simd.magnitude(scaled - inside)
    totals[0] += simd.total(moved if is_l1 else moved * moved)
    totals[1] += simd.total(clipped if is_l1 else clipped * clipped)


@step
def load_lines(columns: np.ndarray, lines: np.ndarray, place: int, slot: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return a strip's codes in the four columns from `place` on."""
    starts = lines[np.uint64(place)], lines[np.uint64(place + 1)], lines[np.uint64(place + 2)], lines[np.uint64(place + 3)]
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
def prefetch_floats(values: np.ndarray, start: int, count: int) -> None:
    for j in range(0, count, LANES):
        simd.prefetch(values, start + j)


@step
def prefetch_block(scan: Scan, number: int, query: int) -> None:
    """Fetch what a visit reads first."""
    segment, block, order = scan.segment, scan.segment.blocks[number], scan.queries.orders[_order_of(scan, query)]
    prefetch_floats(segment.centres[number], 0, segment.centres.shape[1])
    prefetch_floats(segment.rotated_centres[number], 0, segment.rotated_centres.shape[1])
    for strip in range(0, block.strips, 4):
        simd.prefetch(segment.strips, block.first_strip + strip)
    width = (len(order) + WORD - 1) & -WORD
    for place in range(_pass_end(scan, 0, width, scan.state.progress[query].first_test)):
        for strip in range(scan.tuning.strips_ahead):
            simd.prefetch(segment.columns, (block.first_strip * width + column_at(order, place) * block.strips + strip) * STRIP)


@step
def _order_of(scan: Scan, query: int) -> int:
    return query if len(scan.queries.orders) > 1 else 0


@step
def _pass_end(scan: Scan, start: int, stop: int, first_test: int) -> int:
    """Passes grow with the columns read, so that tests take a bounded share of the time."""
    size = first_test - start if start < first_test else max(scan.tuning.least_pass, start // 4 & -WORD)
    return min(start + min(size, _WIDEST_PASS), stop)


@step
def _sum_pass(columns: np.ndarray, lines: np.ndarray, words: np.ndarray, start: int, end: int, slot: int, is_l1: bool) -> Lanes:
    sums = simd.repeat(np.uint16(0), STRIP)
    for word in range((end - start) >> 2):
        a, b, c, d = load_lines(columns, lines, start + WORD * word, slot)
        first, second = words[np.uint64(2 * word)], words[np.uint64(2 * word + 1)]
        if is_l1:
            sums = products.add_gaps(products.add_gaps(sums, a, b, first), c, d, second)
        else:
            sums = products.add_half_gap_squares(products.add_half_gap_squares(sums, a, b, first), c, d, second)
    return sums


@step
def _scale_of_sums(visit: np.record, step_size: float, is_l1: bool) -> tuple[int, float]:
    """Return by how many bits a run's sums are shifted, and the distance that one unit of a sum then stands for."""
    unit = np.float64(step_size) if is_l1 else (2 * np.float64(step_size)) ** 2
    bits = 0
    while bits < 15 and visit.full_distance > _FULL_SUM * unit:
        bits, unit = bits + 1, 2 * unit
    return bits, unit


@step
def begin_columns(scan: Scan, number: int, visit: np.record) -> None:
    scratch, block, is_l1 = scan.scratch, scan.segment.blocks[number], scan.problem.kind == L1
    all_scales, run = scan.segment.strips[block.first_strip :], 0
    usual = 2 * (visit.square + block.mean_square)
    distance = np.sqrt(usual * (scan.problem.rows.d if is_l1 else 1)) if visit.radius == np.inf else visit.radius
    visit.full_distance = distance if is_l1 else distance * distance
    for strip in range(block.strips):
        if strip == 0 or all_scales[strip].step != all_scales[run].step:
            run = strip
            scratch.run_totals[run, 0] = scratch.run_totals[run, 1] = 0
        scratch.runs[strip], scratch.live[0, strip] = run, -1
        sums = simd.repeat(np.uint16(0), STRIP)
        if block.has_lifts:
            lifts = simd.load(scan.segment.lifts, (block.first_strip + strip) * STRIP, STRIP)
            units = lifts * min(1 / _scale_of_sums(visit, all_scales[strip].step, False)[1], 1e30)
            sums = products.in_sum_order(simd.convert(simd.smaller(units, _LARGEST_SUM), np.uint16))
        simd.store(scratch.sums, strip * STRIP, sums)


@step
def read_columns(scan: Scan, number: int, visit: np.record, start: int, stop: int, for_seeding: bool) -> None:
    """Read the columns from place `start` to `stop` in the query's order, and clear the bits of `live[0]`.

    For seeding nothing is dropped, and the distances so far are left in `bounds[0]`.
    """
    segment, scratch, tuning = scan.segment, scan.scratch, scan.tuning
    block, progress, is_l1 = segment.blocks[number], scan.state.progress[visit.query], scan.problem.kind == L1
    order, all_scales = scan.queries.orders[_order_of(scan, visit.query)], segment.strips[block.first_strip :]
    live, active, columns, lines, words = scratch.live[0], scratch.active, segment.columns, scratch.lines, scratch.words
    row_cost = scan.problem.rows.d * (1 if len(segment.row_codes) else 4) + tuning.row_overhead
    count = block.strips
    for strip in range(count):
        active[strip] = strip
    first_test = stop if for_seeding else start if start else min(progress.first_test, stop)
    # After seeding, the first pass reads nothing and only tests.
    end, ahead = start if start else _pass_end(scan, start, stop, first_test), tuning.strips_ahead
    locate_columns(scan, number, order, start, end)
    for strip in range(min(count, ahead)):
        prefetch_strip(columns, lines, start, end, strip * STRIP)

    while count:
        next_end = _pass_end(scan, end, stop, first_test)
        locate_columns(scan, number, order, end, next_end)
        offset = _gather_offset(scan, number, visit.query, order, start, end)
        scan.collector.counters[READ] += _rows_in(active, count, block.rows) * (min(end, len(order)) - min(start, len(order)))
        most_rows = (next_end - end + tuning.pass_overhead) * STRIP // row_cost if end < stop else STRIP
        run, kept, bits, limit, unit = -1, 0, 0, 0.0, 0.0
        for i in range(count):
            strip = np.uint64(active[np.uint64(i)])
            slot = np.int64(strip) * STRIP
            if scratch.runs[strip] != run:
                run = scratch.runs[strip]
                scales, totals = all_scales[run], scratch.run_totals[run]
                _code_pass(offset, end - start, scales.step, is_l1, words, totals)
                bits, unit = _scale_of_sums(visit, scales.step, is_l1)
                limit = column_limit(scan, visit, scales, end, totals[0], totals[1]) / (1 << bits)
            if limit < 0:
                live[strip] = 0
                continue
            if i + ahead < count:
                prefetch_strip(columns, lines, start, end, (i + ahead) * STRIP)
            if is_l1:  # two copies of the loop, each with its terms fixed
                more = _sum_pass(columns, lines, words, start, end, slot, True)
            else:
                more = _sum_pass(columns, lines, words, start, end, slot, False)
            sums = products.add_shifted(simd.load(scratch.sums, slot, STRIP), more, bits)
            simd.store(scratch.sums, slot, sums)
            if end >= first_test:
                if for_seeding:
                    simd.store(scratch.bounds[0], slot, simd.convert(products.in_word_order(sums), np.float32) * unit)
                    continue
                within = products.bytes_within(sums, np.uint16(limit if limit < _LARGEST_SUM else _LARGEST_SUM))
                if simd.bit_count(within) <= most_rows:
                    live[strip] &= _in_slot_order(within)
                    continue
            prefetch_strip(columns, lines, end, next_end, slot)
            active[np.uint64(kept)], kept = strip, kept + 1
        if end == first_test and end > start and not for_seeding:  # a first test that drops little comes too soon
            change = max(WORD, first_test // 8 & -WORD) * ((16 * kept > 15 * count) - (4 * kept < 3 * count))
            progress.first_test = max(first_test + change, tuning.least_pass)
        start, end, count, ahead = end, next_end, kept, block.strips


@step
def _in_slot_order(bits: int) -> int:
    """Reorder the bits of a line's bytes as `interleave` does: transpose their 4 x 4 groups of four."""
    swapped = (bits ^ bits >> 12) & 0x0000F0F00000F0F0
    bits ^= swapped | swapped << 12
    swapped = (bits ^ bits >> 24) & 0x00000000FF00FF00
    return bits ^ (swapped | swapped << 24)


@step
def _rows_in(active: np.ndarray, count: int, rows: int) -> int:
    """Only a block's last strip has padding."""
    return count * STRIP - max((active[count - 1] + 1) * STRIP - rows, 0)
