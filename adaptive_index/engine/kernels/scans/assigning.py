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
from ..rows import Rows, load_doubles, load_some
from ..scoring import common_score
from ..stages.panels import multiply, new_panel, store_words
from ..tuning import GROUP
from .delivering import Answer

UNDECIDED = -2  # in place of an id, for a query that must be searched in the usual way
FEWEST_QUERIES = 64


class Factors(NamedTuple):
    """Scratch: the rows and a slice of the queries, as the product takes them."""

    offsets: FloatMatrix  # (rows padded to a group, padded d), times -2
    terms: Floats  # infinite for the padding
    centre: Floats
    panel: FloatMatrix
    wide: DoubleMatrix  # the queries for the scorer


def assign_queries(rows: Rows, kind: int, allow: Allowances, queries: np.ndarray, answer: Answer) -> None:
    """Answer at least FEWEST_QUERIES float32 queries, but for those whose id is left UNDECIDED."""
    count, width = padded(len(rows.data), GROUP), padded(rows.d)
    offsets, terms, centre = np.zeros((count, width), "f"), np.empty(count, "f"), np.zeros(width, "f")
    panel, wide = new_panel(SLICE, rows.d, np.float32), aligned_empty((SLICE, width), np.float64)
    assign(rows, kind, allow, Factors(offsets, terms, centre, panel, wide), queries, answer)


@inlined
def _fill_factors(rows: Rows, kind: int, factors: Factors) -> float:
    """Return the largest square of an offset, or infinity if one is NaN."""
    count, largest, whole = len(rows.data), 0.0, 0.0
    some = range(0, count * (not is_similarity(kind)), 1 + count // 64)
    for j in range(0, rows.d, LANES):
        sums = simd.repeat(0.0)
        for row in some:
            sums = sums + load_doubles(rows, row, j) * (1 / len(some))
        simd.store(factors.centre, j, simd.convert(sums, np.float32))
    for row in range(count):
        squares = simd.repeat(np.float32(0))
        for j in range(0, rows.d, LANES):
            centre = simd.convert(simd.load(factors.centre, j), np.float64)
            offset = simd.convert(load_doubles(rows, row, j) - centre, np.float32)
            simd.store(factors.offsets[row], j, offset * -2)
            squares = simd.multiply_add(offset, offset, squares)
        square = simd.total(squares)
        factors.terms[row], largest, whole = 0 if is_similarity(kind) else square, max(largest, square), whole + square
    for row in range(count, len(factors.terms)):
        factors.terms[row] = np.inf
    return largest if whole < np.inf else np.inf


@kernel
def assign(rows: Rows, kind: int, allow: Allowances, factors: Factors, queries: FloatMatrix, answer: Answer) -> None:
    """If float32 cannot bound the rows, every query is left undecided."""
    largest, panel, wide = _fill_factors(rows, kind, factors), factors.panel, factors.wide
    margin = allow.product * largest + allow.underflow if largest < LARGEST_SQUARE else np.inf
    squares, leads = views.on_stack(SLICE, np.float32), views.on_stack(SLICE, np.float32)
    winners = views.on_stack(SLICE, np.float32)
    for start in range(0, len(queries), SLICE):
        first = min(start, len(queries) - SLICE)  # the last slice overlaps the one before
        _pack_queries(queries[first:], factors.centre, panel, squares)
        best = second = simd.repeat(np.float32(np.inf), SLICE)
        state = best, second, simd.repeat(np.float32(0), SLICE)
        for row in range(0, len(factors.terms), GROUP):
            terms, each = factors.terms[row:], simd.repeat
            a, b, c = each(terms[0], SLICE), each(terms[1], SLICE), each(terms[2], SLICE)
            d, e, f = each(terms[3], SLICE), each(terms[4], SLICE), each(terms[5], SLICE)
            a, b, c, d, e, f = multiply(panel[0], factors.offsets[row:], 0, rows.d, (a, b, c, d, e, f))
            state = _rank(_rank(_rank(state, a, row), b, row + 1), c, row + 2)
            state = _rank(_rank(_rank(state, d, row + 3), e, row + 4), f, row + 5)
        margins = simd.load(squares, 0, SLICE) * allow.product + margin
        simd.store(leads, 0, state[1] - state[0] - margins * 2)
        simd.store(winners, 0, state[2])
        for i in range(SLICE):
            for j in range(0, rows.d, LANES):
                simd.store(wide[i], j, simd.convert(load_some(queries[first + i], j, rows.d - j), np.float64))
        for i in range(SLICE):
            row = min(int(winners[i]), len(rows.data) - 1)
            exact = common_score(rows, L2 if kind == L2 else INNER_PRODUCT, wide[i], row)
            answer.ids[first + i, 0] = row if leads[i] > 0 and squares[i] < LARGEST_SQUARE else UNDECIDED
            if len(answer.rounded):
                answer.rounded[first + i, 0] = sign_of(kind) * exact
            else:
                answer.scores[first + i, 0] = sign_of(kind) * exact


@inlined
def _pack_queries(queries: np.ndarray, centre: np.ndarray, panel: np.ndarray, squares: np.ndarray) -> None:
    d = queries.shape[1]
    for first in range(0, SLICE, LANES):
        for j in range(0, d & -4, 4):
            a, b, c, e = simd.load_transposed(queries[first:], j, d)
            store_words(panel, first, j, (a - centre[j], b - centre[j + 1], c - centre[j + 2], e - centre[j + 3]))
    for j in range(d & -4, d):
        for i in range(SLICE):
            panel[0, j * SLICE + i] = queries[i, j] - centre[j]
    sums = simd.repeat(np.float32(0), SLICE)
    for j in range(d):
        sums = simd.multiply_add(simd.load(panel[0], j * SLICE, SLICE), simd.load(panel[0], j * SLICE, SLICE), sums)
    simd.store(squares, 0, sums)


@inlined
def _rank(state: tuple[Lanes, Lanes, Lanes], values: Lanes, row: int) -> tuple[Lanes, Lanes, Lanes]:
    """Update the least value, the second least, and the row that has the least. A float32 numbers 2^24 rows."""
    best, second, winner = state
    second = simd.smaller(simd.larger(values, best), second)
    return simd.smaller(values, best), second, simd.if_above(best, values, row, winner)
