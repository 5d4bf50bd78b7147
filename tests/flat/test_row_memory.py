"""A large index keeps its rows in our own memory. That must never show, least of all to faiss's C++."""

import copy
import gc
import itertools
import mmap
import pickle
from types import SimpleNamespace

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat import row_memory
from tests.flat.support import (
    IDS,
    MAPPED,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    filled,
    forks,
    hands_over,
    interrupted_at,
    stored_rows,
    succeeds_in_a_fork,
    vectors,
    with_rows,
)

pytestmark = [
    pytest.mark.skipif(np.inf == row_memory.LEAST_SIZE, reason="needs Linux and faiss 1.11"),
    pytest.mark.usefixtures("one_thread"),
]
LARGE = vectors(50_000)


@pytest.fixture
def for_small_indexes(monkeypatch):
    monkeypatch.setattr("adaptive_index.flat.store.LEAST_SIZE", 100 * D * 4)


def held(form="Flat"):
    index, ids = with_rows(swap.index_factory(D, form))
    assert index._store._memory
    return index, ids


def test_rows_move_in_once_they_are_many_and_then_grow():
    index = filled(LARGE[:1000])
    assert not index._store._memory
    for start, stop in itertools.pairwise([1000, 45_000, 45_001, 50_000]):
        index.add(LARGE[start:stop])
        assert index._store._memory
        assert_exact(index, LARGE[:stop])
    np.testing.assert_array_equal(index.reconstruct_n(), LARGE)


@pytest.mark.parametrize(
    ("seconds_for_a_page", "has_dropped_one", "gives_up"),
    [(2e-4, False, False), (5e-3, False, True), (5e-3, True, False)],
)
def test_slow_huge_pages_are_waited_for_only_if_they_will_be_used_again(
    monkeypatch, seconds_for_a_page, has_dropped_one, gives_up
):
    monkeypatch.setattr(row_memory, "_memories", [])
    index = filled(LARGE)
    if has_dropped_one:
        filled(LARGE)
        gc.collect()
    advice, advise, rows = [], row_memory._advise, np.tile(LARGE, (3, 1))
    clock = SimpleNamespace(perf_counter=itertools.count(0, seconds_for_a_page).__next__)
    monkeypatch.setattr(row_memory, "time", clock)
    monkeypatch.setattr(row_memory, "_advise", lambda memory, what: (advice.append(what), advise(memory, what)))
    index.add(rows)
    index.add(rows)  # memory with two kinds of page must still grow
    assert (mmap.MADV_NOHUGEPAGE in advice) == gives_up
    assert advice[-1:] != [mmap.MADV_NOHUGEPAGE]
    np.testing.assert_array_equal(index.reconstruct_n(), np.vstack([LARGE, rows, rows]))


@pytest.mark.parametrize("form", ["IDMap2,Flat", "IDMap2,SQfp16"])
@pytest.mark.usefixtures("for_small_indexes")
def test_every_change(form):
    index, ids = held(form)
    rows = stored_rows(index)
    index.prepare()
    index.remove_ids(ids[::3])
    index.update_vectors(ids[1:2], rows[:1])
    rows[1], kept = rows[0], np.arange(len(ids)) % 3 > 0
    index.merge_from(held(form)[0], 10**6)
    assert index._store._memory
    assert_exact(index, np.vstack([rows[kept], stored_rows(held(form)[0])]), ids=np.r_[ids[kept], ids + 10**6])
    index.reset()
    index.add_with_ids(rows[:5], ids[:5])
    assert_exact(index, rows[:5], ids=ids[:5])


COPIES = {
    "copy": copy.copy,
    "pickle": lambda index: pickle.loads(pickle.dumps(index)),
    "our clone": swap.clone_index,
    "faiss's clone": faiss.clone_index,
    "faiss's bytes": lambda index: faiss.deserialize_index(faiss.serialize_index(index)),
}


