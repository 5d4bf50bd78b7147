"""The bounds of the pruned scan: from a query's threshold to distances in a block, and back. docs/scan.md derives them.

Invariant: no row of the answer has a first-stage bound above its limit, nor a least score above the threshold.
"""

import numpy as np

from ..kernels import simd
from ..kernels.simd import LANES, Lanes
from ..layout.allowances import Allowances
from ..layout.projecting import ROUNDED_BEFORE_ROTATING
from ..metric import INNER_PRODUCT, L1
from ..runtime.compiling import step
from .state import Scan

_DIVIDING = 2.0**-13  # steps: how far float32 can move a gap, as row and query are divided by the step


@step
def offset_at(scan: Scan, number: int, query: int, start: int) -> Lanes:
    """Return 16 coordinates of the vector from a block's centre to the query."""
    position = simd.load(scan.queries.centred[query], start) * scan.segment.gains[number]
    return position - simd.load(scan.segment.centres[number], start)


@step
def offset_square(scan: Scan, number: int, query: int) -> float:
    squares = simd.repeat(np.float32(0))
    for j in range(0, scan.problem.rows.d, LANES):
        values = offset_at(scan, number, query, j)
        squares = simd.multiply_add(values, values, squares)
    return simd.total(squares)


@step
def open_visit(scan: Scan, number: int, query: int, visit: np.record) -> bool:
    """Describe a query's visit to a block. Return False if the block is out of its reach."""
    kind, gain, allow = scan.problem.kind, scan.segment.gains[number], scan.allow
    length = gain if kind == INNER_PRODUCT else scan.queries.lengths[query] * scan.task.scale
    rounding = allow.position * (length + scan.segment.blocks[number].centre_length) + allow.least_distance
    visit.query, visit.rounding = query, rounding * np.sqrt(scan.problem.rows.d) if kind == L1 else rounding
    visit.square = scan.state.squares[query, number % LANES]
    return update_radius(scan, number, visit)


@step
def update_radius(scan: Scan, number: int, visit: np.record) -> bool:
    """Bring the radius up to date with the threshold. Return False if no row of the block can be in the answer."""
    kind, scale, threshold = scan.problem.kind, scan.task.scale, scan.collector.thresholds[visit.query]
    if kind == INNER_PRODUCT:
        # With y = gain * q / |q|, the lifted distance is gain^2 - |x|^2 + |x - y|^2 = 2 gain^2 - 2 x.y.
        gain = np.float64(scan.segment.gains[number])
        square = 2 * gain * (gain + threshold * scale / scan.queries.lengths[visit.query])
        radius = np.sqrt(max(square, 0.0))
    else:
        square, radius = threshold, (threshold if kind == L1 else np.sqrt(threshold)) * scale
    visit.radius = (radius + visit.rounding) * (1 + scan.allow.relative)
    return square >= 0


@step
def column_limit(scan: Scan, visit: np.record, scales: np.record, read: int, clipped: float) -> float:
    """Return the largest sum over `read` columns that a row of the answer can have. It is negative if there is none.

    The sum is of gaps in steps, or but for L1 of their squares. `clipped` is the same sum from the query to the range
    of the codes. Each gap is already one step short, for the rounding of row and query to whole steps.
    """
    allow, distance = scan.allow, visit.radius / scales.step
    if scan.problem.kind == L1:
        return distance + allow.column_coding * _DIVIDING * read - clipped * (1 - allow.relative)
    rotating = ROUNDED_BEFORE_ROTATING * np.sqrt(scan.problem.rows.d) * scales.reach / scales.step
    distance += allow.column_coding * (_DIVIDING * np.sqrt(read) + rotating)
    return distance * distance - clipped * (1 - allow.relative)


@step
def rest_length(visit: np.record, head_square: float, allow: Allowances) -> float:
    """Return at least the length of the query's offset outside a head, in which it has this squared length."""
    rounding = allow.cancellation * visit.square + 2 * visit.rounding * (np.sqrt(visit.square) + visit.rounding)
    return np.sqrt(max(visit.square - head_square, 0.0) + rounding)


@step
def query_terms(visit: np.record, code_error: float, allow: Allowances) -> tuple[float, float]:
    """Return a and b: the query's part of a head's bound is a - (b + cancellation * reach) * reach."""
    moved = allow.query_coding * code_error + visit.rounding
    return (1 - allow.cancellation) * visit.square, 2 * (moved + allow.cancellation * np.sqrt(visit.square))


@step
def score_range(
    scan: Scan, number: int, visit: np.record, distance: float, error: float, lift: float
) -> tuple[float, float]:
    """Return the least and the greatest score of a row whose row codes lie at this distance from the query."""
    kind, scale, relative = scan.problem.kind, scan.task.scale, scan.allow.relative
    low = max(distance * (1 - relative) - error - visit.rounding, 0.0)
    high = distance * (1 + relative) + error + visit.rounding
    if kind == L1:
        return low / scale, high / scale
    if kind != INNER_PRODUCT:
        return (low / scale) ** 2, (high / scale) ** 2
    gain, length = np.float64(scan.segment.gains[number]), scan.queries.lengths[visit.query] / scale
    low, high = low * low + lift * (1 - relative) - visit.rounding**2, high * high + lift * (1 + relative)
    return (low / (2 * gain) - gain) * length, (high / (2 * gain) - gain) * length
