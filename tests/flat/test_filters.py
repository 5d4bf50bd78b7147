"""`exclude`, `among` and `groups` in the forms that users give them, behind every wrapper."""

import tracemalloc
from collections import deque

import faiss
import numpy as np
import pytest
import scipy.sparse

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.flat.support import (
    IDS,
    METRICS,
    NARROW,
    QUERIES,
    ROWS,
    D,
    assert_same,
    filled,
    fitting,
    stored_rows,
    vectors,
    with_rows,
)

pytestmark = pytest.mark.usefixtures("through_the_engine")

NEAREST = oracle.nearest(ROWS, QUERIES, 6)[1]
LISTS = [NEAREST[0].tolist(), [], [*NEAREST[2, ::2], *NEAREST[2, ::2], len(ROWS) + 5], [NEAREST[3, 1], 0]]
GROUPS = np.arange(len(ROWS)) % 211 - 100


def as_sparse(kind):
    places = [(query, id_) for query, ids in enumerate(LISTS) for id_ in ids]
    return kind((np.ones(len(places)), tuple(zip(*places, strict=True))), shape=(4, len(ROWS) + 9))


def with_a_stored_zero():
    matrix = scipy.sparse.csr_array(as_sparse(scipy.sparse.coo_array) + scipy.sparse.eye(4, len(ROWS) + 9, 7))
    matrix[np.arange(4), 7 + np.arange(4)] = 0
    return matrix


def padded(dtype=np.int64):
    return np.array([ids + [-1] * (9 - len(ids)) for ids in LISTS], dtype)


FORMS = {
    "lists": lambda: LISTS,
    "a tuple of sets": lambda: tuple(map(set, LISTS)),
    "arrays": lambda: [np.array(ids, np.uint16) for ids in LISTS],
    "an array of objects": lambda: np.array(LISTS, object),
    "a padded matrix": padded,
    "a matrix by columns": lambda: np.asfortranarray(padded(np.int32)),
    "padded lists": lambda: padded().tolist(),
    "csr": lambda: as_sparse(scipy.sparse.csr_matrix),
    "coo": lambda: as_sparse(scipy.sparse.coo_array),
    "csc": lambda: as_sparse(scipy.sparse.csc_array),
    "dok": lambda: as_sparse(scipy.sparse.coo_array).todok(),
    "a deque": lambda: deque(LISTS),
    "a stored zero": with_a_stored_zero,
}


def flags_of(lists, ids):
    return np.array([np.isin(ids, each) for each in lists])


def expected(rows, queries, k, metric, allowed, groups=None, ids=None):
    distances, positions = oracle.search(rows, queries, k, metric, allowed, groups)
    return distances, positions if ids is None else np.append(ids, -1)[positions]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_lists(form):
    index, listed = filled(), flags_of(LISTS, np.arange(len(ROWS)))
    assert_same(index.search(QUERIES, 5, exclude=FORMS[form]()), expected(ROWS, QUERIES, 5, "l2", ~listed))
    assert_same(index.search(QUERIES, 5, among=FORMS[form]()), expected(ROWS, QUERIES, 5, "l2", listed))


def test_one_list_for_all_queries_and_one_for_each_tenant():
    index, tenant = filled(), np.arange(len(ROWS)) % 3
    owned = [np.flatnonzero(tenant == number) for number in range(3)]
    for among in (np.broadcast_to(owned[1], (4, 1000)), [owned[number] for number in (2, 0, 2, 1)]):
        allowed = flags_of(among, np.arange(len(ROWS)))
        assert_same(index.search(QUERIES, 5, among=among), expected(ROWS, QUERIES, 5, "l2", allowed))


def assert_all_filters_combine(index, rows, ids, queries, metric, seen=None):
    """`seen` are the queries as the flat index gets them."""
    rng, seen = np.random.default_rng(0), queries if seen is None else seen
    exclude = index.search(queries, 12)[1][:, ::2]
    among = [rng.choice(ids, size) for size in rng.choice([40, 6000], len(queries))]
    params, is_selected = faiss.SearchParameters(sel=(selector := faiss.IDSelectorRange(200, 8000))), ids >= 200
    allowed = ~flags_of(exclude, ids) & flags_of(among, ids) & is_selected & (ids < 8000)
    options = {"exclude": exclude, "among": among, "params": params}
    for _ in ("plain", "prepared"):
        best = expected(rows, seen, 7, metric, allowed, GROUPS, ids)
        assert_same(index.search(queries, 7, groups=GROUPS, **options), best)
        limits, scores, found = oracle.within(rows, seen, radius := float(best[0][0, 3]), metric, allowed)
        hits = limits.astype(np.uint64), scores.astype(np.float32), ids[found]
        assert_same(index.range_search(queries, radius, **options), hits)
        index.prepare()
    assert selector.imax == 8000


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat", "IDMap2,L2norm,Flat", "L2norm,IDMap,Flat"])
def test_they_combine_with_a_selector_behind_id_maps_and_transforms(form, metric):
    index, ids = with_rows(swap.index_factory(D, form, METRICS[metric]))
    seen = queries = vectors(20, seed=3)
    if "L2norm" in form:
        seen = faiss.NormalizationTransform(D).apply(queries)
    assert_all_filters_combine(index, stored_rows(index), ids, queries, metric, seen)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_rows(dtype):
    index, ids = with_rows(swap.index_factory(D, f"IDMap,{NARROW[dtype]}"), fitting(dtype))
    assert_all_filters_combine(index, stored_rows(index), ids, fitting(dtype, vectors(20, seed=3)), "l2")


