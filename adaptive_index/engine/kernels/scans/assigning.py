"""The nearest of a few rows for each of many queries, as in k-means. The queries lie side by side in the lanes.

A float32 product finds each query's two best rows. The best is the answer if it leads by more than the error.
"""

from typing import NamedTuple

import numpy as np

from ..allowances import Allowances
from ..arguments import DoubleMatrix, FloatMatrix, Floats, aligned_empty
from ..distance import LARGEST_SQUARE
from ..language import LANES, SLICE, Lanes, inlined, kernel, padded, simd, views
from ..metrics import INNER_PRODUCT, L2, is_similarity, sign_of
from ..rows import Rows, load_some, widened
from ..scoring import common_score
from ..stages.panels import multiply_floats, new_panel, store_words
from ..tuning import GROUP
from .delivering import Answer

UNDECIDED = -2  # in place of an id, for a query that must be searched in the usual way
FEWEST_QUERIES = 64


class Factors(NamedTuple):
    """The rows, as the product takes them. A value is off by up to margin + margin_per_square * |query's offset|^2."""

    offsets: FloatMatrix  # (rows padded to a group, d), times -2
    terms: Floats  # infinite for the padding
    centre: Floats  # (padded d,)
    margin: float
    margin_per_square: float


@np.errstate(all="ignore")
def factors_of(rows: np.ndarray, kind: int, allow: Allowances) -> Factors | None:
    """Return None for rows that a float32 product cannot bound."""
    values, (count, d) = widened(rows), rows.shape
    centre, offsets = np.zeros(padded(d), np.float32), np.zeros((padded(count, GROUP), d), np.float32)
    if not is_similarity(kind):
        centre[:d] = values[:: 1 + count // 64].mean(axis=0)
    own = np.subtract(values, centre[:d], out=offsets[:count], casting="same_kind")
    squares, terms = np.einsum("ij,ij->i", own, own), np.full(len(offsets), np.inf, np.float32)
    if not (largest := float(squares.max())) < LARGEST_SQUARE:
        return None
    terms[:count] = 0 if is_similarity(kind) else squares
    offsets *= -2
    return Factors(offsets, terms, centre, allow.product * largest + allow.underflow, allow.product)


def assign_queries(rows: Rows, kind: int, factors: Factors, queries: np.ndarray, answer: Answer) -> None:
    """Answer at least FEWEST_QUERIES float32 queries, but for those whose id is left UNDECIDED."""
    if spare_columns := -rows.d % 4:
        queries = np.pad(queries, ((0, 0), (0, spare_columns)))
    panel, wide = new_panel(SLICE, rows.d, np.float32), aligned_empty((SLICE, padded(rows.d)), np.float64)
    assign(rows, kind, factors, queries, panel, wide, answer)


@kernel
def assign(
    rows: Rows,
    kind: int,
    factors: Factors,
    queries: FloatMatrix,
    panel: FloatMatrix,
    wide: DoubleMatrix,
    answer: Answer,
) -> None:
    """The queries are padded to four columns. `panel` and `wide` are scratch."""
    squares, leads, winners = (
        views.on_stack(SLICE, np.float32),
        views.on_stack(SLICE, np.float32),
        views.on_stack(SLICE, np.float32),
    )
    for start in range(0, len(queries), SLICE):
        first = min(start, len(queries) - SLICE)  # the last slice overlaps the one before
        _pack_queries(queries[first:], factors.centre, panel, squares)
        best = second = simd.repeat(np.float32(np.inf), SLICE)
        state = best, second, simd.repeat(np.float32(0), SLICE)
        for row in range(0, len(factors.terms), GROUP):
            terms, each = factors.terms[row:], simd.repeat
            a, b, c = each(terms[0], SLICE), each(terms[1], SLICE), each(terms[2], SLICE)
            d, e, f = each(terms[3], SLICE), each(terms[4], SLICE), each(terms[5], SLICE)
            a, b, c, d, e, f = multiply_floats(panel[0], factors.offsets[row:], rows.d, (a, b, c, d, e, f))
            state = _rank(_rank(_rank(state, a, row), b, row + 1), c, row + 2)
            state = _rank(_rank(_rank(state, d, row + 3), e, row + 4), f, row + 5)
        margins = simd.load(squares, 0, SLICE) * factors.margin_per_square + factors.margin
        simd.store(leads, 0, state[1] - state[0] - margins * 2)
        simd.store(winners, 0, state[2])
        for i in range(SLICE):
            for j in range(0, rows.d, LANES):
                simd.store(wide[i], j, simd.convert(load_some(queries[first + i], j, rows.d - j), np.float64))
        for i in range(SLICE):
            row = int(winners[i])
            exact = (
                common_score(rows, L2, wide[i], row) if kind == L2 else common_score(rows, INNER_PRODUCT, wide[i], row)
            )
            answer.ids[first + i, 0] = row if leads[i] > 0 and squares[i] < LARGEST_SQUARE else UNDECIDED
            if len(answer.rounded):
                answer.rounded[first + i, 0] = sign_of(kind) * exact
            else:
                answer.scores[first + i, 0] = sign_of(kind) * exact


@inlined
def _pack_queries(queries: np.ndarray, centre: np.ndarray, panel: np.ndarray, squares: np.ndarray) -> None:
    for first in range(0, SLICE, LANES):
        sums = simd.repeat(np.float32(0))
        for j in range(0, queries.shape[1], 4):
            a, b, c, d = simd.load_transposed(queries[first:], j, queries.shape[1])
            a, b, c, d = a - centre[j], b - centre[j + 1], c - centre[j + 2], d - centre[j + 3]
            store_words(panel, first, j, (a, b, c, d))
            sums = sums + (simd.multiply_add(a, a, b * b) + simd.multiply_add(c, c, d * d))
        simd.store(squares, first, sums)


@inlined
def _rank(state: tuple[Lanes, Lanes, Lanes], values: Lanes, row: int) -> tuple[Lanes, Lanes, Lanes]:
    """Update the least value, the second least, and the row that has the least. A float32 numbers 2^24 rows."""
    best, second, winner = state
    second = simd.smaller(simd.larger(values, best), second)
    return simd.smaller(values, best), second, simd.if_above(best, values, row, winner)
