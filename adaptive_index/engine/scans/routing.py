"""Plans the pruned scan's rounds: which blocks each query visits next.

In the first round a query visits its nearest block, for a tight threshold, and in each later one the next several.
Invariant: a block is left out only if its box on the lead columns is out of the query's reach.
"""

import numpy as np

from ..kernels import simd
from ..kernels.collecting import must_stop
from ..kernels.selecting import HIGHEST_KEY, count_up_to, cutoff, keys_at
from ..kernels.simd import LANES
from ..layout.format import CENTRE, HIGH, LOW
from ..metric import INNER_PRODUCT, L1
from ..runtime.compiling import step
from .state import Scan

NOT_STARTED = -1
_LAST_KEY = int(np.finfo(np.float32).max.view(np.int32))


@step
def plan_round(scan: Scan, quota: int) -> bool:
    """Mark for each query about `quota` of its nearest open blocks. Return whether any query has one."""
    keys, wanted, any_open = scan.state.nearness, scan.state.wanted, False
    longest = np.float32(0)
    for gain in scan.segment.gains:
        longest = max(longest, gain)
    for query in range(len(scan.state.progress)):
        progress = scan.state.progress[query]
        done, last = progress.done, _LAST_KEY
        if done == _LAST_KEY or scan.queries.given_up[query] or must_stop(scan.collector):
            for group in range(len(wanted)):
                wanted[group, query] = 0
            continue
        nearest = _measure_nearness(scan, query, longest)
        behind = count_up_to(keys, len(keys), done)
        ahead = count_up_to(keys, len(keys), _LAST_KEY) - behind
        if quota == 1:
            last = min(nearest, _LAST_KEY)
        elif ahead > 3 * quota:
            last = cutoff(keys, len(keys), done + 1, _LAST_KEY, behind + quota, behind + 2 * quota)
        for group in range(len(wanted)):
            some = keys_at(keys, group * LANES)
            wanted[group, query] = simd.not_above(some, last) & ~simd.not_above(some, done)
        progress.done, progress.blocks = last, progress.visited + ahead
        any_open |= ahead > 0
    return any_open


@step
def _gap_limit(scan: Scan, query: int) -> tuple[float, float, float]:
    """Return a, b and c: a block of gain g is out of reach if the sum over its gaps is above (a g + b) g + c."""
    allow, scale, length, threshold = (
        scan.allow,
        scan.task.scale,
        scan.queries.lengths[query],
        scan.collector.thresholds[query],
    )
    if scan.problem.kind == INNER_PRODUCT:
        scaled = max(threshold * scale / length, -1e20)
        return 2 * (1 + allow.relative), 2 * (scaled + allow.relative * abs(scaled)), allow.least_distance**2
    rounding = allow.position * length * scale + allow.least_distance
    if scan.problem.kind == L1:
        return 0.0, 0.0, (threshold * scale + rounding * np.sqrt(scan.problem.rows.d)) * (1 + allow.relative)
    return 0.0, 0.0, ((np.sqrt(threshold) * scale + rounding) * (1 + allow.relative)) ** 2


@step
def _measure_nearness(scan: Scan, query: int, longest: float) -> int:
    """Set every block's nearness, the same in each round but infinite once it is ruled out. Return the lowest key."""
    segment, task, nearness, point = scan.segment, scan.task, scan.state.nearness, scan.queries.points[query]
    a, b, c = _gap_limit(scan, query)
    for start in range(0, len(nearness), LANES):
        gains = simd.load(segment.gains, start)
        gaps = squares = simd.repeat(np.float32(0))
        for i in range(len(task.lead)):
            position, column = gains * point[np.uint64(task.lead[i])], segment.routing[i]
            offset = position - simd.load(column[CENTRE], start)
            below, above = simd.load(column[LOW], start) - position, position - simd.load(column[HIGH], start)
            gap = simd.larger(simd.larger(below, above), 0)
            gaps = gaps + gap if scan.problem.kind == L1 else simd.multiply_add(gap, gap, gaps)
            squares = simd.multiply_add(offset, offset, squares)
        # Under inner product this grows as the product with the centre falls. Elsewhere every gain is 1.
        near = simd.larger(simd.smaller(squares / (gains + gains) + (gains * -1 + longest), 1e38), 0)
        simd.store(nearness, start, simd.if_positive(gaps - ((gains * a + b) * gains + c), np.inf, near))
    for number in range(len(segment.blocks), len(nearness)):
        nearness[number] = np.inf
    if task.parts > 1:
        for number in range(len(segment.blocks)):
            if number % task.parts != task.part:
                nearness[number] = np.inf
    lowest = simd.repeat(np.int32(HIGHEST_KEY))
    for start in range(0, len(nearness), LANES):
        lowest = simd.smaller(lowest, keys_at(nearness, start))
    return simd.smallest(lowest)