@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat"])
@pytest.mark.parametrize("make", COPIES.values(), ids=COPIES)
@pytest.mark.usefixtures("for_small_indexes")
def test_a_copy_outlives_the_index_and_can_grow(make, form):
    index, _ = held(form)
    other = make(index)
    index.reset()
    del index
    gc.collect()
    other.add(ROWS[:1]) if form == "Flat" else other.add_with_ids(ROWS[:1], IDS[:1])
    np.testing.assert_array_equal(stored_rows(other), np.vstack([ROWS, ROWS[:1]]))


def added_through_shards(index):
    shards = faiss.IndexShards(D)
    shards.add_shard(index)
    shards.successive_ids = False
    shards.at(0).add(ROWS[:7])


GROWN_BY_FAISS = {
    "add_c": lambda index: index.add_c(7, faiss.swig_ptr(ROWS)),
    "the base class": lambda index: faiss.IndexFlat.add_c(index, 7, faiss.swig_ptr(ROWS)),
    "shards": added_through_shards,
    "a merge": lambda index: faiss.IndexFlat.merge_from(
        index, faiss.clone_index(with_rows(swap.index_factory(D, "Flat"), ROWS[:7])[0])
    ),
}


@hands_over
@pytest.mark.parametrize("grow", GROWN_BY_FAISS.values(), ids=GROWN_BY_FAISS)
@pytest.mark.usefixtures("for_small_indexes")
def test_faiss_may_resize_the_rows(grow):
    index, _ = held()
    grow(index)
    index.add(ROWS[:200])
    assert_exact(index, np.vstack([ROWS, ROWS[:7], ROWS[:200]]))


@hands_over
@pytest.mark.usefixtures("for_small_indexes")
def test_the_vector_of_codes_may_be_resized_and_the_rows_permuted():
    index, _ = held()
    index.codes.resize(10 * index.code_size)
    index.ntotal = 10
    assert_exact(index, ROWS[:10])
    index, _ = held()
    index.permute_entries(np.arange(len(ROWS))[::-1])
    assert_exact(index, ROWS[::-1])


@pytest.mark.usefixtures("for_small_indexes")
def test_a_mapped_index_moves_in_when_it_changes(tmp_path):
    ai.write_index(filled(), tmp_path / "index")
    index = ai.read_index(tmp_path / "index", MAPPED)
    index.add(ROWS[:3])
    (tmp_path / "index").write_bytes(b"")
    assert index._store._memory
    assert_exact(index, np.vstack([ROWS, ROWS[:3]]))


@forks
@pytest.mark.usefixtures("for_small_indexes")
def test_a_forked_child_changes_only_its_own_rows():
    index, _ = held()
    assert succeeds_in_a_fork(lambda: (index.remove_ids(np.arange(9)), assert_exact(index, ROWS[9:])))
    np.testing.assert_array_equal(index.reconstruct_n(), ROWS)


@pytest.mark.parametrize("first", [10, 1000])
@pytest.mark.parametrize("change", ["add", "remove"])
@pytest.mark.usefixtures("for_small_indexes")
def test_ctrl_c_leaves_a_change_done_or_undone(change, first):
    after = slice(2000) if change == "add" else slice(5, first)
    for step in itertools.count():
        index, _ = with_rows(swap.index_factory(D, "IDMap,Flat"), ROWS[:first])
        work = {
            "add": lambda index=index: index.add_with_ids(ROWS[first:2000], IDS[first:2000]),
            "remove": lambda index=index: index.remove_ids(IDS[:5]),
        }
        was_interrupted = interrupted_at(step, work[change], ["row_memory", "store"])
        now = slice(first) if index.ntotal == first else after
        assert_exact(index, ROWS[now], ids=IDS[now], queries=QUERIES[:1])
        index.add_with_ids(ROWS[:1], IDS[:1])
        np.testing.assert_array_equal(stored_rows(index), np.vstack([ROWS[now], ROWS[:1]]))
        if not was_interrupted:
            break
    assert step > 5
