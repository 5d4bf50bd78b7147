"""The pruned scan for a few queries, and for L1: each reads a block's 4-bit columns by itself."""

from typing import Annotated, Any

import numpy as np

from ..arguments import Doubles, Longs, Struct, UnsignedShorts
from ..distance import VISIT, is_unlimited
from ..language import inlined, padded, subroutine
from ..metrics import is_euclidean
from ..rows import prefetch_floats
from ..scoring import must_stop
from ..segments import STRIP
from ..stages.collecting import READ, REFINED, count_work
from ..stages.columns import StripScratch, filter_by_columns, new_strip_scratch, prefetch_first_pass
from ..stages.sorting import room_to_sort, sort_answer
from ..tuning import Tuning
from . import visiting
from .team import Team, next_task
from .visiting import LayoutSizes, SegmentScan


class ColumnsScratch(Struct):
    strips: StripScratch
    visits: Annotated[np.ndarray, VISIT, 1]
    survivors: UnsignedShorts
    # For sorting the columns
    keys: Doubles
    columns: Longs


def new_columns_scratch(sizes: LayoutSizes) -> ColumnsScratch:
    survivors = np.empty(padded(sizes.block_rows, STRIP), np.uint16)
    keys, columns = np.empty(room_to_sort(sizes.columns)), np.empty(room_to_sort(sizes.columns), np.int64)
    return ColumnsScratch(new_strip_scratch(sizes.block_rows), np.empty(1, VISIT), survivors, keys, columns)


@subroutine
def order_columns(scores: np.ndarray, places: np.ndarray, order: np.ndarray, scratch: ColumnsScratch) -> None:
    """Order the columns by falling score. The result is a permutation whatever the scores hold."""
    for column in range(len(places)):
        # A float's bits grow with its logarithm, and so spread evenly over the buckets of the sort.
        bits = np.int64(np.float32(scores[column]).view(np.int32))
        scratch.keys[column], scratch.columns[column] = -bits if bits >= 0 else bits + 2**31, places[column]
    start = sort_answer(scratch.keys, scratch.columns, len(places))
    for place in range(len(places)):
        order[place] = scratch.columns[start + place]


@subroutine
def scan_by_columns(scan: SegmentScan, team: Team, scratch: ColumnsScratch) -> None:
    """Make this thread's visits of a round."""
    segment, geometry, round_, strips = scan.segment, scan.geometry, scan.queries.round, scratch.strips
    visit, masks, tuning = scratch.visits[0], strips.masks, scan.problem.tuning
    current, read, refined = next_task(team), 0, 0
    while current < round_.task_count[0] and not must_stop(scan.problem):
        task, current = round_.tasks[current], next_task(team)
        number = task.block
        for place in range(task.start, task.stop):
            query: Any = np.int64(round_.visitors[place])
            if segment.blocks[number].is_copies:
                visiting.visit_copies(scan, number, query)
                continue
            if must_stop(scan.problem) or not visiting.begin_visit(scan, number, query, visit):
                continue
            given, order = visiting.visit_of(scan, number, visit), scan.queries.orders[query]
            if visiting.needs_seeds(scan, number, query):
                read += filter_by_columns(given, order, True, tuning, strips)
                visiting.seed(scan, number, visit, strips.keys, masks, scratch.survivors)
            if _can_separate(geometry.kind, segment.blocks[number], visit, tuning):
                read += filter_by_columns(given, order, False, tuning, strips)
            else:
                for i in range(len(masks)):
                    masks[i] = -1
            count = visiting.list_survivors(scan, number, query, masks, scratch.survivors)
            visiting.prefetch_survivors(segment, number, scratch.survivors[:count])
            if place + 1 == task.stop and current < round_.task_count[0]:
                _prefetch_task(scan, round_.tasks[current], tuning)
            visiting.finish_visit(scan, number, visit, scratch.survivors[:count], count)
            refined += count
    count_work(scan.collector, READ, read)
    count_work(scan.collector, REFINED, refined)


@inlined
def _prefetch_task(scan: SegmentScan, task: np.record, tuning: Tuning) -> None:
    segment, order = scan.segment, scan.queries.orders[scan.queries.round.visitors[task.start]]
    prefetch_floats(segment.centres[task.block], segment.centres.shape[1])
    prefetch_first_pass(segment, task.block, order, tuning)
    prefetch_floats(segment.rotated_centres[task.block], segment.scales.shape[1])
    prefetch_floats(segment.scales[task.block], segment.scales.shape[1])


@inlined
def _can_separate(kind: int, block: np.record, visit: np.record, tuning: Tuning) -> bool:
    """Whether a typical row lies further beyond the radius than the error of its 4-bit codes hides."""
    gap = np.sqrt(visit.square + block.mean_square) - visit.radius
    is_known = is_euclidean(kind) and not block.has_lifts
    return not is_unlimited(visit) and not (is_known and gap < tuning.least_gap * np.sqrt(block.mean_error))
