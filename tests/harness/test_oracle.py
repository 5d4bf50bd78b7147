import numpy as np
import pytest

from adaptive_index.harness.oracle import Oracle
from tests import oracle


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("kind", ["normal", "ties", "two far clusters", "sorted"])
def test_true_neighbours_miss_nothing_and_a_farther_row_is_one_miss(metric, kind):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((20_010, 6))
    if kind == "ties":
        vectors = vectors.round()
    if kind == "two far clusters":  # centring cannot help, so the matrix product alone would cancel
        vectors += rng.choice([-1e8, 1e8], (len(vectors), 1))
    base, queries = vectors[10:], vectors[:10]
    if kind == "sorted":
        base = base[np.argsort(-np.abs(base).sum(axis=1))]
    judge = Oracle(base, queries, 7, inner_product=metric == "ip")
    scores, ids = oracle.nearest(base, queries, 500, metric)
    assert judge.missed(ids[:, :7]) == judge.missed(ids[:3, :7]) == 0
    assert judge.missed(ids[:, [0, 1, 2, 3, 4, 5, -1]]) == np.sum(scores[:, -1] != scores[:, 6]) > 0


@pytest.mark.parametrize(
    ("answer", "missed"),
    [([0, 1], 0), ([3, 0], 0), ([1, 2], 1), ([0, 0], 1), ([0, -1], 1), ([0, 99], 1), ([4, -1], 2)],
)
def test_a_tie_stands_in_for_the_last_neighbour_only_and_padding_or_repeats_do_not_count(answer, missed):
    judge = Oracle(np.array([[0.0], [1], [-1], [1], [5]]), np.zeros((1, 1)), 2)
    assert judge.missed(np.array([answer])) == missed


def test_distances_that_differ_only_by_the_order_of_their_sum_are_ties():
    rng = np.random.default_rng(0)
    row = rng.standard_normal(100)
    base = np.array([rng.permutation(row) for _ in range(50)])
    assert len(set((base**2).sum(axis=1))) > 1
    judge = Oracle(base, np.zeros((1, 100)), 1)
    assert [judge.missed(np.array([[i]])) for i in range(50)] == [0] * 50
