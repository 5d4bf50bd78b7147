"""Each allowance in a bound has a case that is answered rightly with it and wrongly without it.

A case is rows, queries and the one row that the first query must find. The radius is set just above that row's score,
so the bound is tested where it is tightest.
"""

import numpy as np
import pytest

from adaptive_index.engine import front
from adaptive_index.engine.layout import building, prepared
from adaptive_index.engine.layout.allowances import Allowances, allowances
from tests import oracle
from tests.engine.support import engine_for

RNG = np.random.default_rng
HEAD_QUERIES = 30  # enough to be multiplied with a head


def product_cases():
    """No one centre suits queries on both sides, so the product's rounding dwarfs the distances."""
    rows = RNG(0).standard_normal((2000, 64)).astype(np.float32) + np.float32(2e4)
    for row in range(10):
        yield rows, np.vstack([rows[row], -rows[:15]]), row


def summing_cases():
    """A float32 sum is above the float64 one about half the time."""
    rows = RNG(0).standard_normal((40, 64)).astype(np.float32)
    for row in range(1, 40):
        yield rows, rows[:1], row


def underflow_cases():
    """The squares are a few multiples of the least float32, so each is rounded by a large share of itself."""
    rows = (RNG(0).standard_normal((2000, 64)) * 3e-23).astype(np.float32)
    for row in range(1, 30):
        yield rows, rows[100 + row : 116 + row], row


def line_cases():
    """On a line, a row is often rounded away from the query."""
    rows = RNG(0).random((500, 1), np.float32)
    for row, query in enumerate(RNG(1).random((100, 1, 1), np.float32)):
        yield rows, np.repeat(query, HEAD_QUERIES, axis=0), row


def row_coding_cases():
    rows = RNG(0).standard_normal((100, 64)).astype(np.float32)
    for row in range(1, 40):
        yield rows, rows[:1], row


def query_coding_cases():
    """The rows lie on their codes, and the queries do not."""
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.float32)
    for row, query in enumerate(RNG(0).standard_normal((40, 1, 2)).astype(np.float32)):
        yield corners, np.repeat(query, HEAD_QUERIES, axis=0), row % 4


def position_cases():
    """Float32 cannot place the far cluster to within its own size."""
    rows = RNG(0).standard_normal((1500, 2)) + np.repeat([[0.0], [0.0], [1e10]], 500, axis=0)
    for row in range(1000, 1010):
        yield rows, rows[row : row + 1], row


def cancellation_cases():
    """Row and query lie on their codes and near each other. Their squares are long sums whose errors do not cancel."""
    for value, other in RNG(0).uniform(1, 2, (30, 2)):
        rows = np.outer([0, 0, 0, value, -value], np.ones(2**14)).astype(np.float32)
        rows[:3, 0] = other * np.array([-1, 0, 1]) / 1e6
        queries = np.repeat(rows[3:4] * np.float32(1 + other / 1e4), HEAD_QUERIES, axis=0)
        queries[-1] = 0  # at the centre, so that its group takes a head of all columns
        yield rows, queries, 3


def relative_cases():
    """A thousand equal float32 squares are added up, and their errors do not cancel."""
    rows = np.zeros((2, 2**14), np.float32)
    rows[1, 0] = 1e-6
    for value in RNG(0).uniform(1, 2, 12):
        yield rows, np.full((1, 2**14), value, np.float32), 0


def least_distance_cases():
    """The rows are so small that even in the basis their float32 squares are zero, and so would be any upper bound."""
    rows = RNG(0).standard_normal((100, 64)) * 1e-150
    for row in range(1, 10):
        yield rows, rows[:1], row


CASES = {
    "product": (product_cases, False),
    "summing": (summing_cases, False),
    "underflow": (underflow_cases, False),
    "column_coding": (line_cases, True),
    "row_coding": (row_coding_cases, True),
    "query_coding": (query_coding_cases, True),
    "position": (position_cases, True),
    "cancellation": (cancellation_cases, True),
    "relative": (relative_cases, True),
    "least_distance": (least_distance_cases, True),
}


def rows_lost(cases, pruned):
    lost, last_rows = 0, None
    for rows, queries, row in cases():
        if rows is not last_rows:
            engine, last_rows = engine_for(rows, rotation=None), rows
            if pruned:
                engine.prepare(rows, 1)
        scores = oracle.scores(rows, queries[0])
        for some in (queries, queries[:1]):
            limits, _, ids = engine.range_search(rows, some, np.nextafter(scores[row], np.inf), 1)
            lost += row not in ids[: limits[1]]
            lost += row not in engine.search(rows, some, np.count_nonzero(scores <= scores[row]), 1)[1][0]
    return lost


@pytest.mark.parametrize("name", Allowances._fields)
@pytest.mark.usefixtures("never_giving_up", "small_blocks")
def test_the_allowance_is_needed_and_enough(name, monkeypatch):
    assert rows_lost(*CASES[name]) == 0
    for module in (front, building, prepared):
        monkeypatch.setattr(module, "allowances", lambda *sizes: allowances(*sizes)._replace(**{name: 0.0}))
    assert rows_lost(*CASES[name]) > 0
