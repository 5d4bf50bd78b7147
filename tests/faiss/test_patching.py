import ast
import pickle
from pathlib import Path

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat.base import is_ours
from tests.flat.support import IDS, QUERIES, ROWS, D, assert_exact, assert_same, is_pruned, run_python, with_rows

REPLACED = {name for name in swap.__all__ if getattr(swap, name) is not getattr(faiss, name)}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def patched():
    ai.patch_faiss()
    yield
    ai.unpatch_faiss()


def test_patching_twice_is_patching_once_and_unpatching_restores_every_name():
    before = dict(vars(faiss))
    ai.unpatch_faiss()
    try:
        ai.patch_faiss()
        ai.patch_faiss()
        assert {name for name in before if vars(faiss)[name] is not before[name]} == REPLACED
        assert all(getattr(faiss, name) is getattr(swap, name) for name in REPLACED)
        index, _ = with_rows(faiss.IndexFlatL2(D))
    finally:
        ai.unpatch_faiss()
    assert vars(faiss) == before
    assert not is_ours(faiss.IndexFlatL2(D))
    assert_exact(index, ROWS)


def test_no_function_of_ours_reaches_a_replaced_name_through_the_patched_module():
    package, found = Path(ai.__file__).parent, []
    for file in [*package.glob("flat/*.py"), *package.glob("faiss/*.py")]:
        functions = [node for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.FunctionDef)]
        nodes = [node for function in functions for statement in function.body for node in ast.walk(statement)]
        found += [node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "faiss"]
    assert "swig_ptr" in found
    assert not REPLACED & set(found)


@pytest.mark.usefixtures("patched")
@pytest.mark.parametrize("form", ["Flat", "IDMap2,Flat", "IDMap,Pad32,Flat"])
def test_every_way_to_a_flat_index_gives_ours(form, tmp_path):
    index, ids = with_rows(faiss.index_factory(D, form))
    faiss.write_index(index, str(tmp_path / "index"))
    copies = [faiss.read_index(str(tmp_path / "index"), flags) for flags in (0, faiss.IO_FLAG_MMAP)]
    copies += [faiss.deserialize_index(faiss.serialize_index(index)), pickle.loads(pickle.dumps(index))]
    for each in [*copies, faiss.clone_index(index), faiss.downcast_index(index)]:
        each.prepare()
        assert_exact(each, ROWS, ids=ids)
        assert is_pruned(each)


@pytest.mark.usefixtures("patched")
def test_an_untrained_scalar_quantizer_is_ours():
    built = faiss.IndexIDMap(faiss.IndexScalarQuantizer(D, faiss.ScalarQuantizer.QT_fp16))
    for index in (built, faiss.index_factory(D, "IDMap,SQfp16")):
        index.add_with_ids(ROWS.astype(np.float16), IDS)
        index.prepare()
        assert_exact(index, ROWS.astype(np.float16), ids=IDS)
        assert is_pruned(index)


def ivf_over_a_flat_quantizer():
    quantizer = faiss.IndexFlatL2(D)
    quantizer.add(ROWS[:8])  # our k-means would round otherwise
    index = faiss.IndexIVFFlat(quantizer, D, 8)
    index.own_fields = True
    quantizer.this.disown()
    return index


NOT_FLAT = {
    "IVF": ivf_over_a_flat_quantizer,
    "HNSW": lambda: faiss.IndexHNSWFlat(D, 8),
    "RefineFlat": lambda: faiss.IndexRefineFlat(faiss.IndexLSH(D, 32)),
    "Refine by a flat index": lambda: faiss.IndexRefine(faiss.IndexLSH(D, 32), faiss.IndexFlatL2(D)),
    "id map": lambda: faiss.IndexIDMap2(faiss.IndexScalarQuantizer(D, faiss.ScalarQuantizer.QT_8bit)),
    "transform": lambda: faiss.IndexPreTransform(faiss.PCAMatrix(D, 8), faiss.IndexIVFFlat(faiss.IndexFlatL2(8), 8, 4)),
    "factory": lambda: faiss.index_factory(D, "L2norm,IVF4,Flat,RFlat"),
}


