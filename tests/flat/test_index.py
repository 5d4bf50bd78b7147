import copy
import gc
import pickle
import weakref

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from tests import oracle
from tests.flat.support import (
    FAISS_VERSION,
    METRICS,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    filled,
    is_pruned,
    vectors,
)

every_metric = pytest.mark.parametrize("metric", METRICS)
prepared_or_not = pytest.mark.parametrize("prepared", [False, True])


@every_metric
@prepared_or_not
@pytest.mark.parametrize("k", [1, 10, len(ROWS) + 2])
def test_search_gives_the_oracles_bits(metric, prepared, k):
    index = filled(metric=metric, prepared=prepared)
    assert_exact(index, ROWS, metric, k=k)
    assert_exact(index, ROWS, metric, k=k, queries=QUERIES[:1])
    assert is_pruned(index) == (prepared and metric != "linf")


@every_metric
@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("queries", [QUERIES[:0], QUERIES[:1], QUERIES])
def test_shapes_types_and_padding_are_faisss(metric, count, queries):
    theirs = faiss.IndexFlat(D, METRICS[metric])
    theirs.add(ROWS[:count])
    found = filled(ROWS[:count], metric, prepared=True).search_and_reconstruct(queries, 4)
    for got, wanted in zip(found, theirs.search_and_reconstruct(queries, 4), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True)


def test_attributes_are_faisss():
    index = filled(metric="ip")
    assert (index.d, index.ntotal, index.is_trained, index.code_size) == (D, len(ROWS), True, 4 * D)
    assert (index.metric_type, index.metric_arg, index.verbose) == (faiss.METRIC_INNER_PRODUCT, 0, False)
    assert ai.AdaptiveFlatIndex(D)


@pytest.mark.skipif(FAISS_VERSION < (1, 13), reason="older releases accept any attribute")
def test_an_unknown_attribute_is_refused_as_in_faiss():
    with pytest.raises(AttributeError):
        filled().nprobe = 3


def test_lp_follows_metric_arg_as_it_changes():
    index = ai.AdaptiveFlatIndex(D, ai.METRIC_Lp)
    index.add(ROWS)
    assert (index.search(QUERIES, 3)[0] == D).all()  # p is 0 until it is set
    for p in (3, np.float32(0.5)):
        index.metric_arg = p
        scores = oracle.ordered_sum(np.abs(ROWS - QUERIES[:, None].astype(np.float64)) ** float(p))
        distances, ids = index.search(QUERIES, 3)
        np.testing.assert_array_equal(ids, np.argsort(scores)[:, :3])
        np.testing.assert_allclose(distances, np.sort(scores)[:, :3], rtol=1e-7)


def test_changing_the_metric_drops_the_layout():
    index = filled(prepared=True)
    index.metric_type = faiss.METRIC_INNER_PRODUCT
    assert_exact(index, ROWS, "ip")


@pytest.mark.skipif(FAISS_VERSION < (1, 15), reason="older releases have no selectors or range search for these")
@pytest.mark.parametrize("name", ["Canberra", "BrayCurtis", "JensenShannon", "Jaccard", "NaNEuclidean", "GOWER"])
def test_the_remaining_metrics_go_to_faiss(name):
    metric, rows = getattr(faiss, f"METRIC_{name}"), np.random.default_rng(0).random((50, D), np.float32)
    ours, theirs = ai.AdaptiveFlatIndex(D, metric), faiss.IndexFlat(D, metric)
    params = faiss.SearchParameters(sel=faiss.IDSelectorRange(5, 12))
    for index in (ours, theirs):
        index.add(rows)
        index.remove_ids(np.array([3]))
    ours.prepare()
    assert_same(ours.search(rows[:2], 9, params=params), theirs.search(rows[:2], 9, params=params))
    radius = float(theirs.search(rows[:1], 9)[0][0, -1])
    assert_same(ours.range_search(rows[:2], radius), theirs.range_search(rows[:2], radius))
    assert ours.explain(rows[:2], 3).path == "faiss"


