"""The pruned scan of one segment. Within a round each block is visited by all its queries, so that it stays in cache."""

import numpy as np

from ..kernels import simd
from ..kernels.collecting import must_stop
from ..kernels.compiling import step
from ..kernels.loading import PRUNED_KERNELS
from ..kernels.references import by_reference
from ..kernels.selecting import HIGHEST_KEY, cutoff, keys_at
from ..kernels.simd import LANES
from ..layout.format import STRIP, WORD
from ..metric import L1
from .bounds import open_visit, update_radius
from .columns import begin_columns, prefetch_block, read_columns
from .head import learn_width, multiply_head, pack_head, reset_widths, sort_by_width, stored_width, width_for
from .routing import NOT_STARTED, plan_round
from .rows import offer_copies, refine, verify
from .state import GROUP, Scan


@PRUNED_KERNELS.kernel
def scan_segment(whole: Scan) -> None:
    """Offer the collector each row of the task that can be in an answer, unless the query is given up."""
    scan = by_reference(whole)
    state, tuning, given_up = scan.state, scan.tuning, scan.queries.given_up
    queries, blocks = len(state.progress), len(scan.segment.blocks)
    for query in range(queries):
        progress = state.progress[query]
        progress.done, progress.first_test = NOT_STARTED, tuning.least_pass
        progress.visited = progress.candidates = progress.wasted = progress.head_visits = progress.is_ordered = 0
        for place in range(scan.collector.k):
            state.upper_bounds[query, place] = np.inf
        if np.isnan(scan.queries.lengths[query]):
            given_up[query] = True
    reset_widths(scan)

    # Small rounds tighten the thresholds sooner, but bring fewer queries to each block. A radius needs none.
    least_quota = tuning.shared_visits * blocks // queries if queries >= tuning.fewest_for_head else 0
    quota = 1 if scan.collector.k else blocks + 1
    while plan_round(scan, quota):
        for group in range(len(state.wanted)):
            _visit_blocks(scan, group)
        quota = max(quota * tuning.round_growth, least_quota)
    for query in range(queries):
        if not (given_up[query] or must_stop(scan.collector)):
            verify(scan, query, 0)


@step
def _visit_blocks(scan: Scan, group: int) -> None:
    """Visit those of 16 blocks that any query wants."""
    wanted, present, count, blocks = scan.state.wanted[group], scan.state.sequence[0], 0, 0
    for query in range(len(wanted)):
        present[count] = query
        count += wanted[query] != 0
        blocks |= wanted[query]
    while blocks and not must_stop(scan.collector):
        bit = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        number, visits = group * LANES + bit, 0
        if blocks and count == 1:
            prefetch_block(scan, group * LANES + simd.lowest_bit(blocks), present[0])
        for query in present[:count]:
            if wanted[query] >> bit & 1 and not scan.queries.given_up[query]:
                scan.state.progress[query].visited += 1
                if scan.segment.blocks[number].is_copies:
                    offer_copies(scan, number, query)
                else:
                    visits += open_visit(scan, number, query, scan.state.visits[visits])
        _visit_block(scan, number, visits)


@step
def _visit_block(scan: Scan, number: int, count: int) -> None:
    visits, sequence = scan.state.visits, scan.state.sequence[1]
    by_head = count >= scan.tuning.fewest_for_head
    if count and not by_head and scan.state.progress[visits[0].query].head_visits > 0:
        scan.state.progress[visits[0].query].head_visits -= 1
        by_head = True
    by_head &= scan.problem.kind != L1
    if by_head:
        sort_by_width(scan, number, count)
    packed = width = 0
    for first in range(0, count, GROUP if by_head else 1):
        members, rejected, learning = min(GROUP, count - first) if by_head else 1, 0, False
        if by_head:
            unseeded = False
            for member in range(members):
                unseeded |= scan.collector.thresholds[visits[sequence[first + member]].query] == np.inf
            width = stored_width(scan) if unseeded else width_for(scan, visits[sequence[first]])
            if width > packed:
                pack_head(scan, number, packed, width)
                packed = width
            multiply_head(scan, number, first, members, width, unseeded)
            learning = not unseeded
        for member in range(members):
            rejected += _finish_visit(
                scan, number, visits[sequence[first + member] if by_head else first], member, by_head
            )
        if learning:
            learn_width(
                scan, visits[sequence[first]].width_class, members * scan.segment.blocks[number].rows, width, rejected
            )


