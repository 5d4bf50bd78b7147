import copy
import io
import pickle
import struct

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat import file_format, swig
from tests import oracle
from tests.flat.support import (
    CAN_MAP,
    IDS,
    MAPPED,
    METRICS,
    QUERIES,
    ROWS,
    D,
    assert_same,
    expected_search,
    filled,
    is_pruned,
    stored_rows,
    with_rows,
)

pytestmark = pytest.mark.usefixtures("one_thread", "through_the_engine")
FORMS = ["L2norm,Flat", "IDMap,L2norm,Flat", "L2norm,IDMap,Flat", "IDMap2,PCA16,L2norm,Flat", "RR24,IDMap2,Flat"]
every_form = pytest.mark.parametrize("form", FORMS)


def through_transforms(index, vectors):
    while hasattr(index, "index"):
        for position in range(index.chain.size() if hasattr(index, "chain") else 0):
            vectors = index.chain.at(position).apply(vectors)
        index = swap.downcast_index(index.index)
    return vectors


def assert_exact_after_transforms(index, ids, metric="l2"):
    assert index.ntotal == len(ids)
    expected = expected_search(stored_rows(index), through_transforms(index, QUERIES), 5, metric, ids=ids)
    assert_same(index.search(QUERIES, 5), expected)


@every_form
@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_faiss_transforms_and_we_search(form, metric):
    (index, ids), (theirs, _) = (with_rows(module.index_factory(D, form, METRICS[metric])) for module in (swap, faiss))
    index.prepare()
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(theirs))
    assert_exact_after_transforms(index, ids, metric)
    assert is_pruned(index)

    rows, queries, allowed = stored_rows(theirs), through_transforms(theirs, QUERIES), ids % 2 == 0
    params = swap.SearchParameters(sel=swap.IDSelectorBatch(ids[allowed]))
    assert_same(index.search(QUERIES, 5, params=params), expected_search(rows, queries, 5, metric, allowed, ids))
    radius = oracle.nearest(rows, queries, 9, metric)[0][0, -1]
    np.testing.assert_array_equal(
        index.range_search(QUERIES, radius)[2], ids[oracle.within(rows, queries, radius, metric)[2]]
    )

    assert index.remove_ids(ids[:10]) == theirs.remove_ids(ids[:10]) == 10
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(theirs))
    assert_exact_after_transforms(index, ids[10:] if "IDMap" in form else ids[:-10], metric)
    assert is_pruned(index)
    index.reset()
    assert index.ntotal == 0
    assert_exact_after_transforms(*with_rows(index, QUERIES), metric)


