"""Inputs on which faiss's own flat index gives a wrong answer."""

import faiss
import numpy as np
import pytest

from adaptive_index.harness.timing import held_to
from tests import oracle
from tests.flat.support import assert_same, filled

prepared_or_not = pytest.mark.parametrize("prepared", [False, True])


def ladder(d):
    rows = np.full((4, d), 20000, np.float32)
    rows[:, 0] += [3, 2, 1, 0]
    return rows


@prepared_or_not
def test_close_rows_far_from_the_origin_in_a_large_batch(prepared):
    distances, ids = filled(ladder(64), prepared=prepared).search(np.tile(ladder(64)[-1], (2000, 1)), 4)
    assert (ids == [3, 2, 1, 0]).all()
    assert (distances == [0, 1, 4, 9]).all()


@prepared_or_not
def test_close_rows_among_far_ones_with_one_query_on_two_threads(prepared):
    rows = np.vstack([ladder(8), np.random.default_rng(0).normal(size=(10_000, 8))])
    with held_to(2):
        assert faiss.omp_get_max_threads() == 2
        distances, ids = filled(rows, prepared=prepared).search(rows[3:4], 4)
    assert (ids.tolist(), distances.tolist()) == ([[3, 2, 1, 0]], [[0, 1, 4, 9]])


@prepared_or_not
def test_a_row_is_at_zero_from_itself_and_the_batch_changes_no_bit(prepared):
    rows = np.random.default_rng(0).normal(size=(2000, 64)).astype(np.float32)
    index = filled(rows, prepared=prepared)
    distances, ids = index.search(rows, 3)
    assert (distances[:, 0] == 0).all()
    for i in range(0, 2000, 100):
        assert_same(index.search(rows[i : i + 1], 3), (distances[i : i + 1], ids[i : i + 1]))


@prepared_or_not
def test_inner_product_ties_go_to_the_lowest_id_for_every_k(prepared):
    rows = np.random.default_rng(0).integers(-1, 2, (2000, 4)).astype(np.float32)
    index = filled(rows, "ip", prepared)
    for k in (1, 2, 3, 10, 11, 200):
        assert_same(index.search(rows[:5], k), oracle.search(rows, rows[:5], k, "ip"))
