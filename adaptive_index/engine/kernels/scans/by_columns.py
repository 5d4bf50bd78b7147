"""The pruned scan for a few queries, and for L1: each reads a block's 4-bit columns by itself."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from ..arguments import Doubles, FloatMatrix, Longs, Struct, UnsignedShorts
from ..distance import VISIT, is_unlimited
from ..format import STRIP
from ..language import atomics, inlined, kernel, padded, subroutine
from ..rows import prefetch_floats
from ..scoring import Problem
from ..stages.collecting import READ, REFINED, Collector, must_stop
from ..stages.columns import ColumnScratch, ColumnTuning, filter_by_columns, new_column_scratch, prefetch_first_pass
from ..stages.routing import TAKEN, TASKS, Plan, list_tasks
from ..stages.sorting import sort_answer
from .delivering import Share, next_task
from .visiting import (
    Budget,
    ProjectedQueries,
    Target,
    VisitScratch,
    begin_visit,
    finish_visit,
    list_survivors,
    new_visit_scratch,
    prefetch_survivors,
    route_queries,
    seed,
    seeds_wanted,
    visit_copies,
)

_FAILURES, _VISITS_TO_SKIP = range(2)
_SURVIVOR_OVERHEAD = 400  # bytes that could be read in the time that it takes to reach one row's codes
_ROW_OVERHEAD = 80  # the same when all rows are refined in turn
_MOST_SKIPPED = 256


class Rounds(NamedTuple):
    """A lone query would spend longer in Python between its rounds than in some of them."""

    first_quota: int
    growth: int


Orders = Annotated[np.ndarray, np.uint16, 2]


class ColumnOrders(Struct):
    orders: Orders
    # Scratch
    keys: Doubles
    columns: Longs


class LoneScratch(Struct):
    visiting: VisitScratch
    columns: ColumnScratch
    visits: Annotated[np.ndarray, VISIT, 1]
    survivors: UnsignedShorts


class ColumnRecord(Struct):
    """Where 4 bits cannot separate the rows, refining them all is faster. A layout remembers that here."""

    counts: Longs  # of the visits in a row in which the columns lost, and of those to make without them


def new_lone_scratch(blocks: int, rows: int, width: int) -> LoneScratch:
    survivors = np.empty(padded(rows, STRIP), np.uint16)
    return LoneScratch(new_visit_scratch(blocks, width), new_column_scratch(rows), np.empty(1, VISIT), survivors)


def new_column_record() -> ColumnRecord:
    return ColumnRecord(np.zeros(2, np.int64))


def new_column_orders(queries: int, columns: int) -> ColumnOrders:
    return ColumnOrders(np.empty((queries, columns), np.uint16), np.empty(2 * columns), np.empty(2 * columns, np.int64))


@kernel
def order_columns(scores: FloatMatrix, places: Longs, found: ColumnOrders) -> None:
    """Order the columns by falling score. The result is a permutation whatever the scores hold."""
    for query in range(len(scores)):
        for column in range(len(places)):
            # A float's bits grow with its logarithm, and so spread evenly over the buckets of the sort.
            bits = np.int64(np.float32(scores[query, column]).view(np.int32))
            found.keys[column], found.columns[column] = -bits if bits >= 0 else bits + 2**31, places[column]
        start = sort_answer(found.keys, found.columns, len(places))
        for place in range(len(places)):
            found.orders[query, place] = found.columns[start + place]


@kernel
def scan_by_columns(
    problem: Problem,
    target: Target,
    projected: ProjectedQueries,
    orders: Orders,
    collector: Collector,
    budget: Budget,
    plan: Plan,
    share: Share,
    rounds: Rounds,
    record: ColumnRecord,
    tuning: ColumnTuning,
    scratch: LoneScratch,
) -> None:
    """Make this thread's visits of the planned round, or with a first quota plan and make all rounds.

    `orders` has the columns as they are to be read, for each query or for all.
    """
    queries, blocks, quota = len(problem.queries), len(target.segment.blocks), rounds.first_quota
    while True:
        if quota:
            is_first = quota == rounds.first_quota
            route_queries(target, projected, collector, queries, is_first, quota, share, plan, scratch.visiting)
            list_tasks(plan, queries, blocks, 1)
        _make_visits(problem, target, projected, orders, collector, budget, plan, share, record, tuning, scratch)
        if quota == 0 or 2 * quota >= blocks or plan.counts[TASKS] == 0:
            return
        quota *= rounds.growth


@subroutine
def _make_visits(
    problem: Problem,
    target: Target,
    projected: ProjectedQueries,
    orders: np.ndarray,
    collector: Collector,
    budget: Budget,
    plan: Plan,
    share: Share,
    record: ColumnRecord,
    tuning: ColumnTuning,
    scratch: LoneScratch,
) -> None:
    segment, geometry, visit, masks = target.segment, target.geometry, scratch.visits[0], scratch.columns.masks
    current, read, refined = share.thread, 0, 0
    while current < plan.counts[TASKS] and not must_stop(problem, collector):
        task, current = plan.tasks[current], next_task(share, plan.counts, TAKEN)
        number, rows = task.block, segment.blocks[task.block].rows
        for place in range(task.start, task.stop):
            query: Any = np.int64(plan.visitors[place])
            if segment.blocks[number].is_copies:
                visit_copies(problem, target, collector, number, query, scratch.visiting.candidates)
                continue
            if must_stop(problem, collector) or not begin_visit(target, projected, collector, number, query, visit):
                continue
            point, order = projected.points[query], orders[min(query, len(orders) - 1)]
            takes_columns, codes = _takes_columns(record), 0
            if takes_columns and seeds_wanted(target, collector, number, query):
                read += filter_by_columns(segment, geometry, number, visit, point, order, True, tuning, scratch.columns)
                keys = scratch.columns.keys
                seed(target, projected, collector, number, visit, keys, masks, scratch.survivors, scratch.visiting)
            takes_columns &= not is_unlimited(visit)
            if takes_columns:
                codes = filter_by_columns(
                    segment, geometry, number, visit, point, order, False, tuning, scratch.columns
                )
            else:
                for i in range(len(masks)):
                    masks[i] = -1
            survivors = scratch.survivors[: list_survivors(target, number, query, masks, scratch.survivors)]
            prefetch_survivors(target, number, survivors)
            if place + 1 == task.stop and current < plan.counts[TASKS]:
                _prefetch_task(target, orders, plan, plan.tasks[current], tuning)
            count = len(survivors)
            finish_visit(
                problem, target, projected, collector, budget, number, visit, survivors, count, scratch.visiting
            )
            if takes_columns:
                cost = codes // 2 + count * (geometry.width + _SURVIVOR_OVERHEAD)
                _note_outcome(record, cost > rows * target.allowed_share * (geometry.width + _ROW_OVERHEAD) + rows * 16)
            read, refined = read + codes, refined + count
    atomics.fetch_add(collector.counters, READ, read)
    atomics.fetch_add(collector.counters, REFINED, refined)


@inlined
def _prefetch_task(target: Target, orders: np.ndarray, plan: Plan, task: np.record, tuning: ColumnTuning) -> None:
    segment, order = target.segment, orders[min(plan.visitors[task.start], len(orders) - 1)]
    prefetch_floats(segment.centres[task.block], segment.centres.shape[1])
    prefetch_first_pass(segment, task.block, order, tuning)
    prefetch_floats(segment.rotated_centres[task.block], segment.scales.shape[1])
    prefetch_floats(segment.scales[task.block], segment.scales.shape[1])


@inlined
def _takes_columns(record: ColumnRecord) -> bool:
    skips = record.counts[_VISITS_TO_SKIP]
    if skips > 0:
        record.counts[_VISITS_TO_SKIP] = skips - 1
    return skips <= 0


@inlined
def _note_outcome(record: ColumnRecord, has_lost: bool) -> None:
    """A few losses are usual in a query's nearest blocks. After that, each doubles the visits that are skipped."""
    failures = record.counts[_FAILURES]
    if has_lost:
        record.counts[_FAILURES] = min(failures + 1, 16)
        record.counts[_VISITS_TO_SKIP] = min((1 << failures) >> 3, _MOST_SKIPPED)
    elif failures:
        record.counts[_FAILURES] = 0
