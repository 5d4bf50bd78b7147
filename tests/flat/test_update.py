"""`update_vectors` leaves the index that adding the new rows in the first place would have made."""

import itertools

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.flat.support import (
    MAPPED,
    METRICS,
    NARROW,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    filled,
    fitting,
    hands_over,
    interrupted_at,
    is_pruned,
    stored_rows,
    with_rows,
)

pytestmark = pytest.mark.usefixtures("one_thread", "through_the_engine")

# The queries' nearest rows move far away, and others move onto the queries, so any stale bound would show.
POSITIONS = np.append(oracle.search(ROWS, QUERIES, 1)[1].ravel(), [2999, 0, 1500, 7])
NEW = np.vstack([ROWS[:4] * 50, QUERIES])
UPDATED = ROWS.copy()
UPDATED[POSITIONS] = NEW


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("dtype", ["float32", *NARROW])
@pytest.mark.parametrize("form", ["", "IDMap,", "IDMap2,Pad24,", "Pad24,IDMap2,"])
def test_every_form_and_stored_type(form, dtype, prepared):
    description = form + NARROW.get(dtype, "Flat")
    index, ids = with_rows(swap.index_factory(D, description), fitting(dtype))
    expected, _ = with_rows(faiss.index_factory(D, description), fitting(dtype, UPDATED))
    if prepared:
        index.prepare()
    index.update_vectors(ids[POSITIONS], fitting(dtype, NEW))
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(expected))
    assert_exact(index, stored_rows(expected), ids=ids, queries=fitting(dtype, NEW))
    np.testing.assert_array_equal(index.reconstruct(ids[7]), stored_rows(expected)[7])


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("form", ["Flat", "IDMap,SQfp16"])
def test_the_index_goes_on_pruning(form, metric, tmp_path):
    index, ids = with_rows(ai.from_faiss(faiss.index_factory(D, form, METRICS[metric]), auto_prepare=False))
    index.prepare()
    index.update_vectors(ids[POSITIONS], NEW)
    ai.write_index(index, tmp_path / "index")
    for each in (index, ai.read_index(tmp_path / "index"), ai.read_index(tmp_path / "index", MAPPED)):
        assert_exact(each, UPDATED.astype(index.dtype), metric, ids)
        assert each.is_prepared
        assert is_pruned(each)


def test_new_vectors_pass_through_the_transforms():
    index, ids = with_rows(swap.index_factory(D, "IDMap,L2norm,Flat"))
    index.update_vectors(ids[POSITIONS].tolist(), NEW.tolist())
    np.testing.assert_array_equal(stored_rows(index), faiss.NormalizationTransform(D).apply(UPDATED))


@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat"])
def test_the_last_vector_of_a_repeated_id_counts(form):
    index, ids = with_rows(swap.index_factory(D, form), ROWS[:3])
    index.update_vectors(ids[[2, 0, 2, 2]], QUERIES)
    index.update_vectors([], QUERIES[:0])
    np.testing.assert_array_equal(stored_rows(index), [QUERIES[1], ROWS[1], QUERIES[3]])


@pytest.mark.parametrize("form", ["SQfp16", "IDMap,SQfp16", "IDMap2,Pad24,SQfp16"])
def test_a_failed_call_changes_nothing(form):
    index, ids = with_rows(swap.index_factory(D, form))
    index.prepare()
    before, too_large = faiss.serialize_index(index), QUERIES[:2] * [[1], [1e9]]
    for keys, rows, kind, message in [
        ([ids[0], 10**6], QUERIES[:2], RuntimeError, "1000000"),
        ([ids[0], -1], QUERIES[:2], RuntimeError, "-1"),
        (ids[:3], QUERIES[:2], ai.InputError, "2 ids"),
        ([False, True], QUERIES[:2], ai.InputError, "booleans"),
        (ids[:2], QUERIES[:2, 1:], ai.InputError, "23 columns"),
        (ids[:2], too_large, ai.InputError, "row 1 of"),
    ]:
        with pytest.raises(kind, match=message):
            index.update_vectors(keys, rows)
    np.testing.assert_array_equal(faiss.serialize_index(index), before)
    assert is_pruned(index)


def test_an_id_that_several_rows_share_is_refused():
    index, ids = with_rows(swap.index_factory(D, "IDMap,Flat"), ROWS[:3], np.array([5, 6, 5]))
    with pytest.raises(RuntimeError, match="several rows have the id 5"):
        index.update_vectors([6, 5], QUERIES[:2])
    assert_exact(index, ROWS[:3], ids=ids)


def test_a_mapped_index_is_copied_and_its_file_left_alone(tmp_path):
    ai.write_index(filled(prepared=True), tmp_path / "index")
    index = ai.read_index(tmp_path / "index", MAPPED)
    index.update_vectors(POSITIONS, NEW)
    assert_exact(index, UPDATED)
    assert_exact(ai.read_index(tmp_path / "index"), ROWS)


@hands_over
def test_faisss_own_distances_see_the_new_rows():
    index = swap.IndexFlatL2(D)
    index.add(ROWS)
    index.sync_l2norms()
    index.update_vectors([0], QUERIES[:1])
    computer = index.get_distance_computer()
    computer.set_query(faiss.swig_ptr(QUERIES))
    assert computer(0) == pytest.approx(0, abs=1e-3)


def test_ctrl_c_anywhere_leaves_the_old_rows_or_the_new():
    index = filled(auto_prepare=False)
    for step in itertools.count():
        index.prepare()
        was_interrupted = interrupted_at(step, lambda: index.update_vectors(POSITIONS, NEW), ["store.py", "swig.py"])
        is_updated = index.reconstruct(0)[0] != ROWS[0, 0]
        assert_exact(index, UPDATED if is_updated else ROWS)
        if not was_interrupted:
            break
        if is_updated:
            index.update_vectors(POSITIONS, ROWS[POSITIONS])
    assert is_updated
    assert step > 5
