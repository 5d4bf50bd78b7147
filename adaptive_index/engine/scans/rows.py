"""The second and third stages: survivors are refined on their row codes, and the last candidates verified in float64.

Row codes bound a score from both sides. The k-th lowest upper bound is a threshold, so verifying can wait until the
end, when few candidates are still within it.
"""

import numpy as np

from ..kernels import simd
from ..kernels.collecting import READ, REFINED, VERIFIED, offer
from ..kernels.scoring import prefetch_row, rows_ahead, score
from ..kernels.simd import LANES, Lanes
from ..layout.format import ROW_TRAILER, STRIP
from ..metric import L1
from ..runtime.compiling import step
from .bounds import offset_at, score_range, update_radius
from .state import Scan, Task

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@step
def _is_wanted(task: Task, position: int) -> bool:
    return position >= 0 and (len(task.allowed) == 0 or task.allowed[np.uint64(task.first_row + position)])


@step
def list_survivors(scan: Scan, number: int, masks: np.ndarray, count: int) -> int:
    """Move the set bits to `slots`, after its first `count`. Return how many it then holds."""
    block, task, ids, slots = scan.segment.blocks[number], scan.task, scan.segment.ids, scan.scratch.slots
    for first in range(0, block.strips, 64):
        strips = simd.not_zero(simd.load(masks, first, 64)) & low_bits(min(block.strips - first, 64))
        while strips:  # one loop over strips and bits, since the end of an inner one could not be predicted
            strip = np.uint64(first + simd.lowest_bit(strips))
            bits = masks[strip]
            slot = slots[np.uint64(count)] = np.int64(strip) * STRIP + simd.lowest_bit(bits)
            masks[strip] = bits = bits & bits - 1
            strips &= strips - (bits == 0)
            count += len(task.allowed) == 0 or _is_wanted(task, ids[block.first_strip * STRIP + slot])
    return count


@step
def low_bits(count: int) -> int:
    return -1 if count == 64 else (1 << count) - 1


