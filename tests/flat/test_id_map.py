import copy
import gc
import pickle

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests.flat.support import (
    IDS,
    PANORAMA,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    expected_search,
    filled,
    hands_over,
    is_pruned,
)


@pytest.fixture(params=["IndexIDMap", "IndexIDMap2"])
def name(request):
    return request.param


def mapped(module, name, rows=ROWS, ids=IDS):
    index = getattr(module, name)(module.IndexFlatL2(D))
    index.add_with_ids(rows, ids)
    return index


def test_it_keeps_the_fast_path_through_changes_reading_and_saving(name):
    index = mapped(swap, name)
    index.prepare()
    assert index.remove_ids(IDS[:10]) == 10
    index.add_with_ids(QUERIES.tolist(), [1, 2, 2, -7])
    rows, ids = np.vstack([ROWS[10:], QUERIES]), np.append(IDS[10:], [1, 2, 2, -7])
    np.testing.assert_array_equal(faiss.vector_to_array(index.id_map), ids)
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(mapped(faiss, name, rows, ids)))
    assert_exact(index, rows, ids=ids)
    assert_exact(index.index, rows)
    assert is_pruned(index)


@pytest.mark.parametrize("count", [0, 2])
def test_padding_keeps_id_minus_one(name, count):
    index = mapped(swap, name, ROWS[:count], IDS[:count])
    distances, ids, rows = index.search_and_reconstruct(QUERIES, 3)
    assert_same((distances, ids), expected_search(ROWS[:count], QUERIES, 3, ids=IDS[:count]))
    assert np.isnan(rows[:, count:]).all()


def test_ties_go_to_the_row_added_first(name):
    assert mapped(swap, name, np.ones((3, D)), [9, 2, 5]).assign(QUERIES[:1], 3).tolist() == [[9, 2, 5]]


def test_reconstruct_by_id_follows_removal_and_reset(name):
    index = mapped(swap, name)
    np.testing.assert_array_equal(index.reconstruct(IDS[0]), ROWS[0])
    index.remove_ids(IDS[:1])
    with pytest.raises(RuntimeError, match=f"key {IDS[0]} not found"):
        index.reconstruct(IDS[0])
    np.testing.assert_array_equal(index.reconstruct(IDS[5]), ROWS[5])
    np.testing.assert_array_equal(index.reconstruct_batch(IDS[1:4]), ROWS[1:4])
    index.reset()
    index.add_sa_codes(ROWS[:9].view(np.uint8), np.arange(9))
    with pytest.raises(RuntimeError, match="not found"):
        index.reconstruct(IDS[5])
    assert_exact(index, ROWS[:9])
    np.testing.assert_array_equal(index.reconstruct_n(), ROWS[:9])
    given = np.empty((2, D), np.float32)
    assert index.reconstruct_n(3, 2, given) is given
    np.testing.assert_array_equal(given, ROWS[3:5])


def test_of_rows_with_one_id_the_last_is_reconstructed_as_in_faiss(name):
    ids = np.array([7, -1, 7, 3, 7, -1, 9])
    index, theirs = mapped(swap, name, ROWS[:7], ids), mapped(faiss, "IndexIDMap2", ROWS[:7], ids)
    for removed in ([], [3]):
        for each in (index, theirs):
            each.remove_ids(np.array(removed, np.int64))
        np.testing.assert_array_equal(index.reconstruct_batch([9, 7, -1, 7]), theirs.reconstruct_batch([9, 7, -1, 7]))


WAYS_INTO_CPP = {
    "faiss's clone": faiss.clone_index,
    "our clone": swap.clone_index,
    "a wrapper": faiss.IndexPreTransform,
    "an alias": faiss.downcast_index,
}


@pytest.mark.parametrize("way", WAYS_INTO_CPP.values(), ids=WAYS_INTO_CPP)
def test_cpp_never_sees_a_reverse_map_from_before_a_removal(way):
    index = mapped(swap, "IndexIDMap2")
    index.remove_ids(IDS[:1])
    seen = way(index)
    np.testing.assert_array_equal(seen.reconstruct(int(IDS[5])), ROWS[5])
    index.remove_ids(IDS[1:2])
    np.testing.assert_array_equal(seen.reconstruct(int(IDS[5])), ROWS[5])
    index.check_consistency()


