"""A query's visit to a block: the bounds that it races under, and the verifying of the rows that finish.

Invariant: no row of the answer has a sum above `_sum_limit`.
"""

import numpy as np

from . import simd
from .collecting import VERIFIED, Collector, offer
from .compiling import step
from .layout import CENTRE, HIGH, LARGEST_SUM, LOW, QUERY_CODES, ROW_BIAS, ROW_CODES, Layout
from .metric import Kind
from .probing import Probes
from .racing import Scratch
from .scoring import Problem, prefetch_row, score
from .selecting import count_up_to, cutoff
from .simd import ALL_LANES, LANES


@step
def enter(
    problem: Problem, layout: Layout, probes: Probes, number: int, member: int, worst: float, scratch: Scratch
) -> bool:
    """Ready a member for the race, or return False if the whole block is out of its reach."""
    block, visitor = layout.blocks[number], scratch.visitors[member]
    radius = _radius(problem, layout, block, probes.lengths[visitor.query], worst)
    if radius < 0:
        return False
    visitor.outside, error = _code_query(layout, number, probes.points[visitor.query], member, scratch)
    if visitor.outside > radius * radius:
        return False
    visitor.error = layout.allow.query_coding * error * block.unit + layout.allow.row_coding * block.coding_error
    visitor.limit, visitor.constant = _sum_limit(layout, block, radius, visitor), 0
    return True


@step
def verify_finishers(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    number: int,
    member: int,
    most: float,
    collector: Collector,
    scratch: Scratch,
) -> bool:
    """Score the rows that are within the limit. The most promising go first, since each can tighten it.

    Return False, with the work unfinished, if after the first k more than `most` are left.
    """
    block, visitor, sums = layout.blocks[number], scratch.visitors[member], scratch.sums[member]
    query, constant, k = visitor.query, visitor.constant, collector.scores.shape[1]
    size = _gather_live(block.tiles, sums, scratch) * LANES
    batch, done, limit = k if k else size, -LARGEST_SUM - constant, visitor.limit - constant
    scored = 0
    while done < limit:
        reach, within = limit, count_up_to(sums, size, limit)
        if scored >= k > 0 and within - scored > most and not block.identical:
            return False
        if within > 2 * batch:
            reach = cutoff(sums, size, max(done + 1, -constant), limit, batch, batch + batch // 2)
        count = _list_finalists(
            layout.ids[block.first_tile * LANES :], probes.allowed, sums[:size], done, reach, scratch
        )
        _verify(problem, query, scratch.finalists[:count], block.identical, collector)
        scored += count
        radius = _radius(problem, layout, block, probes.lengths[query], collector.worst[query])
        batch, done, limit = 2 * batch, reach, _sum_limit(layout, block, radius, visitor) - constant
    return True


@step
def _radius(problem: Problem, layout: Layout, block: np.record, length: float, worst: float) -> float:
    """Return how far from the query, as computed in the basis, a row of the answer can lie. Negative: none can."""
    allow = layout.allow
    if problem.kind == Kind.INNER_PRODUCT.value:
        # With y = gain * q / |q|, the lifted distance is gain^2 - |x|^2 + |x - y|^2 = 2 gain^2 - 2 x.y.
        # It cancels, but by less than the square of the position's allowance, and gain is above every |x|.
        square = 2 * block.gain * (block.gain + worst * layout.scale / length)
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
def _sum_limit(layout: Layout, block: np.record, radius: float, visitor: np.record) -> int:
    units = (
        (np.sqrt(max(radius * radius - visitor.outside, 0.0)) + visitor.error)
        * (1 + layout.allow.relative)
        / block.unit
    )
    return int(min(units * units / 2, 2 * LARGEST_SUM))


@step
def _code_query(layout: Layout, number: int, point: np.ndarray, member: int, scratch: Scratch) -> tuple[float, float]:
    """Write the query's codes and constants.

    Return the squared distance from every row that clipping the query hides, and its distance from its codes in units.
    """
    frame, gain = layout.frames[number], layout.blocks[number].gain
    outside = error = simd.repeat(np.float32(0))
    for place in range(layout.bands.shape[1]):
        band, j = layout.bands[number, place], place * LANES
        offset = simd.load(point, j) * gain - simd.load(frame[CENTRE], j)
        scaled = clipped = offset * band.codes_per_length
        if simd.not_above(simd.magnitude(scaled), ROW_CODES) != ALL_LANES:
            low, high = simd.load(frame[LOW], j), simd.load(frame[HIGH], j)
            # Where rows were clipped the query stops at the same edge: only then can clipping never part the two.
            bottom = simd.if_positive(low * -band.codes_per_length - ROW_CODES, -ROW_CODES, -QUERY_CODES)
            top = simd.if_positive(high * band.codes_per_length - ROW_CODES, ROW_CODES, QUERY_CODES)
            clipped = simd.smaller(simd.larger(scaled, bottom), top)
            # Of the gap to the block's box, the codes still see the part up to the clipped query.
            gap = simd.larger(simd.larger(low - offset, offset - high), 0)
            seen = simd.larger(gap - simd.magnitude(scaled - clipped) * band.step, 0)
            outside = simd.multiply_add(gap - seen, gap + seen, outside)
        codes = simd.nearest_whole(clipped)
        simd.store(scratch.codes[member], j, simd.convert(codes * -1, np.int8))
        simd.store(scratch.constants[member], j, codes * (codes + 2 * ROW_BIAS))
        error = simd.multiply_add((clipped - codes) * (clipped - codes), band.weight, error)
    return simd.total(outside), np.sqrt(simd.total(error))


@step
def _gather_live(tiles: int, sums: np.ndarray, scratch: Scratch) -> int:
    """List and count the live tiles, and move their sums to the front."""
    count = 0
    for i in range((tiles + 63) >> 6):
        waiting = scratch.masks[i]
        while waiting:
            tile = 64 * i + simd.lowest_bit(waiting)
            waiting &= waiting - 1
            scratch.live[count] = tile
            simd.store(sums, count * LANES, simd.load(sums, tile * LANES))
            count += 1
    return count


@step
def _list_finalists(
    ids: np.ndarray, allowed: np.ndarray, sums: np.ndarray, above: int, up_to: int, scratch: Scratch
) -> int:
    """List and count the rows of the live tiles whose sums lie in (above, up_to]."""
    count = 0
    for i in range(len(sums) // LANES):
        tile_sums = simd.load(sums, i * LANES)
        bits = simd.not_above(tile_sums, up_to) & ~simd.not_above(tile_sums, above)
        while bits:
            row = ids[scratch.live[i] * LANES + simd.lowest_bit(bits)]
            bits &= bits - 1
            if row >= 0 and (len(allowed) == 0 or allowed[row]):
                scratch.finalists[count] = row
                count += 1
    return count


@step
def _verify(problem: Problem, query: int, rows: np.ndarray, identical: bool, collector: Collector) -> None:
    if identical and len(rows):
        shared = score(problem, query, rows[0])
        for row in rows:
            offer(collector, query, shared, row)
        collector.counters[VERIFIED] += 1
        return
    ahead = min(1 + 1024 // problem.rows.shape[1], len(rows))
    for i in range(-ahead, len(rows)):
        if i + ahead < len(rows):
            prefetch_row(problem, rows[i + ahead])
        if i >= 0:
            offer(collector, query, score(problem, query, rows[i]), rows[i])
    collector.counters[VERIFIED] += len(rows)