def life_of(make, path):
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # a graph built by several threads differs from run to run
    index, _ = with_rows(make(), ROWS[:500])
    faiss.omp_set_num_threads(threads)
    faiss.write_index(index, str(path))
    loaded = [index, faiss.read_index(str(path)), pickle.loads(pickle.dumps(index))]
    return path.read_bytes(), [
        (type(each).__name__, *(part.tolist() for part in each.search(QUERIES, 5))) for each in loaded
    ]


@pytest.mark.parametrize("make", NOT_FLAT.values(), ids=NOT_FLAT)
def test_what_is_not_flat_behaves_as_before(make, tmp_path, request):
    expected = life_of(make, tmp_path / "index")
    request.getfixturevalue("patched")
    assert life_of(make, tmp_path / "index") == expected


def test_clustering_differs_only_by_rounding(request):
    def cluster():
        kmeans, clustering, index = faiss.Kmeans(D, 6, niter=3), faiss.Clustering(D, 6), faiss.IndexFlatL2(D)
        kmeans.train(ROWS)
        clustering.train(ROWS, index)
        return kmeans.centroids, *kmeans.assign(QUERIES), index.reconstruct_n(), index.search(QUERIES, 1)[1]

    expected = cluster()
    request.getfixturevalue("patched")
    for found, wanted in zip(cluster(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


class Labelled(swap.IndexFlatL2):
    pass


def test_pickles_made_by_faiss_open_in_a_patched_process(request):
    theirs, _ = with_rows(faiss.index_factory(D, "IDMap2,Flat"))
    pickled, state = pickle.dumps(theirs), with_rows(faiss.IndexFlatL2(D))[0].__getstate__()
    request.getfixturevalue("patched")
    loaded = pickle.loads(pickled)
    assert_same(loaded.search(QUERIES, 3), theirs.search(QUERIES, 3))
    np.testing.assert_array_equal(loaded.reconstruct(int(IDS[2])), ROWS[2])
    subclassed = Labelled.__new__(Labelled)  # as pickle rebuilds a subclass, which now derives from ours
    subclassed.__setstate__(state)
    assert_exact(subclassed, ROWS)


def test_contrib_through_the_swap_is_faisss_own_in_every_spelling():
    code = """
        import sys
        from adaptive_index.faiss.contrib.exhaustive_search import knn_ground_truth
        import adaptive_index.faiss.contrib.inspect_tools as inspect_tools
        from adaptive_index.faiss.contrib import vecs_io
        from adaptive_index.faiss import contrib
        import faiss.contrib.exhaustive_search
        assert knn_ground_truth is faiss.contrib.exhaustive_search.knn_ground_truth
        for module in (contrib, inspect_tools, vecs_io):
            assert module.__spec__.name.startswith("faiss.contrib") and module is sys.modules[module.__name__]
        try:
            import adaptive_index.faiss.contrib.absent
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert run_python(code) == "adaptive_index.faiss.contrib.absent\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        "import faiss.contrib.torch_utils; import adaptive_index as ai; ai.patch_faiss()",
        "import adaptive_index as ai; ai.patch_faiss(); import faiss.contrib.torch_utils",
        "import adaptive_index as ai; ai.patch_faiss(); import adaptive_index.faiss.contrib.torch_utils",
    ],
)
def test_torch_utils_in_either_order_of_import(start):
    pytest.importorskip("torch")
    code = f"""
        {start}
        import faiss, torch
        x = torch.rand(200, 4, generator=torch.Generator().manual_seed(0))
        for patched in (True, False):
            flat, kmeans = faiss.IndexFlatL2(4), faiss.Kmeans(4, 2)
            assert isinstance(flat, ai.AdaptiveFlatIndex) == patched
            for index in (flat, faiss.IndexIVFFlat(faiss.IndexFlatL2(4), 4, 2), faiss.index_factory(4, "L2norm,Flat")):
                index.train(x)
                index.add(x)
                assert torch.equal(index.search(x, 1)[1], torch.arange(200)[:, None])
            kmeans.train(x.numpy())
            assert torch.is_tensor(kmeans.index.search(x, 1)[1])
            for metric in (faiss.METRIC_L2, faiss.METRIC_Canberra):
                assert torch.equal(faiss.knn(x, x, 1, metric)[1], torch.arange(200)[:, None])
            ai.unpatch_faiss()
    """
    run_python(code)
