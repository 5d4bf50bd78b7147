"""Rows of float16, bfloat16 and bytes: stored as faiss stores them, and searched exactly for the stored values."""

import copy
import inspect
import io
import pickle
import struct
import tracemalloc
from functools import partial

import faiss
import ml_dtypes
import numpy as np
import pytest
from faiss.contrib.factory_tools import reverse_index_factory

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat import inputs, swig
from tests import oracle
from tests.flat.support import (
    CAN_MAP,
    IDS,
    MAPPED,
    METRICS,
    NARROW,
    QUERIES,
    D,
    assert_exact,
    assert_same,
    expected_search,
    fitting,
    hands_over,
    innermost,
    is_pruned,
    stored_rows,
    with_rows,
)

pytestmark = pytest.mark.usefixtures("one_thread")
QT = faiss.ScalarQuantizer
QTYPES = {"float16": QT.QT_fp16, "bfloat16": QT.QT_bf16, "uint8": QT.QT_8bit_direct, "int8": QT.QT_8bit_direct_signed}
every_type = pytest.mark.parametrize("dtype", NARROW)
every_form = pytest.mark.parametrize("form", ["", "IDMap,", "IDMap2,Pad24,", "Pad24,IDMap2,", "Pad24,"])


def built(module, dtype, form="", metric="l2", rows=None):
    index = module.index_factory(D, form + NARROW[dtype], METRICS[metric])
    return with_rows(index, fitting(dtype) if rows is None else rows)


def assert_same_bytes(index, theirs):
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(theirs))


@every_type
@pytest.mark.parametrize("metric", METRICS)
def test_answers_are_exact_for_the_values_that_faiss_stores(dtype, metric):
    (index, _), (theirs, _) = (built(module, dtype, metric=metric) for module in (swap, faiss))
    rows, queries = theirs.reconstruct_n(), fitting(dtype, QUERIES)
    assert_same_bytes(index, theirs)
    np.testing.assert_array_equal(index.reconstruct_n(), rows, strict=True)
    radius, allowed = oracle.nearest(rows, queries, 20, metric)[0][0, -1], np.arange(len(rows)) % 3 == 0
    limits, scores, ids = oracle.within(rows, queries, radius, metric)
    params = swap.SearchParameters(sel=swap.IDSelectorBatch(np.flatnonzero(allowed)))
    for _ in ("plain", "prepared"):
        assert_exact(index, rows, metric, queries=queries)
        assert_exact(index, rows, metric, queries=queries[:1])
        assert_same(index.search(queries, 5, params=params), oracle.search(rows, queries, 5, metric, allowed))
        assert_same(index.range_search(queries, radius), (limits.astype(np.uint64), scores.astype(np.float32), ids))
        index.prepare()
    assert (index.explain(queries, 5).path == "pruned") == (metric != "linf")


@every_type
@every_form
def test_wrapped_rows_are_added_read_removed_and_merged_as_in_faiss(dtype, form):
    (index, ids), (theirs, _) = (built(module, dtype, form) for module in (swap, faiss))
    rows, queries = stored_rows(theirs), fitting(dtype, QUERIES)
    index.prepare()
    assert index.dtype == dtype
    assert_same_bytes(index, theirs)
    assert_same((index.reconstruct(ids[7]), index.reconstruct_batch(ids[[9, 2]])), (rows[7], rows[[9, 2]]))
    nearest = oracle.search(rows, queries, 2)[1]
    assert_same(index.search_and_reconstruct(queries, 2)[1:], (ids[nearest], rows[nearest]))

    assert index.remove_ids(ids[-9:]) == 9
    assert_exact(index, rows[:-9], ids=ids[:-9], queries=queries)
    index.add_sa_codes(innermost(index).sa_encode(rows[-9:-6]), ids[-9:-6])
    for module, part in ((swap, slice(-6, -3)), (faiss, slice(-3, None))):
        other, _ = with_rows(module.index_factory(D, form + NARROW[dtype]), rows[part], ids[part])
        index.merge_from(other)
        assert other.ntotal == 0
    assert_same_bytes(index, theirs)
    assert index.explain(queries, 5).path == "pruned"
    index.reset()
    assert_exact(index, rows[:0])


