"""Takes rows and queries into the basis. The rotation works on 16-bit whole numbers, so it adds no rounding."""

import numpy as np

from ..allowances import ROTATED_LENGTH
from ..arguments import Doubles, FloatMatrix, Floats, IntMatrix, Longs, Struct, aligned_zeros
from ..distance import LONGEST
from ..language import LANES, SLICE, inlined, kernel, padded, products, simd, subroutine
from ..rows import Rows, as_rows, load_doubles

AXIS_UNIT = 2.0**-15  # axes are stored in 16 bits
_PANELS = SLICE // LANES  # that are multiplied at once
_VECTORS = 48  # that are multiplied with some axes while those are in cache
_LEAST_LENGTH = 2.0**-50


class Basis(Struct):
    """The coordinates that the pruned scan works in: centred, of unit scale, and rotated or else put in order."""

    origin: Doubles  # (padded d,); zero under inner product
    scale: float
    # The rotation, which stretches no vector: (padded width / LANES, padded d / 2 * LANES) words. A word holds two
    # coordinates of one axis, and LANES axes lie side by side in a panel. Empty if there is no rotation.
    axes: IntMatrix
    width: int  # how many columns there are after it
    places: Longs  # where each column that the ordering knows lies among them. Only these have 4-bit codes
    routing_columns: Longs  # those of most variance, by which rows are clustered and queries are routed to blocks
    unit_queries: bool  # under inner product only a query's direction matters

    @property
    def is_rotated(self) -> bool:
        return len(self.axes) > 0


class RotatingScratch(Struct):
    words: IntMatrix  # pairs of 16-bit codes
    steps: Floats
    left_over: Floats  # what coding has left of a vector
    rotated: FloatMatrix


