"""Turns one block of rows into codes, and measures what the bounds must allow for."""

from itertools import pairwise

import numpy as np

from ..kernels import simd
from ..kernels.arrays import ByteMatrix, Bytes, FloatMatrix, Floats, Longs
from ..kernels.groups import PRUNED_KERNELS
from ..kernels.products import INTERLEAVED_BYTES
from ..kernels.simd import LANES
from ..metric import Metric
from ..runtime.compiling import step
from .allowances import FLOAT32_ROUNDING, Allowances
from .basis import Basis, median_row
from .clustering import order_into_strips
from .format import CENTRE, HIGH, LARGEST_CODE, LOW, ROW_TRAILER, STRIP, WORD, Segment
from .projecting import offsets_from, rotated_precisely, rotated_roughly

_LEAST_STEP = 2.0**-60
_LEAST_GAIN = 2.0**-40
_CENTRE_SAMPLE = 256
_USUAL_RANGE = 1.4  # rows whose magnitude is up to this many times the median's begin a run
_RUN_RANGE = 3  # a run ends where magnitudes have fallen by this factor
_NEGLIGIBLE_LIFT = 0.002  # of the block's mean square
_SLOT_OF_BYTE = np.argsort(INTERLEAVED_BYTES)


@np.errstate(all="ignore")
def quantise_block(
    segment: Segment, number: int, rows: np.ndarray, ids: np.ndarray, basis: Basis, metric: Metric, allow: Allowances
) -> None:
    """Fill one block of a segment. Blocks share nothing, so threads may do this at once."""
    block, is_l1 = segment.blocks[number], not metric.is_euclidean
    centre = segment.centres[number] = _trimmed_mean(basis, rows[:: 1 + len(rows) // _CENTRE_SAMPLE])
    segment.rotated_centres[number] = rotated_precisely(basis.axes, centre[None])[0]
    offsets, squares = offsets_from(basis, rows, centre)
    block["centre_length"] = np.sqrt(np.square(centre, dtype=np.float64).sum())
    block["mean_square"] = np.partition(squares, len(squares) // 2)[len(squares) // 2]
    block["is_copies"] = squares.min() == squares.max() and (rows == rows[0]).all()
    if basis.is_rotated:
        points, squares, errors = rotated_roughly(basis.axes, offsets)
    else:
        points, errors = offsets, np.zeros_like(squares)

    magnitudes, box = np.empty_like(squares), np.empty((2, points.shape[1]), np.float32)
    _measure(points, magnitudes, box)
    is_copies = block["is_copies"] != 0
    order = np.arange(len(rows)) if is_copies else np.argsort(-magnitudes)
    runs = _runs_of_strips(magnitudes[order])
    for start, stop in pairwise(runs):
        run = order[start * STRIP : stop * STRIP]
        segment.strips["step"][block["first_strip"] :][start:stop] = max(magnitudes[run[0]] / LARGEST_CODE, _LEAST_STEP)
        if not is_copies:
            order_into_strips(points, run)
    slots = slice(block["first_strip"] * STRIP, (block["first_strip"] + block["strips"]) * STRIP)
    segment.ids[slots] = -1
    segment.ids[slots][: len(rows)] = ids[order]
    room = np.empty((STRIP, points.shape[1]), np.int8)
    _code_columns(segment, number, basis.width, is_l1, order, points, squares, errors, room)
    for field in ("error", "reach"):
        values = segment.strips[field][block["first_strip"] :][: block["strips"]]
        values[:] = np.repeat(np.maximum.reduceat(values, runs[:-1]), np.diff(runs))
    if len(segment.row_codes):
        _code_rows(segment, slots.start, rows.shape[1], is_l1, order, offsets, np.empty(offsets.shape[1], np.int8))

    segment.gains[number] = 1
    if basis.unit_queries:
        segment.lifts[slots][: len(rows)] = _lift(segment, number, rows, basis.scale)[order]
    _place(segment, number, basis, box, float(errors.max()), allow)


def _trimmed_mean(basis: Basis, sample: np.ndarray) -> np.ndarray:
    """Return a centre that outliers do not move, and that lies in the main cluster where there is one."""
    zero = np.zeros(len(basis.origin), np.float32)
    anchor = median_row(offsets_from(basis, sample[:: 1 + len(sample) // 15].copy(), zero)[0], 16)
    offsets, squares = offsets_from(basis, np.ascontiguousarray(sample), anchor)
    near = squares <= 4 * np.partition(squares, len(squares) // 2)[len(squares) // 2]
    return anchor + offsets[near].sum(axis=0) / np.float32(np.count_nonzero(near))


def _runs_of_strips(magnitudes: np.ndarray) -> list[int]:
    """Return where the runs start and end, for rows by falling magnitude. An outlier costs the others no detail."""
    tops = np.maximum(magnitudes[::STRIP], LARGEST_CODE * _LEAST_STEP).tolist()
    usual = _USUAL_RANGE * tops[len(tops) // 2]
    runs = [0]
    for strip, top in enumerate(tops):
        if top * _RUN_RANGE < tops[runs[-1]] or (top <= usual and 1.1 * usual < tops[runs[-1]]):
            runs.append(strip)
    return [*runs, len(tops)]


def _lift(segment: Segment, number: int, rows: np.ndarray, scale: float) -> np.ndarray:
    """Give all rows one length by an extra coordinate, which turns the largest product into the least distance."""
    squares = np.einsum("ij,ij->i", *[np.multiply(rows, scale, dtype=np.float64)] * 2)
    segment.gains[number] = np.nextafter(np.float32(max(np.sqrt(squares.max()), _LEAST_GAIN)), np.float32(np.inf))
    lifts = float(segment.gains[number]) ** 2 - squares
    segment.blocks[number]["has_lifts"] = lifts.max() > _NEGLIGIBLE_LIFT * segment.blocks[number]["mean_square"]
    return lifts


def _place(segment: Segment, number: int, basis: Basis, box: np.ndarray, rounding: float, allow: Allowances) -> None:
    """Enter the block in the routing table, with its box widened by all that rounding can have moved a row or query."""
    block = segment.blocks[number]
    reach = segment.strips["reach"][block["first_strip"] :][: block["strips"]].max()
    margin = allow.column_coding * rounding + allow.position * (block["centre_length"] + reach + segment.gains[number])
    centre = segment.rotated_centres[number, basis.lead].astype(np.float64)
    segment.routing[:, CENTRE, number] = centre
    segment.routing[:, LOW, number] = centre + box[0, basis.lead] - margin
    segment.routing[:, HIGH, number] = centre + box[1, basis.lead] + margin


@PRUNED_KERNELS.kernel
def _measure(points: FloatMatrix, magnitudes: Floats, box: FloatMatrix) -> None:
    """Find each point's largest magnitude, and each column's least and greatest value."""
    for row in range(len(points)):
        largest = simd.repeat(np.float32(0))
        for j in range(0, points.shape[1], LANES):
            values = simd.load(points[row], j)
            largest = simd.larger(simd.magnitude(values), largest)
            simd.store(box[0], j, simd.smaller(values, simd.load(box[0], j)) if row else values)
            simd.store(box[1], j, simd.larger(values, simd.load(box[1], j)) if row else values)
        magnitudes[row] = simd.largest(largest)


@step
def _code(vector: np.ndarray, step_size: float, is_l1: bool, codes: np.ndarray) -> tuple[float, float, float]:
    """Write a vector's codes. Return its distance from them, its squared length, and theirs."""
    errors = squares = coded_squares = simd.repeat(np.float32(0))
    for j in range(0, len(vector), LANES):
        values = simd.load(vector, j)
        whole = simd.nearest_whole(values * (1 / step_size))
        simd.store(codes, j, simd.convert(whole, np.int8))
        coded = whole * step_size
        errors = errors + (simd.magnitude(values - coded) if is_l1 else (values - coded) * (values - coded))
        squares, coded_squares = (
            simd.multiply_add(values, values, squares),
            simd.multiply_add(coded, coded, coded_squares),
        )
    error, square = np.float64(simd.total(errors)), np.float64(simd.total(squares))
    # The last term covers the rounding of the vector to float32, and of this measurement.
    rounding = 8 * FLOAT32_ROUNDING * np.sqrt(square * (len(vector) if is_l1 else 1))
    return (error if is_l1 else np.sqrt(error)) * 1.001 + rounding, square, simd.total(coded_squares)


@PRUNED_KERNELS.kernel
def _code_columns(
    segment: Segment,
    number: int,
    width: int,
    is_l1: bool,
    order: Longs,
    points: FloatMatrix,
    squares: Floats,
    errors: Floats,
    room: ByteMatrix,
) -> None:
    """`squares` are those of the rows before the rotation, and `errors` is how far they have been moved already."""
    block, stored_width = segment.blocks[number], (width + WORD - 1) & -WORD
    for strip in range(block.strips):
        scales, first = segment.strips[block.first_strip + strip], strip * STRIP
        for slot in range(STRIP):
            row = order[min(first + slot, len(order) - 1)]
            error, square, coded_square = _code(points[row], scales.step, is_l1, room[slot])
            whole_square = coded_square + max(squares[row] - square, 0)
            segment.squares[block.first_strip * STRIP + first + slot] = whole_square
            scales.error = max(scales.error, error + 1.001 * errors[row])
            scales.reach = max(scales.reach, np.sqrt(max(whole_square, squares[row])))
        for column in range(stored_width):
            line = segment.columns[(block.first_strip * stored_width + column * block.strips + strip) * STRIP :]
            for byte in range(STRIP):
                line[byte] = room[np.uint64(_SLOT_OF_BYTE[byte]), column]


@PRUNED_KERNELS.kernel
def _code_rows(
    segment: Segment, first_slot: int, d: int, is_l1: bool, order: Longs, offsets: FloatMatrix, room: Bytes
) -> None:
    for slot in range(len(order)):
        vector, start = offsets[order[slot]], (first_slot + slot) * (d + ROW_TRAILER)
        largest = simd.repeat(np.float32(0))
        for j in range(0, len(vector), LANES):
            largest = simd.larger(simd.magnitude(simd.load(vector, j)), largest)
        step_size = np.float32(max(simd.largest(largest) / LARGEST_CODE, _LEAST_STEP))
        error = _code(vector, step_size, is_l1, room)[0]
        for j in range(d):
            segment.row_codes[np.uint64(start + j)] = room[j]
        simd.store(segment.row_codes, start + d, simd.reinterpret(simd.repeat(step_size, 1), np.int8))
        simd.store(segment.row_codes, start + d + 4, simd.reinterpret(simd.repeat(np.float32(error), 1), np.int8))
