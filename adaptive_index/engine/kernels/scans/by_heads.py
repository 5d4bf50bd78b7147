"""The pruned scan for a batch. A block's head is multiplied with all its visitors together, while it is in cache."""

from typing import Annotated

import numpy as np

from ..arguments import Longs, Struct, UnsignedShorts
from ..distance import VISIT, set_radius
from ..format import CHUNK
from ..language import atomics, inlined, kernel, subroutine
from ..rows import prefetch_floats
from ..scoring import Problem
from ..stages.collecting import READ, REFINED, Collector, must_stop
from ..stages.heads import (
    MOST_ESTIMATED,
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

_LISTED = 8 * GROUP  # members whose survivors are listed together, so that prefetching runs on from one to the next


class BatchScratch(Struct):
    visiting: VisitScratch
    head: Head
    members: HeadQueries
    visits: Annotated[np.ndarray, VISIT, 1]
    sequence: Longs  # the visits in the order in which they are made
    classes: Longs  # of width, for each group of members
    survivors: UnsignedShorts  # member after member
    ends: Longs  # zero, and then where each member's survivors end
    rejected: Longs  # for each member, how many of its survivors were needless


def new_batch_scratch(blocks: int, rows: int, width: int, queries: int) -> BatchScratch:
    return BatchScratch(
        visiting=new_visit_scratch(blocks, width),
        head=new_head(width),
        members=new_head_queries(queries, rows, width),
        visits=np.empty(queries, VISIT),
        sequence=np.empty(queries, np.int64),
        classes=np.empty(queries // GROUP + 1, np.int64),
        survivors=np.empty(_LISTED * rows, np.uint16),
        ends=np.zeros(_LISTED + 1, np.int64),
        rejected=np.empty(queries, np.int64),
    )


@kernel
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
        _seed_visitors(target, projected, collector, number, count, scratch)
        sort_by_class(scratch.visits[:count], block, scratch.sequence)
        first = 0
        while first < count and not only_seeds and not must_stop(problem, collector):
            members = _choose_widths(block, target.geometry.width, learnt, scratch.sequence[first:count], scratch)
            sequence, first = scratch.sequence[first : first + members], first + members
            _filter_members(target, projected, collector, number, sequence, scratch)
            for start in range(0, members, _LISTED):
                _finish_members(problem, target, projected, collector, budget, number, sequence, start, scratch)
            _learn_widths(target, projected, number, sequence, learnt, tuning, scratch)
        current = next_task(share, plan.counts, TAKEN)


@subroutine
def _seed_visitors(
    target: Target, projected: ProjectedQueries, collector: Collector, number: int, count: int, scratch: BatchScratch
) -> None:
    """Give a threshold to each visitor that has none."""
    segment, geometry, visits, members = target.segment, target.geometry, scratch.visits, scratch.members
    waiting, width = 0, min(max(geometry.width // 8 & -CHUNK, 2 * CHUNK), geometry.width)
    for i in range(count):
        scratch.sequence[waiting] = i
        waiting += seeds_wanted(target, collector, number, visits[i].query) > 0
    for first in range(0, waiting, MOST_ESTIMATED):
        some = scratch.sequence[first : min(first + MOST_ESTIMATED, waiting)]
        for member in range(len(some)):
            visit, members.widths[member // GROUP] = visits[some[member]], width
            code_visitor(segment, geometry, number, visit, projected.points[visit.query], member, members)
        estimate_by_head(segment, geometry, number, len(some), scratch.head, members)
        for member in range(len(some)):
            visit, keys, masks = visits[some[member]], members.keys[member], members.masks[0]
            seed(target, projected, collector, number, visit, keys, masks, scratch.survivors, scratch.visiting)
    if waiting:
        atomics.fetch_add(collector.counters, READ, waiting * width * segment.blocks[number].rows)


@inlined
def _choose_widths(block: np.record, most: int, learnt: HeadWidths, sequence: np.ndarray, scratch: BatchScratch) -> int:
    """Set the widths for the first of these visits, and return how many that covers. They are the members.

    A width that has hardly been tried is the last, so that a bad guess costs one group at most.
    """
    for member in range(0, len(sequence), GROUP):
        number = scratch.classes[member // GROUP] = width_class(scratch.visits[sequence[member]], block)
        scratch.members.widths[member // GROUP] = width_for(learnt, number, most)
        if not is_trusted(learnt, number):
            return min(member + GROUP, len(sequence))
    return len(sequence)


@subroutine
def _filter_members(
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    number: int,
    sequence: np.ndarray,
    scratch: BatchScratch,
) -> None:
    segment, geometry, members, visits = target.segment, target.geometry, scratch.members, scratch.visits
    block, count = segment.blocks[number], len(sequence)
    first_row, columns = block.rows, 0
    for member in range(count):
        visit, width = visits[sequence[member]], members.widths[member // GROUP]
        prefetch_floats(projected.points[visits[sequence[min(member + 2, count - 1)]].query], width)
        code_visitor(segment, geometry, number, visit, projected.points[visit.query], member, members)
        first_row = min(first_row, max(first_slot_of(target, visit.query) - block.first_slot, 0))
        columns += width
    filter_by_head(segment, geometry, number, first_row, count, scratch.head, members)
    atomics.fetch_add(collector.counters, READ, columns * (block.rows - first_row))


@subroutine
def _finish_members(
    problem: Problem,
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    budget: Budget,
    number: int,
    sequence: np.ndarray,
    first: int,
    scratch: BatchScratch,
) -> None:
    """Refine and deliver the survivors of _LISTED members."""
    geometry, ends, visits, some = target.geometry, scratch.ends, scratch.visits, sequence[first : first + _LISTED]
    for i in range(len(some)):
        masks, listed = scratch.members.masks[first + i], scratch.survivors[ends[i] :]
        ends[i + 1] = ends[i] + list_survivors(target, number, visits[some[i]].query, masks, listed)
    survivors = scratch.survivors[: ends[len(some)]]
    atomics.fetch_add(collector.counters, REFINED, len(survivors))
    prefetch_survivors(target, number, survivors)
    for i in range(len(some)):
        if i + 1 < len(some) and ends[i + 2] > ends[i + 1]:
            prefetch_floats(projected.points[visits[some[i + 1]].query], geometry.width)
        visit, own, rejected = visits[some[i]], ends[i + 1] - ends[i], 0
        if own and not must_stop(problem, collector) and set_radius(geometry, collector.thresholds[visit.query], visit):
            rest = survivors[ends[i] :]
            rejected = finish_visit(
                problem, target, projected, collector, budget, number, visit, rest, own, scratch.visiting
            )
        scratch.rejected[first + i] = rejected


@subroutine
def _learn_widths(
    target: Target,
    projected: ProjectedQueries,
    number: int,
    sequence: np.ndarray,
    learnt: HeadWidths,
    tuning: WidthTuning,
    scratch: BatchScratch,
) -> None:
    """Learn once from all the groups of each class."""
    block, members, first = target.segment.blocks[number], scratch.members, 0
    while first < len(sequence):
        visit, width, its_class = (
            scratch.visits[sequence[first]],
            members.widths[first // GROUP],
            scratch.classes[first // GROUP],
        )
        count = rejected = 0
        while first + count < len(sequence) and scratch.classes[(first + count) // GROUP] == its_class:
            rejected, count = rejected + scratch.rejected[first + count], count + 1
        later = later_share(projected.points[visit.query], target.segment.rotated_centres[number], visit, width)
        share, groups = rejected / (count * block.rows), (count + GROUP - 1) // GROUP
        learn_width(learnt, its_class, groups, width, target.geometry.width, share, later, tuning)
        first += count
