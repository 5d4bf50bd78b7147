"""One query's visit to one block: code the query, abandon tiles, and verify the rows that are left.

Invariant: a row is dropped only when its sum is strictly above `_sum_limit`, which no row of the answer exceeds.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .collecting import READ, VERIFIED, Collector, offer
from .compiling import step
from .layout import CENTRE, CODES_PER_LENGTH, HIGH, LOW, TOP_CODE, WEIGHT, Layout
from .metric import Kind
from .scoring import Problem, score
from .selecting import HIGHEST_KEY, count_up_to, cutoff
from .simd import LANES

PASS_QUADS = 4  # quads added to every live tile between two checks


class Probes(NamedTuple):
    """A chunk of queries as the pruned scan takes them."""

    points: np.ndarray  # in the basis
    lengths: np.ndarray  # see `project`
    orders: np.ndarray  # (queries, quads) int32: the quads, in the order of reading
    allowed: np.ndarray  # a flag per row, or empty if all are allowed


class Scratch(NamedTuple):
    codes: np.ndarray  # the query's codes in the block's frame, as int8
    packed_codes: np.ndarray  # the same memory as int32
    sums: np.ndarray  # per slot
    live: np.ndarray  # the tiles that are still in the race
    every_tile: np.ndarray  # 0, 1, 2, ...
    finalists: np.ndarray  # the ids of rows about to be verified


@step
def visit(
    problem: Problem, layout: Layout, probes: Probes, query: int, number: int, collector: Collector, scratch: Scratch
) -> None:
    block = layout.blocks[number]
    radius = _radius(problem, layout, block, probes.lengths[query], collector.worst[query])
    if radius < 0:
        return
    box, outside, error = _code_query(layout.frames[number], probes.points[query], block.gain, scratch.codes)
    if box > radius * radius:
        return
    error = layout.allow.query_coding * error * block.unit + layout.allow.row_coding * block.coding_error
    limit = _sum_limit(layout, block, radius, outside, error)
    lifts = layout.lifts[block.first_tile * LANES :] if problem.kind == Kind.INNER_PRODUCT.value else layout.lifts
    live = _race(layout, number, probes.orders[query], lifts, limit, collector.counters, scratch)

    # The most promising rows go first, since each can tighten the limit for the rest.
    sums, size = scratch.sums, live * LANES
    for i in range(live):
        simd.store(sums, i * LANES, simd.load(sums, scratch.live[i] * LANES))
    k = collector.scores.shape[1]
    batch, done = k if k else size, -1
    while live and done < limit:
        reach = limit
        if count_up_to(sums, size, limit) > 2 * batch:
            reach = cutoff(sums, size, done + 1, limit, batch, batch + batch // 2)
        _verify(
            problem,
            layout.ids[block.first_tile * LANES :],
            probes.allowed,
            query,
            live,
            done,
            reach,
            collector,
            scratch,
        )
        radius = _radius(problem, layout, block, probes.lengths[query], collector.worst[query])
        limit = _sum_limit(layout, block, radius, outside, error)
        batch, done = 2 * batch, reach


@step
def _radius(problem: Problem, layout: Layout, block: np.record, length: float, worst: float) -> float:
    """Return how far from the query, as computed in the basis, a row of the answer can lie. Negative: none can."""
    allow = layout.allow
    if problem.kind == Kind.INNER_PRODUCT.value:
        # With y = gain * q / |q|, the lifted distance is gain^2 - |x|^2 + |x - y|^2 = 2 gain^2 - 2 x.y.
        square = block.gain * ((2 + allow.cancellation) * block.gain + 2 * worst * layout.scale / length)
        if square < 0:
            return -1.0
        radius, length = np.sqrt(square), block.gain
    else:
        radius, length = np.sqrt(worst) * layout.scale, length * layout.scale
    position = length + block.remoteness
    # A row within the radius cannot be far from the anchor, whatever outliers the block holds.
    rounding = allow.row_rounding * min(block.reach, radius + position) + allow.position_rounding * position
    return (radius + rounding) * (1 + allow.relative)


@step
def _sum_limit(layout: Layout, block: np.record, radius: float, outside: float, error: float) -> int:
    units = (np.sqrt(max(radius * radius - outside, 0.0)) + error) * (1 + layout.allow.relative) / block.unit
    return np.int64(min(units * units, HIGHEST_KEY - 1))


@step
def _code_query(frame: np.ndarray, point: np.ndarray, gain: float, codes: np.ndarray) -> tuple[float, float, float]:
    """Write the query's codes. Return its squared distance from the block's box, the part of that which clipping
    to the codes' range hides, and its distance from its codes in units.
    """
    box = outside = error = simd.repeat(np.float32(0))
    for j in range(0, frame.shape[1], LANES):
        offset = simd.load(point, j) * gain - simd.load(frame[CENTRE], j)
        low, high = simd.load(frame[LOW], j), simd.load(frame[HIGH], j)
        density = simd.load(frame[CODES_PER_LENGTH], j)
        scaled = offset * density
        clipped = simd.smaller(simd.larger(scaled, -TOP_CODE), TOP_CODE)
        whole = simd.nearest_whole(clipped)
        simd.store(codes, j, simd.convert(whole, np.int8))
        error = simd.multiply_add((clipped - whole) * (clipped - whole), simd.load(frame[WEIGHT], j), error)
        gap = simd.larger(simd.larger(low - offset, offset - high), 0)
        seen = simd.larger(gap - simd.magnitude(scaled - clipped) / density, 0)
        box = simd.multiply_add(gap, gap, box)
        outside = simd.multiply_add(gap - seen, gap + seen, outside)
    return simd.total(box), simd.total(outside), np.sqrt(simd.total(error))


@step
def _race(
    layout: Layout,
    number: int,
    order: np.ndarray,
    lifts: np.ndarray,
    limit: int,
    counters: np.ndarray,
    scratch: Scratch,
) -> int:
    """Add quads to the tiles' sums in the given order, dropping each tile once all its rows are above the limit.

    Return how many tiles last to the end; `scratch.live` lists them.
    """
    block, quads = layout.blocks[number], len(order)
    stride, weights, codes = block.tiles * LANES, layout.weights[number], scratch.packed_codes
    lines = layout.lines[block.first_tile * LANES * quads :]
    live, tiles, sums, read = block.tiles, scratch.every_tile, lifts, 0
    for start in range(0, quads, PASS_QUADS):
        # Past the last quad a pass repeats that quad with no weight.
        a, b = order[start], order[min(start + 1, quads - 1)]
        c, d = order[min(start + 2, quads - 1)], order[min(start + 3, quads - 1)]
        weight_a, weight_b = weights[a], weights[b] * (start + 1 < quads)
        weight_c, weight_d = weights[c] * (start + 2 < quads), weights[d] * (start + 3 < quads)
        code_a, code_b, code_c, code_d = codes[a], codes[b], codes[c], codes[d]
        read += live * min(PASS_QUADS, quads - start)
        kept = np.uint64(0)
        for i in range(live):
            tile = tiles[i]
            slot = tile * LANES
            tile_sums = simd.load(sums, slot)
            tile_sums = simd.add_weighted_squares(tile_sums, simd.load(lines, a * stride + slot), code_a, weight_a)
            tile_sums = simd.add_weighted_squares(tile_sums, simd.load(lines, b * stride + slot), code_b, weight_b)
            tile_sums = simd.add_weighted_squares(tile_sums, simd.load(lines, c * stride + slot), code_c, weight_c)
            tile_sums = simd.add_weighted_squares(tile_sums, simd.load(lines, d * stride + slot), code_d, weight_d)
            simd.store(scratch.sums, slot, tile_sums)
            scratch.live[kept] = tile
            kept += np.uint64(simd.not_above(tile_sums, limit) != 0)
        live, tiles, sums = np.int64(kept), scratch.live, scratch.sums
        if live == 0:
            break
    counters[READ] += read * LANES * layout.width // quads
    return live


@step
def _verify(
    problem: Problem,
    ids: np.ndarray,
    allowed: np.ndarray,
    query: int,
    live: int,
    above: int,
    up_to: int,
    collector: Collector,
    scratch: Scratch,
) -> None:
    """Score the rows of the live tiles whose sums lie in (above, up_to]."""
    count = 0
    for i in range(live):
        sums = simd.load(scratch.sums, i * LANES)
        bits = simd.not_above(sums, up_to) & ~simd.not_above(sums, above)
        while bits:
            row = ids[scratch.live[i] * LANES + simd.lowest_bit(bits)]
            bits &= bits - 1
            if row >= 0 and (len(allowed) == 0 or allowed[row]):
                scratch.finalists[count] = row
                count += 1
    ahead = 1 + 1024 // problem.rows.shape[1]
    for i in range(-min(ahead, count), count):
        if i + min(ahead, count) < count:
            coming = problem.rows[scratch.finalists[i + min(ahead, count)]]
            for j in range(0, len(coming), 64 // coming.itemsize):
                simd.prefetch(coming, j)
        if i >= 0:
            offer(collector, query, score(problem, query, scratch.finalists[i]), scratch.finalists[i])
    collector.counters[VERIFIED] += count
