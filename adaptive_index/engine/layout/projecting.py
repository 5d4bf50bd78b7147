"""Takes rows and queries into the basis. The rotation works on 16-bit whole numbers, so it adds no rounding."""

from typing import NamedTuple

import numpy as np

from ..kernels import products, simd
from ..kernels.arrays import DoubleMatrix, Doubles, FloatMatrix, Floats, IntMatrix
from ..kernels.groups import PRUNED_KERNELS
from ..kernels.scoring import Rows, as_rows, load_row, load_row_end
from ..kernels.simd import LANES, Lanes
from ..runtime.compiling import step
from .basis import AXIS_UNIT, LONGEST, Basis

_TILE = products.FLOAT_TILE_LANES  # axes that are multiplied at once
_PANELS = _TILE // LANES
_LEAST_LENGTH = 2.0**-50
_CODE_LENGTH = 16_000  # a coded vector is one to two times this long, so its product with an axis fits an int32
ROUNDED_BEFORE_ROTATING = 0.51 / _CODE_LENGTH  # the most that coding moves a coordinate, as a share of the length


class Projected(NamedTuple):
    centred: FloatMatrix  # (queries, padded d): moved to the origin, and scaled
    points: FloatMatrix  # (queries, padded width): rotated too
    lengths: Doubles  # (queries,): before scaling. NaN, with zero vectors, for a query that the basis cannot hold


def project_queries(basis: Basis, queries: np.ndarray) -> Projected:
    """Take padded float64 queries into the basis."""
    centred, lengths = np.empty(queries.shape, np.float32), np.empty(len(queries))
    _centre_queries(basis, queries, centred, lengths)
    return Projected(centred, rotated_precisely(basis.axes, centred), lengths)