def test_removals_rebuild_the_reverse_map_only_once_most_of_it_is_dead(monkeypatch):
    index, rebuilds, construct = mapped(swap, "IndexIDMap2"), [], faiss.IndexIDMap2.construct_rev_map
    monkeypatch.setattr(faiss.IndexIDMap2, "construct_rev_map", lambda self: rebuilds.append(construct(self)))
    for some in np.split(IDS[:1400], 14):
        index.remove_ids(some)
    assert not rebuilds
    index.remove_ids(IDS[1400:1600])
    assert len(rebuilds) == 1


def test_referenced_objects_holds_the_inner_index_as_in_faiss(name):
    inner = swap.IndexFlatL2(D)
    index = getattr(swap, name)(inner)
    assert index.referenced_objects == [inner]
    assert index.index is inner
    twin = copy.copy(index)
    assert twin.referenced_objects == [twin.index]


@pytest.mark.parametrize("module", [swap, faiss])
def test_merge_from_shifts_the_ids(name, module):
    index, other = mapped(swap, name), mapped(module, name, QUERIES, np.arange(4))
    index.merge_from(other, 10)
    assert_exact(index, np.vstack([ROWS, QUERIES]), ids=np.append(IDS, np.arange(10, 14)))
    assert other.ntotal == 0


def test_misuse_is_refused(name):
    index = mapped(swap, name)
    with pytest.raises(AssertionError, match=r"4 ids.*\(3,\)"):
        index.add_with_ids(QUERIES, [1, 2, 3])
    with pytest.raises(RuntimeError, match="add_with_ids"):
        index.add(QUERIES)
    with pytest.raises(RuntimeError, match="empty"):
        getattr(swap, name)(filled())
    assert_exact(index, ROWS, ids=IDS)

    index.index.add(QUERIES)
    for use in (lambda: index.search(QUERIES, 1), lambda: index.remove_ids([1]), lambda: pickle.dumps(index)):
        with pytest.raises(RuntimeError, match=r"3000 ids.*3004 rows"):
            use()


@hands_over
def test_ids_put_by_hand_over_a_full_index():
    index = swap.IndexIDMap2(swap.IndexFlatL2(D))
    index.index = filled(prepared=True)
    faiss.copy_array_to_vector(IDS, index.id_map)
    index.ntotal = len(ROWS)
    index.construct_rev_map()
    assert_exact(index, ROWS, ids=IDS)
    np.testing.assert_array_equal(index.reconstruct(IDS[3]), ROWS[3])


@hands_over
def test_changes_made_by_a_cpp_wrapper_around_it_are_seen(name):
    index = mapped(swap, name)
    index.prepare()
    wrapper = faiss.IndexPreTransform(index)
    wrapper.remove_ids(IDS[:4])
    wrapper.add_with_ids(QUERIES, IDS[:4])
    assert_exact(index, np.vstack([ROWS[4:], QUERIES]), ids=np.roll(IDS, -4))


@pytest.mark.parametrize("duplicate", [copy.copy, swap.clone_index, lambda index: pickle.loads(pickle.dumps(index))])
def test_copies(name, duplicate):
    index = mapped(swap, name)
    twin = duplicate(index)
    index.reset()
    assert type(twin) is type(index)
    assert_exact(twin, ROWS, ids=IDS)


def test_from_faiss_copies_and_the_inner_index_outlives_its_map(name):
    theirs = mapped(faiss, name)
    index = ai.from_faiss(theirs)
    assert type(index) is getattr(swap, name)
    assert theirs.ntotal == len(ROWS)
    theirs.reset()
    index.prepare()
    assert_exact(index, ROWS, ids=IDS)
    inner = index.index
    del index
    gc.collect()
    assert_exact(inner, ROWS)
    assert is_pruned(inner)


@pytest.mark.parametrize("description", ["HNSW8", "IDMap,SQ8", "L2norm,HNSW8", "IDMap,IDMap,Flat", PANORAMA])
def test_from_faiss_refuses_other_types(description):
    with pytest.raises(TypeError, match="only a flat index"):
        ai.from_faiss(faiss.index_factory(D, description))


def test_from_faiss_takes_the_three_settings_and_keeps_those_left_out(name):
    def settings(index):
        return index.ordering, index.rotation, index.auto_prepare

    theirs = mapped(faiss, name)
    assert settings(ai.from_faiss(theirs)) == ("adaptive", "auto", True)
    index = ai.from_faiss(theirs, ordering="variance", rotation=None, auto_prepare=False)
    assert settings(index) == settings(index.index) == ("variance", None, False)
    assert settings(ai.from_faiss(index, rotation="pca")) == ("variance", "pca", False)
    assert settings(index) == ("variance", None, False)
    with pytest.raises(ai.InputError, match="rotation"):
        ai.from_faiss(theirs, rotation="random")
