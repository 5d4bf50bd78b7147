"""Plans the pruned scan's rounds: which blocks each query visits next.

In the first round a query visits its nearest block, for a tight threshold, and in each later one the next several.
Invariant: a block is left out only if its box on the lead columns is out of the query's reach.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .collecting import Collector
from .compiling import step
from .layout import BASE, GAIN, MAP_HIGH, MAP_LOW, MAP_MEAN, SLOPE, Layout
from .metric import Kind
from .probing import Probes
from .scoring import Problem
from .selecting import HIGHEST_KEY, count_up_to, cutoff
from .simd import LANES

NOT_STARTED = -1
_LAST_KEY = int(np.finfo(np.float32).max.view(np.int32))

PROGRESS = np.dtype(
    [
        ("done", np.int64),  # the blocks up to this key have been visited
        ("blocks", np.int64),  # how many it will have visited, unless more are ruled out
        ("visited", np.int64),
        ("verified", np.int64),
    ]
)


class Share(NamedTuple):
    """One thread's part of the scan."""

    part: int  # it takes the blocks whose number is `part` modulo `parts`
    parts: int
    budget: float  # verifying this many rows costs a query as much as the plain scan
    given_up: np.ndarray  # per query, shared by all parts: it is left to the plain scan


class Routes(NamedTuple):
    nearness: np.ndarray  # per block, for the query in hand; not negative, and infinite if the block is ruled out
    keys: np.ndarray  # the same memory as int32, which keeps the order
    wanted: np.ndarray  # (blocks / 16, queries): a bit for each block that is to be visited in this round
    present: np.ndarray  # the queries that want any of the 16 blocks in hand
    progress: np.ndarray  # PROGRESS records


@step
def plan_round(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    share: Share,
    collector: Collector,
    routes: Routes,
    waiting_counts: np.ndarray,
    quota: int,
) -> bool:
    """Mark for each query about `quota` of its nearest open blocks. Return whether any query has one."""
    keys, any_open = routes.keys, False
    for query in range(len(probes.points)):
        progress = routes.progress[query]
        done, reach = progress.done, _LAST_KEY
        if done == _LAST_KEY or share.given_up[query] or collector.stop[0]:
            for group in range(len(routes.wanted)):
                routes.wanted[group, query] = 0
            continue
        if done == NOT_STARTED:  # an unfinished first round leaves only its threshold
            collector.unfilled[query], waiting_counts[query] = collector.scores.shape[1], 0
        gap_limit = _gap_limit(problem, layout, probes.lengths[query], collector.worst[query])
        nearest = _route(layout, probes.points[query], gap_limit, share, routes)
        behind = count_up_to(keys, len(keys), done)
        ahead = count_up_to(keys, len(keys), _LAST_KEY) - behind
        if quota == 1:
            reach = min(nearest, _LAST_KEY)
        elif ahead > 3 * quota:
            reach = cutoff(keys, len(keys), done + 1, _LAST_KEY, behind + quota, behind + 2 * quota)
        for group in range(len(routes.wanted)):
            some = simd.load(keys, group * LANES)
            routes.wanted[group, query] = simd.not_above(some, reach) & ~simd.not_above(some, done)
        progress.done, progress.blocks = reach, progress.visited + ahead
        any_open |= ahead > 0
    return any_open


@step
def _gap_limit(problem: Problem, layout: Layout, length: float, worst: float) -> float:
    """Return the largest squared distance, on the lead columns, of a block that can hold a row of the answer."""
    if problem.kind == Kind.INNER_PRODUCT.value:
        return np.inf  # the radius differs from block to block, so the visit decides
    radius = (np.sqrt(worst) + layout.allow.position_rounding * length) * layout.scale * (1 + layout.allow.relative)
    return radius * radius + layout.allow.underflow


@step
def _route(layout: Layout, point: np.ndarray, gap_limit: float, share: Share, routes: Routes) -> int:
    """Set every block's nearness, the same in each round but for those ruled out. Return the lowest key."""
    for start in range(0, len(routes.keys), LANES):
        gains = simd.load(layout.measures[GAIN], start)
        gaps = distances = simd.repeat(np.float32(0))
        for i in range(len(layout.lead)):
            position, column = gains * point[layout.lead[i]], layout.map[i]
            offset = position - simd.load(column[MAP_MEAN], start)
            below, above = simd.load(column[MAP_LOW], start) - position, position - simd.load(column[MAP_HIGH], start)
            gap = simd.larger(simd.larger(below, above), 0)
            gaps, distances = simd.multiply_add(gap, gap, gaps), simd.multiply_add(offset, offset, distances)
        nearness = distances * simd.load(layout.measures[SLOPE], start) + simd.load(layout.measures[BASE], start)
        simd.store(routes.nearness, start, simd.if_positive(gaps - gap_limit, np.inf, simd.smaller(nearness, 1e38)))
    for number in range(len(layout.blocks), len(routes.keys)):
        routes.nearness[number] = np.inf
    if share.parts > 1:
        for number in range(len(layout.blocks)):
            if number % share.parts != share.part:
                routes.nearness[number] = np.inf
    lowest = simd.repeat(np.int32(HIGHEST_KEY))
    for start in range(0, len(routes.keys), LANES):
        lowest = simd.smaller(lowest, simd.load(routes.keys, start))
    return simd.smallest(lowest)
