"""The first stage for one query: it reads a block's columns in its own order, a pass of several at a time.

After each pass the rows whose bound is above the limit are dropped. A strip is left as soon as refining its last rows
is cheaper than another pass.
"""

import numpy as np

from ..kernels import products, simd
from ..kernels.collecting import READ
from ..kernels.compiling import step
from ..kernels.products import LARGEST_QUERY_CODE, ROW_BIAS
from ..kernels.simd import LANES, Lanes
from ..layout.format import LARGEST_CODE, STRIP, WORD
from ..metric import L1
from .bounds import query_terms, rest_length, strip_limit
from .state import Scan

_LEAST_STEP = 2.0**-60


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
def gather_offset(scan: Scan, number: int, query: int, order: np.ndarray, start: int, stop: int) -> None:
    """Write the query's offset in some columns to the front of `gathered`, with zeros after it."""
    point, centre, gain = scan.queries.points[query], scan.segment.rotated_centres[number], scan.segment.gains[number]
    simd.store(scan.scratch.gathered, stop - start, simd.repeat(np.float32(0)))
    for place in range(start, stop):
        column = np.uint64(column_at(order, place))
        scan.scratch.gathered[np.uint64(place - start)] = point[column] * gain - centre[column]


@step
def least_step(gathered: np.ndarray, count: int) -> float:
    largest = simd.repeat(np.float32(0))
    for j in range(0, count, LANES):
        largest = simd.larger(simd.magnitude(simd.load(gathered, j)), largest)
    return np.float32(max(simd.largest(largest) / LARGEST_QUERY_CODE, _LEAST_STEP))


