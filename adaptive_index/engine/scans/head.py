"""The first stage for a batch: a block's first columns, its head, multiplied with six queries at a time.

The head is packed from the block's columns once for all its visitors. Each group of queries takes only as much of it
as it needs, which is learnt from how many rows survived similar visits.
"""

import numpy as np

from ..kernels import products, simd
from ..kernels.collecting import READ
from ..kernels.compiling import step
from ..kernels.products import HAS_SHORT_SUMS, LARGEST_QUERY_CODE, TILE_LANES
from ..kernels.simd import LANES, Lanes
from ..layout.format import CODE_BIAS, STRIP, WORD
from .bounds import query_terms, rest_length
from .columns import column_at, load_lines, locate_columns, prefetch_strip
from .state import GROUP, WIDTH_CLASSES, WORDS_STRIDE, Scan

_CHUNK = 16  # columns; a head is packed, and ends, at multiples of this
# Short sums are widened after each run of this many columns.
_RUN = 64 if HAS_SHORT_SUMS else 2**20
_LARGEST_SHORT = 32_700
_EPILOGUE = 16  # turning sums into bounds takes as long as this many columns
_ZERO_CODES = int(np.full(WORD, CODE_BIAS, np.uint8).view(np.int32)[0])
_LEAST_STEP = 2.0**-60
_FIRST_HALVES = np.tile(np.array([1, 1, 0, 0], np.float32), LANES // WORD)  # the columns of a short sum's first half

# The rows of `Scratch.factors`. The last three hold for one strip.
_STEP, _REST, _CONSTANT, _SLOPE, _RADIUS, _STRIP_STEP, _STRIP_CONSTANT, _STRIP_LIMIT = range(8)


@step
def stored_width(scan: Scan) -> int:
    return (len(scan.queries.shared_order) + WORD - 1) & -WORD


@step
def reset_widths(scan: Scan) -> None:
    for width_class in range(WIDTH_CLASSES):
        scan.scratch.widths[width_class] = max(_CHUNK, stored_width(scan) / 2)


@step
def sort_by_width(scan: Scan, number: int, count: int) -> None:
    """List the visits in `sequence[1]`. The larger a radius is beside the distance to the rows, the wider the head."""
    visits, starts = scan.state.visits[:count], scan.scratch.class_starts
    for width_class in range(WIDTH_CLASSES + 1):
        starts[width_class] = 0
    for visit in visits:
        share = visit.radius**2 / (visit.square + scan.segment.blocks[number].mean_square)
        visit.width_class = WIDTH_CLASSES - 1 - int(share * (WIDTH_CLASSES - 1)) if 0 <= share < 1 else 0
        starts[visit.width_class + 1] += 1
    for width_class in range(WIDTH_CLASSES):
        starts[width_class + 1] += starts[width_class]
    for i in range(count):
        scan.state.sequence[1, starts[visits[i].width_class]] = i
        starts[visits[i].width_class] += 1


@step
def width_for(scan: Scan, visit: np.record) -> int:
    return min(int(scan.scratch.widths[visit.width_class] + _CHUNK / 2) & -_CHUNK, stored_width(scan))


@step
def learn_width(scan: Scan, width_class: int, pairs: int, width: int, rejected: int) -> None:
    """Move a class's width towards that at which needless survivors take their share of the time."""
    tuning = scan.tuning
    share = rejected * (scan.problem.rows.d + 128) * tuning.head_row_cost / (4 * pairs * (width + _EPILOGUE))
    changed = scan.scratch.widths[width_class] * (1 + tuning.width_rate * min(share / tuning.survivor_share - 1, 8))
    scan.scratch.widths[width_class] = min(max(changed, _CHUNK), stored_width(scan) + _CHUNK)


@step
def _tile_stride(scan: Scan) -> int:
    return (stored_width(scan) // WORD | 1) * TILE_LANES  # odd, so that short heads spread over the whole cache


@step
def pack_head(scan: Scan, number: int, start: int, stop: int) -> None:
    """Extend the head from `start` columns to `stop`."""
    segment, scratch, block = scan.segment, scan.scratch, scan.segment.blocks[number]
    columns, lines, stride = segment.columns, scratch.lines, _tile_stride(scan)
    locate_columns(scan, number, scan.queries.shared_order, start, stop)
    for place in range(start, (stop + LANES - 1) & -LANES):
        scratch.ordered_centre[place] = segment.rotated_centres[number, column_at(scan.queries.shared_order, place)]
    for chunk in range(start, stop, _CHUNK):
        end, largest = min(chunk + _CHUNK, stop), simd.repeat(np.int32(0), STRIP)
        for strip in range(block.strips):
            scales, slot = segment.strips[block.first_strip + strip], strip * STRIP
            if strip + 4 < block.strips:
                prefetch_strip(columns, lines, chunk, end, slot + 4 * STRIP)
            else:
                prefetch_strip(columns, lines, end, min(end + _CHUNK, stop), (strip + 4 - block.strips) * STRIP)
            squares = simd.repeat(np.int32(0), STRIP)
            for place in range(chunk, end, WORD):
                a, b, c, d = load_lines(columns, lines, place, slot)
                words = products.interleave(a, b, c, d)
                at = slot // TILE_LANES * stride + place // WORD * TILE_LANES
                simd.store_apart(scratch.head, at, products.as_factors(words), TILE_LANES, stride)
                squares = products.byte_squares(squares, words)
            if chunk:
                rests = simd.load(scratch.rest_squares, slot, STRIP)
            else:
                terms = simd.load(segment.squares, block.first_strip * STRIP + slot, STRIP)
                rests = terms + scan.allow.cancellation * scales.reach * scales.reach
                if block.has_lifts:
                    terms = terms + simd.load(segment.lifts, block.first_strip * STRIP + slot, STRIP)
                simd.store(scratch.row_terms, slot, terms)
            rests = simd.multiply_add(simd.convert(squares, np.float32), -scales.step * scales.step, rests)
            simd.store(scratch.rest_squares, slot, rests)
            simd.store(scratch.rest_lengths, (chunk // _CHUNK * block.strips + strip) * STRIP, simd.root(rests))
            if HAS_SHORT_SUMS:
                if chunk % _RUN:
                    squares = squares + simd.load(scratch.slot_run_squares, slot, STRIP)
                simd.store(scratch.slot_run_squares, slot, squares)
                largest = simd.larger(largest, squares)
        scratch.run_squares[chunk // _CHUNK] = simd.largest(largest)


@step
def _step_for_short_sums(gathered: np.ndarray, width: int, run_squares: np.ndarray) -> float:
    """Return a step at which no half of a run's sum leaves an int16: each is at most the product of two lengths."""
    step_size = 0.0
    for run in range(0, width, _RUN):
        end, squares = min(run + _RUN, width), simd.repeat(np.float32(0))
        for j in range(run, end, LANES):
            squares = simd.multiply_add(simd.load(gathered, j), simd.load(gathered, j), squares)
        first_half = simd.total(squares * simd.load(_FIRST_HALVES, 0))
        length = np.sqrt(max(first_half, simd.total(squares) - first_half))
        longest_code = _LARGEST_SHORT / np.sqrt(run_squares[(end - 1) // _CHUNK] + 1)
        step_size = max(step_size, length / (longest_code - 0.5 * (_RUN / 2) ** 0.5))  # less what rounding may add
    return step_size


@step
def _code_query(scan: Scan, number: int, visit: np.record, member: int, width: int) -> None:
    scratch, words = scan.scratch, scan.scratch.words[member * WORDS_STRIDE :]
    point, gain, gathered = scan.state.ordered_points[visit.query], scan.segment.gains[number], scratch.gathered
    if not scan.state.progress[visit.query].is_ordered:
        scan.state.progress[visit.query].is_ordered = True
        for place in range(len(point)):
            point[place] = scan.queries.points[visit.query, column_at(scan.queries.shared_order, place)]
    largest = squares = errors = simd.repeat(np.float32(0))
    for j in range(0, width, LANES):
        offset = simd.load(point, j) * gain - simd.load(scratch.ordered_centre, j)
        simd.store(gathered, j, offset)
        largest, squares = simd.larger(simd.magnitude(offset), largest), simd.multiply_add(offset, offset, squares)
    least = max(simd.largest(largest) / LARGEST_QUERY_CODE, _LEAST_STEP)
    step_size = np.float32(max(least, _step_for_short_sums(gathered, width, scratch.run_squares)) if HAS_SHORT_SUMS else least)
    for j in range(0, width, LANES):
        codes = simd.nearest_whole(simd.load(gathered, j) * (1 / step_size))
        simd.store(words, j // WORD, simd.reinterpret(simd.convert(codes, np.int8), np.int32))
        error = simd.load(gathered, j) - codes * step_size
        errors = simd.multiply_add(error, error, errors)
    for run in range(0, width, _RUN):
        scratch.starts[run // _RUN, member] = _bias_cancelled(words, run // WORD, min(run + _RUN, width) // WORD)
    factors = scratch.factors
    factors[_STEP, member], factors[_REST, member] = -2 * step_size, -2 * rest_length(visit, simd.total(squares), scan.allow)
    factors[_CONSTANT, member], factors[_SLOPE, member] = query_terms(visit, np.sqrt(simd.total(errors)), scan.allow)
    factors[_RADIUS, member] = visit.radius


@step
def _bias_cancelled(words: np.ndarray, start: int, stop: int) -> int:
    """Return the partial sum from which a row whose codes are zero ends at zero."""
    sums, zeros = simd.repeat(np.int32(0)), products.as_factors(simd.repeat(np.int32(_ZERO_CODES)))
    for first in range(start, stop, LANES):
        sums = products.partial_products(sums, zeros, simd.load_first(words, first, stop - first))
    return products.negated_total(sums)


@step
def _multiply_alone(head: np.ndarray, tile: int, words: np.ndarray, starts: np.ndarray, width: int) -> Lanes:
    sums = simd.repeat(np.int32(0), TILE_LANES)
    for run in range(0, width, _RUN):
        partial = simd.repeat(starts[run // _RUN, 0], TILE_LANES)
        for word in range(run // WORD, min(run + _RUN, width) // WORD):
            partial = products.partial_products(partial, simd.load(head, tile + word * TILE_LANES, TILE_LANES), words[np.uint64(word)])
        sums = sums + products.whole_sums(partial)
    return sums


@step
def _multiply_run(
    head: np.ndarray, tile: int, words: np.ndarray, starts: np.ndarray, start: int, stop: int
) -> tuple[Lanes, ...]:
    a, b = simd.repeat(starts[0], TILE_LANES), simd.repeat(starts[1], TILE_LANES)
    c, d = simd.repeat(starts[2], TILE_LANES), simd.repeat(starts[3], TILE_LANES)
    e, f = simd.repeat(starts[4], TILE_LANES), simd.repeat(starts[5], TILE_LANES)
    for word in range(start, stop):
        rows = simd.load(head, tile + word * TILE_LANES, TILE_LANES)
        a = products.partial_products(a, rows, words[np.uint64(word)])
        b = products.partial_products(b, rows, words[np.uint64(word + WORDS_STRIDE)])
        c = products.partial_products(c, rows, words[np.uint64(word + 2 * WORDS_STRIDE)])
        d = products.partial_products(d, rows, words[np.uint64(word + 3 * WORDS_STRIDE)])
        e = products.partial_products(e, rows, words[np.uint64(word + 4 * WORDS_STRIDE)])
        f = products.partial_products(f, rows, words[np.uint64(word + 5 * WORDS_STRIDE)])
    whole = products.whole_sums
    return whole(a), whole(b), whole(c), whole(d), whole(e), whole(f)


@step
def _test(
    factors: np.ndarray, live: np.ndarray, member: int, slot: int, sums: Lanes, terms: Lanes, rests: Lanes
) -> Lanes:
    bounds = simd.multiply_add(rests, factors[_REST, member], terms)
    bounds = simd.multiply_add(simd.convert(sums, np.float32), factors[_STRIP_STEP, member], bounds)
    simd.store_not_above(live[member], slot >> 3, bounds, factors[_STRIP_LIMIT, member])
    return bounds


@step
def multiply_head(scan: Scan, number: int, first: int, members: int, width: int, keep_bounds: bool) -> None:
    """Set `live` for the visits from `first` on in `sequence[1]`."""
    scratch, allow, block = scan.scratch, scan.allow, scan.segment.blocks[number]
    for member in range(members):
        _code_query(scan, number, scan.state.visits[scan.state.sequence[1, first + member]], member, width)
    head, words, starts, factors, live = (
        scratch.head,
        scratch.words,
        scratch.starts,
        scratch.factors,
        scratch.live_bytes,
    )
    stride, rest_lengths = _tile_stride(scan), scratch.rest_lengths[(width - 1) // _CHUNK * block.strips * STRIP :]
    for strip in range(block.strips):
        scales = scan.segment.strips[block.first_strip + strip]
        if strip == 0 or scales.step != scan.segment.strips[block.first_strip + strip - 1].step:
            slopes = simd.load(factors[_SLOPE], 0, 8) + allow.cancellation * scales.reach
            constants = simd.load(factors[_CONSTANT], 0, 8) - slopes * scales.reach
            distances = simd.load(factors[_RADIUS], 0, 8) + allow.column_coding * scales.error
            simd.store(factors[_STRIP_STEP], 0, simd.load(factors[_STEP], 0, 8) * scales.step)
            simd.store(factors[_STRIP_CONSTANT], 0, constants)
            simd.store(factors[_STRIP_LIMIT], 0, distances * distances - constants)
        for slot in range(strip * STRIP, (strip + 1) * STRIP, TILE_LANES):
            tile = slot // TILE_LANES * stride
            if members == 1:
                terms, rests = simd.load(scratch.row_terms, slot, TILE_LANES), simd.load(rest_lengths, slot, TILE_LANES)
                own = _test(factors, live, 0, slot, _multiply_alone(head, tile, words, starts, width), terms, rests)
                simd.store(scratch.bounds[0], slot, own + factors[_STRIP_CONSTANT, 0])
                continue
            a, b, c, d, e, f = _multiply_run(head, tile, words, starts[0], 0, min(width, _RUN) // WORD)
            if HAS_SHORT_SUMS:
                for run in range(_RUN, width, _RUN):
                    more = _multiply_run(
                        head, tile, words, starts[run // _RUN], run // WORD, min(run + _RUN, width) // WORD
                    )
                    a, b, c, d, e, f = a + more[0], b + more[1], c + more[2], d + more[3], e + more[4], f + more[5]
            terms, rests = simd.load(scratch.row_terms, slot, TILE_LANES), simd.load(rest_lengths, slot, TILE_LANES)
            bounds = (
                _test(factors, live, 0, slot, a, terms, rests),
                _test(factors, live, 1, slot, b, terms, rests),
                _test(factors, live, 2, slot, c, terms, rests),
                _test(factors, live, 3, slot, d, terms, rests),
                _test(factors, live, 4, slot, e, terms, rests),
                _test(factors, live, 5, slot, f, terms, rests),
            )
            if keep_bounds:
                for member in range(GROUP):
                    simd.store(scratch.bounds[member], slot, bounds[member] + factors[_STRIP_CONSTANT, member])
    scan.collector.counters[READ] += members * block.rows * min(width, len(scan.queries.shared_order))
