"""The pruned scan for a batch. A block's head is multiplied with all its visitors together, while it is in cache."""

from typing import Annotated

import numpy as np

from ..arguments import Longs, Struct, UnsignedShorts
from ..distance import VISIT
from ..language import inlined, subroutine
from ..rows import prefetch_floats
from ..scoring import must_stop
from ..segments import CHUNK
from ..stages import heads
from ..stages.collecting import READ, REFINED, count_work
from ..stages.heads import MOST_ESTIMATED, Head, HeadQueries
from ..stages.widths import HeadWidths, is_trusted, later_share, learn_width, sort_by_class, width_class, width_for
from ..tuning import GROUP
from . import visiting
from .team import Team, next_task
from .visiting import LayoutSizes, SegmentScan

_LISTED = 8 * GROUP  # members whose survivors are listed together, so that prefetching runs on from one to the next


class HeadsScratch(Struct):
    head: Head
    members: HeadQueries
    visits: Annotated[np.ndarray, VISIT, 1]
    sequence: Longs  # the visits in the order in which they are made
    classes: Longs  # of width, for each group of members
    survivors: UnsignedShorts  # member after member
    ends: Longs  # zero, and then where each member's survivors end
    rejected: Longs  # for each member, how many of its survivors were needless


def new_heads_scratch(queries: int, sizes: LayoutSizes) -> HeadsScratch:
    return HeadsScratch(
        head=heads.new_head(sizes.width),
        members=heads.new_head_queries(queries, sizes.block_rows, sizes.width),
        visits=np.empty(queries, VISIT),
        sequence=np.empty(queries, np.int64),
        classes=np.empty(queries // GROUP + 1, np.int64),
        survivors=np.empty(_LISTED * sizes.block_rows, np.uint16),
        ends=np.zeros(_LISTED + 1, np.int64),
        rejected=np.empty(queries, np.int64),
    )


@subroutine
def scan_by_heads(scan: SegmentScan, only_seeds: bool, learnt: HeadWidths, team: Team, scratch: HeadsScratch) -> None:
    """Make this thread's visits of a round, or with `only_seeds` just give their queries a threshold."""
    round_ = scan.queries.round
    while not must_stop(scan.problem):
        current = next_task(team)
        if current >= round_.task_count[0]:
            break
        task = round_.tasks[current]
        number, visitors, count = task.block, round_.visitors[task.start : task.stop], 0
        block = scan.segment.blocks[number]
        for i in range(len(visitors)):
            query = np.int64(visitors[i])
            prefetch_floats(scan.queries.centred[visitors[min(i + 2, len(visitors) - 1)]], scan.geometry.d)
            if not block.is_copies:
                count += visiting.begin_visit(scan, number, query, scratch.visits[count])
            elif not only_seeds:
                visiting.visit_copies(scan, number, query)
        _seed_visitors(scan, number, count, scratch)
        sort_by_class(scratch.visits[:count], block, scratch.sequence)
        first = 0
        while first < count and not only_seeds and not must_stop(scan.problem):
            members = _choose_widths(block, scan.geometry.width, learnt, scratch.sequence[first:count], scratch)
            sequence, first = scratch.sequence[first : first + members], first + members
            _filter_members(scan, number, sequence, scratch)
            for start in range(0, members, _LISTED):
                _finish_members(scan, number, sequence, start, scratch)
            _learn_widths(scan, number, sequence, learnt, scratch)


@inlined
def _seed_visitors(scan: SegmentScan, number: int, count: int, scratch: HeadsScratch) -> None:
    """Give a threshold to each visitor that has none."""
    segment, geometry, visits, members = scan.segment, scan.geometry, scratch.visits, scratch.members
    waiting, width = 0, min(max(geometry.width // 8 & -CHUNK, 2 * CHUNK), geometry.width)
    for i in range(count):
        scratch.sequence[waiting] = i
        waiting += visiting.needs_seeds(scan, number, visits[i].query)
    for first in range(0, waiting, MOST_ESTIMATED):
        some = scratch.sequence[first : min(first + MOST_ESTIMATED, waiting)]
        for member in range(len(some)):
            visit, members.widths[member // GROUP] = visits[some[member]], width
            heads.code_visitor(visiting.visit_of(scan, number, visit), member, members)
        heads.estimate_by_head(segment, geometry, number, len(some), scratch.head, members)
        for member in range(len(some)):
            visiting.seed(scan, number, visits[some[member]], members.keys[member], members.masks[0], scratch.survivors)
    if waiting:
        count_work(scan.collector, READ, waiting * width * segment.blocks[number].rows)


@inlined
def _choose_widths(block: np.record, most: int, learnt: HeadWidths, sequence: np.ndarray, scratch: HeadsScratch) -> int:
    """Set the widths for the first of these visits, and return how many that covers. They are the members.

    A width that has hardly been tried is the last, so that a bad guess costs one group at most.
    """
    for member in range(0, len(sequence), GROUP):
        number = scratch.classes[member // GROUP] = width_class(scratch.visits[sequence[member]], block)
        scratch.members.widths[member // GROUP] = width_for(learnt, number, most)
        if not is_trusted(learnt, number):
            return min(member + GROUP, len(sequence))
    return len(sequence)


@inlined
def _filter_members(scan: SegmentScan, number: int, sequence: np.ndarray, scratch: HeadsScratch) -> None:
    segment, geometry, members, visits = scan.segment, scan.geometry, scratch.members, scratch.visits
    block, count, points = segment.blocks[number], len(sequence), scan.queries.points
    first_row, columns = block.rows, 0
    for member in range(count):
        visit, width = visits[sequence[member]], members.widths[member // GROUP]
        prefetch_floats(points[visits[sequence[min(member + 2, count - 1)]].query], width)
        heads.code_visitor(visiting.visit_of(scan, number, visit), member, members)
        first_row = min(first_row, max(visiting.first_slot_of(scan, visit.query) - block.first_slot, 0))
        columns += width
    heads.filter_by_head(segment, geometry, number, first_row, count, scratch.head, members)
    count_work(scan.collector, READ, columns * (block.rows - first_row))


@inlined
def _finish_members(scan: SegmentScan, number: int, sequence: np.ndarray, first: int, scratch: HeadsScratch) -> None:
    """Refine and deliver the survivors of _LISTED members."""
    ends, visits, some = scratch.ends, scratch.visits, sequence[first : first + _LISTED]
    for i in range(len(some)):
        masks, listed = scratch.members.masks[first + i], scratch.survivors[ends[i] :]
        ends[i + 1] = ends[i] + visiting.list_survivors(scan, number, visits[some[i]].query, masks, listed)
    survivors = scratch.survivors[: ends[len(some)]]
    count_work(scan.collector, REFINED, len(survivors))
    visiting.prefetch_survivors(scan.segment, number, survivors)
    for i in range(len(some)):
        if i + 1 < len(some) and ends[i + 2] > ends[i + 1]:
            prefetch_floats(scan.queries.points[visits[some[i + 1]].query], scan.geometry.width)
        visit, own, rejected = visits[some[i]], ends[i + 1] - ends[i], 0
        if own and not must_stop(scan.problem) and visiting.update_radius(scan, visit):
            rejected = visiting.finish_visit(scan, number, visit, survivors[ends[i] :], own)
        scratch.rejected[first + i] = rejected


@inlined
def _learn_widths(
    scan: SegmentScan, number: int, sequence: np.ndarray, learnt: HeadWidths, scratch: HeadsScratch
) -> None:
    """Learn once from all the groups of each class."""
    block, first = scan.segment.blocks[number], 0
    while first < len(sequence):
        visit, group, count, rejected = scratch.visits[sequence[first]], first // GROUP, 0, 0
        width, its_class = scratch.members.widths[group], scratch.classes[group]
        while first + count < len(sequence) and scratch.classes[(first + count) // GROUP] == its_class:
            rejected, count = rejected + scratch.rejected[first + count], count + 1
        later = later_share(scan.queries.points[visit.query], scan.segment.rotated_centres[number], visit, width)
        share, groups = rejected / (count * block.rows), (count + GROUP - 1) // GROUP
        learn_width(learnt, its_class, groups, width, scan.geometry.width, share, later, scan.problem.tuning)
        first += count
