"""The pruned scan: which query visits which block, and when.

Each query first visits the few blocks nearest to it, for a tight threshold. Then the blocks are swept in order, each
by all the queries that its box does not rule out, so that it stays in cache.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .collecting import VERIFIED, Collector
from .compiling import kernel, step
from .layout import BASE, GAIN, MAP_HIGH, MAP_LOW, MAP_MEAN, QUAD, SLOPE, Layout
from .metric import Kind
from .scoring import Problem
from .selecting import count_up_to
from .simd import LANES
from .visiting import Probes, Scratch, visit


class Share(NamedTuple):
    """One thread's part of the scan."""

    part: int  # it takes the blocks whose number is `part` modulo `parts`
    parts: int
    seeds: int  # blocks visited before the sweep
    budget: float  # verifying this many rows costs a query as much as the plain scan


class _Routes(NamedTuple):
    gaps: np.ndarray  # per block, for the query in hand: the squared distance from its box on the lead columns
    nearness: np.ndarray  # likewise: lowest is visited first; infinite once visited
    wanted: np.ndarray  # (blocks / 16, queries): a bit for each block that is still to be visited
    tallies: np.ndarray  # (queries, 3)
    present: np.ndarray  # the queries that want any of the 16 blocks in hand


_WANTED, _VISITED, _VERIFIED = range(3)