def test_an_unknown_metric_fails_at_the_search_as_in_faiss():
    index = ai.AdaptiveFlatIndex(D, 99)
    index.add(ROWS)
    with pytest.raises(RuntimeError):
        index.search(QUERIES, 1)


def test_nan_scores_are_dropped_and_overflowing_ones_kept():
    rows = np.array([[np.nan], [3e38], [1], [np.inf]], np.float32)
    with np.errstate(all="raise"):
        distances, ids = filled(rows).search([[0]], 4)
    assert ids.tolist() == [[2, 1, 3, -1]]
    assert distances.tolist() == [[1, np.inf, np.inf, oracle.PADDING]]


@every_metric
@prepared_or_not
def test_range_search_is_strict_and_lists_rows_by_id(metric, prepared):
    radius = oracle.nearest(ROWS, QUERIES, 20, metric)[0][0, -1]
    limits, scores, ids = oracle.within(ROWS, QUERIES, radius, metric)
    assert limits[1] == 19
    found = filled(metric=metric, prepared=prepared).range_search(QUERIES, radius)
    assert_same(found, (limits.astype(np.uint64), scores.astype(np.float32), ids))


def test_range_search_with_nothing_to_find():
    nothing = np.empty(0, np.float32), np.empty(0, np.int64)
    assert_same(filled().range_search(QUERIES[:0], 1), (np.zeros(1, np.uint64), *nothing))
    assert_same(filled(ROWS[:0]).range_search(QUERIES, 1), (np.zeros(len(QUERIES) + 1, np.uint64), *nothing))


def test_output_arguments_are_filled_and_returned():
    index, (distances, ids) = filled(), oracle.search(ROWS, QUERIES, 3)
    given = np.empty_like(distances), np.empty_like(ids), np.empty((len(QUERIES), 3, D), np.float32)
    found = index.search_and_reconstruct(QUERIES, 3, D=given[0], I=given[1], R=given[2])
    assert all(got is array for got, array in zip(found, given, strict=True))
    assert_same(found, (distances, ids, ROWS[ids]))
    only, labels = np.empty_like(ids), np.empty_like(ids)
    assert index.search(QUERIES, 3, I=only)[1] is only
    assert index.assign(QUERIES, 3, labels) is labels
    assert_same((only, labels, index.assign(QUERIES, 3)), (ids, ids, ids))


@pytest.mark.skipif(FAISS_VERSION < (1, 12), reason="older releases have no numeric types")
def test_float16_rounds_the_query_and_works_in_search_only():
    index = filled()
    found = index.search(QUERIES, 3, numeric_type=faiss.Float16)
    assert_same(found, oracle.search(ROWS, QUERIES.astype(np.float16), 3))
    with pytest.raises(RuntimeError, match="numeric_type"):
        index.search(QUERIES, 3, numeric_type=faiss.Int8)
    with pytest.raises(RuntimeError, match="numeric_type"):
        index.add(QUERIES, faiss.Float16)


def test_reading_rows_keeps_the_fast_path():
    index = filled(prepared=True)
    np.testing.assert_array_equal(index.reconstruct(np.int64(7)), ROWS[7])
    np.testing.assert_array_equal(index.reconstruct_n(np.int32(2), 3), ROWS[2:5])
    np.testing.assert_array_equal(index.reconstruct_n(), ROWS)
    np.testing.assert_array_equal(index.reconstruct_batch([9, 1]), ROWS[[9, 1]])
    np.testing.assert_array_equal(index.sa_decode(index.sa_encode(QUERIES)), QUERIES)
    for outside in (-1, len(ROWS)):
        with pytest.raises(RuntimeError, match=str(outside)):
            index.reconstruct(outside)
    index.train(QUERIES)
    index.verbose = True
    assert "3000" in repr(index)
    assert is_pruned(index)


