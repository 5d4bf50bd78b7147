"""Turns the rows of a block into codes, and measures what the bounds must allow for."""

from typing import NamedTuple

import numpy as np

from .. import segments
from ..allowances import FLOAT32_ROUNDING
from ..arguments import CACHE_LINE, Bytes, FloatMatrix, Floats, Longs
from ..coding import LONGEST_ROW_HALF, round_to_bytes
from ..distance import Geometry, add_gaps, as_distance, longest_distance
from ..language import LANES, Lanes, inlined, kernel, simd
from ..rows import StoredBytes
from ..segments import BAND, EDGES, LEVELS, STRIP, Segment
from ..stages.panels import row_step

LEAST, MOST, SQUARES = range(3)
_UPPER_LEVELS, _UPPER_EDGES = tuple(LEVELS[8:].tolist()), tuple(EDGES[8:-1].tolist())


class BlockRows(NamedTuple):
    segment: Segment
    number: int  # of the block
    order: Longs  # the row of each slot
    points: FloatMatrix  # the rows' offsets in the basis


@kernel
def measure_columns(points: FloatMatrix, weights: Floats, found: FloatMatrix) -> None:
    """Find each column's least and greatest value, and add its weighted squares to `found[SQUARES]`."""
    for row in range(len(points)):
        for j in range(0, points.shape[1], LANES):
            values = simd.load(points[row], j)
            simd.store(found[LEAST], j, simd.smaller(values, simd.load(found[LEAST], j)) if row else values)
            simd.store(found[MOST], j, simd.larger(values, simd.load(found[MOST], j)) if row else values)
            squares = simd.multiply_add(values * weights[row], values, simd.load(found[SQUARES], j))
            simd.store(found[SQUARES], j, squares)


@kernel
def code_rows(
    rows: BlockRows, geometry: Geometry, squares: Floats, moved: Floats, scaled: Floats, codes: Bytes
) -> float:
    """Write the 8-bit codes and the summaries, and return the block's error per step.

    `squares` are those of the rows before the rotation, and `moved` is how far they were moved to be rotated. The last
    two arguments are scratch.
    """
    segment, number, order, points = rows
    block, scales, kind, worst = segment.blocks[number], segment.scales[number], geometry.kind, 0.0
    for place in range(len(order)):
        row, slot = order[place], block.first_slot + place
        point, summary, largest = points[row], segment.summaries[slot], simd.repeat(np.float32(0))
        for j in range(0, len(point), LANES):
            values = simd.if_positive(simd.load(scales, j), simd.load(point, j) / simd.load(scales, j), 0)
            simd.store(scaled, j, values)
            largest = simd.larger(simd.magnitude(values), largest)
        step = max(row_step(scaled, len(point), simd.largest(largest), LONGEST_ROW_HALF), moved[row])
        summary.step = segments.upper_half_rounded_up(step)
        step = segments.from_upper_half(summary.step)
        round_to_bytes(scaled, len(point), step, codes)
        errors = own_squares = coded_squares = simd.repeat(np.float32(0))
        for j in range(0, len(point), LANES):
            values = simd.load(point, j)
            coded = simd.convert(simd.load(codes, j), np.float32) * step * simd.load(scales, j)
            errors, own_squares = add_gaps(kind, values - coded, errors), simd.multiply_add(values, values, own_squares)
            coded_squares = simd.multiply_add(coded, coded, coded_squares)
        for band in range(0, segment.codes.shape[1], BAND):
            stored = segments.all_codes(segment)[segments.code_place(segment, slot, band) :]
            for j in range(min(BAND, segment.codes.shape[1] - band)):
                stored[j] = codes[band + j]
        whole, remainder = np.float64(squares[row]), 0.0
        if geometry.allow.rotating:
            remainder = max(whole - simd.total(own_squares), 0.0)
            summary.remainder = segments.upper_half_rounded_up(np.sqrt(remainder + geometry.allow.cancellation * whole))
        summary.square = simd.total(coded_squares) + remainder
        # The last term covers the rounding of the offset to float32, and of this measurement.
        rounding = longest_distance(kind, 8 * FLOAT32_ROUNDING * np.sqrt(whole), geometry.d)
        worst = max(worst, (1.001 * (as_distance(kind, simd.total(errors)) + moved[row]) + rounding) / step)
    return worst


@inlined
def _cells(values: Lanes, spreads: Lanes) -> tuple[Lanes, Lanes]:
    """Return the values' 4-bit codes, and their errors. The edges and levels are those that the filter works out."""
    sizes = simd.magnitude(values)
    codes, levels = simd.repeat(np.float32(0)), simd.repeat(np.float32(0))
    for i in range(len(_UPPER_LEVELS)):
        edges = spreads * _UPPER_EDGES[i]
        codes, levels = simd.if_above(edges, sizes, codes, i), simd.if_above(edges, sizes, levels, _UPPER_LEVELS[i])
    errors = simd.smaller(sizes, spreads * _UPPER_LEVELS[-1]) - spreads * levels
    return simd.if_positive(values, codes + 8, codes * -1 + 7), errors


@kernel
def code_columns(rows: BlockRows, spreads: Floats, weights: Floats, errors: Floats, cells: StoredBytes) -> None:
    """Write the 4-bit codes, and each slot's weighted squared error. `cells` is scratch for a strip."""
    (segment, _, order, points), block = rows, rows.segment.blocks[rows.number]
    for strip in range(segments.strips_of(block)):
        for place in range(STRIP):
            slot = min(strip * STRIP + place, len(order) - 1)
            sums, (byte, shift) = simd.repeat(np.float32(0)), segments.nibble_place(place)
            for j in range(0, len(spreads), LANES):
                codes, gaps = _cells(simd.load(points[order[slot]], j), simd.load(spreads, j))
                if shift:  # the byte's lower half is there already
                    codes = simd.multiply_add(codes, 16, simd.convert(simd.load(cells[byte], j), np.float32))
                simd.store(cells[byte], j, simd.convert(codes, np.uint8))
                sums = simd.multiply_add(gaps * simd.load(weights, j), gaps, sums)
            errors[slot] = simd.total(sums)
        for column in range(segment.columns.shape[1]):
            line = segment.nibbles[segments.column_start(segment, block, column) + strip * CACHE_LINE :]
            for byte in range(CACHE_LINE):
                line[byte] = cells[byte, column]
