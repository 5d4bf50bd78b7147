"""The pruned scan: which query visits which block, and when.

It goes in rounds. In the first a query visits its nearest block, for a tight threshold, and in each later one the
next several. Within a round each block is visited by all its queries in a row, so that it stays in cache.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .collecting import EMPTY, READ, VERIFIED, Collector
from .compiling import kernel, step
from .layout import BASE, GAIN, MAP_HIGH, MAP_LOW, MAP_MEAN, SLOPE, Layout
from .metric import Kind
from .racing import PARTY, PLACE_STRIDE, VISITOR, Probes, Scratch, race_alone, race_together
from .scoring import Problem
from .selecting import HIGHEST_KEY, count_up_to, cutoff
from .simd import LANES
from .visiting import enter, verify_finishers

_ROUND_GROWTH = 5
_MOST_SCOUTED = 64


class Share(NamedTuple):
    """One thread's part of the scan."""

    part: int  # it takes the blocks whose number is `part` modulo `parts`
    parts: int
    budget: float  # verifying this many rows costs a query as much as the plain scan


class _Routes(NamedTuple):
    nearness: np.ndarray  # per block, for the query in hand; not negative, and infinite if the block is ruled out
    keys: np.ndarray  # the same memory as int32, which keeps the order
    wanted: np.ndarray  # (blocks / 16, queries): a bit for each block that is to be visited in this round
    sequence: np.ndarray  # the queries, sorted by their nearest block so that those in a party are alike
    present: np.ndarray  # the queries that want any of the 16 blocks in hand
    progress: np.ndarray  # (queries, 4), with these columns:


# Blocks up to this key are done; blocks not ruled out; blocks visited; rows verified.
_DONE, _OPEN, _VISITED, _VERIFIED = range(4)
_LAST_KEY = int(np.finfo(np.float32).max.view(np.int32))