class CountsFits:
    def __init__(self):
        self.fits = []

    def fit(self, sample):
        self.fits.append(len(sample))

    def scores(self, queries):
        return -np.arange(queries.shape[1])


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_a_removal_or_a_small_add_does_not_rebuild(metric):
    ordering, more = CountsFits(), vectors(10, seed=3)
    index = filled(metric=metric, prepared=True, ordering=ordering)
    nearest = index.assign(QUERIES, 2).ravel()
    assert index.remove_ids([*nearest, nearest[0], -1, 10**12]) == len(set(nearest))
    index.add(more)
    assert_exact(index, np.vstack([np.delete(ROWS, nearest, axis=0), more]), metric, queries=np.vstack([QUERIES, more]))
    assert is_pruned(index)
    assert len(ordering.fits) == 1


def test_reset_then_refill_to_the_same_size():
    index, other = filled(prepared=True), vectors(len(ROWS), seed=4)
    index.reset()
    assert_exact(index, ROWS[:0])
    index.add(other)
    assert_exact(index, other)


def test_permute_entries_and_add_sa_codes():
    index, order = filled(prepared=True), np.random.default_rng(0).permutation(len(ROWS))
    with pytest.raises(ValueError, match="holds 3000"):
        index.permute_entries(order + 1)
    index.permute_entries(order)
    index.add_sa_codes(QUERIES.view(np.uint8))
    assert_exact(index, np.vstack([ROWS[order], QUERIES]))


@pytest.mark.parametrize("kind", [ai.AdaptiveFlatIndex, faiss.IndexFlatL2, faiss.IndexFlat])
def test_merge_from_moves_the_rows(kind):
    index, other = filled(prepared=True), kind(D)
    other.add(QUERIES)
    index.merge_from(other)
    assert_exact(index, np.vstack([ROWS, QUERIES]))
    assert is_pruned(index)
    assert (other.search(QUERIES, 1)[1] == -1).all()


def test_a_refused_merge_changes_neither_index():
    index, other = filled(), filled(QUERIES)
    for wrong in (index, ai.AdaptiveFlatIndex(D + 1), faiss.IndexLSH(D, 8), faiss.index_factory(D, "IDMap,Flat")):
        with pytest.raises(RuntimeError, match="cannot merge"):
            index.merge_from(wrong)
    with pytest.raises(RuntimeError, match="add_id"):
        index.merge_from(other, 5)
    with pytest.raises(RuntimeError, match="IndexIDMap"):
        index.add_with_ids(QUERIES, np.arange(len(QUERIES)))
    assert_exact(index, ROWS)
    assert_exact(other, QUERIES)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, ai.from_faiss, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_the_same_class_rows_and_settings_and_its_own_life(duplicate):
    index = filled(metric="ip", prepared=True, ordering="variance", rotation=None, auto_prepare=False)
    twin = duplicate(index)
    assert type(twin) is ai.AdaptiveFlatIndex
    assert (twin.ordering, twin.rotation, twin.auto_prepare) == ("variance", None, False)
    twin.remove_ids([0])
    twin.prepare()
    assert_exact(twin, ROWS[1:], "ip")
    assert_exact(index, ROWS, "ip")
    assert is_pruned(index)
    assert is_pruned(twin)


def test_an_ordering_object_is_copied_but_not_pickled():
    index = filled(ordering=CountsFits())
    assert copy.deepcopy(index).ordering is index.ordering
    with pytest.warns(UserWarning, match="CountsFits"):
        assert pickle.loads(pickle.dumps(index)).ordering == "adaptive"


def test_an_ordering_that_raises_is_named_and_leaves_the_index_usable():
    class Broken(CountsFits):
        def fit(self, sample):
            raise KeyError("no")

    index = filled(ordering=Broken())
    with pytest.raises(RuntimeError, match="Broken"):
        index.prepare()
    index.add(QUERIES)
    assert_exact(index, np.vstack([ROWS, QUERIES]))


def test_the_rows_are_freed_without_waiting_for_the_collector():
    index = filled(prepared=True)
    index.search(QUERIES, 1, params=faiss.SearchParameters(sel=faiss.IDSelectorBatch([1])))
    native = weakref.ref(index._native)
    gc.disable()
    try:
        del index
        assert native() is None
    finally:
        gc.enable()
