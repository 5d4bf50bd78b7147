import copy
import gc
import pickle

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests.flat.support import IDS, QUERIES, ROWS, D, assert_exact, assert_same, expected_search, filled, is_pruned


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


def test_reconstruct_by_id_follows_removal_and_reset():
    index = mapped(swap, "IndexIDMap2")
    index.remove_ids(IDS[:1])
    index.check_consistency()
    np.testing.assert_array_equal(index.reconstruct(IDS[5]), ROWS[5])
    np.testing.assert_array_equal(index.reconstruct_batch(IDS[1:4]), ROWS[1:4])
    index.reset()
    index.add_sa_codes(ROWS[:9].view(np.uint8), np.arange(9))
    with pytest.raises(RuntimeError, match="not found"):
        index.reconstruct(IDS[5])
    assert_exact(index, ROWS[:9])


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


def test_ids_put_by_hand_over_a_full_index():
    index = swap.IndexIDMap2(swap.IndexFlatL2(D))
    index.index = filled(prepared=True)
    faiss.copy_array_to_vector(IDS, index.id_map)
    index.ntotal = len(ROWS)
    index.construct_rev_map()
    assert_exact(index, ROWS, ids=IDS)
    np.testing.assert_array_equal(index.reconstruct(IDS[3]), ROWS[3])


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


@pytest.mark.parametrize("description", ["HNSW8", "IDMap,SQ8", "FlatL2Panorama2"])
def test_from_faiss_refuses_other_types(description):
    with pytest.raises(TypeError, match="only a flat index"):
        ai.from_faiss(faiss.index_factory(D, description))