def test_an_id_that_several_rows_have_stands_for_all_of_them():
    index, ids = with_rows(swap.index_factory(D, "IDMap,Flat"), ids=IDS % 50 - 20)
    lists = [[3, -20], [], [7, 7, 99], [-5]]
    listed = flags_of(lists, ids)
    assert_same(index.search(QUERIES, 70, among=lists), expected(ROWS, QUERIES, 70, "l2", listed, None, ids))
    found = index.search(QUERIES, 70, exclude=lists)
    assert_same(found, expected(ROWS, QUERIES, 70, "l2", ~listed, None, ids))


def test_the_rows_against_themselves_behind_an_id_map():
    index, ids = with_rows(swap.index_factory(D, "IDMap,Flat"), rows := ROWS[:300])
    exclude, groups = index.search_self(3)[1], GROUPS[:300] // 4
    allowed = ~flags_of(exclude, ids) & ~np.eye(300, dtype=bool)
    assert_same(
        index.search_self(4, exclude=exclude, groups=groups), expected(rows, rows, 4, "l2", allowed, groups, ids)
    )


def test_an_empty_index_and_no_queries():
    assert ai.AdaptiveFlatIndex(D).search(QUERIES, 2, among=LISTS, groups=[])[1].tolist() == [[-1, -1]] * 4
    assert filled().search(QUERIES[:0], 2, exclude=[], among=np.empty((0, 3), int))[1].shape == (0, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": LISTS[:3]}, "exclude must have ids for each of the 4 queries, but has them for 3"),
        ({"among": [1, 2, 3, 4]}, r"among must be an array or list of ids for each query.*among\[0\] is 1"),
        ({"among": np.arange(4)}, r"its shape is \(4,\)"),
        ({"among": np.zeros((4, 2, 2), int)}, r"its shape is \(4, 2, 2\)"),
        ({"exclude": {0: [1]}}, "not a dict"),
        ({"exclude": 3}, "not a int"),
        ({"exclude": ["a", "b", "c", "d"]}, r"exclude\[0\] is 'a'"),
        ({"exclude": [[0.5], [], [], []]}, r"exclude\[0\]"),
        ({"among": np.ones((4, len(ROWS)), bool)}, "among"),
        ({"among": scipy.sparse.eye(3)}, "each of the 4 queries"),
        ({"groups": GROUPS[1:]}, "one integer for each of the 3000 rows, but has 2999"),
        ({"groups": GROUPS / 2}, "groups"),
        ({"groups": ["a"] * len(ROWS)}, "groups"),
    ],
)
def test_a_wrong_length_or_type_is_named(options, message):
    with pytest.raises(ai.InputError, match=message):
        filled().search(QUERIES, 5, **options)


def test_a_metric_that_is_left_to_faiss_takes_no_filters():
    index = swap.IndexFlat(D, faiss.METRIC_Canberra)
    index.add(ROWS)
    with pytest.raises(RuntimeError, match="exclude, among and groups need L2"):
        index.search(QUERIES, 5, exclude=LISTS)


@pytest.mark.parametrize("name", ["exclude", "among"])
def test_memory_does_not_grow_with_queries_times_rows(name):
    rows = vectors(100_000, d=4)
    index, lists = filled(rows, prepared=True), np.random.default_rng(0).integers(len(rows), size=(4000, 10))
    tracemalloc.start()
    try:
        index.search(rows[:4000], 3, **{name: lists})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * len(rows) / 8 / 2  # half of a bit for each pair


def test_an_id_that_a_list_repeats_is_looked_up_once():
    index, _ = with_rows(swap.index_factory(D, "IDMap,Flat"), ids=np.arange(len(ROWS)) // 1000)
    tracemalloc.start()
    try:
        assert index.search(QUERIES[:1], 2, among=[np.ones(20_000, int)])[1].tolist() == [[1, 1]]
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 1000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat"])
@pytest.mark.parametrize("asked", ["", "exclude", "groups", "params", "exclude groups params"])
def test_copies_that_cannot_win_are_left_out_under_any_filter(tune, asked, form, prepared):
    tune(least_for_sampling=0)
    rows, rng = np.where(np.arange(len(ROWS))[:, None] % 3 > 0, 0, ROWS), np.random.default_rng(0)
    index, ids = with_rows(swap.index_factory(D, form), rows, rng.integers(400, size=len(rows)))
    queries, groups, selector = rows[:60], np.arange(len(rows)) // 9 % 50, faiss.IDSelectorRange(20, 2500)
    given = {"exclude": [ids[: query % 30] for query in range(60)], "groups": groups}
    options = {name: (given | {"params": faiss.SearchParameters(sel=selector)})[name] for name in asked.split()}
    allowed = ~flags_of(options.get("exclude", [[]] * 60), ids) & ((ids >= 20) & (ids < 2500) | ("params" not in asked))
    if prepared:
        index.prepare()
    assert_same(
        index.search(queries, 5, **options), expected(rows, queries, 5, "l2", allowed, options.get("groups"), ids)
    )
    if form == "Flat" or len(options) < 2:
        assert index.explain(queries, 5, **options).rows_verified < 60 * 300