def test_cosine_is_cosine():
    index = swap.IndexPreTransform(swap.NormalizationTransform(D), swap.IndexFlatIP(D))
    index.add(ROWS)
    index.prepare()
    rows, queries = (x / np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True) for x in (ROWS, QUERIES))
    for found, expected in zip(index.search(QUERIES, 5), oracle.search(rows, queries, 5, "ip"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert is_pruned(index)


def test_built_by_hand_in_steps():
    inner, pca = swap.IndexFlatL2(8), swap.PCAMatrix(D, 8)
    transformed = swap.IndexPreTransform(inner)
    transformed.prepend_transform(pca)
    index = swap.IndexIDMap2(swap.IndexPreTransform(swap.NormalizationTransform(D), transformed))
    assert (index.d, transformed.index, transformed.referenced_objects) == (D, inner, [inner, pca])
    for use in (lambda: index.search(QUERIES, 1), lambda: index.add_with_ids(QUERIES, IDS[:4])):
        with pytest.raises(RuntimeError, match="is_trained"):
            use()
    with_rows(index)[0].prepare()
    assert_exact_after_transforms(index, IDS)
    assert is_pruned(index)
    with pytest.raises(ai.InputError, match=f"8 columns, but the index has d = {D}"):
        index.search(QUERIES[:, :8], 1)


def test_an_index_that_has_rows_goes_on_pruning_when_it_is_wrapped():
    index = swap.IndexPreTransform(filled(prepared=True))
    index.prepend_transform(swap.NormalizationTransform(D))
    assert_exact_after_transforms(index, np.arange(len(ROWS)))
    assert is_pruned(index)
    assert is_pruned(index.index)


def saved(index):
    file = io.BytesIO()
    ai.write_index(index, file)
    return io.BytesIO(file.getvalue())


COPIES = {
    "from_faiss": ai.from_faiss,
    "clone_index": swap.clone_index,
    "file": lambda index: ai.read_index(saved(index)),
    "faiss's bytes": lambda index: swap.deserialize_index(faiss.serialize_index(index)),
    "pickle": lambda index: pickle.loads(pickle.dumps(ai.from_faiss(index))),
    "deepcopy": lambda index: copy.deepcopy(ai.from_faiss(index)),
}


@every_form
@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_every_way_in_gives_an_independent_index_of_ours(form, duplicate):
    theirs, ids = with_rows(faiss.index_factory(D, form))
    index, content = duplicate(theirs), faiss.serialize_index(theirs)
    theirs.reset()
    del theirs
    index.prepare()
    assert is_pruned(index)
    assert_exact_after_transforms(index, ids)
    np.testing.assert_array_equal(faiss.serialize_index(index), content)


@every_form
def test_a_mapped_file_keeps_its_settings_and_can_be_changed(form, tmp_path):
    theirs, ids = with_rows(faiss.index_factory(D, form))
    ai.write_index(ai.from_faiss(theirs, ordering="variance"), tmp_path / "index")
    assert faiss.read_index(str(tmp_path / "index")).ntotal == len(ROWS)
    index = ai.read_index(tmp_path / "index", MAPPED, prepare=True)
    assert (index.ordering, is_pruned(index), swig.is_mapped(index._store.flat.codes)) == ("variance", True, CAN_MAP)
    index.remove_ids(ids[-1:])
    assert_exact_after_transforms(index, ids[:-1])


def each_transform():
    kinds = [faiss.PCAMatrix(D, 8, -0.5, True), faiss.RandomRotationMatrix(D, 8), faiss.ITQMatrix(D)]
    kinds += [faiss.ITQTransform(D, 8, True), faiss.RemapDimensionsTransform(D, 30), faiss.CenteringTransform(D)]
    kinds += [faiss.NormalizationTransform(D)]
    kinds += [faiss.HadamardRotation(D)] if hasattr(faiss, "HadamardRotation") else []
    linear = faiss.LinearTransform(D, D)
    faiss.copy_array_to_vector(np.eye(D, dtype=np.float32).ravel(), linear.A)
    linear.is_trained = True
    return [*kinds, linear]


@pytest.mark.parametrize("known", [True, False], ids=["known", "of another faiss release"])
def test_a_file_with_each_kind_of_transform_is_checked(known, monkeypatch):
    monkeypatch.delattr(swig.real, "read_VectorTransform") if known else monkeypatch.setattr(
        file_format, "TRANSFORM_FIELDS", {}
    )
    for transform in each_transform():
        index, ids = with_rows(swap.IndexPreTransform(transform, swap.IndexFlatL2(transform.d_out)), ROWS[:20])
        content = saved(index).getvalue()
        assert_same(ai.read_index(io.BytesIO(content)).search(QUERIES, 3), index.search(QUERIES, 3))
        assert_exact_after_transforms(index, ids)
        with pytest.raises(ai.IndexFileError, match="checksum"):
            ai.read_index(io.BytesIO(content[:-200] + bytes([content[-200] ^ 1]) + content[-199:]))


def test_a_transform_that_lies_about_its_size_never_reaches_faiss(monkeypatch):
    content = bytearray(faiss.serialize_index(with_rows(faiss.index_factory(D, "RR8,Flat"), QUERIES)[0]))
    struct.pack_into("<Q", content, content.index(b"rrot") + 5, 2**34)
    monkeypatch.delattr(swig.real, "read_index")
    with pytest.raises(ai.IndexFileError, match="is damaged"):
        swap.deserialize_index(bytes(content))


def test_a_copy_of_an_untrained_opq_can_still_be_trained():
    index = swap.clone_index(faiss.index_factory(D, "OPQ2,Flat"))
    assert type(faiss.downcast_VectorTransform(index.chain.at(0))) is faiss.OPQMatrix


@pytest.mark.parametrize("form", ["RR24,Flat", "IDMap,RR24,Flat", "RR24,IDMap,Flat", "IDMap2,RR24,Flat"])
def test_reconstruction_undoes_the_transforms(form):
    index, ids = with_rows(swap.index_factory(D, form), ROWS[:3], np.arange(3)[::-1].copy())
    close = {"atol": 1e-4, "strict": True}
    np.testing.assert_allclose(index.reconstruct(ids[0]), ROWS[0], **close)
    np.testing.assert_allclose(index.reconstruct_batch(ids[1:]), ROWS[1:3], **close)
    np.testing.assert_allclose(index.reconstruct_n()[ids], ROWS[:3], **close)
    found = index.search_and_reconstruct(ROWS[:3], 4)[2]
    np.testing.assert_allclose(found[:, 0], ROWS[:3], **close)
    assert np.isnan(found[:, 3]).all()
    for absent in (-1, 3):
        with pytest.raises(RuntimeError, match=str(absent)):
            index.reconstruct(absent)


@pytest.mark.parametrize("form", ["L2norm,Flat", "IDMap,L2norm,Flat", "L2norm,IDMap,Flat"])
def test_parameters_for_transforms_are_unwrapped_as_faiss_unwraps_them(form):
    inner = faiss.SearchParameters(sel=faiss.IDSelectorRange(100, 140))
    for params in (faiss.SearchParametersPreTransform(index_params=inner), faiss.SearchParametersPreTransform()):
        ours, theirs = (with_rows(m.index_factory(D, form))[0].search(QUERIES, 1, params=params) for m in (swap, faiss))
        np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize("form", ["RR24,Flat", "IDMap2,RR24,Flat", "RR24,IDMap,Flat"])
@pytest.mark.parametrize("module", [swap, faiss])
def test_a_merge_moves_rows_without_transforming_them_again(form, module):
    index, other = with_rows(swap.index_factory(D, form), ROWS[:9])[0], module.index_factory(D, form)
    rows = np.vstack([stored_rows(index), stored_rows(with_rows(other, ROWS[9:20], IDS[9:])[0])])
    for wrong in ("Flat", form.replace("RR24", "PCA24"), form.replace("RR24", "RR24,RR24")):
        with pytest.raises(RuntimeError):
            index.merge_from(with_rows(module.index_factory(D, wrong), QUERIES)[0])
    index.merge_from(other)
    np.testing.assert_array_equal(stored_rows(index), rows)
    assert_exact_after_transforms(index, IDS[:20] if "IDMap" in form else np.arange(20))
    assert other.ntotal == len(stored_rows(other)) == 0
