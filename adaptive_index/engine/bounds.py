"""The bound that a query races under in one block: from its threshold to a limit on the sums, and back.

Invariant: no row of the answer has a sum above `sum_limit`, nor a `least_radius` above `radius_of`.
"""

import numpy as np

from . import simd
from .compiling import step
from .layout import CENTRE, HIGH, LARGEST_SUM, LOW, QUERY_CODES, ROW_BIAS, ROW_CODES, Layout
from .metric import Kind
from .probing import Probes
from .racing import Scratch
from .scoring import Problem
from .simd import ALL_LANES, LANES


@step
def enter(
    problem: Problem, layout: Layout, probes: Probes, number: int, member: int, worst: float, scratch: Scratch
) -> bool:
    """Ready a member for the race, or return False if the whole block is out of its reach."""
    block, visitor = layout.blocks[number], scratch.visitors[member]
    radius = radius_of(problem, layout, block, probes.lengths[visitor.query], worst)
    if radius < 0:
        return False
    visitor.outside, error = _code_query(layout, number, probes.points[visitor.query], member, scratch)
    if visitor.outside > radius * radius:
        return False
    visitor.error = layout.allow.query_coding * error * block.unit + layout.allow.row_coding * block.coding_error
    visitor.limit, visitor.constant = sum_limit(layout, block, radius, visitor.outside, visitor.error), 0
    return True


@step
def radius_of(problem: Problem, layout: Layout, block: np.record, length: float, worst: float) -> float:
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
def sum_limit(layout: Layout, block: np.record, radius: float, outside: float, error: float) -> int:
    units = (np.sqrt(max(radius * radius - outside, 0.0)) + error) * (1 + layout.allow.relative) / block.unit
    return int(min(units * units / 2, 2 * LARGEST_SUM))


@step
def least_radius(layout: Layout, block: np.record, row_sum: int, outside: float, error: float) -> float:
    """The inverse of `sum_limit`: the radius below which a row with this sum is dropped."""
    coded = max(np.sqrt(2.0 * max(row_sum, 0)) * block.unit / (1 + layout.allow.relative) - error, 0.0)
    return np.sqrt(coded * coded + outside)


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
