"""Losing the fast path is rare, and never silent."""

import inspect
import pydoc

import faiss
import numpy as np
import pytest
from faiss.contrib.inspect_tools import get_flat_data

from adaptive_index import faiss as swap
from tests.flat.support import QUERIES, ROWS, D, assert_exact, filled, is_pruned, run_python, with_rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("form", ["Flat", "IDMap,Flat", "IDMap2,L2norm,Flat"])
def test_looking_at_an_index_keeps_the_fast_path(form):
    index, ids = with_rows(swap.index_factory(D, form))
    index.prepare()
    layer = index
    while True:
        assert swap.downcast_index(layer) is layer
        for _, member in inspect.getmembers(layer):  # as a debugger does
            repr(member)
        pydoc.render_doc(layer)
        if hasattr(layer, "id_map"):
            np.testing.assert_array_equal(faiss.vector_to_array(layer.id_map), ids)
            assert (layer.id_map.size(), layer.id_map.at(1)) == (len(ids), ids[1])
            assert not layer._is_exposed()
        if not hasattr(layer, "index"):
            break
        layer = layer.index
    inspect.getmembers(layer.codes)
    assert layer.codes.size() == ROWS.nbytes
    np.testing.assert_array_equal(get_flat_data(layer), layer.reconstruct_n())
    index.search(QUERIES, 1)
    assert is_pruned(index)


@pytest.mark.parametrize("form", ["Flat", "SQfp16", "IDMap2,Flat", "L2norm,Flat"])
def test_an_inherited_method_that_faiss_refuses_keeps_the_fast_path(form):
    index, _ = with_rows(swap.index_factory(D, form))
    index.prepare()
    arrays = QUERIES, np.zeros(4, np.int64), np.zeros(4, np.float32)
    x, ids, distances = map(faiss.swig_ptr, arrays)
    int8 = 3
    calls = {
        "search_subset": (1, x, 4, ids, 1, distances, ids),
        "search_ex": (1, x, int8, 1, distances, ids),
        "add_ex": (1, x, int8),
        "add_with_ids_ex": (1, x, int8, ids),
        "train_ex": (1, x, int8),
        "add_dataset": (None,),
        "train_dataset": (None,),
        "search1": (x, None),
    }
    for name in calls.keys() & dir(faiss.Index):
        with pytest.raises((RuntimeError, TypeError)):
            getattr(index, name)(*calls[name])
        assert is_pruned(index), name


def test_only_a_distance_computer_that_faiss_makes_is_a_hand_over():
    index, _ = with_rows(swap.index_factory(D, "IDMap,Flat", faiss.METRIC_INNER_PRODUCT))
    index.prepare()
    with pytest.raises(RuntimeError, match="not implemented"):
        index.get_distance_computer()
    assert is_pruned(index)
    computer = index.index.get_distance_computer()
    assert computer.symmetric_dis(0, 1) == pytest.approx(ROWS[0] @ ROWS[1])
    assert "get_distance_computer" in index.explain(QUERIES, 1).reason


@pytest.mark.skipif(not hasattr(faiss.Index, "add_ex"), reason="this faiss lacks the method")
def test_rows_added_through_a_raw_pointer_are_found():
    index = filled(prepared=True)
    index.add_ex(len(QUERIES), faiss.swig_ptr(QUERIES), faiss.Float32)
    assert_exact(index, np.vstack([ROWS, QUERIES]))
    assert is_pruned(index)


def test_the_swap_downcasts_faisss_own_indexes_as_faiss_does():
    ivf = swap.index_factory(D, "IVF4,Flat")
    assert type(swap.downcast_index(ivf.quantizer)) is type(faiss.downcast_index(ivf.quantizer))


SEARCHES = {
    "search": lambda index: index.search(QUERIES, 1),
    "assign": lambda index: index.assign(QUERIES, 1),
    "range_search": lambda index: index.range_search(QUERIES, 1),
    "search_and_reconstruct": lambda index: index.search_and_reconstruct(QUERIES, 1),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
@pytest.mark.parametrize("prepared_first", [False, True])
def test_the_first_search_that_would_have_been_pruned_warns_once_with_cause_and_remedy(search, prepared_first):
    index = filled(prepared=prepared_first)
    faiss.IndexShards(D).add_shard(index)
    if not prepared_first:
        search(index)
        index.prepare()
    with pytest.warns(UserWarning, match=r"add_shard.*from_faiss") as caught:
        search(index)
    assert [warning.filename for warning in caught] == [__file__]
    search(index)


def test_searches_that_would_have_repaid_preparing_warn():
    index = filled()
    index.get_xb()
    index.search(QUERIES, 1)
    with pytest.warns(UserWarning, match="get_xb"):
        index.search(ROWS, 1)


@pytest.mark.parametrize(
    "make",
    [lambda: filled(ROWS[:100]), lambda: filled(auto_prepare=False), lambda: filled(metric="linf", prepared=True)],
    ids=["small", "never prepared", "another metric"],
)
def test_an_index_that_would_not_have_been_pruned_does_not_warn(make):
    index = make()
    faiss.downcast_index(index)
    assert index.search(ROWS, 1)[1][0, 0] == 0


def test_a_quantizer_that_only_cpp_searches_does_not_warn():
    quantizer = filled(prepared=True)
    ivf = faiss.IndexIVFFlat(quantizer, D, len(ROWS))
    ivf.add(ROWS)
    assert ivf.search(ROWS, 1)[1][0, 0] == 0
    assert "handed over" in quantizer.explain(QUERIES, 1).reason


def test_names_that_a_faiss_release_has_dropped_cost_only_speed():
    code = """
        import sys, faiss, numpy as np
        generated, xor = sys.modules[faiss.Index.__module__], faiss.IDSelectorXOr
        for name in "extract_index_ivf ParameterSpace IDSelectorXOr range_search_L2sqr Float32 Float16".split():
            for module in (faiss, generated):
                vars(module).pop(name, None)
        import adaptive_index as ai
        index = ai.AdaptiveFlatIndex(1)
        index.add([[0], [1], [2]])
        for selector in (faiss.IDSelectorBatch([1]), xor(faiss.IDSelectorAll(), faiss.IDSelectorRange(0, 2))):
            print(index.search([[0]], 1, params=faiss.SearchParameters(sel=selector))[1].item())
    """
    assert run_python(code).split() == ["1", "2"]
