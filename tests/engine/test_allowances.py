"""Each allowance in a bound has a case that is answered rightly with it and wrongly without it.

A case is rows, queries and the one row that the first query must find. The radius is set just above that row's score,
so the bound is tested where it is tightest.
"""

import numpy as np
import pytest

from adaptive_index.engine import front
from adaptive_index.engine.kernels.allowances import allowances
from adaptive_index.engine.layout import basis
from tests import oracle
from tests.clustering.support import steps_agree
from tests.engine.support import engine_for

RNG = np.random.default_rng
HEAD_QUERIES = 30  # enough to be multiplied with a head


def product_cases():
    """The query is a row, and both lie on their codes. The row's square is a long sum, whose errors add up."""
    for value in RNG(0).uniform(1, 2, 12):
        rows = np.outer([0, value], np.isin(np.arange(16_000) % 64, [0, 16, 34, 50])).astype(np.float32)
        yield rows, rows[[1] + [0] * HEAD_QUERIES], 1


def summing_cases():
    """A float32 sum is above the float64 one about half the time."""
    rows = RNG(0).standard_normal((40, 64)).astype(np.float32)
    for row in range(1, 40):
        yield rows, rows[:1], row


def narrowing_cases():
    """The rows are float64, and differ by less than float32 can hold."""
    rows = 1e9 + 100 * RNG(0).standard_normal((40, 64))
    for row in range(1, 40):
        yield rows, rows[:1], row


def underflow_cases():
    """The squares are a few multiples of the least float32, so each is rounded by a large share of itself."""
    rows = (RNG(0).standard_normal((2000, 64)) * 3e-23).astype(np.float32)
    for row in range(1, 30):
        yield rows, rows[100 + row : 116 + row], row


def scoring_cases():
    """The rows differ by less than the rounding of their float64 inner products."""
    rows, queries = 1e12 + 1e-3 * RNG(0).standard_normal((300, 16)), RNG(1).random((HEAD_QUERIES, 16))
    for row in range(10):
        yield rows, np.roll(queries, row, axis=0), row


def line_cases():
    """On a line, a row is often rounded away from the query."""
    rows = RNG(0).random((500, 1), np.float32)
    for row, query in enumerate(RNG(1).random((100, 1, 1), np.float32)):
        yield rows, np.repeat(query, HEAD_QUERIES, axis=0), row


def row_coding_cases():
    rows = RNG(0).standard_normal((100, 64)).astype(np.float32)
    for row in range(1, 40):
        yield rows, rows[:1], row


def row_coding_tile_cases():
    """Most queries are zero, so nothing is centred. The first lies on its codes, and the rows do not."""
    rows, queries = RNG(0).standard_normal((200, 20)).astype(np.float32), np.zeros((HEAD_QUERIES, 20), np.float32)
    queries[0, 0] = 1
    for row in range(20):
        yield rows, queries, row


def query_coding_tile_cases():
    """The same, but the rows lie on their codes and the query does not."""
    rows = np.vstack([np.eye(20, dtype=np.float32) * size for size in range(1, 11)])
    queries = np.zeros((HEAD_QUERIES, 20), np.float32)
    queries[0] = RNG(0).standard_normal(20)
    for row in range(20):
        yield rows, queries, row


def query_coding_cases():
    """The rows lie on their codes, and the queries do not."""
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.float32)
    for row, query in enumerate(RNG(0).standard_normal((40, 1, 2)).astype(np.float32)):
        yield corners, np.repeat(query, HEAD_QUERIES, axis=0), row % 4


def rotating_cases():
    """Before it is rotated, the last row loses nearly half a step in every coordinate. The query lies beyond it."""
    for steps in np.arange(2001.49, 2005):
        rows = np.outer([*[0] * 97, -1 / 8, 1 / 8, steps / 64], np.ones(64)).astype(np.float32)
        yield rows, rows[-1:] * np.float32(1.4), 99


def remainder_cases():
    """A row and itself agree as much outside the head as inside it."""
    rows = RNG(0).standard_normal((100, 64)).astype(np.float32)
    for row in range(10):
        yield rows, rows[row : row + HEAD_QUERIES], row


def position_cases():
    """Float32 cannot place the far cluster to within its own size."""
    rows = RNG(0).standard_normal((1500, 2)) + np.repeat([[0.0], [0.0], [1e10]], 500, axis=0)
    for row in range(1000, 1010):
        yield rows, rows[row : row + 1], row


def cancellation_cases():
    """The query is a row, and lies on its codes. Their squares are long sums of equal terms, whose errors add up."""
    for terms in sorted(range(600, 1025), key=lambda count: -np.full(count, 1 / count, np.float32).cumsum()[-1])[:4]:
        # So few values in a stretch can have the largest code under every instruction set.
        rows = np.outer([0, 0, 0, 1, -1], np.arange(16 * terms) % 16 == 0).astype(np.float32)
        queries = np.repeat(rows[3:4], 8, axis=0)
        queries[-1] = 0  # at the centre, so that its group takes a head of all columns
        yield rows, queries, 3


