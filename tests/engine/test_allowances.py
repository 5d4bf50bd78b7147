"""Each allowance in a bound has a case that is answered rightly with it and wrongly without it.

A case is rows, queries and the one row that each query must find. The radius is set just above that row's score, so
the bound is tested where it is tightest.
"""

import numpy as np
import pytest

from adaptive_index.engine import coding, plain
from adaptive_index.engine.allowances import Allowances, allowances
from tests import oracle
from tests.engine.support import engine_for

RNG = np.random.default_rng


def product_cases():
    """No one centre suits queries on both sides, so the product's rounding dwarfs the distances."""
    rows = RNG(0).standard_normal((2000, 64)).astype(np.float32) + np.float32(2e4)
    for row in range(10):
        yield rows, np.vstack([rows[row], -rows[:15]]), row


def underflow_cases():
    """The squares are a few multiples of the least float32, so each is rounded by a large share of itself."""
    rows = (RNG(0).standard_normal((2000, 64)) * 3e-23).astype(np.float32)
    for row in range(1, 30):
        yield rows, rows[100 + row : 116 + row], row


def coding_cases():
    """On a line, a row and a query are often each rounded away from the other."""
    rows = RNG(0).random((500, 1), np.float32)
    for row, query in enumerate(RNG(1).random((200, 1, 1), np.float32)):
        yield rows, query, row


def row_rounding_cases():
    """Rotating a constant row adds the same term again and again, so its float32 errors do not cancel."""
    for far in RNG(0).uniform(1e6, 2e6, 12):
        rows = np.outer([*range(-8, 9), far], np.ones(4096)).astype(np.float32)
        yield rows, rows[-1:], 17


def position_rounding_cases():
    """Float32 cannot place the far cluster to within its own size."""
    rows = RNG(0).standard_normal((1500, 2)) + np.repeat([[0.0], [0.0], [1e10]], 500, axis=0)
    for row in range(1000, 1010):
        yield rows, rows[row : row + 1], row


def relative_cases():
    """A thousand equal float32 squares are added up, and their errors do not cancel."""
    rows = np.zeros((2, 2**14), np.float32)
    for value in RNG(0).uniform(1, 2, 12):
        yield rows, np.full((1, 2**14), value, np.float32), 0


CASES = {
    "product": (product_cases, "plain"),
    "underflow": (underflow_cases, "plain"),
    "row_coding": (coding_cases, None),
    "query_coding": (coding_cases, None),
    "row_rounding": (row_rounding_cases, "pca"),
    "position_rounding": (position_rounding_cases, None),
    "relative": (relative_cases, None),
}


def rows_lost(cases, scan):
    lost, last_rows = 0, None
    for rows, queries, row in cases():
        if rows is not last_rows:
            engine, last_rows = engine_for(rows, rotation=None if scan == "plain" else scan), rows
            if scan != "plain":
                engine.prepare(rows, 1)
        radius = np.nextafter(oracle.scores(rows[row : row + 1], queries[0])[0], np.inf)
        limits, _, ids = engine.range_search(rows, queries, radius, 1)
        lost += row not in ids[: limits[1]]
    return lost


@pytest.mark.parametrize("name", Allowances._fields)
@pytest.mark.usefixtures("never_giving_up")
def test_the_allowance_is_needed_and_enough(name, monkeypatch):
    assert rows_lost(*CASES[name]) == 0
    for module in (plain, coding):
        monkeypatch.setattr(module, "allowances", lambda *sizes: allowances(*sizes)._replace(**{name: 0.0}))
    assert rows_lost(*CASES[name]) > 0
