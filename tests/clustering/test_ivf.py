"""IVF indexes are trained and filled by us, and are faiss's own in all else."""

import pickle
import tracemalloc

import faiss as real
import numpy as np
import pytest
from faiss.contrib.big_batch_search import big_batch_search

import adaptive_index as ai
from adaptive_index import faiss
from tests import oracle
from tests.flat.support import IDS, METRICS, QUERIES, ROWS, D, assert_same, hands_over, run_python

pytestmark = [hands_over, pytest.mark.usefixtures("one_thread")]
LISTS = 12
FORMS = {"Flat": "IndexIVFFlat", "SQ8": "IndexIVFScalarQuantizer", "PQ4x4np": "IndexIVFPQ"}


def lists_of(index):
    """Return each id's list."""
    lists = index.invlists
    ids = [real.rev_swig_ptr(lists.get_ids(number), lists.list_size(number)) for number in range(index.nlist)]
    return {id_: number for number, some in enumerate(ids) for id_ in some.tolist()}


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("form", FORMS)
def test_with_our_centroids_faiss_would_write_the_same_file(form, metric):
    ours, theirs = (module.index_factory(D, f"IVF{LISTS},{form}", METRICS[metric]) for module in (faiss, real))
    assert type(ours) is getattr(faiss, FORMS[form])
    ours.train(ROWS)
    kmeans = faiss.Kmeans(D, LISTS, niter=10, spherical=metric == "ip")
    kmeans.train(ROWS)
    theirs.quantizer.add(kmeans.centroids)
    theirs.train(ROWS)
    for index in (ours, theirs):
        index.add(ROWS[:50])
        index.add_with_ids(ROWS[50:], IDS[50:])
    assert real.serialize_index(ours).tobytes() == real.serialize_index(theirs).tobytes()


CONSTRUCTORS = {
    "IndexIVFFlat": (),
    "IndexIVFScalarQuantizer": (real.ScalarQuantizer.QT_8bit,),
    "IndexIVFPQ": (4, 4),
}


@pytest.mark.parametrize("module", [faiss, real])
@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_each_row_goes_to_its_exact_list_where_faiss_would_round(name, module):
    rows, quantizer = ROWS + np.float32(3000), module.IndexFlatL2(D)
    index = getattr(faiss, name)(quantizer, D, LISTS, *CONSTRUCTORS[name])
    index.train(rows.astype(np.float64))
    index.add_with_ids(rows, IDS)
    nearest = oracle.nearest(quantizer.reconstruct_n(0, LISTS), rows, 1)[1][:, 0]
    assert lists_of(index) == dict(zip(IDS.tolist(), nearest.tolist(), strict=True))


def test_files_and_pickles_open_without_this_package(tmp_path):
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(D), D, LISTS)
    index.train(ROWS)
    index.make_direct_map()
    index.add(ROWS)
    np.testing.assert_array_equal(index.reconstruct(7), ROWS[7])
    faiss.write_index(index, str(tmp_path / "file"))
    (tmp_path / "pickle").write_bytes(pickle.dumps(index))
    code = """
        import faiss, pickle, sys
        print(faiss.read_index(sys.argv[1]).ntotal, pickle.load(open(sys.argv[2], "rb")).ntotal)
        assert "adaptive_index" not in sys.modules
    """
    assert run_python(code, tmp_path / "file", tmp_path / "pickle").split() == ["3000", "3000"]
    assert_same(ai.read_index(tmp_path / "file").search(QUERIES, 3), index.search(QUERIES, 3))


@pytest.mark.parametrize("form", ["IVF4,PQ4x4fs", "IVF4,FlatDedup", "IVF4_HNSW8,Flat", "IMI2x2,Flat"])
def test_other_classes_and_quantizers_are_left_to_faiss(form):
    def file_of(module):
        index = module.index_factory(D, form)
        index.train(ROWS[:300])
        index.add(ROWS[:300])
        return real.serialize_index(index).tobytes()

    assert file_of(faiss) == file_of(real)


def test_bad_input_adds_nothing():
    index = faiss.index_factory(D, "IVF4,Flat")
    with pytest.raises(RuntimeError, match="is_trained"):
        index.add(ROWS)
    index.train(ROWS)
    for arguments in [(ROWS[:, 1:], IDS), (ROWS, IDS[1:]), (ROWS, None)]:
        with pytest.raises(ai.InputError):
            index.add_with_ids(*arguments)
    assert index.ntotal == 0


@pytest.mark.parametrize("form", FORMS)
def test_faisss_helpers_know_the_class(form, request):
    index = faiss.index_factory(D, f"IVF4,{form}")
    index.train(ROWS)
    index.add(ROWS)
    expected = big_batch_search(real.clone_index(index), ROWS[:200], 3, method="knn_function")
    assert_same(big_batch_search(index, ROWS[:200], 3, method="knn_function"), expected)
    request.addfinalizer(ai.unpatch_faiss)
    ai.patch_faiss()
    assert_same(big_batch_search(real.clone_index(index), ROWS[:200], 3, method="knn_function"), expected)


@pytest.mark.parametrize("form", ["SQ8", "PQ4x4np"])
def test_codes_are_trained_on_faisss_sample_alone(form):
    rows = np.random.default_rng(0).standard_normal((500_000, D), np.float32).astype(np.float16)
    ours, theirs = (module.index_factory(D, f"IVF4,{form}") for module in (faiss, real))
    tracemalloc.start()
    try:
        ours.train(rows)
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes
    finally:
        tracemalloc.stop()
    theirs.quantizer.add(ours.quantizer.reconstruct_n(0, 4))
    theirs.train(rows)
    assert real.serialize_index(ours).tobytes() == real.serialize_index(theirs).tobytes()
