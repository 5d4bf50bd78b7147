"""Each sort against numpy's."""

import numpy as np
import pytest

from adaptive_index.engine.answers import sorted_hits
from adaptive_index.engine.kernels.stages.sorting import HIT, ROW_BITS
from tests.engine.stages import calls
from tests.engine.support import same_bits

SCORES = {
    "spread": lambda rng, n: rng.standard_normal(n),
    "ties": lambda rng, n: rng.integers(3, size=n).astype(float),
    "equal": lambda rng, n: np.ones(n),
    "falling": lambda rng, n: -np.arange(n) - 1.0,
    "one bucket holds most": lambda rng, n: rng.lognormal(0, 30, n),
    "infinite": lambda rng, n: rng.choice([-np.inf, 0, 1, np.inf], n),
    "range overflows": lambda rng, n: rng.uniform(-1, 1, n) * 1.7e308,
    "range underflows": lambda rng, n: rng.integers(9, size=n) * 5e-324,
}


@pytest.mark.parametrize("name", SCORES)
def test_an_answer_is_sorted_by_score_and_then_by_row(name):
    for count in (0, 1, 2, 23, 24, 25, 300, 5000):
        rng = np.random.default_rng(count)
        scores, rows = SCORES[name](rng, count), rng.permutation(count)
        order = np.lexsort((rows, scores))
        assert same_bits(calls.sort_answer(scores, rows), (scores[order], rows[order]))


@pytest.mark.parametrize("shift", [0, 4, 20])
def test_rows_are_sorted_into_their_windows(shift):
    rows = np.random.default_rng(shift).integers(1000, size=300)
    np.testing.assert_array_equal(calls.sort_into_windows(rows, shift), rows[np.argsort(rows >> shift, kind="stable")])


@pytest.mark.parametrize(("count", "rows"), [(0, 9), (1, 9), (50, 64), (3000, 2**11 + 1), (20_000, 2**40)])
@pytest.mark.parametrize("ascending", [False, True])
def test_hits_are_sorted_by_query_and_then_by_row(count, rows, ascending):
    rng, hits = np.random.default_rng(count), np.empty(count, HIT)
    queries, ids = np.divmod(rng.choice(5 * rows, count, replace=False), rows)
    queries *= 2  # the queries between have no hits
    hits["key"], hits["score"] = (queries << ROW_BITS) + ids, rng.random(count)
    order, counts = np.lexsort((ids, queries)), np.bincount(queries, minlength=10)
    for rounded in (False, True):
        given = hits[np.argsort(ids)] if ascending else hits.copy()
        scores = -hits["score"][order].astype(np.float32 if rounded else np.float64)
        assert same_bits(sorted_hits(given, 10, rows, -1.0, rounded), (counts, scores, ids[order]))