def relative_cases():
    """A thousand equal float32 gaps are added up, and their errors do not cancel."""
    rows = np.zeros((2, 2**14), np.float32)
    rows[1, 0] = 1e-6
    for value in RNG(0).uniform(1, 2, 12):
        yield rows, np.full((1, 2**14), value, np.float32), 0


def least_distance_cases():
    """The rows are so small that even in the basis they are zero in float32, and so would be any upper bound."""
    rows = RNG(0).standard_normal((100, 64)) * 1e-200
    for row in range(1, 10):
        yield rows, rows[:1], row


PLAIN, PRUNED = {"prepared": False}, {"prepared": True}
# Each allowance, and for each filter that needs it the cases and the settings.
CASES = [
    ("product", product_cases, PLAIN),
    ("product", summing_cases, PLAIN | {"metric": "ip"}),
    ("summing", summing_cases, PLAIN),
    ("narrowing", narrowing_cases, PLAIN),
    ("narrowing", narrowing_cases, PLAIN | {"metric": "l1"}),
    ("underflow", underflow_cases, PLAIN),
    ("scoring", scoring_cases, PLAIN | {"metric": "ip"}),
    ("row_coding", row_coding_tile_cases, PLAIN),
    ("row_coding", row_coding_cases, PRUNED),
    ("query_coding", query_coding_tile_cases, PLAIN),
    ("query_coding", query_coding_cases, PRUNED),
    ("column_coding", line_cases, PRUNED),
    ("rotating", rotating_cases, PRUNED | {"rotation": "pca"}),
    ("remainder", remainder_cases, PRUNED),
    ("position", position_cases, PRUNED),
    ("cancellation", cancellation_cases, PRUNED | {"ordering": "natural"}),
    ("relative", relative_cases, PRUNED | {"metric": "l1"}),
    ("least_distance", least_distance_cases, PRUNED | {"metric": "l1"}),
]


def losses(cases, prepared, metric="l2", ordering="adaptive", rotation=None):
    """Yield for each search whether it lost the row."""
    last_rows, sign = None, -1 if metric == "ip" else 1
    for rows, queries, row in cases():
        if rows is not last_rows:
            engine, last_rows = engine_for(rows, metric, ordering, rotation), rows
            if prepared:
                engine.prepare(rows, 1)
        scores = sign * oracle.scores(rows, queries[0], metric)
        for some in (queries, queries[:1]):
            limits, _, ids = engine.range_search(rows, some, sign * np.nextafter(scores[row], np.inf), 1)
            yield row not in ids[: limits[1]]
            yield row not in engine.search(rows, some, int(np.count_nonzero(scores <= scores[row])), 1)[1][0]


def test_every_allowance_has_a_case():
    assert {name for name, *_ in CASES} == set(allowances(1).as_dict())


@pytest.mark.parametrize(
    ("name", "cases", "settings"), CASES, ids=[f"{name}-{each.__name__}" for name, each, _ in CASES]
)
@pytest.mark.usefixtures("never_giving_up", "small_blocks", "keeping_to_bytes")
def test_the_allowance_is_needed_and_enough(name, cases, settings, monkeypatch):
    assert not any(losses(cases, **settings))
    nothing = 1e-300 if name == "rotating" else 0.0  # there zero also says that the basis has no remainders
    monkeypatch.setattr(front, "_shared_context", front._new_context)
    for module in (front, basis):
        monkeypatch.setattr(module, "allowances", lambda *sizes: allowances(*sizes).changed(**{name: nothing}))
    assert any(losses(cases, **settings))


# Rows for k-means, many of which lie close to the border between two clusters.
CLUSTERED = {
    "row_coding": lambda rng: rng.random((6000, 2)),
    "query_coding": lambda rng: rng.random((6000, 2)),
    "remainder": lambda rng: rng.standard_normal((3000, 40)) * np.where(np.arange(40) < 16, 1, 0.4),
    "position": lambda rng: rng.normal(0, 1e-3, (3000, 2)) + np.repeat([[0, 0], [1e3, 3e3]], [2000, 1000], axis=0),
}


@pytest.mark.parametrize("name", CLUSTERED)
@pytest.mark.usefixtures("keeping_bounds")
def test_the_allowance_is_needed_and_enough_in_k_means(tune, name, monkeypatch):
    tune(most_rotated_share=name == "remainder", uncoded_share=0.6)
    rows = RNG(1).permutation(CLUSTERED[name](RNG(0))).astype(np.float32)
    assert all(steps_agree(rows, rows[:40]))
    monkeypatch.setattr(basis, "allowances", lambda *sizes: allowances(*sizes).changed(**{name: 0.0}))
    assert not all(steps_agree(rows, rows[:40]))