@step
def refine(scan: Scan, number: int, visit: np.record, start: int, stop: int, listed: int) -> int:
    """Make candidates of `slots[start:stop]`, unless their row codes rule them out. Return how many were.

    The slots after them, up to `listed`, are other queries', and are refined next.
    """
    segment, state, task, collector, slots = scan.segment, scan.state, scan.task, scan.collector, scan.scratch.slots
    block, query, d, progress = segment.blocks[number], visit.query, scan.problem.rows.d, state.progress[visit.query]
    has_codes, count = len(segment.row_codes) > 0, stop - start
    if count == 0:
        return 0
    first_slot, offset, ahead, taken = block.first_strip * STRIP, scan.scratch.offset, 2 + 2048 // (d + 128), 0
    is_l1, widening = scan.problem.kind == L1, 1 / (1 - scan.allow.relative)
    if has_codes:
        for i in range(min(ahead, listed) if start == 0 else 0):
            _prefetch_codes(segment.row_codes, first_slot + slots[i], d)
        for j in range(0, d, LANES):
            simd.store(offset, j, offset_at(scan, number, query, j))
        collector.counters[REFINED] += count
        collector.counters[READ] += count * d
    for i in range(start, stop):
        slot, low, high = first_slot + slots[i], -np.inf, np.inf
        if has_codes:
            if i + ahead < listed:
                _prefetch_codes(segment.row_codes, first_slot + slots[i + ahead], d)
            if is_l1:  # two copies of the loop, each with its terms fixed
                distance, error = _coded_distance(segment.row_codes, slot, d, offset, True)
            else:
                distance, error = _coded_distance(segment.row_codes, slot, d, offset, False)
            error *= scan.allow.row_coding
            limit = (visit.radius + error) * widening
            if distance > (limit if is_l1 else limit * limit):
                continue
            distance = distance if is_l1 else np.sqrt(distance)
            lift = segment.lifts[slot] if len(segment.lifts) else 0.0
            low, high = score_range(scan, number, visit, distance, error, lift)
        position = segment.ids[slot]
        if position >= 0 and low <= collector.thresholds[query]:
            state.lower_bounds[query, progress.candidates], state.candidates[query, progress.candidates] = low, position
            progress.candidates, taken = progress.candidates + 1, taken + 1
            if collector.k and high < state.upper_bounds[query, 0]:
                highest = _replace_highest(state.upper_bounds[query], high)
                if highest < collector.thresholds[query]:
                    collector.thresholds[query] = highest
                    update_radius(scan, number, visit)
        if progress.candidates == state.candidates.shape[1] or (i == stop - 1 and not has_codes):
            taken -= verify(scan, query, state.candidates.shape[1] // 2 if has_codes else 0) * (not has_codes)
    progress.wasted += (count - taken) * task.refining_cost * has_codes
    return count - taken


@step
def _prefetch_codes(row_codes: np.ndarray, slot: int, d: int) -> None:
    start, last = slot * (d + ROW_TRAILER), (slot + 1) * (d + ROW_TRAILER) - 1
    for at in range(start & -64, last + 1, 64):
        simd.prefetch(row_codes, at)


@step
def _coded_distance(row_codes: np.ndarray, slot: int, d: int, offset: np.ndarray, is_l1: bool) -> tuple[float, float]:
    """Return the distance from the query to a row's codes, squared unless it is L1, and that from those to the row."""
    start = slot * (d + ROW_TRAILER)
    trailer = simd.reinterpret(simd.load(row_codes, start + d, ROW_TRAILER), np.float32)
    steps = simd.repeat(-simd.lane(trailer, 0))
    sums = other_sums = simd.repeat(np.float32(0))
    for j in range(0, d - 2 * LANES + 1, 2 * LANES):
        sums = _add_gaps(sums, simd.load(row_codes, start + j), steps, simd.load(offset, j), is_l1)
        other_sums = _add_gaps(
            other_sums, simd.load(row_codes, start + j + LANES), steps, simd.load(offset, j + LANES), is_l1
        )
    for j in range(d & -2 * LANES, d, LANES):  # the bytes after the row's end count as zero
        own_steps = simd.if_positive(simd.load(_LANE_NUMBERS, 0) * -1 + (d - j), steps, 0)
        sums = _add_gaps(sums, simd.load(row_codes, start + j), own_steps, simd.load(offset, j), is_l1)
    summed = simd.total(sums + other_sums)
    return np.float64(summed), np.float64(simd.lane(trailer, 1))


@step
def _add_gaps(sums: Lanes, codes: Lanes, negated_steps: Lanes, offset: Lanes, is_l1: bool) -> Lanes:
    gaps = simd.multiply_add(simd.convert(codes, np.float32), negated_steps, offset)
    return sums + simd.magnitude(gaps) if is_l1 else simd.multiply_add(gaps, gaps, sums)


@step
def _replace_highest(heap: np.ndarray, value: float) -> float:
    """Return the highest value after the change."""
    place = 0
    while 2 * place + 1 < len(heap):
        left, right = 2 * place + 1, min(2 * place + 2, len(heap) - 1)
        child = left + (heap[np.uint64(left)] < heap[np.uint64(right)])
        if not value < heap[np.uint64(child)]:
            break
        heap[np.uint64(place)], place = heap[np.uint64(child)], child
    heap[np.uint64(place)] = value
    return heap[0]


@step
def verify(scan: Scan, query: int, most_left: int) -> int:
    """Drop the candidates beyond the threshold, and score the others unless `most_left` or fewer remain.

    Return how many were scored in vain.
    """
    problem, collector, progress, first_row = (
        scan.problem,
        scan.collector,
        scan.state.progress[query],
        scan.task.first_row,
    )
    lows, positions, count = scan.state.lower_bounds[query], scan.state.candidates[query], 0
    for i in range(progress.candidates):
        lows[np.uint64(count)], positions[np.uint64(count)] = lows[i], positions[i]
        count += lows[i] <= collector.thresholds[query]
    progress.candidates = count
    if count <= most_left:
        return 0
    ahead, taken = min(rows_ahead(problem.rows.d), count), 0
    for i in range(-ahead, count):
        if i + ahead < count:
            prefetch_row(problem.rows, first_row + positions[i + ahead])
        if i >= 0:
            row = first_row + positions[i]
            taken += offer(collector, query, score(problem, query, row), row)
    collector.counters[VERIFIED] += count
    progress.candidates = 0
    progress.wasted += (count - taken) * scan.task.verifying_cost
    return count - taken


@step
def offer_copies(scan: Scan, number: int, query: int) -> None:
    """Score a block of copies once. Its ids ascend, so after one loses a tie all the others would."""
    block, shared = scan.segment.blocks[number], np.nan
    for position in scan.segment.ids[block.first_strip * STRIP :][: block.rows]:
        if _is_wanted(scan.task, position):
            row = scan.task.first_row + position
            if np.isnan(shared):
                shared = score(scan.problem, query, row)
                scan.collector.counters[VERIFIED] += 1
            if not offer(scan.collector, query, shared, row):
                return