@step
def code_offset(gathered: np.ndarray, count: int, step_size: float, visit: np.record, words: np.ndarray) -> int:
    """Write the codes of gathered columns, and count those as read. Return the codes' sum."""
    squares = errors = sums = simd.repeat(np.float32(0))
    for j in range(0, count, LANES):
        values = simd.load(gathered, j)
        codes = simd.nearest_whole(values * (1 / step_size))
        simd.store(words, j // WORD, simd.reinterpret(simd.convert(codes, np.int8), np.int32))
        error = values - codes * step_size
        squares, errors = simd.multiply_add(values, values, squares), simd.multiply_add(error, error, errors)
        sums = sums + codes
    visit.read_square += simd.total(squares)
    visit.code_error += simd.total(errors)
    return np.int32(simd.total(sums))


@step
def _code_l1_offset(gathered: np.ndarray, count: int, step_size: float, visit: np.record, words: np.ndarray) -> None:
    """Code in the rows' own step. Beyond the codes' range every row is further by what is clipped."""
    clipped = errors = simd.repeat(np.float32(0))
    edge = np.float32(LARGEST_CODE * step_size)
    for j in range(0, count, LANES):
        values = simd.load(gathered, j)
        inside = simd.smaller(simd.larger(values, -edge), edge)
        codes = simd.nearest_whole(inside * (1 / step_size))
        simd.store(words, j // WORD, simd.reinterpret(simd.convert(codes, np.int8), np.int32))
        clipped = clipped + simd.magnitude(values - inside)
        errors = errors + simd.magnitude(inside - codes * step_size)
    visit.read_square += simd.total(clipped)
    visit.code_error += simd.total(errors)


@step
def load_words(columns: np.ndarray, lines: np.ndarray, place: int, strip: int) -> Lanes:
    """Return a word for each slot of a strip, of the four columns from `place` on."""
    at, i = strip * STRIP, np.uint64(place)
    a, b = simd.load(columns, lines[i] + at, STRIP), simd.load(columns, lines[i + np.uint64(1)] + at, STRIP)
    c = simd.load(columns, lines[i + np.uint64(2)] + at, STRIP)
    return products.interleave(a, b, c, simd.load(columns, lines[i + np.uint64(3)] + at, STRIP))


@step
def prefetch_strip(columns: np.ndarray, lines: np.ndarray, start: int, stop: int, strip: int) -> None:
    for place in range(start, stop, WORD):
        for i in range(WORD):
            simd.prefetch(columns, lines[np.uint64(place + i)] + strip * STRIP)


@step
def _pass_end(scan: Scan, start: int, stop: int) -> int:
    """Passes grow with the columns read, so that tests take a bounded share of the time."""
    return min(start + min(max(scan.tuning.first_pass, start // 4 & -WORD), scan.tuning.widest_pass), stop)


@step
def read_columns(scan: Scan, number: int, visit: np.record, start: int, stop: int, keep_bounds: bool) -> None:
    """Read the columns from place `start` to `stop` in the query's order, and clear the bits of `live[0]`."""
    segment, scratch, allow, tuning = scan.segment, scan.scratch, scan.allow, scan.tuning
    block, progress, is_l1 = segment.blocks[number], scan.state.progress[visit.query], scan.problem.kind == L1
    order = scan.queries.orders[visit.query if len(scan.queries.orders) > 1 else 0]
    live, active, columns, lines = scratch.live[0], scratch.active, segment.columns, scratch.lines
    row_cost = scan.problem.rows.d * (1 if len(segment.row_codes) else 4) + tuning.row_overhead
    count = 0
    for strip in range(block.strips):
        active[count] = strip
        count += live[strip] != 0
    end = _pass_end(scan, start, stop) if start else min(progress.first_pass, stop)
    locate_columns(scan, number, order, start, end)
    for i in range(min(count, tuning.strips_ahead)):
        prefetch_strip(columns, lines, start, end, active[i])
    first_start = start

    while count and start < stop:
        next_end = _pass_end(scan, end, stop)
        locate_columns(scan, number, order, end, next_end)
        gather_offset(scan, number, visit.query, order, start, end)
        if is_l1:
            query_step, bias = segment.strips[block.first_strip].step, (end - start) * (128 - ROW_BIAS)
            _code_l1_offset(scratch.gathered, end - start, query_step, visit, scratch.words)
            constant = visit.read_square * (1 - allow.relative) - allow.query_coding * visit.code_error
            slope = rest = 0.0
        else:
            query_step = least_step(scratch.gathered, end - start)
            bias = -ROW_BIAS * code_offset(scratch.gathered, end - start, query_step, visit, scratch.words)
            (constant, slope), rest = query_terms(visit, allow), rest_length(visit, allow)
        kept = rows_read = 0
        for i in range(count):
            strip, slot = active[i], active[i] * STRIP
            scales, first_slot = segment.strips[block.first_strip + strip], block.first_strip * STRIP + slot
            if start == first_start and i + tuning.strips_ahead < count:
                prefetch_strip(columns, lines, start, end, active[i + tuning.strips_ahead])
                if not is_l1:
                    for j in range(0, STRIP, LANES):
                        simd.prefetch(segment.squares, first_slot + tuning.strips_ahead * STRIP + j)
            dots = simd.repeat(np.int32(bias), STRIP)
            if is_l1:
                for place in range(start, end, WORD):
                    word = simd.repeat(scratch.words[np.uint64((place - start) >> 2)], STRIP)
                    gaps = products.byte_gaps(load_words(columns, lines, place, strip), word)
                    dots = products.byte_products(dots, products.biased(gaps), 0x01010101)
                bounds = simd.convert(dots, np.float32) * query_step
                if start:
                    bounds = bounds + simd.load(scratch.sums, slot, STRIP)
                simd.store(scratch.sums, slot, bounds)
                error, strip_constant = min(scales.error, 0.501 * scales.step * end), constant
            else:
                squares = simd.repeat(np.int32(0), STRIP)
                for place in range(start, end, WORD):
                    words = load_words(columns, lines, place, strip)
                    word = scratch.words[np.uint64((place - start) >> 2)]
                    dots = products.byte_products(dots, products.biased(words), word)
                    squares = products.byte_squares(squares, words)
                if start:
                    sums, rests = simd.load(scratch.sums, slot, STRIP), simd.load(scratch.rest_squares, slot, STRIP)
                else:
                    sums = simd.load(segment.squares, first_slot, STRIP)
                    rests = sums + allow.cancellation * scales.reach * scales.reach
                    if block.has_lifts:
                        sums = sums + simd.load(segment.lifts, first_slot, STRIP)
                sums = simd.multiply_add(simd.convert(dots, np.float32), -2 * scales.step * query_step, sums)
                rests = simd.multiply_add(simd.convert(squares, np.float32), -scales.step * scales.step, rests)
                simd.store(scratch.sums, slot, sums)
                simd.store(scratch.rest_squares, slot, rests)
                bounds = simd.multiply_add(simd.root(rests), -2 * rest, sums)
                error = np.float64(scales.error)
                strip_constant = constant - (slope + allow.cancellation * scales.reach) * scales.reach
            if keep_bounds:
                simd.store(scratch.bounds[0], slot, bounds + strip_constant)
            alive = live[strip] & simd.not_above(
                bounds, strip_limit(is_l1, visit.radius, error, allow) - strip_constant
            )
            live[strip], active[kept] = alive, strip
            rows_read += min(STRIP, block.rows - slot)
            if keep_bounds or simd.bit_count(alive) * row_cost > (next_end - end + 8) * STRIP:
                prefetch_strip(columns, lines, end, next_end, strip)
                kept += 1
        scan.collector.counters[READ] += rows_read * (min(end, len(order)) - start)
        if start == 0 and not keep_bounds:  # a first test that drops nothing comes too soon
            change = WORD * ((8 * kept > 7 * count) - (2 * kept < count))
            progress.first_pass = min(max(progress.first_pass + change, tuning.first_pass), tuning.widest_pass)
        start, end, count = end, next_end, kept
