"""The coordinates that the pruned scan works in: centred, of unit scale, and rotated where that pays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import simd
from .compiling import kernel, step
from .scoring import padded
from .simd import LANES, Lanes

# Within these limits no float32 square overflows in the basis, and no float64 score overflows outside it.
# Rows and queries beyond them are scanned plainly.
LONGEST = 2.0**40
_SCALE_LIMITS = {np.dtype(np.float32): 2.0**85, np.dtype(np.float64): 2.0**400}
_AXIS_UNIT = 2.0**-15  # axes are stored in 16 bits, since a lone query waits for them to arrive
_SHARE_KEPT = 0.97  # of the squared distance between neighbours


class Basis(NamedTuple):
    origin: np.ndarray  # (d,) in the rows' type; zero under inner product
    scale: float
    strips: np.ndarray  # the rotation, (strips, d, LANES) int16 in units of _AXIS_UNIT; no strips means none
    width: int
    unit_queries: bool  # under inner product only a query's direction matters

    @property
    def rotated(self) -> bool:
        return len(self.strips) > 0

    def turn(self, columns: np.ndarray, dtype: type = np.float32) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from offsets to these columns of the basis, padded with zeros to whole vectors."""
        padding = ((0, 0), (0, -len(columns) % LANES))
        if not self.rotated:
            return lambda offsets: np.pad(offsets.take(columns, axis=1), padding)
        matrix: np.ndarray = np.pad(np.hstack(list(self.strips), dtype=dtype).take(columns, axis=1), padding)
        matrix *= _AXIS_UNIT
        return lambda offsets: offsets @ matrix

    def offsets(self, rows: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        """Return the scaled float32 vectors from an anchor to the rows, not yet rotated."""
        offsets = rows - anchor
        offsets *= self.scale
        return offsets.astype(np.float32, copy=False)


def median_row(rows: np.ndarray, count: int) -> np.ndarray:
    """Return a centre that no outlier moves: each column's median over about `count` rows."""
    few = np.sort(rows[:: 1 + len(rows) // count], axis=0)
    return few[len(few) // 2]


def fit_basis(sample: np.ndarray, row_count: int, rotation: str | None, inner_product: bool) -> Basis:
    """Choose a basis from a shuffled sample of finite rows."""
    d = sample.shape[1]
    centre = median_row(sample, 256)
    origin = np.zeros_like(centre) if inner_product else centre.copy()
    centred = sample - centre.astype(np.float64)
    spreads = _lengths(centred)
    limit = _SCALE_LIMITS[sample.dtype]
    typical = _typical(_lengths(sample.astype(np.float64)) if inner_product else spreads, 0.5)
    scale = float(sample.dtype.type(np.clip(1 / typical, 1 / limit, limit)))
    unrotated = Basis(origin, scale, np.empty((0, d, LANES), np.int16), d, inner_product)
    if rotation is None:
        return unrotated
    # Outliers are pulled in, so that the axes suit the many.
    centred /= np.maximum(spreads, 2 * _typical(spreads, 0.9))[:, None]
    shaped = np.nan_to_num(centred, copy=False).astype(np.float32)
    del centred
    shaped -= shaped.mean(axis=0)
    if rotation == "auto" and not (can_repay_rotation(row_count, d) and not _is_flat(shaped)):
        return unrotated
    axes = _principal_axes(shaped)
    width = _useful_width(shaped, axes)
    matrix = np.zeros((d, padded(width)), np.int16)
    matrix[:, :width] = _stored_axes(axes[:, :width])
    return unrotated._replace(strips=matrix.reshape(d, -1, LANES).transpose(1, 0, 2).copy(), width=width)


def can_repay_rotation(row_count: int, d: int) -> bool:
    """Whether rotating a query (d^2) and finding the axes (d^3) are small beside the scans that they shorten."""
    return row_count >= 8 * d and 100 * row_count >= d * d


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _typical(lengths: np.ndarray, quantile: float) -> float:
    usable = lengths[(lengths > 0) & np.isfinite(lengths)]
    return float(np.quantile(usable, quantile)) if len(usable) else 1.0


def _is_flat(centred: np.ndarray) -> bool:
    """Whether all directions have about the same variance.

    The mean squared product of two different rows estimates the sum of the squared eigenvalues, without the
    d x d matrix and without its sampling noise.
    """
    few = centred[:512]
    products = few @ few.T
    variance = np.mean(products.diagonal())
    np.fill_diagonal(products, 0)
    return bool(np.mean(products**2) <= 1.25 * variance**2 / few.shape[1])


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    if len(centred) < centred.shape[1]:
        return np.linalg.svd(centred.astype(np.float64), full_matrices=False)[2].T
    return np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1]


def _stored_axes(axes: np.ndarray) -> np.ndarray:
    """Round orthonormal axes to 16 bits, shrunk so that they stretch no vector."""
    shrink = 1 - _AXIS_UNIT
    while True:
        stored = np.rint(axes * (shrink / _AXIS_UNIT))
        errors = stored * _AXIS_UNIT - axes * shrink
        stretch = np.sqrt(np.linalg.norm(errors.T @ errors))  # at least the errors' spectral norm
        if shrink + stretch <= 1:
            return stored
        shrink = 1 - 1.2 * stretch


def _useful_width(centred: np.ndarray, axes: np.ndarray) -> int:
    """Count the axes that tell neighbours apart. Variance would mislead: between far clusters it hides the rest."""
    few = centred[:128]
    distances = np.einsum("ij,ij->i", centred, centred) - 2 * few @ centred.T
    np.fill_diagonal(distances, np.inf)
    energy = ((few - centred[distances.argmin(axis=1)]) @ axes) ** 2
    shares = np.nansum(energy / energy.sum(axis=1, keepdims=True), axis=0).cumsum()
    needed = int(np.searchsorted(shares, _SHARE_KEPT * shares[-1], "right")) + 1
    return min(padded(needed), axes.shape[1])


@kernel
def project(basis: Basis, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return padded float64 queries in the basis, as float32, and the length of each before the rotation.

    The rotation runs in float64, so the only error that counts is the last rounding. The length is NaN, and the
    result zero, for a query that the pruned scan cannot take. A unit query's length is its original one.
    """
    probes = np.empty((len(queries), -(-basis.width // LANES) * LANES), np.float32)
    lengths = np.empty(len(queries))
    _project(basis, queries, np.empty((len(queries), len(basis.origin))), probes, lengths)
    return probes, lengths


@step
def _project(basis: Basis, queries: np.ndarray, moved: np.ndarray, probes: np.ndarray, lengths: np.ndarray) -> None:
    d = len(basis.origin)
    for query in range(len(queries)):
        squares = simd.repeat(0.0)
        for j in range(0, d, LANES):
            offsets = simd.load(queries[query], j) - simd.convert(simd.load_first(basis.origin, j, d - j), np.float64)
            squares = simd.multiply_add(offsets, offsets, squares)
        length = np.sqrt(simd.total(squares))
        factor = 1 / length if basis.unit_queries else basis.scale
        usable = 1e-120 < length < 1e120 if basis.unit_queries else length * factor < LONGEST
        lengths[query] = length if usable else np.nan
        for j in range(d):
            moved[query, j] = (queries[query, j] - basis.origin[j]) * factor if usable else 0.0
        if len(basis.strips) == 0:
            for j in range(d):
                probes[query, j] = moved[query, j]
    for strip in range(len(basis.strips)):
        for first in range(0, len(queries) - 2, 3):
            _rotate_three(basis.strips[strip], moved[first:], probes[first:], strip * LANES)
        for query in range(len(queries) // 3 * 3, len(queries)):
            _rotate_one(basis.strips[strip], moved[query], probes[query], strip * LANES)


@step
def _axes(strip: np.ndarray, j: int) -> Lanes:
    return simd.convert(simd.load(strip, j * LANES), np.float64)


@step
def _rotate_three(strip: np.ndarray, moved: np.ndarray, probes: np.ndarray, column: int) -> None:
    a = b = c = simd.repeat(0.0)
    for j in range(len(strip)):
        axes = _axes(strip, j)
        a = simd.multiply_add(axes, moved[0, j], a)
        b = simd.multiply_add(axes, moved[1, j], b)
        c = simd.multiply_add(axes, moved[2, j], c)
    for query, sums in enumerate((a, b, c)):
        simd.store(probes[query], column, simd.convert(sums * _AXIS_UNIT, np.float32))


@step
def _rotate_one(strip: np.ndarray, moved: np.ndarray, probe: np.ndarray, column: int) -> None:
    sums = other_sums = simd.repeat(0.0)
    for j in range(len(strip)):  # two sums take turns, so that neither waits for its last addition
        sums, other_sums = other_sums, simd.multiply_add(_axes(strip, j), moved[j], sums)
    simd.store(probe, column, simd.convert((sums + other_sums) * _AXIS_UNIT, np.float32))
