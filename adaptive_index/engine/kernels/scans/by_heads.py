"""The pruned scan for a batch. A block's head is multiplied with all its visitors together, while it is in cache."""

from typing import Annotated

import numpy as np

from ...runtime.compiling import inlined, subroutine
from ..distance import VISIT, set_radius
from ..format import CHUNK
from ..groups import BATCH_KERNELS
from ..primitives.atomics import fetch_add
from ..primitives.structs import Struct
from ..primitives.views import Longs, UnsignedShorts
from ..rows import prefetch_floats
from ..scoring import Problem
from ..stages.collecting import READ, REFINED, Collector, must_stop
from ..stages.heads import (
    MEMBERS,
    Head,
    HeadQueries,
    code_visitor,
    estimate_by_head,
    filter_by_head,
    new_head,
    new_head_queries,
)
from ..stages.panels import GROUP
from ..stages.routing import TAKEN, TASKS, Plan
from ..stages.widths import (
    HeadWidths,
    WidthTuning,
    is_trusted,
    later_share,
    learn_width,
    sort_by_class,
    width_class,
    width_for,
)
from .delivering import Share, next_task
from .visiting import (
    Budget,
    ProjectedQueries,
    Target,
    VisitScratch,
    begin_visit,
    finish_visit,
    first_slot_of,
    list_survivors,
    new_visit_scratch,
    prefetch_survivors,
    seed,
    seeds_wanted,
    visit_copies,
)


class BatchScratch(Struct):
    visiting: VisitScratch
    head: Head
    members: HeadQueries
    visits: Annotated[np.ndarray, VISIT, 1]
    sequence: Longs  # the visits in the order in which they are made
    survivors: UnsignedShorts  # member after member
    ends: Longs  # zero, and then where each member's survivors end


def new_batch_scratch(blocks: int, rows: int, width: int, queries: int) -> BatchScratch:
    return BatchScratch(
        visiting=new_visit_scratch(blocks, width),
        head=new_head(rows, width),
        members=new_head_queries(rows, width),
        visits=np.empty(queries, VISIT),
        sequence=np.empty(queries, np.int64),
        survivors=np.empty(MEMBERS * rows, np.uint16),
        ends=np.zeros(MEMBERS + 1, np.int64),
    )


@BATCH_KERNELS.kernel
def scan_by_heads(
    problem: Problem,
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    budget: Budget,
    plan: Plan,
    share: Share,
    only_seeds: bool,
    learnt: HeadWidths,
    tuning: WidthTuning,
    scratch: BatchScratch,
) -> None:
    """Make this thread's visits of a round, or with `only_seeds` just give their queries a threshold."""
    current = share.thread
    while current < plan.counts[TASKS] and not must_stop(problem, collector):
        task = plan.tasks[current]
        number, visitors, count = task.block, plan.visitors[task.start : task.stop], 0
        block = target.segment.blocks[number]
        for i in range(len(visitors)):
            query = np.int64(visitors[i])
            prefetch_floats(projected.centred[visitors[min(i + 2, len(visitors) - 1)]], target.geometry.d)
            if not block.is_copies:
                count += begin_visit(target, projected, collector, number, query, scratch.visits[count])
            elif not only_seeds:
                visit_copies(problem, target, collector, number, query, scratch.visiting.candidates)
        packed = _seed_visitors(target, projected, collector, number, count, scratch)
        sort_by_class(scratch.visits[:count], block, scratch.sequence)
        first = 0
        while first < count and not only_seeds and not must_stop(problem, collector):
            members = _choose_widths(block, target.geometry.width, learnt, first, min(MEMBERS, count - first), scratch)
            packed = _filter_members(
                target, projected, collector, number, first, members, packed, members < count, scratch
            )
            _finish_members(
                problem, target, projected, collector, budget, number, first, members, learnt, tuning, scratch
            )
            first += members
        current = next_task(share, plan.counts, TAKEN)


