"""The one place where compiled code computes final scores. `scans/uncompiled.py` has its twin in numpy.

Invariant: float64 throughout, coordinate j in partial sum j mod PARTIAL_SUMS, folded by halves, nothing fused. So a
score's bits depend on the two vectors alone. Lower is better: an inner product is negated.
"""

from typing import NamedTuple

import numpy as np

from ..metric import INNER_PRODUCT, L2, PARTIAL_SUMS, Kind
from ..runtime.compiling import step
from . import simd
from .arrays import DoubleMatrix, Doubles, FloatMatrix
from .simd import Lanes

_NO_FLOATS, _NO_DOUBLES = np.empty((0, 0), np.float32), np.empty((0, 0))


class Rows(NamedTuple):
    """An (n, d) matrix of either type, so that one compiled kernel serves both. The other field is empty."""

    floats: FloatMatrix
    doubles: DoubleMatrix
    d: int


def as_rows(matrix: np.ndarray) -> Rows:
    d = matrix.shape[1]
    return Rows(matrix, _NO_DOUBLES, d) if matrix.itemsize == 4 else Rows(_NO_FLOATS, matrix, d)


class Problem(NamedTuple):
    """What is searched, and for what."""

    rows: Rows
    queries: DoubleMatrix  # (queries, padded d), padded with zeros
    kind: int
    parameters: Doubles  # (padded d,); see Metric.column_parameters


@step
def load_row(rows: Rows, row: int, j: int) -> Lanes:
    """Return a whole vector of a row's values from column j on, as float64."""
    if len(rows.doubles):
        return simd.load(rows.doubles, row * rows.d + j, PARTIAL_SUMS)
    return simd.convert(simd.load(rows.floats, row * rows.d + j, PARTIAL_SUMS), np.float64)


@step
def load_row_end(rows: Rows, row: int, j: int) -> Lanes:
    """The same where the row may end sooner, padded with zeros."""
    if len(rows.doubles):
        return simd.load_first(rows.doubles, row * rows.d + j, rows.d - j)
    return simd.convert(simd.load_first(rows.floats, row * rows.d + j, rows.d - j), np.float64)


@step
def rows_ahead(d: int) -> int:
    """Return how many rows before its use a row is prefetched."""
    return min(1 + 1024 // d, 16)


@step
def prefetch_row(rows: Rows, row: int) -> None:
    start, last = row * rows.d, (row + 1) * rows.d - 1
    if len(rows.doubles):
        for j in range(start, last + 8, 8):
            simd.prefetch(rows.doubles, min(j, last))
    else:
        for j in range(start, last + 16, 16):
            simd.prefetch(rows.floats, min(j, last))


@step
def score(problem: Problem, query: int, row: int) -> float:
    """Score a row under a metric that has bounds."""
    rows, kind, q = problem.rows, problem.kind, problem.queries[query]
    whole = rows.d & -PARTIAL_SUMS
    sums = simd.repeat(0.0, PARTIAL_SUMS)
    for j in range(0, whole, PARTIAL_SUMS):
        sums = sums + _bounded_terms(kind, simd.load(q, j, PARTIAL_SUMS), load_row(rows, row, j))
    if whole < rows.d:
        sums = sums + _bounded_terms(kind, simd.load(q, whole, PARTIAL_SUMS), load_row_end(rows, row, whole))
    return -simd.total(sums) if kind == INNER_PRODUCT else simd.total(sums)


@step
def _bounded_terms(kind: int, q: Lanes, x: Lanes) -> Lanes:
    if kind == L2:
        return (q - x) * (q - x)
    return q * x if kind == INNER_PRODUCT else simd.magnitude(q - x)


@step
def score_without_bounds(problem: Problem, query: int, row: int) -> float:
    q = problem.queries[query]
    sums = widest = simd.repeat(0.0, PARTIAL_SUMS)
    for j in range(0, problem.rows.d, PARTIAL_SUMS):
        x = load_row_end(problem.rows, row, j)
        terms = _other_terms(problem.kind, simd.load(q, j), x, simd.load(problem.parameters, j))
        sums, widest = sums + terms, simd.larger(widest, terms)
    summed = simd.total(sums)
    return simd.largest(widest) if problem.kind == Kind.LINF.value and not np.isnan(summed) else summed


@step
def _other_terms(kind: int, q: Lanes, x: Lanes, parameters: Lanes) -> Lanes:
    gaps = simd.magnitude(q - x)
    if kind == Kind.LINF.value:
        return gaps
    if kind == Kind.LP.value:
        return simd.power(gaps, parameters)
    if kind == Kind.MIXED.value:
        return simd.if_positive(parameters, gaps, simd.if_positive(gaps, 1.0, gaps)) * simd.magnitude(parameters)
    middle = (q + x) * 0.5
    if kind == Kind.CHI2.value:
        return simd.if_positive(middle, (q - middle) * (q - middle) / middle, middle)
    if kind == Kind.KL.value:
        return _relative_entropy(q, x)
    return _relative_entropy(q, middle) + _relative_entropy(x, middle)


@step
def _relative_entropy(p: Lanes, reference: Lanes) -> Lanes:
    return p * simd.logarithm(simd.if_positive(p, p / reference, 1.0))
