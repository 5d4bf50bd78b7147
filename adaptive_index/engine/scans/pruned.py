"""The pruned scan: takes the queries into the basis, and sends them through each segment's blocks in rounds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernels.building.projecting import new_rotating_scratch
from ..kernels.scans.by_columns import (
    ColumnOrders,
    Rounds,
    new_column_orders,
    new_lone_scratch,
    order_columns,
    scan_by_columns,
)
from ..kernels.scans.by_heads import new_batch_scratch, scan_by_heads
from ..kernels.scans.delivering import Share
from ..kernels.scans.visiting import (
    Budget,
    ProjectedQueries,
    Target,
    list_round,
    new_projected_queries,
    new_visit_scratch,
    project_queries,
    route_round,
)
from ..kernels.stages.routing import Plan, new_plan
from ..layout.prepared import Layout
from .context import ALONE, Chunk, Context, share_out
from .scratch import borrow, give_back, rounded_up

NO_SLOTS = np.empty(0, np.int64)
_ONE_ROUND = Rounds(0, 0)
_NO_ORDERS = np.empty((0, 0), np.uint16)


class Restriction(NamedTuple):
    """Which rows of a layout the queries may return."""

    flags: np.ndarray  # for each position, or empty if all are allowed
    share: float
    first_slots: np.ndarray  # for each query, counted through all segments; or empty


def column_orders(layout: Layout, known: np.ndarray, found: ColumnOrders) -> np.ndarray:
    """Return the order in which to read the columns, for each query or for all."""
    assert layout.ordering
    scores = layout.ordering.scores(known)
    if scores.dtype != np.float32 or scores.ndim == 1 or not scores.flags.c_contiguous:
        with np.errstate(all="ignore"):
            scores = np.array(scores, np.float32, order="C", ndmin=2)
    order_columns(scores, layout.basis.places, found)
    return found.orders[: len(scores)]


class PrunedScan:
    """One chunk's scan of a layout, by heads or else by columns."""

    def __init__(self, context: Context, layout: Layout, chunk: Chunk, by_heads: bool) -> None:
        self._context, self._layout, self._chunk, self._by_heads = context, layout, chunk, by_heads
        self._count = len(chunk.problem.queries)

    def run(self, restriction: Restriction, is_guided: bool) -> np.ndarray | None:
        """Return which queries were given up, if any. With `is_guided`, their thresholds start near the end's."""
        layout, count, geometry = self._layout, self._count, self._layout.geometry
        budget, credit, reserve = self._context.planner.budget(count, layout.covered)
        projected = borrow(projected_kind := (new_projected_queries, rounded_up(count), geometry.d, geometry.width))
        plan = borrow(plan_kind := (new_plan, rounded_up(count), layout.scratch_sizes[0], self._chunk.threads))
        known = np.empty((0 if self._by_heads else count, len(layout.basis.places)), np.float32)
        self._project(projected, known, credit, reserve)
        orders = column_orders(layout, known, new_column_orders(*known.shape)) if len(known) else _NO_ORDERS
        first_slots = restriction.first_slots
        for placed in layout.segments:
            target = Target(placed.segment, geometry, placed.first, restriction.flags, restriction.share, first_slots)
            self._scan_segment(target, projected, orders, budget, plan, is_guided)
            if len(first_slots):
                first_slots = first_slots - len(placed.segment.ids)
        given_up = projected.given_up[:count]
        given_up = given_up.copy() if True in given_up.tobytes() else None
        give_back(projected_kind, projected)
        give_back(plan_kind, plan)
        return given_up

    def _project(self, projected: ProjectedQueries, known: np.ndarray, credit: float, reserve: float) -> None:
        basis, problem = self._layout.basis, self._chunk.problem

        def project(share: Share) -> None:
            scratch = borrow(kind := (new_rotating_scratch, problem.rows.d, basis.width))
            project_queries(basis, problem.queries, credit, reserve, share, projected, known, scratch)
            give_back(kind, scratch)

        share_out(
            project, self._threads_for(self._context.tuning.rotating * 2 * problem.rows.d * basis.width), problem.stop
        )

    def _threads_for(self, cost_per_query: float) -> int:
        limit = min(self._chunk.threads, self._count)
        return 1 if limit == 1 else self._context.planner.threads(limit, self._count * cost_per_query)

    def _scan_segment(
        self,
        target: Target,
        projected: ProjectedQueries,
        orders: np.ndarray,
        budget: Budget,
        plan: Plan,
        is_guided: bool,
    ) -> None:
        (problem, collector, limit), layout, tuning = self._chunk, self._layout, self._context.tuning
        blocks, sizes = len(target.segment.blocks), (*layout.scratch_sizes, layout.geometry.width)

        def by_columns(share: Share, rounds: Rounds = _ONE_ROUND) -> None:
            scratch, record = borrow(kind := (new_lone_scratch, *sizes)), layout.column_record
            scan_by_columns(
                problem,
                target,
                projected,
                orders,
                collector,
                budget,
                plan,
                share,
                rounds,
                record,
                tuning.columns,
                scratch,
            )
            give_back(kind, scratch)

        def by_heads(share: Share, only_seeds: bool = False) -> None:
            scratch, learnt = borrow(kind := (new_batch_scratch, *sizes, len(plan.reached))), layout.head_widths
            scan_by_heads(
                problem, target, projected, collector, budget, plan, share, only_seeds, learnt, tuning.widths, scratch
            )
            give_back(kind, scratch)

        def make_round(visit: Callable[[Share], None], is_first: bool, quota: int) -> bool:
            self._route(target, projected, plan, is_first, quota)
            threads = max(1, min(limit, limit * 8 * quota // max(blocks, 1)))
            if not (tasks := list_round(plan, self._count, blocks, threads)) or problem.stop[0]:
                return False
            share_out(visit, min(threads, tasks), problem.stop)
            return True

        # Small rounds tighten the thresholds sooner. A radius needs none.
        first_quota = blocks + 1 if collector.k == 0 else 1 + blocks // 8 * is_guided
        if limit == 1 and not self._by_heads:
            by_columns(ALONE, Rounds(first_quota, tuning.round_growth))
            return
        # A head is packed in every round, so each should bring enough queries to a block to repay that.
        least = tuning.shared_visits * blocks // self._count if self._by_heads else 0
        if self._by_heads and self._lacks_thresholds():
            make_round(partial(by_heads, only_seeds=True), True, 1)
        if self._by_heads and not self._lacks_thresholds():
            first_quota = max(first_quota, least)
        for quota in self._quotas(first_quota, least, blocks):
            if not make_round(by_heads if self._by_heads else by_columns, quota == first_quota, quota):
                return

    def _lacks_thresholds(self) -> bool:
        collector = self._chunk.collector
        return collector.k > 0 and 2 * np.isinf(collector.thresholds[: self._count]).sum() > self._count

    def _quotas(self, quota: int, least: int, blocks: int) -> Iterator[int]:
        """Yield how many more blocks each query visits in each round. The last leaves none."""
        while 2 * quota < blocks:
            yield quota
            quota = max(quota * self._context.tuning.round_growth, least)
        yield quota

    def _route(self, target: Target, projected: ProjectedQueries, plan: Plan, is_first: bool, quota: int) -> None:
        problem, collector, _ = self._chunk

        def route(share: Share) -> None:
            scratch = borrow(kind := (new_visit_scratch, self._layout.scratch_sizes[0], 1))
            route_round(target, projected, collector, self._count, is_first, quota, share, plan, scratch)
            give_back(kind, scratch)

        share_out(route, self._threads_for(self._context.tuning.routing.of(len(target.segment.blocks))), problem.stop)