def new_rotating_scratch(d: int, width: int) -> RotatingScratch:
    words, rotated = aligned_zeros((_VECTORS, padded(d) // 2), np.int32), aligned_zeros((_VECTORS, padded(width)), "f")
    return RotatingScratch(words, np.zeros(_VECTORS, np.float32), aligned_zeros(padded(d), np.float32), rotated)


def offsets_from(basis: Basis, rows: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' padded float32 offsets from a centre in the basis, unrotated, and their squared lengths."""
    offsets, squares = np.empty((len(rows), len(basis.origin)), np.float32), np.empty(len(rows), np.float32)
    _subtract(basis, as_rows(rows), centre, offsets, squares)
    return offsets, squares


def rotated_precisely(basis: Basis, vectors: np.ndarray, width: int) -> np.ndarray:
    """Return the first `width` columns in the basis, padded. With no rotation it returns them all."""
    points = np.zeros((len(vectors), padded(width if basis.is_rotated else basis.width)), np.float32)
    _rotate_precisely(basis, vectors, points, new_rotating_scratch(vectors.shape[1], width))
    return points


def rotated_roughly(basis: Basis, vectors: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Round the vectors to 16 bits, and return at least `width` rotated columns.

    Also return their squared lengths once rounded, and the rounding errors.
    """
    squares, errors = np.empty((2, len(vectors)), np.float32)
    points = np.empty((len(vectors), padded(min(max(width, SLICE), basis.width))), np.float32)
    _rotate_roughly(basis, vectors, points, squares, errors, new_rotating_scratch(vectors.shape[1], 0))
    return points, squares, errors


@inlined
def centre_query(basis: Basis, query: np.ndarray, centred: np.ndarray) -> float:
    """Move a query to the origin and scale it. Return its length before that, or NaN if the basis cannot hold it."""
    squares = simd.repeat(0.0)
    for j in range(0, len(basis.origin), LANES):
        offsets = simd.load(query, j) - simd.load(basis.origin, j)
        squares = simd.multiply_add(offsets, offsets, squares)
    length = np.sqrt(simd.total(squares))
    factor = 1 / length if basis.unit_queries else basis.scale
    usable = 1e-120 < length < 1e120 if basis.unit_queries else length * factor < LONGEST
    for j in range(0, len(basis.origin), LANES):
        offsets = (simd.load(query, j) - simd.load(basis.origin, j)) * factor
        simd.store(centred, j, simd.convert(offsets if usable else simd.repeat(0.0), np.float32))
    return length if usable else np.nan


@kernel
def _subtract(basis: Basis, rows: Rows, centre: Floats, offsets: FloatMatrix, squares: Floats) -> None:
    for row in range(len(offsets)):
        sums = simd.repeat(np.float32(0))
        for j in range(0, rows.d, LANES):
            scaled = (load_doubles(rows, row, j) - simd.load(basis.origin, j)) * basis.scale
            offset = simd.convert(scaled - simd.convert(simd.load(centre, j), np.float64), np.float32)
            simd.store(offsets[row], j, offset)
            sums = simd.multiply_add(offset, offset, sums)
        squares[row] = simd.total(sums)


@kernel
def _rotate_precisely(basis: Basis, vectors: FloatMatrix, points: FloatMatrix, scratch: RotatingScratch) -> None:
    rotate_precisely(basis, vectors, points, scratch)


@subroutine
def rotate_precisely(basis: Basis, vectors: np.ndarray, points: np.ndarray, scratch: RotatingScratch) -> None:
    """Rotate to within float32's precision: what the 16-bit codes leave over is coded and rotated as well."""
    if len(basis.axes) == 0:
        for i in range(len(vectors)):
            for j in range(len(basis.places)):
                points[i, basis.places[j]] = vectors[i, j]
        return
    for first in range(0, len(vectors), _VECTORS // 2):
        count = min(_VECTORS // 2, len(vectors) - first)
        for i in range(count):
            _code(vectors[first + i], 2 * i, scratch)
            _code(scratch.left_over, 2 * i + 1, scratch)
        _multiply(basis.axes, scratch, scratch.rotated[: 2 * count])
        for i in range(count):
            for j in range(0, points.shape[1], LANES):
                both = simd.load(scratch.rotated[2 * i], j) + simd.load(scratch.rotated[2 * i + 1], j)
                simd.store(points[first + i], j, both)


@kernel
def _rotate_roughly(
    basis: Basis, vectors: FloatMatrix, points: FloatMatrix, squares: Floats, errors: Floats, scratch: RotatingScratch
) -> None:
    for first in range(0, len(vectors), _VECTORS):
        for row in range(first, min(first + _VECTORS, len(vectors))):
            _code(vectors[row], row - first, scratch)
            kept = lost = simd.repeat(np.float32(0))
            for j in range(0, vectors.shape[1], LANES):
                left_over = simd.load(scratch.left_over, j)
                coded = simd.load(vectors[row], j) - left_over
                kept, lost = simd.multiply_add(coded, coded, kept), simd.multiply_add(left_over, left_over, lost)
            squares[row], errors[row] = simd.total(kept), np.sqrt(simd.total(lost))
        _multiply(basis.axes, scratch, points[first : first + _VECTORS])


@subroutine
def _code(vector: np.ndarray, number: int, scratch: RotatingScratch) -> None:
    """Round a vector to int16 multiples of a step. That is a power of two, so all is exact."""
    squares = simd.repeat(np.float32(0))
    for j in range(0, len(vector), LANES):
        squares = simd.multiply_add(simd.load(vector, j), simd.load(vector, j), squares)
    rough = np.float32(max(np.sqrt(simd.total(squares)), _LEAST_LENGTH) / ROTATED_LENGTH)
    step = scratch.steps[number] = np.int32(rough.view(np.int32) & 0x7F800000).view(np.float32)
    for j in range(0, len(vector), LANES):
        codes = simd.nearest_whole(simd.load(vector, j) * (1 / step))
        simd.store(scratch.words[number], j // 2, simd.reinterpret(simd.convert(codes, np.int16), np.int32))
        simd.store(scratch.left_over, j, simd.load(vector, j) - codes * step)


@subroutine
def _multiply(axes: np.ndarray, scratch: RotatingScratch, points: np.ndarray) -> None:
    """Set the points from as many coded vectors.

    A coded vector and an axis are each at most 2^15 long at WIDEST columns, so the int32 sums stay within 2^30.
    """
    panels, words, add = points.shape[1] // LANES, scratch.words, products.pair_products
    # The last few panels overlap the ones before. If there are too few for that, each is taken several times over.
    at_once, apart = (_PANELS, 1) if panels >= _PANELS else (1, 0)
    for start in range(0, panels, at_once):
        panel = min(start, panels - at_once)
        first, stride = panel * axes.shape[1], apart * axes.shape[1]
        for i in range(0, len(points), 6):
            a = b = c = d = e = f = simd.repeat(np.int32(0), SLICE)
            if i + 2 >= len(points):
                for pair in range(words.shape[1]):
                    pairs = simd.load_apart(axes, first + pair * LANES, SLICE, stride)
                    a, b = add(a, pairs, words[i, pair]), add(b, pairs, words[i + 1, pair])
            else:
                for pair in range(words.shape[1]):
                    pairs = simd.load_apart(axes, first + pair * LANES, SLICE, stride)
                    a, b = add(a, pairs, words[i, pair]), add(b, pairs, words[i + 1, pair])
                    c, d = add(c, pairs, words[i + 2, pair]), add(d, pairs, words[i + 3, pair])
                    e, f = add(e, pairs, words[i + 4, pair]), add(f, pairs, words[i + 5, pair])
            for offset, sums in enumerate((a, b, c, d, e, f)):
                if i + offset < len(points):
                    values = simd.convert(sums, np.float32) * (scratch.steps[i + offset] * AXIS_UNIT)
                    simd.store_apart(points[i + offset], panel * LANES, values, LANES, apart * LANES)
