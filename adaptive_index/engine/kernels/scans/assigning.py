"""The nearest of a few rows for each of many queries, as in k-means. The queries lie side by side in the lanes.

A float32 product finds each query's two best rows. The best is the answer if it leads by more than the error.
"""

from typing import NamedTuple

import numpy as np

from ..arguments import DoubleMatrix, FloatMatrix, Floats
from ..distance import LARGEST_SQUARE
from ..language import LANES, SLICE, Lanes, inlined, kernel, simd, views
from ..rows import Rows, load_some
from ..scoring import INNER_PRODUCT, L2, common_score
from ..stages.panels import GROUP, multiply_floats, store_words
from .delivering import Answer

UNDECIDED = -2  # in place of an id, for a query that must be searched in the usual way
FEWEST_QUERIES = 64


class Targets(NamedTuple):
    """The rows, as the product takes them. A value is off by up to margin + margin_per_square * |query's offset|^2."""

    factors: FloatMatrix  # (rows padded to a group, d): the offsets times -2
    terms: Floats  # infinite for the padding
    centre: Floats  # (padded d,)
    margin: float
    margin_per_square: float


@kernel
def assign(
    rows: Rows,
    kind: int,
    targets: Targets,
    queries: FloatMatrix,
    panel: FloatMatrix,
    wide: DoubleMatrix,
    answer: Answer,
) -> None:
    """Answer at least FEWEST_QUERIES queries, which are padded to four columns. `panel` and `wide` are scratch."""
    squares, leads, winners = (
        views.on_stack(SLICE, np.float32),
        views.on_stack(SLICE, np.float32),
        views.on_stack(SLICE, np.float32),
    )
    for start in range(0, len(queries), SLICE):
        first = min(start, len(queries) - SLICE)  # the last slice overlaps the one before
        _pack_queries(queries[first:], targets.centre, panel, squares)
        best = second = simd.repeat(np.float32(np.inf), SLICE)
        state = best, second, simd.repeat(np.float32(0), SLICE)
        for row in range(0, len(targets.terms), GROUP):
            terms, each = targets.terms[row:], simd.repeat
            a, b, c = each(terms[0], SLICE), each(terms[1], SLICE), each(terms[2], SLICE)
            d, e, f = each(terms[3], SLICE), each(terms[4], SLICE), each(terms[5], SLICE)
            a, b, c, d, e, f = multiply_floats(panel[0], targets.factors[row:], rows.d, (a, b, c, d, e, f))
            state = _rank(_rank(_rank(state, a, row), b, row + 1), c, row + 2)
            state = _rank(_rank(_rank(state, d, row + 3), e, row + 4), f, row + 5)
        margins = simd.load(squares, 0, SLICE) * targets.margin_per_square + targets.margin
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
                answer.rounded[first + i, 0] = answer.sign * exact
            else:
                answer.scores[first + i, 0] = answer.sign * exact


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
