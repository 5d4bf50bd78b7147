"""The pruned scan of one segment. In a round, all of a block's queries visit it together, while it is in cache."""

import numpy as np

from ..kernels import simd
from ..kernels.collecting import must_stop
from ..kernels.groups import PRUNED_KERNELS
from ..kernels.references import by_reference
from ..kernels.selecting import HIGHEST_KEY, cutoff, keys_at
from ..kernels.simd import LANES
from ..layout.format import STRIP, WORD
from ..metric import L1
from ..runtime.compiling import step
from .bounds import offset_square, open_visit, update_radius
from .columns import begin_columns, prefetch_block, prefetch_floats, read_columns, row_cost
from .head import (
    SEEDING,
    choose_widths,
    learn_width,
    multiply_head,
    pack_head,
    reset_widths,
    sort_by_width,
    stored_width,
)
from .routing import NOT_STARTED, plan_round
from .rows import list_survivors, low_bits, offer_copies, refine, verify
from .state import GROUP, MEMBERS, Scan


@PRUNED_KERNELS.kernel
def scan_segment(whole: Scan) -> None:
    """Offer the collector each row of the task that can be in an answer, unless the query is given up."""
    scan = by_reference(whole)
    state, tuning, given_up = scan.state, scan.tuning, scan.queries.given_up
    queries, blocks = len(state.progress), len(scan.segment.blocks)
    for query in range(queries):
        progress = state.progress[query]
        progress.done, progress.first_test, progress.columns = NOT_STARTED, tuning.least_pass, stored_width(scan)
        progress.visited = progress.candidates = progress.wasted = progress.head_visits = progress.is_ordered = 0
        for place in range(scan.collector.k):
            state.upper_bounds[query, place] = np.inf
        if np.isnan(scan.queries.lengths[query]):
            given_up[query] = True
    reset_widths(scan)
    scan.scratch.reserve[0] = scan.task.reserve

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
    for i in range(count):  # query by query, since the centres stay in cache and a batch's queries do not
        query, bits = present[i], np.int64(wanted[present[i]])
        prefetch_floats(scan.queries.centred[present[min(i + 1, count - 1)]], scan.problem.rows.d)
        while bits:
            bit, bits = simd.lowest_bit(bits), bits & bits - 1
            scan.state.squares[query, bit] = offset_square(scan, group * LANES + bit, query)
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
    visits, sequence, scratch = scan.state.visits, scan.state.sequence[1], scan.scratch
    by_head = count > 0 and scan.problem.kind != L1 and _takes_head(scan, number, count)
    first = packed = 0
    while first < count:
        members, listed = 1, False
        if by_head:
            listed = visits[sequence[first]].width_class != SEEDING
            members = choose_widths(scan, first, min(MEMBERS if listed else GROUP, count - first))
            packed = _filter_by_head(scan, number, first, members, packed, listed)
        rejected = 0
        for member in range(members):
            visit = visits[sequence[first + member] if by_head else first]
            if listed and member + 1 < members and scratch.ends[member + 2] > scratch.ends[member + 1]:
                prefetch_floats(scan.queries.centred[visits[sequence[first + member + 1]].query], scan.problem.rows.d)
            rejected += _finish_visit(scan, number, visit, member, by_head, scratch.ends[members] if listed else -1)
            if by_head and (member % GROUP == GROUP - 1 or member == members - 1):
                pairs = (member % GROUP + 1) * scan.segment.blocks[number].rows
                widest = visits[sequence[first + member - member % GROUP]]
                learn_width(scan, number, widest, pairs, scratch.group_widths[member // GROUP], rejected)
                rejected = 0
        first += members


@step
def _takes_head(scan: Scan, number: int, count: int) -> bool:
    """Whether a head is faster than single columns for a block's visits. If so, they are sorted for it."""
    visits, progress, tuning = scan.state.visits, scan.state.progress, scan.tuning
    must = progress[visits[0].query].head_visits > 0
    progress[visits[0].query].head_visits -= must
    if count < tuning.fewest_for_head * (1 if stored_width(scan) > 8 else 4) and not must:
        return False
    sort_by_width(scan, number, count)
    columns = 0.0
    for visit in visits[:count]:
        columns += progress[visit.query].columns
    width = min(scan.scratch.widths[visits[scan.state.sequence[1, 0]].width_class], stored_width(scan))
    return must or count >= tuning.shared_visits or columns >= tuning.packing_cost * width


@step
def _filter_by_head(scan: Scan, number: int, first: int, members: int, packed: int, listing: bool) -> int:
    """Multiply some visitors with the head, of which `packed` columns are there. Return how many are there then."""
    scratch, widest = scan.scratch, packed
    for member in range(0, members, GROUP):
        widest = max(widest, scratch.group_widths[member // GROUP])
    if widest > packed:
        pack_head(scan, number, packed, widest)
    multiply_head(scan, number, first, members, not listing)
    for member in range(members):
        _clear_padding(scan.segment.blocks[number], scratch.live[member])
        if listing:
            scratch.ends[member + 1] = list_survivors(scan, number, scratch.live[member], scratch.ends[member])
    return widest


@step
def _clear_padding(block: np.record, live: np.ndarray) -> None:
    live[block.strips - 1] &= low_bits(block.rows - (block.strips - 1) * STRIP)


@step
def _finish_visit(scan: Scan, number: int, visit: np.record, member: int, by_head: bool, listed: int) -> int:
    """Take a query through what is left of the stages. Return how many of its survivors were needless.

    `listed` is the number of survivors in `slots`, or -1 if the query's are not listed yet. A query with no threshold
    is seeded first: the rows with the lowest bounds are refined, until it has one.
    """
    scratch, block, k = scan.scratch, scan.segment.blocks[number], scan.collector.k
    live, start, stop = scratch.live[member], scratch.ends[member], scratch.ends[member + 1]
    if not by_head:
        begin_columns(scan, number, visit.query)
        _clear_padding(block, live)
    read, seeds, rejected = stored_width(scan) if by_head else 0, 2 * k, 0
    while True:
        seeding = listed < 0 < seeds < 2 * block.rows and scan.collector.thresholds[visit.query] == np.inf
        width = min(scan.tuning.seed_width & -WORD, stored_width(scan)) if seeding else stored_width(scan)
        if not by_head and (read < width or not seeding):
            read_columns(scan, number, visit, read, width, seeding)
            read = width
        if seeding:
            _take_lowest(scratch.bounds[member], block.strips, seeds, live, scratch.live[MEMBERS])
        if listed < 0:
            start, stop = 0, list_survivors(scan, number, scratch.live[MEMBERS if seeding else member], 0)
        rejected += refine(scan, number, visit, start, stop, max(listed, stop))
        if not (seeding and update_radius(scan, number, visit)):
            break
        if by_head:
            _test_again(scan, number, visit, scratch.bounds[member], live)
        seeds *= 2

    affordable = scan.tuning.survivors_for_head * block.rows * stored_width(scan)
    if not by_head and seeds == 2 * k and rejected * row_cost(scan) > affordable:
        scan.state.progress[visit.query].head_visits = 8
    _check_budget(scan, visit.query)
    return rejected


@step
def _check_budget(scan: Scan, query: int) -> None:
    """Give a query up if its survivors cost more than the plain scan would."""
    progress, task, first_share = scan.state.progress[query], scan.task, scan.tuning.first_share
    due = task.budget * (first_share + (1 - first_share) * progress.visited / progress.blocks)
    excess = progress.wasted - due - 4 * scan.collector.k * task.verifying_cost
    if excess > 0 and progress.visited < progress.blocks:
        progress.wasted -= excess
        scan.scratch.reserve[0] -= excess
        if scan.scratch.reserve[0] < 0:
            scan.queries.given_up[query] = True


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
