"""The one place where compiled code computes final scores.

Invariant: float64 throughout, coordinate j in partial sum j mod PARTIAL_SUMS, folded by halves, nothing fused. So a
score's bits depend on the two vectors alone. Lower is better: an inner product is negated.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .arguments import Bools, DoubleMatrix, Doubles, Struct
from .language import Lanes, inlined, simd, subroutine, views
from .rows import Rows, doubles_of, floats_of, holds_doubles, load_doubles, load_some


class Kind(IntEnum):
    """What is summed over the coordinates of a query q and a row x. No root is taken."""

    L2 = 0  # (q - x)^2
    INNER_PRODUCT = 1  # q x; the only kind for which larger is better
    L1 = 2  # |q - x|
    LINF = 3  # |q - x|, the largest in place of the sum
    LP = 4  # |q - x|^p
    MIXED = 5  # weight |q - x|, or weight [q != x] in a categorical column
    CHI2 = 6  # (q - m)^2 / m with m = (q + x) / 2; 0 where m is 0
    KL = 7  # q ln(q / x); 0 where q is 0
    JEFFREY = 8  # q ln(q / m) + x ln(x / m); a term with a zero factor is 0


# The kernels take a kind as a plain number.
L2, INNER_PRODUCT, L1 = int(Kind.L2), int(Kind.INNER_PRODUCT), int(Kind.L1)
PARTIAL_SUMS = 16  # promised to users: coordinate j is added to partial sum j mod 16, whatever the processor
_WIDENED_AT_ONCE = 1024


class Scoring(Struct):
    kind: int
    parameters: Doubles  # (padded d,); see Metric.column_parameters


class Problem(NamedTuple):
    """What is searched, and for what."""

    rows: Rows
    scoring: Scoring
    queries: DoubleMatrix  # (queries, padded d), padded with zeros
    stop: Bools  # one flag, raised from another thread to end the search early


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
    return simd.largest(widest) if scoring.kind == Kind.LINF.value and not np.isnan(summed) else summed


@inlined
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


@inlined
def _relative_entropy(p: Lanes, reference: Lanes) -> Lanes:
    return p * simd.logarithm(simd.if_positive(p, p / reference, 1.0))