def offsets_from(basis: Basis, rows: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' padded float32 offsets from a centre in the basis, unrotated, and their squared lengths."""
    offsets, squares = np.empty((len(rows), len(basis.origin)), np.float32), np.empty(len(rows), np.float32)
    _subtract(basis, as_rows(rows), centre, offsets, squares)
    return offsets, squares


def rotated_precisely(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate to within float32's precision: what the 16-bit codes leave over is coded and rotated as well."""
    if len(axes) == 0:
        return vectors
    points = np.empty((len(vectors), len(axes) * LANES), np.float32)
    _rotate_precisely(axes, vectors, np.empty((5, vectors.shape[1]), np.float32), points)
    return points


def rotated_roughly(axes: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Round the vectors to 16 bits and rotate them. Also return their squared lengths then, and the rounding errors."""
    squares, errors = np.empty((2, len(vectors)), np.float32)
    points = np.empty((len(vectors), len(axes) * LANES), np.float32)
    _rotate_roughly(axes, vectors, np.empty((5, vectors.shape[1]), np.float32), points, squares, errors)
    return points, squares, errors


@PRUNED_KERNELS.kernel
def _centre_queries(basis: Basis, queries: DoubleMatrix, centred: FloatMatrix, lengths: Doubles) -> None:
    for query in range(len(queries)):
        squares = simd.repeat(0.0)
        for j in range(0, len(basis.origin), LANES):
            offsets = simd.load(queries[query], j) - simd.load(basis.origin, j)
            squares = simd.multiply_add(offsets, offsets, squares)
        length = np.sqrt(simd.total(squares))
        factor = 1 / length if basis.unit_queries else basis.scale
        usable = 1e-120 < length < 1e120 if basis.unit_queries else length * factor < LONGEST
        lengths[query] = length if usable else np.nan
        for j in range(0, len(basis.origin), LANES):
            offsets = (simd.load(queries[query], j) - simd.load(basis.origin, j)) * factor
            simd.store(centred[query], j, simd.convert(offsets if usable else simd.repeat(0.0), np.float32))


@PRUNED_KERNELS.kernel
def _subtract(basis: Basis, rows: Rows, centre: Floats, offsets: FloatMatrix, squares: Floats) -> None:
    for row in range(len(offsets)):
        sums = simd.repeat(np.float32(0))
        for j in range(0, rows.d, LANES):
            values = load_row(rows, row, j) if j + LANES <= rows.d else load_row_end(rows, row, j)
            scaled = (values - simd.load(basis.origin, j)) * basis.scale
            offset = simd.convert(scaled - simd.convert(simd.load(centre, j), np.float64), np.float32)
            simd.store(offsets[row], j, offset)
            sums = simd.multiply_add(offset, offset, sums)
        squares[row] = simd.total(sums)


# In both kernels `room` is five vectors: the first holds what coding leaves over, and the others hold words.


@PRUNED_KERNELS.kernel
def _rotate_precisely(axes: IntMatrix, vectors: FloatMatrix, room: FloatMatrix, points: FloatMatrix) -> None:
    for first in range(0, len(vectors), 2):
        second = min(first + 1, len(vectors) - 1)
        a_step, b_step = _code(vectors[first], room[1], room[0]), _code(room[0], room[2], room[0])
        if second == first:
            for panel in range(0, len(axes), _PANELS):
                a, b = _multiply_two(axes, panel, room)
                _store_panels(points[first], panel, _scaled(a, a_step) + _scaled(b, b_step))
            continue
        c_step, d_step = _code(vectors[second], room[3], room[0]), _code(room[0], room[4], room[0])
        for panel in range(0, len(axes), _PANELS):
            a, b, c, d = _multiply_four(axes, panel, room)
            _store_panels(points[first], panel, _scaled(a, a_step) + _scaled(b, b_step))
            _store_panels(points[second], panel, _scaled(c, c_step) + _scaled(d, d_step))


@PRUNED_KERNELS.kernel
def _rotate_roughly(
    axes: IntMatrix, vectors: FloatMatrix, room: FloatMatrix, points: FloatMatrix, squares: Floats, errors: Floats
) -> None:
    for first in range(0, len(vectors), 4):
        count = min(4, len(vectors) - first)
        for i in range(count):
            step_size = _code(vectors[first + i], room[1 + i], room[0])
            kept = lost = simd.repeat(np.float32(0))
            for j in range(0, vectors.shape[1], LANES):
                left_over = simd.load(room[0], j)
                coded = simd.load(vectors[first + i], j) - left_over
                kept, lost = simd.multiply_add(coded, coded, kept), simd.multiply_add(left_over, left_over, lost)
            squares[first + i], errors[first + i] = simd.total(kept), np.sqrt(simd.total(lost))
            room[1 + i, -1] = step_size  # the words fill only the first half
        for panel in range(0, len(axes), _PANELS):
            for i, sums in enumerate(_multiply_four(axes, panel, room)):
                if i < count:
                    _store_panels(points[first + i], panel, _scaled(sums, room[1 + i, -1]))


@step
def _code(vector: np.ndarray, words: np.ndarray, left_over: np.ndarray) -> float:
    """Round a vector to int16 multiples of the step that is returned. That is a power of two, so all is exact."""
    squares = simd.repeat(np.float32(0))
    for j in range(0, len(vector), LANES):
        squares = simd.multiply_add(simd.load(vector, j), simd.load(vector, j), squares)
    rough = np.float32(max(np.sqrt(simd.total(squares)), _LEAST_LENGTH) / _CODE_LENGTH)
    step_size = np.int32(rough.view(np.int32) & 0x7F800000).view(np.float32)
    for j in range(0, len(vector), LANES):
        codes = simd.nearest_whole(simd.load(vector, j) * (1 / step_size))
        simd.store(words, j // 2, simd.reinterpret(simd.convert(codes, np.int16), np.float32))
        simd.store(left_over, j, simd.load(vector, j) - codes * step_size)
    return float(step_size)


@step
def _word(room: np.ndarray, vector: int, pair: int) -> Lanes:
    return simd.reinterpret(simd.repeat(room[vector, np.uint64(pair)], _TILE), np.int32)


@step
def _load_panels(axes: np.ndarray, panel: int, pair: int) -> Lanes:
    """Where there is no next panel, the last is taken twice."""
    stride = axes.shape[1] * (panel + 1 < len(axes))
    return simd.load_apart(axes, panel * axes.shape[1] + pair * LANES, _TILE, stride)


@step
def _store_panels(point: np.ndarray, panel: int, values: Lanes) -> None:
    simd.store_apart(point, panel * LANES, values, LANES, LANES * ((panel + 1) * LANES < len(point)))


@step
def _multiply_two(axes: np.ndarray, panel: int, room: np.ndarray) -> tuple[Lanes, Lanes]:
    a = b = simd.repeat(np.int32(0), _TILE)
    for pair in range(axes.shape[1] // LANES):
        words = _load_panels(axes, panel, pair)
        a = products.pair_products(a, words, _word(room, 1, pair))
        b = products.pair_products(b, words, _word(room, 2, pair))
    return a, b


@step
def _multiply_four(axes: np.ndarray, panel: int, room: np.ndarray) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a = b = c = d = simd.repeat(np.int32(0), _TILE)
    for pair in range(axes.shape[1] // LANES):
        words = _load_panels(axes, panel, pair)
        a = products.pair_products(a, words, _word(room, 1, pair))
        b = products.pair_products(b, words, _word(room, 2, pair))
        c = products.pair_products(c, words, _word(room, 3, pair))
        d = products.pair_products(d, words, _word(room, 4, pair))
    return a, b, c, d


@step
def _scaled(sums: Lanes, step_size: float) -> Lanes:
    return simd.convert(sums, np.float32) * (step_size * AXIS_UNIT)
