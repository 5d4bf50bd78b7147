import faiss
import numpy as np
import pytest

from adaptive_index.harness.paper.scan import PaperScan, scan
from adaptive_index.harness.timing import held_to
from tests import oracle


def small_integers(seed, *shape):
    """Ties are common and float32 sums are exact, so the oracle's very bits are a fair demand."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 1, 7), (300, 9, 1), (300, 33, 40), (5, 4, 8), (1, 3, 1), (0, 3, 2)])
def test_backend_gives_the_oracles_answer(n, d, k, threads):
    rows, queries = small_integers(0, n, d), small_integers(1, 7, d)
    index = PaperScan(d, faiss.METRIC_L2)
    index.add(rows[: n // 2])
    index.add(rows[n // 2 :])
    with held_to(threads):
        assert_same(index.search(queries, k), oracle.search(rows, queries, k))
    assert queries.flags.writeable


def test_a_query_that_differs_in_a_constant_column_is_answered_right():
    rows, queries = small_integers(0, 200, 6), small_integers(1, 5, 6)
    rows[:, 0], queries[:, 0] = 0, 1
    index = PaperScan(6)
    index.add(rows)
    assert_same(index.search(queries, 10), oracle.search(rows, queries, 10))


def test_rows_with_nan_are_never_returned():
    rows, queries = small_integers(0, 20, 6), small_integers(1, 5, 6)
    rows[[0, 11], 2] = np.nan
    index = PaperScan(6)
    index.add(rows)
    assert_same(index.search(queries, 20), oracle.search(rows, queries, 20))


def test_the_count_includes_the_difference_that_ends_a_row():
    rows = np.array([[1, 0, 0], [2, 0, 0], [1, 0, 1], [0, 0, 0]], np.float32)
    query, order = np.zeros((1, 3), np.float32), np.array([[0, 1, 2]])
    assert scan(rows, query, order, k=1).counts == [3 + 1 + 3 + 3]
    assert scan(rows, query, order[:, ::-1], k=1).counts == [3 + 3 + 3 + 3]
    assert scan(rows, query, order, k=1, abandon=False).counts == [rows.size]


def test_explain_reports_less_read_for_fewer_neighbours():
    rows = small_integers(0, 500, 16)
    index = PaperScan(16)
    index.add(rows)
    assert 0 < index.explain(rows[:9], 1).fraction_read < index.explain(rows[:9], 500).fraction_read == 1


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="L2"):
        PaperScan(4, faiss.METRIC_INNER_PRODUCT)
    with pytest.raises(ValueError, match="4 columns"):
        PaperScan(4).search(np.zeros((1, 5)), 1)
    with pytest.raises(ValueError, match="0 neighbours"):
        PaperScan(4).search(np.zeros((1, 4)), 0)