@subroutine
def _seed_visitors(
    target: Target, projected: ProjectedQueries, collector: Collector, number: int, count: int, scratch: BatchScratch
) -> int:
    """Give a threshold to each visitor that has none. Return how many columns of the head that has packed."""
    segment, geometry, visits, members = target.segment, target.geometry, scratch.visits, scratch.members
    waiting = packed = 0
    for i in range(count):
        scratch.sequence[waiting] = i
        waiting += seeds_wanted(target, collector, number, visits[i].query) > 0
    members.widths[0] = min(max(geometry.width // 8 & -CHUNK, 2 * CHUNK), geometry.width)
    for first in range(0, waiting, GROUP):
        group = scratch.sequence[first : min(first + GROUP, waiting)]
        for member in range(len(group)):
            visit = visits[group[member]]
            code_visitor(segment, geometry, number, visit, projected.points[visit.query], member, members)
        packed = estimate_by_head(segment, geometry, number, packed, scratch.head, members)
        for member in range(len(group)):
            visit, keys, masks = visits[group[member]], members.keys[member], members.masks[0]
            seed(target, projected, collector, number, visit, keys, masks, scratch.survivors, scratch.visiting)
    if waiting:
        fetch_add(collector.counters, READ, waiting * members.widths[0] * segment.blocks[number].rows)
    return packed


@inlined
def _choose_widths(
    block: np.record, most: int, learnt: HeadWidths, first: int, count: int, scratch: BatchScratch
) -> int:
    """Set the widths for the visits from `first` on in the sequence, and return how many visits that covers.

    A width that has hardly been tried is the last, so that a bad guess costs one group at most.
    """
    for member in range(0, count, GROUP):
        number = width_class(scratch.visits[scratch.sequence[first + member]], block)
        scratch.members.widths[member // GROUP] = width_for(learnt, number, most)
        if not is_trusted(learnt, number):
            return min(member + GROUP, count)
    return count


@subroutine
def _filter_members(
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    number: int,
    first: int,
    count: int,
    packed: int,
    keeps_head: bool,
    scratch: BatchScratch,
) -> int:
    """List the survivors of some visits. The head has `packed` columns; return how many it has then."""
    segment, geometry, members, ends = target.segment, target.geometry, scratch.members, scratch.ends
    block, visits, sequence = segment.blocks[number], scratch.visits, scratch.sequence[first:]
    first_row, columns = block.rows, 0
    for member in range(count):
        visit, width = visits[sequence[member]], members.widths[member // GROUP]
        prefetch_floats(projected.points[visits[sequence[min(member + 2, count - 1)]].query], width)
        code_visitor(segment, geometry, number, visit, projected.points[visit.query], member, members)
        first_row, columns = (
            min(first_row, max(first_slot_of(target, visit.query) - block.first_slot, 0)),
            columns + width,
        )
    packed = filter_by_head(segment, geometry, number, first_row, count, packed, keeps_head, scratch.head, members)
    for member in range(count):
        query, listed = visits[sequence[member]].query, scratch.survivors[ends[member] :]
        ends[member + 1] = ends[member] + list_survivors(target, number, query, members.masks[member], listed)
    fetch_add(collector.counters, READ, columns * (block.rows - first_row))
    fetch_add(collector.counters, REFINED, ends[count])
    return packed


@subroutine
def _finish_members(
    problem: Problem,
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    budget: Budget,
    number: int,
    first: int,
    count: int,
    learnt: HeadWidths,
    tuning: WidthTuning,
    scratch: BatchScratch,
) -> None:
    """Refine and deliver their survivors, and learn from how many were needless."""
    segment, geometry, ends, visits = target.segment, target.geometry, scratch.ends, scratch.visits
    block, sequence, survivors = segment.blocks[number], scratch.sequence[first:], scratch.survivors[: ends[count]]
    prefetch_survivors(target, number, survivors)
    for start in range(0, count, GROUP):
        widest, width, rejected = visits[sequence[start]], scratch.members.widths[start // GROUP], 0
        its_class, stop = width_class(widest, block), min(start + GROUP, count)
        for member in range(start, stop):
            if member + 1 < count and ends[member + 2] > ends[member + 1]:
                prefetch_floats(projected.points[visits[sequence[member + 1]].query], geometry.width)
            visit, own = visits[sequence[member]], ends[member + 1] - ends[member]
            if own and set_radius(geometry, collector.thresholds[visit.query], visit):
                rest = survivors[ends[member] :]
                rejected += finish_visit(
                    problem, target, projected, collector, budget, number, visit, rest, own, scratch.visiting
                )
        later = later_share(projected.points[widest.query], segment.rotated_centres[number], widest, width)
        learn_width(learnt, its_class, width, geometry.width, rejected / ((stop - start) * block.rows), later, tuning)
