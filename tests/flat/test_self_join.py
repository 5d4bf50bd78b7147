"""The searches of the rows against themselves give what the oracle gives for each row as a query."""

import tracemalloc

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.flat.support import (
    IDS,
    METRICS,
    NARROW,
    ROWS,
    D,
    assert_same,
    filled,
    fitting,
    hands_over,
    stored_rows,
    vectors,
    with_rows,
)

# Distinct rows, a few copies of some, many copies of one, and zeros, in no order.
MIXED = np.random.default_rng(0).permutation(np.vstack([ROWS[:90], ROWS[:20], ROWS[[3] * 12], 0 * ROWS[:5]]))


def expected_neighbours(rows, ids, k, metric):
    lines = [oracle.search(rows, [row], k, metric, np.arange(len(rows)) != own) for own, row in enumerate(rows)]
    distances, positions = map(np.vstack, zip(*lines, strict=True))
    return distances, np.append(ids, -1)[positions]


def near_pairs(rows, radius, metric):
    """Return the two positions and the score of each pair, the earlier row first."""
    limits, scores, found = oracle.within(rows, rows, radius, metric)
    asking = np.repeat(np.arange(len(rows)), np.diff(limits))
    return [pair for pair in zip(asking, found, scores, strict=True) if pair[0] < pair[1]]


def expected_pairs(near, ids):
    listed = sorted((*sorted(ids[[i, j]]), score) for i, j, score in near)
    i, j, scores = zip(*listed, strict=True)
    return np.array(i), np.array(j), np.array(scores).astype(np.float32)


def expected_duplicates(near, ids):
    linked, kept, numbers = {pair[:2] for pair in near}, [], []
    for row in range(len(ids)):
        numbers.append(next((earlier for earlier in kept if (earlier, row) in linked), row))
        kept += [row] * (numbers[-1] == row)
    return ids[numbers]


def assert_joins_exactly(index, ids, metric="l2"):
    rows = stored_rows(index)
    radius = oracle.nearest(rows, rows[:1], 15, metric)[0][0, -1]  # a pair lies exactly on it
    near = near_pairs(rows, radius, metric)
    for k in (1, 5):
        assert_same(index.search_self(k), expected_neighbours(rows, ids, k, metric))
    assert_same(index.pairs(radius), expected_pairs(near, ids))
    np.testing.assert_array_equal(index.duplicates(radius), expected_duplicates(near, ids), strict=True)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", *NARROW])
def test_every_metric_and_stored_type(dtype, metric):
    index, ids = with_rows(ai.AdaptiveFlatIndex(D, METRICS[metric], dtype=dtype), fitting(dtype, MIXED))
    assert_joins_exactly(index, ids, metric)


@pytest.mark.parametrize("form", ["IDMap,Flat", "IDMap2,L2norm,Flat", "RR8,IDMap,SQfp16", "RR8,Flat"])
@pytest.mark.parametrize("ids", [IDS, np.sort(IDS) - 500], ids=["shuffled", "ascending"])
def test_behind_wrappers_the_rows_are_those_stored_and_the_ids_the_users(form, ids):
    assert_joins_exactly(*with_rows(swap.index_factory(D, form), MIXED, ids))


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
def test_a_prepared_index_that_has_changed_since(metric):
    index = filled(vectors(1200), metric, prepared=True)
    index.remove_ids(np.arange(0, 1200, 50))
    index.add(MIXED[:20])
    index.update_vectors([5, 700], MIXED[:2])
    rows = index.reconstruct_n()
    assert_same(index.search_self(3), expected_neighbours(rows, np.arange(len(rows)), 3, metric))


def test_rows_that_are_not_finite():
    rows = MIXED.copy()
    rows[[4, 9], 2] = np.nan, np.inf
    assert_joins_exactly(filled(rows), np.arange(len(rows)))


def test_a_row_that_repeats_only_a_dropped_row_is_kept():
    index = filled(np.float32([[0], [1], [2], [3], [2.4], [0]]))
    assert index.duplicates(1.5).tolist() == [0, 0, 2, 2, 2, 0]
    assert index.duplicates(0).tolist() == [0, 1, 2, 3, 4, 0]


def test_rows_that_share_an_id():
    index, _ = with_rows(swap.index_factory(D, "IDMap,Flat"), ROWS[[0, 0, 1, 0]], np.array([7, 7, 8, 2]))
    assert [part.tolist() for part in index.pairs(1e-9)] == [[2, 2, 7], [7, 7, 7], [0, 0, 0]]
    assert index.duplicates(1e-9).tolist() == [7, 7, 8, 7]


@pytest.mark.parametrize("form", ["Flat", "IDMap,SQfp16"])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_rows(form, count):
    index, ids = with_rows(swap.index_factory(D, form), ROWS[:count])
    distances, found = index.search_self(3)
    assert (distances.dtype, found.dtype, found.shape) == (np.float32, np.int64, (count, 3))
    assert found.tolist() == [[*ids[ids != own], -1, -1, -1][:3] for own in ids]
    assert (distances[found < 0] == oracle.PADDING).all()
    assert_same(index.pairs(0), (ids[:0], ids[:0], np.empty(0, np.float32)))
    np.testing.assert_array_equal(index.duplicates(0), ids, strict=True)


@hands_over
def test_after_a_hand_over():
    index = swap.IndexFlatL2(D)
    faiss.IndexIDMap(index).add_with_ids(MIXED, IDS[: len(MIXED)])
    assert_joins_exactly(index, np.arange(len(MIXED)))


def test_a_bad_k_and_a_metric_that_is_left_to_faiss_are_named():
    with pytest.raises(ai.InputError, match="k must be at least 1"):
        filled().search_self(0)
    index = swap.IndexFlat(D, faiss.METRIC_Canberra)
    for method in (index.search_self, index.pairs, index.duplicates):
        with pytest.raises(RuntimeError, match=f"{method.__name__} needs L2.*metric_type = 20"):
            method(1)


def test_duplicates_stays_small_where_most_rows_are_near_copies_of_one():
    rows = vectors(4000)
    rows[1000:] = rows[0] + np.float32(1e-6) * rows[1000:]
    index = filled(rows, prepared=True)
    filled(rows[:1100], prepared=True).duplicates(1e-6)  # compiling does not count
    tracemalloc.start()
    try:
        numbers = index.duplicates(1e-6)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(numbers, np.append(np.arange(1000), np.zeros(3000)))
    assert peak < 3000**2 / 2 * 4  # the bytes of the copies' distances alone


@pytest.mark.parametrize(
    ("form", "metric", "thresh"),
    [("Flat", "l2", 0), ("Flat", "l1", 0), ("Flat", "l2", -1), ("L2norm,Flat", "ip", 1), ("L2norm,SQfp16", "ip", 1.1)],
)
@pytest.mark.parametrize("prepared", [False, True])
def test_equal_rows_are_duplicates_at_any_threshold(form, metric, thresh, prepared):
    rows = np.random.default_rng(0).standard_normal((2000, D)).astype(np.float32)
    index, _ = with_rows(swap.index_factory(D, form, METRICS[metric]), np.vstack([rows, rows]))
    if prepared:
        index.prepare()
    np.testing.assert_array_equal(index.duplicates(thresh), np.tile(np.arange(2000), 2))


def test_equal_rows_are_no_duplicates_under_an_inner_product_that_is_no_cosine():
    assert filled(np.float32([[0.1, 0], [0.1, 0], [3, 3], [3, 3]]), "ip").duplicates(1).tolist() == [0, 1, 2, 2]
