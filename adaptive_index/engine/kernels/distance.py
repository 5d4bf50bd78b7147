"""How a metric becomes a distance that the filters can bound, and how a bound becomes a score again.

The filters know two distances: a sum of squared gaps, and under L1 a sum of gaps. docs/scan.md derives what is here.
Invariant: no row of the answer lies beyond a radius, and every score lies within its range.
"""

from typing import NamedTuple

import numpy as np

from .allowances import Allowances
from .arguments import Longs, Struct
from .language import Lanes, inlined, simd
from .metrics import INNER_PRODUCT, is_euclidean
from .segments import Segment

# Within these limits no float32 square overflows. A row or query beyond them is never filtered by codes or products.
LONGEST = 2.0**40  # in the basis
LARGEST_SQUARE = 2.0**100  # of rows that are not prepared
_NARROWING_SHARE = 2.0**-10
_LONGEST_RADIUS = 2.0**50  # beyond every distance in the basis


@inlined
def add_gaps(kind: int, gaps: Lanes, sums: Lanes) -> Lanes:
    return simd.multiply_add(gaps, gaps, sums) if is_euclidean(kind) else sums + simd.magnitude(gaps)


@inlined
def as_sum(kind: int, distance: float) -> float:
    return distance * distance if is_euclidean(kind) else distance


@inlined
def as_distance(kind: int, summed: float) -> float:
    return np.sqrt(summed) if is_euclidean(kind) else summed


@inlined
def longest_distance(kind: int, length: float, d: int) -> float:
    """Return the most that a vector of this Euclidean length adds to a distance."""
    return length if is_euclidean(kind) else length * np.sqrt(d)


# Rows that are not prepared, summed in float32


@inlined
def add_direct_terms(kind: int, q: Lanes, x: Lanes, sums: Lanes) -> Lanes:
    return simd.multiply_add(q, x, sums) if kind == INNER_PRODUCT else add_gaps(kind, q - x, sums)


@inlined
def direct_values(kind: int, sums: Lanes, lengths: Lanes, allow: Allowances) -> Lanes:
    """`lengths` are those of row and query, multiplied. They matter only under inner product."""
    if kind == INNER_PRODUCT:
        return sums * -1 - lengths * allow.product
    return simd.smaller(sums, LARGEST_SQUARE)  # a sum may have overflowed


@inlined
def direct_scale(
    kind: int, d: int, length: float, rounding: float, allow: Allowances
) -> tuple[float, float, float, float, float]:
    """Return the fields of a `QueryScale`. `rounding` is the query's length if narrowing changes anything, or else 0.

    Narrowing moves a distance t by a share of t, and by e, a share of the query's length. For any s between 0 and 1,
    (t - e)^2 >= (1 - s) t^2 - e^2 / s, and (t + e)^2 <= (1 + s) t^2 + 2 e^2 / s.
    """
    if kind == INNER_PRODUCT:
        return 1.0, -allow.underflow, 0.0, 2 * allow.underflow, 2.002 * allow.product * length
    error, share = longest_distance(kind, allow.narrowing * rounding, d), allow.summing
    if rounding and is_euclidean(kind):
        error, share = 2 * error * error / _NARROWING_SHARE, share + _NARROWING_SHARE
    error += allow.underflow
    return 1 - share, -error, 2 * share / (1 - share), 2 * error / (1 - share), 0.0


# Rows that are not prepared, multiplied. With x and y the offsets of row and query from their centres,
# score = slope * (row's term - 2 x.y) + intercept.


@inlined
def product_query_factor(kind: int, square: float) -> float:
    """Return what a query of this squared length is multiplied by before its centre is subtracted, or NaN."""
    if kind == INNER_PRODUCT:
        return 1 / np.sqrt(square) if 1e-240 < square < 1e240 else np.nan
    return 1.0


@inlined
def product_row_terms(kind: int, square: float, along: float, allow: Allowances) -> tuple[float, float]:
    """Return a row's term and its margin of error. `along` is the product of its offset and the queries' centre."""
    if kind == INNER_PRODUCT:  # the queries' offsets and their centre are each shorter than 4
        return -2 * along, 8 * allow.product * np.sqrt(square + allow.underflow) + allow.underflow
    return square, allow.product * square + allow.underflow


