"""Chooses the coordinates that the pruned scan works in: centred, of unit scale, and rotated where that pays."""

import numpy as np

from ..kernels.allowances import allowances
from ..kernels.arguments import aligned_copy
from ..kernels.building.projecting import AXIS_UNIT, Basis
from ..kernels.distance import Geometry
from ..kernels.language import LANES, padded
from ..kernels.metrics import Metric, is_similarity

ROUTING_COLUMNS = 32
# Within these limits no float64 score of a row in the basis overflows or underflows.
_SCALE_LIMITS = {np.dtype(np.float32): 2.0**85, np.dtype(np.float64): 2.0**400}
# Of the squared distance between neighbours: the share that the 4-bit columns hold, and that the 8-bit codes do.
_SHARES_KEPT = 0.97, 0.995
# Where the 4-bit columns would be more than this share of the 8-bit ones, the last ones separate rows as well as any.
_FEW_COLUMNS = 0.8


def median_row(rows: np.ndarray, count: int) -> np.ndarray:
    """Return a centre that no outlier moves: each column's median over about `count` rows."""
    few = np.sort(rows[:: 1 + len(rows) // count], axis=0)
    return few[len(few) // 2]


@np.errstate(all="ignore")
def fit_basis(
    sample: np.ndarray, row_count: int, metric: Metric, rotation: str | None, kept: tuple[float, float] = _SHARES_KEPT
) -> Basis:
    """Choose a basis from a shuffled sample of finite rows."""
    d, inner_product = sample.shape[1], is_similarity(metric.kind)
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
        widest = np.argsort(-_lengths(shaped.T), kind="stable")[:ROUTING_COLUMNS].copy()
        return Basis(origin, scale, np.empty((0, 0), np.int32), d, np.arange(d), widest, inner_product)
    axes = _principal_axes(shaped)
    columns, width = _useful_widths(shaped, axes, kept)
    matrix = np.zeros((padded(width), padded(d)), np.int16)
    matrix[:width, :d] = _stored_axes(axes[:, :width]).T
    widest = np.arange(min(columns, ROUTING_COLUMNS))
    return Basis(origin, scale, _as_panels(matrix.view(np.int32)), width, np.arange(columns), widest, inner_product)


def in_order(basis: Basis, order: np.ndarray) -> Basis:
    """Return a new basis with the columns that the ordering knows in this order, which is the one that heads follow."""
    axes, places = basis.axes, np.argsort(order)
    if basis.is_rotated:
        words = axes.reshape(len(axes), -1, LANES).transpose(0, 2, 1).reshape(len(axes) * LANES, -1).copy()
        words[: len(order)] = words[order]
        axes = _as_panels(words)
    return basis.changed(axes=axes, places=places, routing_columns=places[basis.routing_columns])


def geometry_of(basis: Basis, d: int, metric: Metric) -> Geometry:
    allow = allowances(len(basis.origin), basis.is_rotated)
    return Geometry(int(metric.kind), d, basis.width, basis.scale, basis.routing_columns, allow)


def _as_panels(words: np.ndarray) -> np.ndarray:
    """`words` has a row for each axis."""
    return aligned_copy(words.reshape(-1, LANES, words.shape[1]).transpose(0, 2, 1).reshape(len(words) // LANES, -1))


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


def _useful_widths(centred: np.ndarray, axes: np.ndarray, kept: tuple[float, float]) -> list[int]:
    """Count the axes that tell neighbours apart. Variance would mislead: between far clusters it hides the rest."""
    few = centred[:128]
    distances = np.einsum("ij,ij->i", centred, centred) - 2 * few @ centred.T
    np.fill_diagonal(distances, np.inf)
    energy = ((few - centred[distances.argmin(axis=1)]) @ axes) ** 2
    shares = np.nansum(energy / energy.sum(axis=1, keepdims=True), axis=0).cumsum()
    needed = np.searchsorted(shares, np.multiply(kept, shares[-1]), "right") + 1
    columns, width = (min(padded(count), axes.shape[1]) for count in needed.tolist())
    return [columns if columns < _FEW_COLUMNS * width else width, width]
