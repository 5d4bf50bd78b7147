"""The coordinates that the pruned scan works in: centred, of unit scale, and rotated where that pays."""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Doubles, IntMatrix, Longs
from ..kernels.simd import LANES, padded
from ..metric import Kind, Metric

# Within these limits no float32 square overflows in the basis, and no float64 score overflows outside it.
# Rows and queries beyond them are scanned plainly.
LONGEST = 2.0**40
_SCALE_LIMITS = {np.dtype(np.float32): 2.0**85, np.dtype(np.float64): 2.0**400}
AXIS_UNIT = 2.0**-15  # axes are stored in 16 bits, so that rotating is exact arithmetic on whole numbers
LEAD_COLUMNS = 32
_SHARE_KEPT = 0.97  # of the squared distance between neighbours


class Basis(NamedTuple):
    origin: Doubles  # (padded d,); zero under inner product
    scale: float
    # The rotation, which stretches no vector: (padded width / LANES, padded d / 2 * LANES) words. A word holds two
    # coordinates of one axis, and LANES axes lie side by side. Empty if there is no rotation.
    axes: IntMatrix
    width: int  # how many columns there are after it
    lead: Longs  # the columns of most variance, by which rows are clustered and queries are routed to blocks
    unit_queries: bool  # under inner product only a query's direction matters

    @property
    def is_rotated(self) -> bool:
        return len(self.axes) > 0


def median_row(rows: np.ndarray, count: int) -> np.ndarray:
    """Return a centre that no outlier moves: each column's median over about `count` rows."""
    few = np.sort(rows[:: 1 + len(rows) // count], axis=0)
    return few[len(few) // 2]


@np.errstate(all="ignore")
def fit_basis(sample: np.ndarray, row_count: int, metric: Metric, rotation: str | None) -> Basis:
    """Choose a basis from a shuffled sample of finite rows."""
    d, inner_product = sample.shape[1], metric.kind == Kind.INNER_PRODUCT
    centre = median_row(sample, 256).astype(np.float64)
    origin = np.zeros(padded(d))
    origin[:d] = 0 if inner_product else centre
    centred = sample - centre
    spreads = _lengths(centred)
    limit = _SCALE_LIMITS[sample.dtype]
    typical = _typical(_lengths(sample.astype(np.float64)) if inner_product else spreads, 0.5)
    scale = float(np.clip(1 / typical, 1 / limit, limit))
    # Outliers are pulled in, so that the axes suit the many.
    centred /= np.maximum(spreads, 2 * _typical(spreads, 0.9))[:, None]
    shaped = np.nan_to_num(centred, copy=False).astype(np.float32)
    del centred
    shaped -= shaped.mean(axis=0)
    if not may_rotate(row_count, d, rotation) or (rotation == "auto" and _is_flat(shaped)):
        lead = np.argsort(-_lengths(shaped.T), kind="stable")[:LEAD_COLUMNS].copy()
        return Basis(origin, scale, np.empty((0, 0), np.int32), d, lead, inner_product)
    axes = _principal_axes(shaped)
    width = _useful_width(shaped, axes)
    matrix = np.zeros((padded(d), padded(width)), np.int16)
    matrix[:d, :width] = _stored_axes(axes[:, :width])
    pairs = matrix.reshape(padded(d) // 2, 2, -1, LANES).transpose(2, 0, 3, 1).copy()
    words = pairs.reshape(len(pairs), -1).view(np.int32)
    return Basis(origin, scale, words, width, np.arange(min(width, LEAD_COLUMNS)), inner_product)


def may_rotate(row_count: int, d: int, rotation: str | None) -> bool:
    """Under "auto", rotating a query (d^2) and finding the axes (d^3) must be small beside the scans they shorten."""
    return rotation == "pca" or (rotation == "auto" and row_count >= 8 * d and 100 * row_count >= d * d)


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
    shrink = 1 - AXIS_UNIT
    while True:
        stored = np.rint(axes * (shrink / AXIS_UNIT))
        errors = stored * AXIS_UNIT - axes * shrink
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