@kernel
def arrange(columns: np.ndarray, points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points, orders and places of `Probes`. A query reads its bands by falling mean score.

    An order is a permutation whatever the scores hold.
    """
    bands = points.shape[1] // LANES
    arranged, orders = np.empty_like(points), np.empty((len(points), bands), np.int32)
    places = np.empty_like(orders)
    keys, taken = np.empty(bands + LANES, np.float32), np.empty(bands, np.int64)
    simd.store(keys, bands, simd.repeat(np.float32(np.inf)))
    for query in range(len(points)):
        for band in range(bands):
            simd.store(arranged[query], band * LANES, simd.repeat(np.float32(0)))
            members = columns[band * LANES : (band + 1) * LANES]
            summed = 0.0
            for i in range(len(members)):
                arranged[query, band * LANES + i] = points[query, members[i]]
                summed += scores[query, members[i]]
            keys[band], taken[band] = -summed / len(members) if summed > -1e38 else 1e38, 0
        for band in range(bands - 1, -1, -1):
            last = count_up_to(keys, bands, keys[band]) - 1
            place = last - taken[last]
            orders[query, place], places[query, band] = band, place * PLACE_STRIDE + band
            taken[last] += 1
    return arranged, orders, places


@kernel
def scan(
    problem: Problem, layout: Layout, probes: Probes, share: Share, collector: Collector, given_up: np.ndarray
) -> None:
    """Offer the collector each row of the share that can be in an answer, but for the queries flagged `given_up`."""
    queries, padded_blocks = len(probes.points), layout.measures.shape[1]
    tiles = 0
    for number in range(len(layout.blocks)):
        tiles = max(tiles, layout.blocks[number].tiles)
    bands, slots = layout.bands.shape[1], (tiles | 1) * LANES
    codes, sums = np.empty((PARTY, bands * LANES), np.int8), np.empty(PARTY * slots + LANES, np.int32)
    aligned = (-np.int64(sums.ctypes.data) & 63) // 4
    scratch = Scratch(
        np.empty(PARTY, VISITOR),
        codes,
        codes.view(np.int32),
        np.empty((PARTY, bands * LANES), np.float32),
        sums[aligned : aligned + PARTY * slots].reshape((PARTY, slots)),
        np.empty(bands, np.int32),
        np.empty(tiles + 64, np.uint16),
        np.empty(tiles // 64 + 1, np.int64),
        np.empty(tiles, np.int32),
        np.empty(tiles * LANES, np.int64),
    )
    nearness = np.empty(padded_blocks, np.float32)
    wanted = np.empty((padded_blocks // LANES, queries), np.uint16)
    sequence, present = np.empty(queries, np.int32), np.empty(queries, np.int32)
    progress = np.empty((queries, 4), np.int64)
    routes = _Routes(nearness, nearness.view(np.int32), wanted, sequence, present, progress)
    for query in range(queries):
        progress[query, _DONE], progress[query, _VISITED], progress[query, _VERIFIED] = -1, 0, 0
        sequence[query] = query
        given_up[query] |= np.isnan(probes.lengths[query])
    k = collector.scores.shape[1]
    quota = 1 if k else padded_blocks  # a radius needs no tightening
    # With no threshold a block is read to its end. A look at its first bands finds rows good enough to set one.
    depth = bands // 4 if bands >= 12 and 0 < k <= _MOST_SCOUTED and queries < 64 else bands
    while _plan_round(problem, layout, probes, share, collector, given_up, routes, quota):
        if quota == 1:
            _sort_by_block(routes)
        _play_round(problem, layout, probes, share, collector, given_up, routes, scratch, depth, quota == 1)
        quota, depth = _ROUND_GROWTH * quota, bands


@step
def _plan_round(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    share: Share,
    collector: Collector,
    given_up: np.ndarray,
    routes: _Routes,
    quota: int,
) -> bool:
    """Mark for each query about `quota` of its nearest open blocks. Return whether any query has one."""
    keys, any_open = routes.keys, False
    for query in range(len(probes.points)):
        progress = routes.progress[query]
        done, reach = progress[_DONE], _LAST_KEY
        if done == _LAST_KEY or given_up[query] or collector.stop[0]:
            for group in range(len(routes.wanted)):
                routes.wanted[group, query] = 0
            continue
        if done < 0:  # after an unfinished first round, start again with the threshold alone
            for place in range(collector.scores.shape[1]):
                collector.scores[query, place], collector.ids[query, place] = np.inf, EMPTY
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
        progress[_DONE], progress[_OPEN] = reach, progress[_VISITED] + ahead
        any_open |= ahead > 0
    return any_open


@step
def _sort_by_block(routes: _Routes) -> None:
    """Sort the sequence by the first block that each query wants."""
    sequence, placed = routes.sequence, 0
    for wanted in routes.wanted:
        first = placed
        for i in range(first, len(sequence)):
            query = sequence[i]
            if wanted[query]:
                sequence[i], place = sequence[placed], placed
                while place > first and wanted[sequence[place - 1]] > wanted[query]:
                    sequence[place], place = sequence[place - 1], place - 1
                sequence[place], placed = query, placed + 1


@step
def _play_round(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    share: Share,
    collector: Collector,
    given_up: np.ndarray,
    routes: _Routes,
    scratch: Scratch,
    depth: int,
    first: bool,
) -> None:
    k = collector.scores.shape[1]
    for group in range(len(routes.wanted)):
        count = blocks = 0
        for query in routes.sequence:
            routes.present[count] = query
            count += routes.wanted[group, query] != 0
            blocks |= routes.wanted[group, query]
        while blocks and not collector.stop[0]:
            bit = simd.lowest_bit(blocks)
            blocks &= blocks - 1
            number, position = group * LANES + bit, 0
            while position < count:
                party = 0
                while position < count and party < PARTY:
                    query = routes.present[position]
                    position += 1
                    if routes.wanted[group, query] >> bit & 1 and not given_up[query]:
                        routes.progress[query, _VISITED] += 1
                        scratch.visitors[party].query = query
                        party += enter(problem, layout, probes, number, party, collector.worst[query], scratch)
                vote, taken, columns = -1, 0, 0
                if party == PARTY:
                    vote, taken, columns = race_together(layout, number, probes, depth, scratch)
                for member in range(party):
                    query = scratch.visitors[member].query
                    live, read = race_alone(layout, number, probes.orders[query], member, vote, depth - taken, scratch)
                    collector.counters[READ] += read + columns * layout.blocks[number].tiles * LANES
                    if live == 0:
                        continue
                    before, progress = collector.counters[VERIFIED], routes.progress[query]
                    most = _affordable(share.budget, k, progress, first) if depth == layout.bands.shape[1] else -1.0
                    finished = verify_finishers(problem, layout, probes, number, member, most, collector, scratch)
                    progress[_VERIFIED] += collector.counters[VERIFIED] - before
                    if first:
                        progress[_DONE] = progress[_DONE] if finished else -1
                    elif not finished or _affordable(share.budget, k, progress, first) < 0:
                        given_up[query] = True


@step
def _affordable(budget: float, k: int, progress: np.ndarray, first: bool) -> float:
    """Return how many more rows a query may verify now before, at that rate, the plain scan would be sooner."""
    share = 0.0 if first else progress[_VISITED] / progress[_OPEN]
    return 8 * k + budget * max(1 / 6, share) - progress[_VERIFIED]


@step
def _gap_limit(problem: Problem, layout: Layout, length: float, worst: float) -> float:
    """Return the largest squared distance, on the lead columns, of a block that can hold a row of the answer."""
    if problem.kind == Kind.INNER_PRODUCT.value:
        return np.inf  # the radius differs from block to block, so the visit decides
    radius = (np.sqrt(worst) + layout.allow.position_rounding * length) * layout.scale * (1 + layout.allow.relative)
    return radius * radius + layout.allow.underflow


@step
def _route(layout: Layout, point: np.ndarray, gap_limit: float, share: Share, routes: _Routes) -> int:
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
