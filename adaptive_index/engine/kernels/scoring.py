"""The one place where compiled code computes final scores.

Invariant: float64 throughout, coordinate j in partial sum j mod PARTIAL_SUMS, folded by halves, nothing fused. So a
score's bits depend on the two vectors alone. Lower is better: an inner product is negated.
"""

from typing import NamedTuple

import numpy as np

from .allowances import Allowances
from .arguments import Bools, DoubleMatrix, Doubles, Struct
from .language import Lanes, atomics, inlined, padded, simd, subroutine, views
from .metrics import CHI2, INNER_PRODUCT, KL, L1, L2, LINF, LP, MIXED, Metric
from .rows import Rows, doubles_of, floats_of, holds_doubles, load_doubles, load_some
from .tuning import Tuning

PARTIAL_SUMS = 16  # promised to users: coordinate j is added to partial sum j mod 16, whatever the processor
_WIDENED_AT_ONCE = 1024


class Scoring(Struct):
    kind: int
    parameters: Doubles  # (padded d,); see Metric.column_parameters


def scoring_of(metric: Metric, d: int) -> Scoring:
    parameters = np.ones(padded(d))
    parameters[:d] = metric.column_parameters(d)
    return Scoring(int(metric.kind), parameters)


class Problem(NamedTuple):
    """What is searched, and for what."""

    rows: Rows
    scoring: Scoring
    queries: DoubleMatrix  # (queries, padded d), padded with zeros
    stop: Bools  # one flag, raised from another thread to end the search early
    allow: Allowances  # for rows that are not prepared
    tuning: Tuning


@inlined
def must_stop(problem: Problem) -> bool:
    return atomics.is_raised(problem.stop, 0)


@subroutine
def score(rows: Rows, scoring: Scoring, query: np.ndarray, row: int) -> float:
    # A copy of the loop for each of the common kinds, with its terms fixed.
    if scoring.kind == L2:
        return common_score(rows, L2, query, row)
    if scoring.kind == INNER_PRODUCT:
        return common_score(rows, INNER_PRODUCT, query, row)
    if scoring.kind == L1:
        return common_score(rows, L1, query, row)
    return _other_score(rows, scoring, query, row)


@inlined
def common_score(rows: Rows, kind: int, query: np.ndarray, row: int) -> float:
    """`score` under L2, inner product or L1."""
    sums, start = simd.repeat(0.0, PARTIAL_SUMS), 0
    if holds_doubles(rows):
        sums, start = _add_terms(kind, query, doubles_of(rows, row), sums), rows.d
    while start < rows.d:
        values = floats_of(rows, row, start, views.on_stack(_WIDENED_AT_ONCE, np.float32))
        sums = _add_terms(kind, query[start:], values, sums)
        start += len(values)
    return -simd.total(sums) if kind == INNER_PRODUCT else simd.total(sums)


@inlined
def _add_terms(kind: int, query: np.ndarray, values: np.ndarray, sums: Lanes) -> Lanes:
    whole = len(values) & -PARTIAL_SUMS
    for j in range(0, whole, PARTIAL_SUMS):
        sums = sums + _common_terms(kind, simd.load(query, j), simd.convert(simd.load(values, j), np.float64))
    if whole < len(values):
        last = simd.convert(load_some(values, whole, len(values) - whole), np.float64)
        sums = sums + _common_terms(kind, simd.load(query, whole), last)
    return sums


@inlined
def _common_terms(kind: int, q: Lanes, x: Lanes) -> Lanes:
    if kind == L2:
        return (q - x) * (q - x)
    return q * x if kind == INNER_PRODUCT else simd.magnitude(q - x)


@subroutine
def _other_score(rows: Rows, scoring: Scoring, query: np.ndarray, row: int) -> float:
    sums = widest = simd.repeat(0.0, PARTIAL_SUMS)
    for j in range(0, rows.d, PARTIAL_SUMS):
        x = load_doubles(rows, row, j)
        terms = _other_terms(scoring.kind, simd.load(query, j), x, simd.load(scoring.parameters, j))
        sums, widest = sums + terms, simd.larger(widest, terms)
    summed = simd.total(sums)
    return simd.largest(widest) if scoring.kind == LINF and not np.isnan(summed) else summed


@inlined
def _other_terms(kind: int, q: Lanes, x: Lanes, parameters: Lanes) -> Lanes:
    gaps = simd.magnitude(q - x)
    if kind == LINF:
        return gaps
    if kind == LP:
        return simd.power(gaps, parameters)
    if kind == MIXED:
        return simd.if_positive(parameters, gaps, simd.if_positive(gaps, 1.0, gaps)) * simd.magnitude(parameters)
    middle = (q + x) * 0.5
    if kind == CHI2:
        return simd.if_positive(middle, (q - middle) * (q - middle) / middle, middle)
    if kind == KL:
        return _relative_entropy(q, x)
    return _relative_entropy(q, middle) + _relative_entropy(x, middle)


@inlined
def _relative_entropy(p: Lanes, reference: Lanes) -> Lanes:
    return p * simd.logarithm(simd.if_positive(p, p / reference, 1.0))
