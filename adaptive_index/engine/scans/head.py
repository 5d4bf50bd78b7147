"""The first stage for a batch: a block's first columns, its head, multiplied with six queries at a time.

The head is packed from the block's columns once for all its visitors. Each group of queries takes only as much of it
as it needs, which is learnt from how many rows survived similar visits.
"""

import numpy as np

from ..kernels import products, simd
from ..kernels.collecting import READ
from ..kernels.products import HAS_SHORT_SUMS, LARGEST_QUERY_CODE, TILE_LANES
from ..kernels.simd import LANES, Lanes
from ..layout.allowances import Allowances
from ..layout.format import STRIP, WORD
from ..runtime.compiling import step
from .bounds import query_terms, rest_length
from .columns import column_at, load_lines, locate_columns, prefetch_floats, prefetch_strip, row_cost
from .state import GROUP, LIVE_STRIDE, MEMBERS, WIDTH_CLASSES, WORDS_STRIDE, Scan

_CHUNK = 16  # columns; a head is packed, and ends, at multiples of this
# Short sums are widened after each run of this many columns.
_RUN = 64 if HAS_SHORT_SUMS else 2**20
_LARGEST_SHORT = 32_700
_EPILOGUE = 16  # turning sums into bounds takes as long as this many columns
SEEDING = 0  # the width class of queries that have no threshold yet
# The speed of multiplying, beside that with AVX-512 VNNI.
_SPEED = (0.6 if HAS_SHORT_SUMS else 1.0) if TILE_LANES == 64 else 0.4
_LEAST_STEP = 2.0**-60
_LEAST_DUE, _MOST_DUE = 0.05, 3.0  # of a head's own time, for its survivors
_FIRST_HALVES = np.tile(np.array([1, 1, 0, 0], np.float32), LANES // WORD)  # the columns of a short sum's first half

# The rows of `Scratch.factors`. The last three hold for one strip.
_STEP, _REST, _CONSTANT, _SLOPE, _RADIUS, _STRIP_STEP, _STRIP_CONSTANT, _STRIP_LIMIT = range(8)


@step
def stored_width(scan: Scan) -> int:
    return (len(scan.queries.shared_order) + WORD - 1) & -WORD


@step
def reset_widths(scan: Scan) -> None:
    """Guess the widths. A radius that reaches halfway to a typical row, by their squares, needs every column."""
    for width_class in range(WIDTH_CLASSES):
        share = (WIDTH_CLASSES - width_class) / (WIDTH_CLASSES - 2)
        scan.scratch.widths[width_class] = max(_CHUNK, stored_width(scan) * min(2 * share, 1.0) ** 2)
        scan.scratch.lessons[width_class] = 0


@step
def sort_by_width(scan: Scan, number: int, count: int) -> None:
    """List the visits in `sequence[1]`. The larger a radius is beside the distance to the rows, the wider the head."""
    visits, starts = scan.state.visits[:count], scan.scratch.class_starts
    for width_class in range(WIDTH_CLASSES + 1):
        starts[width_class] = 0
    for visit in visits:
        share = visit.radius**2 / (visit.square + scan.segment.blocks[number].mean_square)
        visit.width_class = WIDTH_CLASSES - 1 - int(share * (WIDTH_CLASSES - 2)) if 0 <= share < 1 else 1
        if scan.collector.thresholds[visit.query] == np.inf:
            visit.width_class = SEEDING
        starts[visit.width_class + 1] += 1
    for width_class in range(WIDTH_CLASSES):
        starts[width_class + 1] += starts[width_class]
    for i in range(count):
        scan.state.sequence[1, starts[visits[i].width_class]] = i
        starts[visits[i].width_class] += 1


@step
def choose_widths(scan: Scan, first: int, most: int) -> int:
    """Set `group_widths` for the visits from `first` on in `sequence[1]`, and return how many visits that covers.

    A width that has hardly been tried ends the run, so that a bad guess costs one group at most.
    """
    scratch = scan.scratch
    for member in range(0, most, GROUP):
        width_class = scan.state.visits[scan.state.sequence[1, first + member]].width_class
        width = int(scratch.widths[width_class] + _CHUNK / 2) & -_CHUNK
        scratch.group_widths[member // GROUP] = min(width, stored_width(scan))
        if scratch.lessons[width_class] < 8:
            return min(member + GROUP, most)
    return most


@step
def learn_width(scan: Scan, number: int, visit: np.record, pairs: int, width: int, rejected: int) -> None:
    """Move the width of a visit's class towards that at which needless survivors take their share of the time."""
    tuning, width_class = scan.tuning, visit.width_class
    share = rejected * row_cost(scan) * tuning.head_row_cost * _SPEED / (pairs * (width + _EPILOGUE))
    # The less of a distance the head's later columns hold, the fewer survivors more columns would rule out.
    due = min(max(tuning.survivor_share / _later_share(scan, number, visit, width), _LEAST_DUE), _MOST_DUE)
    scan.scratch.lessons[width_class] += 1
    rate = max(tuning.width_rate, 1 / (8 + scan.scratch.lessons[width_class]))
    changed = scan.scratch.widths[width_class] * (1 + rate * (share / due - 1))
    scan.scratch.widths[width_class] = min(max(changed, _CHUNK), 2 * width, stored_width(scan) + _CHUNK)


@step
def _later_share(scan: Scan, number: int, visit: np.record, width: int) -> float:
    """Return about the share of a query's squared offset that lies in the later half of the head. It is positive."""
    point, centre = scan.state.ordered_points[visit.query], scan.scratch.ordered_centre
    gain = scan.segment.gains[number]
    square = _LEAST_STEP**2
    for j in range(width // 2, width):
        square += (point[np.uint64(j)] * gain - centre[np.uint64(j)]) ** 2
    return square / (visit.square + _LEAST_STEP**2)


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
    step_size = np.float32(
        max(least, _step_for_short_sums(gathered, width, scratch.run_squares)) if HAS_SHORT_SUMS else least
    )
    for j in range(0, width, LANES):
        codes = simd.nearest_whole(simd.load(gathered, j) * (1 / step_size))
        simd.store(words, j // WORD, simd.reinterpret(simd.convert(codes, np.int8), np.int32))
        error = simd.load(gathered, j) - codes * step_size
        errors = simd.multiply_add(error, error, errors)
    for run in range(0, width, _RUN):
        scratch.starts[run // _RUN, member] = _bias_cancelled(words, run // WORD, min(run + _RUN, width) // WORD)
    factors = scratch.factors
    factors[_STEP, member], factors[_REST, member] = (
        -2 * step_size,
        -2 * rest_length(visit, simd.total(squares), scan.allow),
    )
    factors[_CONSTANT, member], factors[_SLOPE, member] = query_terms(visit, np.sqrt(simd.total(errors)), scan.allow)
    factors[_RADIUS, member] = visit.radius


@step
def _bias_cancelled(words: np.ndarray, start: int, stop: int) -> int:
    """Return the partial sum from which a row whose codes are zero ends at zero."""
    sums, zeros = simd.repeat(np.int32(0)), products.as_factors(simd.repeat(np.int32(0)))
    for first in range(start, stop, LANES):
        sums = products.partial_products(sums, zeros, simd.load_first(words, first, stop - first))
    return products.negated_total(sums)


@step
def _multiply_alone(head: np.ndarray, tile: int, words: np.ndarray, starts: np.ndarray, width: int) -> Lanes:
    sums = simd.repeat(np.int32(0), TILE_LANES)
    for run in range(0, width, _RUN):
        partial = simd.repeat(starts[run // _RUN, 0], TILE_LANES)
        for word in range(run // WORD, min(run + _RUN, width) // WORD):
            partial = products.partial_products(
                partial, simd.load(head, tile + word * TILE_LANES, TILE_LANES), words[np.uint64(word)]
            )
        sums = sums + products.whole_sums(partial)
    return sums


@step
def _start_sums(starts: np.ndarray, member: int) -> Lanes:
    return simd.repeat(starts[np.uint64(member)], TILE_LANES)


@step
def _multiply_run(
    head: np.ndarray, tile: int, words: np.ndarray, starts: np.ndarray, first: int, start: int, stop: int
) -> tuple[Lanes, ...]:
    a, b = _start_sums(starts, first), _start_sums(starts, first + 1)
    c, d = _start_sums(starts, first + 2), _start_sums(starts, first + 3)
    e, f = _start_sums(starts, first + 4), _start_sums(starts, first + 5)
    for word in range(start, stop):
        rows, own = simd.load(head, tile + word * TILE_LANES, TILE_LANES), first * WORDS_STRIDE + word
        a = products.partial_products(a, rows, words[np.uint64(own)])
        b = products.partial_products(b, rows, words[np.uint64(own + WORDS_STRIDE)])
        c = products.partial_products(c, rows, words[np.uint64(own + 2 * WORDS_STRIDE)])
        d = products.partial_products(d, rows, words[np.uint64(own + 3 * WORDS_STRIDE)])
        e = products.partial_products(e, rows, words[np.uint64(own + 4 * WORDS_STRIDE)])
        f = products.partial_products(f, rows, words[np.uint64(own + 5 * WORDS_STRIDE)])
    whole = products.whole_sums
    return whole(a), whole(b), whole(c), whole(d), whole(e), whole(f)


@step
def _test(
    factors: np.ndarray, live: np.ndarray, member: int, slot: int, sums: Lanes, terms: Lanes, rests: Lanes
) -> Lanes:
    # Constant strides let one register address a whole group.
    bounds = simd.multiply_add(rests, simd.element(factors, _REST * MEMBERS + member), terms)
    step_size = simd.element(factors, _STRIP_STEP * MEMBERS + member)
    bounds = simd.multiply_add(simd.convert(sums, np.float32), step_size, bounds)
    limit = simd.element(factors, _STRIP_LIMIT * MEMBERS + member)
    simd.store_not_above(live, member * LIVE_STRIDE + (slot >> 3), bounds, limit)
    return bounds


@step
def _set_strip_factors(factors: np.ndarray, scales: np.record, members: int, allow: Allowances) -> None:
    for first in range(0, members, LANES):
        slopes = simd.load(factors[_SLOPE], first) + allow.cancellation * scales.reach
        constants = simd.load(factors[_CONSTANT], first) - slopes * scales.reach
        distances = simd.load(factors[_RADIUS], first) + allow.column_coding * scales.error
        simd.store(factors[_STRIP_STEP], first, simd.load(factors[_STEP], first) * scales.step)
        simd.store(factors[_STRIP_CONSTANT], first, constants)
        simd.store(factors[_STRIP_LIMIT], first, distances * distances - constants)


@step
def multiply_head(scan: Scan, number: int, first: int, members: int, keep_bounds: bool) -> None:
    """Set `live` for the visits from `first` on in `sequence[1]`. Bounds are kept only for a single group."""
    scratch, block, visits, sequence = (
        scan.scratch,
        scan.segment.blocks[number],
        scan.state.visits,
        scan.state.sequence[1],
    )
    for member in range(members):
        width = scratch.group_widths[member // GROUP]
        if member + 2 < members:
            prefetch_floats(scan.state.ordered_points[visits[sequence[first + member + 2]].query], width)
        _code_query(scan, number, visits[sequence[first + member]], member, width)
        scan.collector.counters[READ] += block.rows * min(width, len(scan.queries.shared_order))
    all_scales = scan.segment.strips[block.first_strip :]
    for strip in range(block.strips):
        if strip == 0 or all_scales[strip].step != all_scales[strip - 1].step:
            _set_strip_factors(scratch.factors, all_scales[strip], members, scan.allow)
        for group in range((members + GROUP - 1) // GROUP):
            width = scratch.group_widths[np.uint64(group)]
            rest_lengths = scratch.rest_lengths[(width - 1) // _CHUNK * block.strips * STRIP :]
            for slot in range(strip * STRIP, (strip + 1) * STRIP, TILE_LANES):
                _multiply_tile(scan, slot, group * GROUP, members == 1, width, rest_lengths, keep_bounds)


@step
def _multiply_tile(
    scan: Scan, slot: int, first: int, is_alone: bool, width: int, rest_lengths: np.ndarray, keep_bounds: bool
) -> None:
    scratch, tile = scan.scratch, slot // TILE_LANES * _tile_stride(scan)
    head, words, starts, factors, live = (
        scratch.head,
        scratch.words,
        scratch.starts,
        scratch.factors,
        scratch.live_bytes,
    )
    if is_alone:
        terms, rests = simd.load(scratch.row_terms, slot, TILE_LANES), simd.load(rest_lengths, slot, TILE_LANES)
        own = _test(factors, live, 0, slot, _multiply_alone(head, tile, words, starts, width), terms, rests)
        simd.store(scratch.bounds[0], slot, own + factors[_STRIP_CONSTANT, 0])
        return
    a, b, c, d, e, f = _multiply_run(head, tile, words, starts[0], first, 0, min(width, _RUN) // WORD)
    if HAS_SHORT_SUMS:
        for run in range(_RUN, width, _RUN):
            more = _multiply_run(
                head, tile, words, starts[run // _RUN], first, run // WORD, min(run + _RUN, width) // WORD
            )
            a, b, c, d, e, f = a + more[0], b + more[1], c + more[2], d + more[3], e + more[4], f + more[5]
    terms, rests = simd.load(scratch.row_terms, slot, TILE_LANES), simd.load(rest_lengths, slot, TILE_LANES)
    if keep_bounds:
        for member, sums in enumerate((a, b, c, d, e, f)):
            bounds = _test(factors, live, member, slot, sums, terms, rests)
            simd.store(scratch.bounds[member], slot, bounds + factors[_STRIP_CONSTANT, member])
        return
    _test(factors, live, first, slot, a, terms, rests)
    _test(factors, live, first + 1, slot, b, terms, rests)
    _test(factors, live, first + 2, slot, c, terms, rests)
    _test(factors, live, first + 3, slot, d, terms, rests)
    _test(factors, live, first + 4, slot, e, terms, rests)
    _test(factors, live, first + 5, slot, f, terms, rests)