@inlined
def product_query_terms(
    kind: int, factor: float, square: float, along: float, centre_length: float, allow: Allowances
) -> tuple[float, float, float]:
    """Return a query's slope, its intercept, and its margin of error. `along` is its product with the rows' centre."""
    if kind == INNER_PRODUCT:
        return 0.5 / factor, -along, 4 * allow.scoring * centre_length
    return 1.0, square, allow.product * square


# A layout


class Geometry(Struct):
    """What the pruned scan needs to know of the basis."""

    kind: int
    d: int
    width: int  # of the 8-bit codes
    scale: float
    routing_columns: Longs
    allow: Allowances


# One query in one block. Its offset is the vector from the block's centre to it.
VISIT = np.dtype(
    [
        ("query", np.int64),
        ("length", np.float64),  # of the query as it was given, from the origin of the basis
        ("block_length", np.float64),  # the block's entry in `query_lengths`
        ("square", np.float64),  # of the offset
        ("square_error", np.float64),
        ("rounding", np.float64),  # how far float32 can have moved the offset
        ("radius", np.float64),  # no row of the answer is further from the query. Negative if the block has none
    ]
)


class Visit(NamedTuple):
    """What a stage is given of a visit."""

    segment: Segment
    geometry: Geometry
    number: int  # of the block
    point: np.ndarray  # the query in the basis
    state: np.record  # a VISIT


@inlined
def open_visit(
    geometry: Geometry, block: np.record, block_length: float, length: float, square: float, visit: np.record
) -> None:
    allow = geometry.allow
    position = block_length if geometry.kind == INNER_PRODUCT else length * geometry.scale
    rounding = allow.position * (position + block.centre_length) + allow.least_distance
    visit.length, visit.block_length, visit.square = length, block_length, square
    visit.square_error = allow.cancellation * square + 4 * rounding * (np.sqrt(square) + rounding)
    visit.rounding = longest_distance(geometry.kind, rounding, geometry.d)


@inlined
def set_radius(geometry: Geometry, threshold: float, visit: np.record) -> bool:
    """Return whether any row of the block can be in the answer."""
    if geometry.kind == INNER_PRODUCT:
        # With g the block's length and y = g q / |q|, the lifted distance is g^2 - |x|^2 + |x - y|^2 = 2 g^2 - 2 x.y.
        square = 2 * visit.block_length * (visit.block_length + threshold * geometry.scale / visit.length)
        radius = np.sqrt(square)
    else:
        radius = as_distance(geometry.kind, threshold) * geometry.scale
    widened = min((radius + visit.rounding) * (1 + geometry.allow.relative), _LONGEST_RADIUS)
    visit.radius = widened if radius >= 0 else -1
    return visit.radius >= 0


@inlined
def is_unlimited(visit: np.record) -> bool:
    return visit.radius == _LONGEST_RADIUS


@inlined
def remainder_length(visit: np.record, square_read: float) -> float:
    """Return at least the length of the query's offset outside some columns, in which it has this squared length."""
    return np.sqrt(max(visit.square - square_read, 0.0) + visit.square_error)


@inlined
def score_range(geometry: Geometry, visit: np.record, near: float, far: float, lift: float) -> tuple[float, float]:
    """Return the least and the greatest score of a row that lies between these distances from the query."""
    kind, scale, relative = geometry.kind, geometry.scale, geometry.allow.relative
    low, high = max(near * (1 - relative) - visit.rounding, 0.0), far * (1 + relative) + visit.rounding
    if kind != INNER_PRODUCT:
        return as_sum(kind, low / scale), as_sum(kind, high / scale)
    low, high = low * low + lift * (1 - relative) - visit.rounding**2, high * high + lift * (1 + relative)
    g, length = visit.block_length, visit.length / scale
    return (low / (2 * g) - g) * length, (high / (2 * g) - g) * length


@inlined
def box_limit(geometry: Geometry, length: float, threshold: float) -> tuple[float, float, float]:
    """Return a, b and c: a block of length g is out of reach if the sum over its gaps is above (a g + b) g + c."""
    kind, scale, allow = geometry.kind, geometry.scale, geometry.allow
    if kind == INNER_PRODUCT:
        scaled = max(threshold * scale / length, -1e20)
        return 2 * (1 + allow.relative), 2 * (scaled + allow.relative * abs(scaled)), allow.least_distance**2
    rounding = longest_distance(kind, allow.position * length * scale + allow.least_distance, geometry.d)
    return 0.0, 0.0, as_sum(kind, (as_distance(kind, threshold) * scale + rounding) * (1 + allow.relative))