@kernel
def order_quads(scores: np.ndarray) -> np.ndarray:
    """Return, per query, the quads by falling mean score. It is a permutation whatever the scores hold."""
    quads = -(-scores.shape[1] // QUAD)
    orders = np.empty((len(scores), quads), np.int32)
    keys, taken = np.full(quads + LANES, np.float32(np.inf)), np.empty(quads, np.int64)
    for query in range(len(scores)):
        for quad in range(quads):
            columns = min(QUAD, scores.shape[1] - quad * QUAD)
            key = np.float32(0)
            for column in range(columns):
                key -= scores[query, quad * QUAD + column] / np.float32(columns)
            keys[quad], taken[quad] = key if key < 3e38 else 3e38, 0
        for quad in range(quads - 1, -1, -1):
            last = count_up_to(keys, quads, keys[quad]) - 1
            orders[query, last - taken[last]] = quad
            taken[last] += 1
    return orders


@kernel
def scan(
    problem: Problem, layout: Layout, probes: Probes, share: Share, collector: Collector, given_up: np.ndarray
) -> None:
    """Offer the collector each row of the share that can be in an answer, but for the queries flagged `given_up`."""
    queries, padded_blocks = len(probes.points), layout.measures.shape[1]
    tiles = 0
    for number in range(len(layout.blocks)):
        tiles = max(tiles, layout.blocks[number].tiles)
    codes = np.empty(layout.frames.shape[2], np.int8)
    sums = np.empty((tiles + 1) * LANES, np.int32)
    every_tile = np.empty(tiles, np.int32)
    for tile in range(tiles):
        every_tile[tile] = tile
    aligned_sums = sums[(-np.int64(sums.ctypes.data) & 63) // 4 :]
    live, finalists = np.empty(tiles, np.int32), np.empty(tiles * LANES, np.int64)
    scratch = Scratch(codes, codes.view(np.int32), aligned_sums, live, every_tile, finalists)
    routes = _Routes(
        np.empty(padded_blocks, np.float32),
        np.empty(padded_blocks, np.float32),
        np.empty((padded_blocks // LANES, queries), np.uint16),
        np.empty((queries, 3), np.int64),
        np.empty(queries, np.int64),
    )
    _seed_and_sweep(problem, layout, probes, share, collector, given_up, routes, scratch)


@step
def _seed_and_sweep(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    share: Share,
    collector: Collector,
    given_up: np.ndarray,
    routes: _Routes,
    scratch: Scratch,
) -> None:
    unavoidable = 8 * collector.scores.shape[1]
    for query in range(len(probes.points)):
        if collector.stop[0]:
            return
        _route(layout, probes.points[query], share, routes)
        before = collector.counters[VERIFIED]
        given_up[query] |= np.isnan(probes.lengths[query])
        for _ in range(share.seeds):
            number = _take_nearest(routes, _gap_limit(problem, layout, probes.lengths[query], collector.worst[query]))
            if number < 0 or given_up[query]:
                break
            visit(problem, layout, probes, query, number, collector, scratch)
            given_up[query] |= collector.counters[VERIFIED] - before > share.budget + unavoidable
        _list_wanted(routes, query, _gap_limit(problem, layout, probes.lengths[query], collector.worst[query]))

    for group in range(len(routes.wanted)):
        count = 0
        for query in range(len(probes.points)):
            routes.present[count] = query
            count += routes.wanted[group, query] != 0
        for bit in range(LANES):
            if collector.stop[0]:
                return
            for query in routes.present[:count]:
                if routes.wanted[group, query] >> bit & 1 and not given_up[query]:
                    before, tally = collector.counters[VERIFIED], routes.tallies[query]
                    visit(problem, layout, probes, query, group * LANES + bit, collector, scratch)
                    tally[_VISITED] += 1
                    tally[_VERIFIED] += collector.counters[VERIFIED] - before
                    # Give up early if, at this rate, the plain scan would be sooner.
                    if tally[_VERIFIED] > share.budget / 8 + unavoidable:
                        given_up[query] |= tally[_VERIFIED] * tally[_WANTED] > share.budget * tally[_VISITED]


@step
def _route(layout: Layout, point: np.ndarray, share: Share, routes: _Routes) -> None:
    for start in range(0, len(routes.gaps), LANES):
        gains = simd.load(layout.measures[GAIN], start)
        gaps = distances = simd.repeat(np.float32(0))
        for i in range(len(layout.lead)):
            position, column = gains * point[layout.lead[i]], layout.map[i]
            offset = position - simd.load(column[MAP_MEAN], start)
            below, above = simd.load(column[MAP_LOW], start) - position, position - simd.load(column[MAP_HIGH], start)
            gap = simd.larger(simd.larger(below, above), 0)
            gaps, distances = simd.multiply_add(gap, gap, gaps), simd.multiply_add(offset, offset, distances)
        nearness = distances * simd.load(layout.measures[SLOPE], start) + simd.load(layout.measures[BASE], start)
        simd.store(routes.gaps, start, gaps)
        simd.store(routes.nearness, start, simd.smaller(nearness, _FARTHEST))
    for number in range(len(layout.blocks), len(routes.gaps)):
        routes.nearness[number] = np.inf
    if share.parts > 1:
        for number in range(len(layout.blocks)):
            if number % share.parts != share.part:
                routes.nearness[number] = np.inf


_FARTHEST = np.float32(3e38)


@step
def _gap_limit(problem: Problem, layout: Layout, length: float, worst: float) -> float:
    """Return the largest gap of a block that can hold a row of the answer."""
    if problem.kind == Kind.INNER_PRODUCT.value:
        return np.inf  # the radius differs from block to block, so the visit decides
    radius = (np.sqrt(worst) + layout.allow.position_rounding * length) * layout.scale * (1 + layout.allow.relative)
    return radius * radius + layout.allow.underflow


@step
def _take_nearest(routes: _Routes, gap_limit: float) -> int:
    """Return the nearest block that is neither visited nor ruled out, and mark it visited. -1 if there is none."""
    nearest = simd.repeat(np.float32(np.inf))
    for start in range(0, len(routes.gaps), LANES):
        nearness = simd.if_positive(
            simd.load(routes.gaps, start) - gap_limit, np.inf, simd.load(routes.nearness, start)
        )
        simd.store(routes.nearness, start, nearness)
        nearest = simd.smaller(nearest, nearness)
    least = min(simd.smallest(nearest), _FARTHEST)
    for start in range(0, len(routes.gaps), LANES):
        bits = simd.not_above(simd.load(routes.nearness, start), least)
        if bits:
            routes.nearness[start + simd.lowest_bit(bits)] = np.inf
            return start + simd.lowest_bit(bits)
    return -1


@step
def _list_wanted(routes: _Routes, query: int, gap_limit: float) -> None:
    count = 0
    for group in range(len(routes.wanted)):
        bits = simd.not_above(simd.load(routes.gaps, group * LANES), gap_limit)
        bits &= simd.not_above(simd.load(routes.nearness, group * LANES), _FARTHEST)
        routes.wanted[group, query] = bits
        count += simd.bit_count(bits)
    routes.tallies[query, _WANTED], routes.tallies[query, _VISITED], routes.tallies[query, _VERIFIED] = count, 0, 0