@step
def _finish_visit(scan: Scan, number: int, visit: np.record, member: int, by_head: bool) -> int:
    """Take a query through what is left of the stages. Return how many of its survivors were needless.

    A query with no threshold yet is seeded first: the rows with the lowest bounds are refined, until it has one.
    """
    block, live, k = scan.segment.blocks[number], scan.scratch.live[member], scan.collector.k
    if not by_head:
        begin_columns(scan, number, visit)
    live[block.strips - 1] &= -1 if block.rows % STRIP == 0 else (1 << block.rows % STRIP) - 1
    read, seeds, rejected = stored_width(scan) if by_head else 0, 2 * k, 0
    while True:
        seeding = 0 < seeds < 2 * block.rows and scan.collector.thresholds[visit.query] == np.inf
        stop = min(scan.tuning.seed_width & -WORD, stored_width(scan)) if seeding else stored_width(scan)
        if not by_head and (read < stop or not seeding):
            read_columns(scan, number, visit, read, stop, seeding)
            read = stop
        if seeding:
            _take_lowest(scan.scratch.bounds[member], block.strips, seeds, live, scan.scratch.live[GROUP])
        rejected += refine(scan, number, visit, scan.scratch.live[GROUP if seeding else member])
        if not (seeding and update_radius(scan, number, visit)):
            break
        if by_head:
            _test_again(scan, number, visit, scan.scratch.bounds[member], live)
        seeds *= 2

    progress, task = scan.state.progress[visit.query], scan.task
    row_cost = scan.problem.rows.d + scan.tuning.row_overhead
    if not by_head and rejected * row_cost > scan.tuning.survivors_for_head * block.rows * stored_width(scan) and seeds == 2 * k:
        progress.head_visits = 8
    due = scan.tuning.first_share + (1 - scan.tuning.first_share) * progress.visited / progress.blocks
    if progress.wasted > task.budget * due + 4 * k * task.verifying_cost and progress.visited < progress.blocks:
        scan.queries.given_up[visit.query] = True
    return rejected


@step
def _take_lowest(bounds: np.ndarray, strips: int, count: int, live: np.ndarray, taken: np.ndarray) -> None:
    """Move to `taken` the live bits among those of about the `count` lowest bounds."""
    low, high = simd.repeat(np.int32(HIGHEST_KEY)), simd.repeat(np.int32(0))
    for start in range(0, strips * STRIP, LANES):
        low, high = simd.smaller(low, keys_at(bounds, start)), simd.larger(high, keys_at(bounds, start))
    last = cutoff(
        bounds, strips * STRIP, max(simd.smallest(low), 0), simd.largest(high), count * 3 // 4, count * 5 // 4
    )
    for strip in range(strips):
        taken[strip] = live[strip] & simd.not_above(
            simd.reinterpret(simd.load(bounds, strip * STRIP, STRIP), np.int32), last
        )
        live[strip] &= ~taken[strip]


@step
def _test_again(scan: Scan, number: int, visit: np.record, bounds: np.ndarray, live: np.ndarray) -> None:
    block = scan.segment.blocks[number]
    for strip in range(block.strips):
        error = scan.segment.strips[block.first_strip + strip].error
        limit = (visit.radius + scan.allow.column_coding * error) ** 2
        live[strip] &= simd.not_above(simd.load(bounds, strip * STRIP, STRIP), limit)
