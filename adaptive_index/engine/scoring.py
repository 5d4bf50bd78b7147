"""The one place where final scores are computed.

Invariant: float64 throughout, coordinate j in partial sum j mod 16, folded by halves, nothing fused. So a score's
bits depend on the two vectors alone. Lower is better: an inner product is negated.
"""

from typing import NamedTuple

import numpy as np

from . import simd
from .compiling import step
from .metric import Kind
from .simd import LANES, Lanes


class Problem(NamedTuple):
    """What is searched, and for what. The kernels take it as one argument."""

    rows: np.ndarray  # (n, d) float32 or float64, read-only
    queries: np.ndarray  # (queries, d rounded up to whole vectors) float64, padded with zeros
    kind: int
    parameters: np.ndarray  # one per padded column; see Metric.column_parameters


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


@step
def rows_ahead(problem: Problem) -> int:
    """Return how many rows before its use a row is prefetched."""
    return 1 + 1024 // problem.rows.shape[1]


@step
def prefetch_row(problem: Problem, row: int) -> None:
    x = problem.rows[row]
    for j in range(0, len(x), 64 // x.itemsize):
        simd.prefetch(x, j)
    simd.prefetch(x, len(x) - 1)


@step
def score(problem: Problem, query: int, row: int) -> float:
    if problem.kind > Kind.INNER_PRODUCT.value:
        return _score_without_bounds(problem, query, row)
    x, q = problem.rows[row], problem.queries[query]
    whole = len(x) & -LANES
    product = problem.kind == Kind.INNER_PRODUCT.value
    sums = simd.repeat(0.0)
    for j in range(0, whole, LANES):
        sums = sums + _quadratic_terms(product, simd.load(q, j), simd.load(x, j))
    if whole < len(x):
        sums = sums + _quadratic_terms(product, simd.load(q, whole), simd.load_first(x, whole, len(x) - whole))
    return -simd.total(sums) if product else simd.total(sums)


@step
def _quadratic_terms(product: bool, q: Lanes, stored: Lanes) -> Lanes:
    x = simd.convert(stored, np.float64)
    return q * x if product else (q - x) * (q - x)


@step
def _score_without_bounds(problem: Problem, query: int, row: int) -> float:
    x, q = problem.rows[row], problem.queries[query]
    sums = widest = simd.repeat(0.0)
    for j in range(0, len(x), LANES):
        stored = simd.convert(simd.load_first(x, j, len(x) - j), np.float64)
        terms = _terms(problem.kind, simd.load(q, j), stored, simd.load(problem.parameters, j))
        sums, widest = sums + terms, simd.larger(widest, terms)
    summed = simd.total(sums)
    return simd.largest(widest) if problem.kind == Kind.LINF.value and not np.isnan(summed) else summed


@step
def _terms(kind: int, q: Lanes, x: Lanes, parameters: Lanes) -> Lanes:
    gaps = simd.magnitude(q - x)
    if kind <= Kind.LINF.value:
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