@pytest.mark.parametrize("form", ["L2norm,", "IDMap,RR16,L2norm,"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rows_are_rounded_after_the_transforms(dtype, form):
    assert_same_bytes(*(built(module, dtype, form)[0] for module in (swap, faiss)))
    large, _ = built(swap, dtype, form, rows=np.full((2, D), 1e6))
    assert large.ntotal == 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_halfway_case_is_rounded_as_faiss_rounds_it(dtype, monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 100_000)
    values = (np.arange(2**20, dtype=np.uint32) << 12).view(np.float32)
    values = values[np.abs(values) < {"float16": 65520, "bfloat16": 3.39e38}[dtype]]
    rows = np.insert(np.resize(values, (len(values) // (D - 1) + 1, D - 1)), 0, 1, axis=1)  # no row is wiped out
    assert_same_bytes(*(built(module, dtype, rows=rows)[0] for module in (swap, faiss)))


HELD = {
    "float16": [65519, -65519, 1e-10, np.inf, -np.inf, np.nan],
    "bfloat16": [3.39e38, -3.39e38, 1e-42, np.inf, -np.inf, np.nan],
    "uint8": [0, 255, 255.9, 0.5, 2.7],
    "int8": [-128, 127, 127.9, -0.5, -1.5],
}
NOT_HELD = {
    "float16": [65520, -65520],
    "bfloat16": [3.4e38, -3.4e38],
    "uint8": [256, -1, -0.5, 512, 2**32, np.inf, np.nan],
    "int8": [128, -129, -128.5, 127.999995, 256, -np.inf, np.nan],
}


@every_type
def test_values_at_the_edge_of_a_type_are_stored_as_in_faiss(dtype):
    rows = np.repeat(np.float32(HELD[dtype])[:, None], D, axis=1)
    rows[:, -1] = 1  # no row is wiped out
    (index, _), (theirs, _) = (built(module, dtype, rows=rows) for module in (swap, faiss))
    assert_same_bytes(index, theirs)
    assert_exact(index, theirs.reconstruct_n(), k=len(rows))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_nan_stays_a_nan(dtype):
    nans = np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7FC00000]).view(np.float32)
    assert np.isnan(built(swap, dtype, rows=np.resize(nans, (1, D)))[0].reconstruct(0)).all()


@pytest.mark.filterwarnings("error")
@every_type
@pytest.mark.parametrize("form", ["", "IDMap2,", "Pad24,"])
def test_a_value_that_the_type_cannot_hold_is_refused_by_row_and_nothing_is_added(dtype, form, monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 4 * D)
    index, _ = built(swap, dtype, form, rows=fitting(dtype)[:3])
    before = copy.copy(index)
    for value in NOT_HELD[dtype] + [1e300] * (form != "Pad24,"):  # a transform takes float32
        rows = np.zeros((12, D))
        rows[[9, 11], 5] = value
        with pytest.raises(ai.InputError, match=f"row 9 of .* in column 5, but {dtype} holds only"):
            with_rows(index, rows)
        assert_same_bytes(index, before)


TOO_SMALL = {"float32": 1e-60, "float16": -1e-10, "bfloat16": 1e-42, "uint8": 0.99, "int8": -0.99}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", TOO_SMALL)
@pytest.mark.parametrize("form", ["", "IDMap2,", "Pad24,"])
@pytest.mark.parametrize("column", [0, 1, 8, D - 1])
def test_a_row_that_would_be_wiped_out_is_refused_on_every_way_in(dtype, form, column, monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 4 * D)
    rows = np.zeros((12, D))
    rows[9, column], rows[9, column - 1] = TOO_SMALL[dtype], 1
    index, ids = with_rows(swap.index_factory(D, form + NARROW.get(dtype, "Flat")), rows)
    before = copy.copy(index)
    rows[9, column - 1] = 0
    for way_in in (partial(with_rows, index), partial(index.update_vectors, ids), index.sa_encode):
        for given in (rows, rows.tolist(), rows.astype(object)):
            with pytest.raises(ai.InputError, match=r"row 9 of .* would be wiped out"):
                way_in(given)
    assert_same_bytes(index, before)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_bytes_refuse_rows_of_unit_length(dtype):
    with pytest.raises(ai.InputError, match="row 0 of the transformed x would be wiped out"):
        built(swap, dtype, "L2norm,", rows=np.abs(QUERIES))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("form", "value", "message"),
    [(form, -1e39, "float32 holds only") for form in ("Flat", "IDMap,Flat", "L2norm,Flat")]
    + [("L2norm,Flat", 1e30, "wiped out")],
)
def test_a_row_that_is_too_large_for_float32_is_refused(form, value, message):
    index, rows = swap.index_factory(D, form), np.ones((3, D))
    rows[2, 5] = value
    with pytest.raises(ai.InputError, match=f"row 2 of x .*{message}"):
        with_rows(index, rows)
    assert index.ntotal == innermost(index).ntotal == 0


def test_bytes_round_down():
    index = swap.index_factory(4, "SQ8_direct_signed")
    index.add([[-1.5, -0.5, 0.5, 1.9]])
    assert index.reconstruct(0).tolist() == [-2, -1, 0, 1]


@every_type
@pytest.mark.parametrize("form", ["", "Pad32,"])
def test_codes_are_faisss(dtype, form):
    (index, _), (theirs, _) = (built(module, dtype, form) for module in (swap, faiss))
    rows = fitting(dtype, QUERIES)
    codes = theirs.sa_encode(rows)
    assert_same((index.sa_encode(rows), index.sa_decode(codes)), (codes, theirs.sa_decode(codes)))


@every_type
@pytest.mark.parametrize("given", ["f2", ml_dtypes.bfloat16, "u1", "i1", ">f2", "f8", "i8", object], ids=str)
def test_rows_of_any_type_and_order_are_stored_alike(dtype, given):
    whole = np.random.default_rng(0).integers(0, 128, (9, D))
    expected, _ = built(faiss, dtype, rows=whole)
    for rows in (whole.astype(given), np.asfortranarray(whole.astype(given)), whole.tolist()):
        assert_same_bytes(built(swap, dtype, rows=rows)[0], expected)


@pytest.mark.parametrize(("given", "copies"), [("f2", 0), ("u1", 1), ("f8", 1)])
@pytest.mark.parametrize("form", ["", "IDMap,"])
def test_adding_makes_no_float32_copy(given, copies, form, monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 10_000)
    rows, index = np.ones((2000, 500), given), swap.index_factory(500, form + "SQfp16")
    tracemalloc.start()
    try:
        index.add_with_ids(rows, IDS[:2000]) if form else index.add(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert index.ntotal == 2000
    assert peak < (copies + 0.2) * 2 * rows.size


def test_bad_calls_are_refused_as_for_float32():
    flat, mapped, padded = (swap.index_factory(D, form + "SQfp16") for form in ("", "IDMap,", "Pad24,"))
    for index, call, kind, message in [
        (flat, lambda: flat.add(QUERIES[0]), ai.InputError, "reshape"),
        (flat, lambda: flat.add(QUERIES[:, 1:]), ai.InputError, "23 columns"),
        (flat, lambda: flat.add(np.full((1, D), "cat")), ai.InputError, "cat"),
        (flat, lambda: flat.add(QUERIES + 1j), ai.InputError, "complex"),
        (mapped, lambda: mapped.add(QUERIES), RuntimeError, "add_with_ids"),
        (mapped, lambda: mapped.add_with_ids(QUERIES, [1]), ai.InputError, "4 ids"),
        (mapped, lambda: mapped.add_sa_codes(QUERIES.view(np.uint8), IDS[:4]), ai.InputError, r"\(n, 48\)"),
        (padded, lambda: padded.add_with_ids(QUERIES, IDS[:4]), RuntimeError, "IndexIDMap"),
    ]:
        with pytest.raises(kind, match=message):
            call()
        assert index.ntotal == innermost(index).ntotal == 0


@pytest.mark.parametrize("other", ["SQbf16", "Flat", "SQ8"])
def test_rows_of_another_type_are_not_merged(other):
    index, (source, _) = swap.index_factory(D, "SQfp16"), with_rows(faiss.index_factory(D, other))
    with pytest.raises(RuntimeError, match="cannot merge"):
        index.merge_from(source)
    assert (index.ntotal, source.ntotal) == (0, 3000)


@every_type
def test_permuting_moves_whole_rows(dtype):
    index, _ = built(swap, dtype)
    rows = index.reconstruct_n()
    index.permute_entries(np.arange(len(rows))[::-1])
    assert_exact(index, rows[::-1])


@every_type
@pytest.mark.parametrize("form", ["", "IDMap2,Pad24,"])
def test_files_go_both_ways_and_keep_the_layout_read_or_mapped(dtype, form, tmp_path):
    (index, ids), (theirs, _) = (built(module, dtype, form) for module in (swap, faiss))
    rows, queries, path = stored_rows(theirs), fitting(dtype, QUERIES), tmp_path / "index"
    index.prepare()
    ai.write_index(index, path)
    assert_same_bytes(faiss.read_index(str(path)), theirs)
    for flags in (0, MAPPED):
        loaded = ai.read_index(path, flags)
        assert swig.is_mapped(loaded._store.flat.codes) == (CAN_MAP and flags != 0)
        assert (loaded.dtype, loaded.explain(queries, 5).path) == (dtype, "pruned")
        assert_exact(loaded, rows, ids=ids, queries=queries)
        loaded.remove_ids(ids[-1:])
        assert_exact(loaded, rows[:-1], ids=ids[:-1], queries=queries)
    copies = [swap.deserialize_index(faiss.serialize_index(theirs)), ai.from_faiss(theirs), swap.clone_index(theirs)]
    for each in (*copies, pickle.loads(pickle.dumps(index)), copy.deepcopy(index)):
        assert type(each) is type(index)
        assert_exact(each, rows, ids=ids, queries=queries)


@pytest.mark.parametrize("flags", [0, MAPPED])
def test_the_same_bytes_under_another_type_never_meet_the_layout(tmp_path, flags):
    index, _ = built(swap, "uint8")
    index.prepare()
    ai.write_index(index, tmp_path / "index")
    with (tmp_path / "index").open("r+b") as file:
        file.seek(37)
        file.write(struct.pack("<i", QT.QT_8bit_direct_signed))
    with pytest.raises(ai.IndexFileError, match="is damaged"):
        ai.read_index(tmp_path / "index", flags)


@pytest.mark.parametrize("offset", [49, 57, 65, 73], ids=["d", "row size", "trained values", "codes"])
def test_a_quantizer_that_lies_about_a_size_never_reaches_faiss(offset, monkeypatch):
    content = bytearray(faiss.serialize_index(built(faiss, "float16", rows=QUERIES)[0]))
    struct.pack_into("<Q", content, offset, 2**34)
    monkeypatch.delattr(swig.real, "read_index")
    with pytest.raises(ai.IndexFileError, match="is damaged"):
        ai.read_index(io.BytesIO(content))


@every_type
def test_adaptive_flat_index_takes_the_type_by_name_or_as_numpys(dtype):
    for spelling in (dtype, np.dtype(dtype), np.dtype(dtype).type):
        index = ai.AdaptiveFlatIndex(D, ai.METRIC_INNER_PRODUCT, "variance", None, False, dtype=spelling)
        index.add(fitting(dtype))
        for each in (index, pickle.loads(pickle.dumps(index))):
            assert (each.dtype, each.ordering, each.rotation, each.auto_prepare) == (dtype, "variance", None, False)
            assert isinstance(each, ai.AdaptiveFlatIndex)
            assert isinstance(each, faiss.IndexScalarQuantizer)
            assert not isinstance(each, faiss.IndexFlat)
            assert_same_bytes(each, built(faiss, dtype, metric="ip")[0])
    assert_same_bytes(swap.IndexScalarQuantizer(np.int64(D), QTYPES[dtype]), faiss.index_factory(D, NARROW[dtype]))


def test_other_types_are_refused_and_float32_is_the_default():
    class Mine(ai.AdaptiveFlatIndex):
        pass

    assert ai.AdaptiveFlatIndex(D).dtype == Mine(D, dtype=np.float32).dtype == "float32"
    assert not isinstance(ai.AdaptiveFlatIndex(D), Mine)
    for wrong in ("float64", "fp16", None, 3):
        with pytest.raises(ai.InputError, match="dtype must be one of float32, float16"):
            ai.AdaptiveFlatIndex(D, dtype=wrong)
    with pytest.raises(ai.InputError, match="IndexScalarQuantizer"):
        Mine(D, dtype="float16")


class Labelled(swap.IndexScalarQuantizer):
    def label(self):
        return "mine"


@pytest.mark.parametrize("qtype", [QT.QT_fp16, QT.QT_8bit])
def test_a_trained_kind_stays_faisss_and_a_subclass_may_be_of_either(qtype):
    theirs, _ = with_rows(faiss.IndexScalarQuantizer(D, qtype))
    plain, labelled = (with_rows(kind(D, qtype))[0] for kind in (swap.IndexScalarQuantizer, Labelled))
    assert (type(plain) is faiss.IndexScalarQuantizer) == (qtype == QT.QT_8bit)
    for index in (plain, labelled, pickle.loads(pickle.dumps(labelled))):
        assert isinstance(index, ai.AdaptiveFlatIndex) == (qtype == QT.QT_fp16)
        assert index is plain or index.label() == "mine"
        assert_same_bytes(index, theirs)
        np.testing.assert_array_equal(index.search(QUERIES, 1)[1], theirs.search(QUERIES, 1)[1])


def test_looking_at_the_quantizer_keeps_the_fast_path():
    index, _ = built(swap, "float16")
    index.prepare()
    for _, member in (*inspect.getmembers(index), *inspect.getmembers(index.sq)):
        repr(member)
    index.sq.rangestat = QT.RS_meanstd
    assert (index.sq.qtype, index.sq.code_size, index.code_size) == (QT.QT_fp16, 2 * D, 2 * D)
    np.testing.assert_array_equal(
        index.sq.decode(index.sq.compute_codes(QUERIES)), index.sa_decode(index.sa_encode(QUERIES))
    )
    assert is_pruned(index)
    assert reverse_index_factory(index) == reverse_index_factory(built(faiss, "float16")[0])


@hands_over
def test_a_quantizer_that_is_changed_by_hand_gives_no_stale_answer():
    index, _ = built(swap, "uint8")
    index.prepare()
    rows = index.reconstruct_n()
    index.sq.qtype = QT.QT_8bit_direct_signed
    index.sq.set_derived_sizes()
    assert_exact(index, rows - 128)
    index.sq.qtype = QT.QT_8bit
    for call in (lambda: index.search(QUERIES, 1), lambda: pickle.dumps(index)):
        with pytest.raises(RuntimeError, match="needs training"):
            call()


@hands_over
def test_rows_that_cpp_adds_are_seen():
    index, rows = swap.index_factory(D, "SQfp16"), fitting("float16")
    faiss.IndexIDMap(index).add_with_ids(rows, IDS)
    assert_same(index.search(QUERIES, 5), expected_search(index.reconstruct_n(), QUERIES, 5))
    assert index.ntotal == len(rows)
