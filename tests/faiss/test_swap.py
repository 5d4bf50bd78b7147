import abc
import copy
import pickle
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import faiss as real
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss
from tests import oracle
from tests.flat.support import (
    IDS,
    PANORAMA,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    run_python,
    with_rows,
)

CLASSES = {"IndexFlat", "IndexFlatL2", "IndexFlatIP", "IndexIDMap", "IndexIDMap2", "IndexPreTransform"}
CLASSES |= {"IndexScalarQuantizer", "Kmeans", "Clustering", "IndexIVFFlat", "IndexIVFPQ", "IndexIVFScalarQuantizer"}
FILTERS = {"IDSelectorArray", "IDSelectorBatch", "SearchParameters"}
FUNCTIONS = {"index_factory", "knn", "clone_index", "downcast_index", "deserialize_index", "read_index", "write_index"}
FUNCTIONS |= {"normalize_L2", "matrix_bucket_sort_inplace"}


def test_exactly_the_listed_names_are_replaced():
    starred, really_starred = {}, {}
    exec("from adaptive_index.faiss import *", starred)
    exec("from faiss import *", really_starred)
    assert starred.keys() >= really_starred.keys() - {"contrib"}  # a submodule, there only once it is imported
    assert {name for name in starred if starred[name] is not really_starred[name]} == CLASSES | FILTERS | FUNCTIONS
    assert set(dir(faiss)) >= set(dir(real))
    assert faiss.__version__ == real.__version__
    assert not set(faiss.__path__) & set(real.__path__)
    assert not hasattr(faiss, "no_such_name")


def one_of_each(module):
    flats = [
        module.IndexFlat(D),
        module.IndexFlatL2(D),
        module.IndexFlatIP(D),
        module.IndexFlat(),
        module.IndexFlatL2(),
    ]
    flats += [module.IndexScalarQuantizer(D, getattr(real.ScalarQuantizer, kind)) for kind in ("QT_fp16", "QT_8bit")]
    flats += [module.IndexScalarQuantizer()]
    maps = [module.IndexIDMap(module.IndexFlat(D)), module.IndexIDMap2(module.IndexFlat(D))]
    maps += [module.IndexPreTransform(kind(D)) for kind in (module.IndexFlat, lambda d: module.IndexLSH(d, 8))]
    return [*flats, *maps, module.IndexLSH(D, 8), module.IndexIDMap(module.IndexLSH(D, 8))]


@pytest.mark.parametrize("name", sorted(CLASSES))
def test_isinstance_answers_as_with_faiss_whichever_side_made_the_index(name):
    for ours, theirs in zip(one_of_each(faiss), one_of_each(real), strict=True):
        assert (ours.d, ours.metric_type) == (theirs.d, theirs.metric_type)
        answers = {isinstance(index, getattr(module, name)) for index in (ours, theirs) for module in (faiss, real)}
        assert len(answers) == 1


class Labelled(faiss.IndexFlatL2):
    label = None

    def __init__(self, d, label):
        super().__init__(d)
        self.label = label


def test_a_users_subclass():
    index = Labelled(D, "mine")
    index.add(ROWS)
    assert index.label == "mine"
    assert isinstance(index, faiss.IndexFlatL2)
    assert not isinstance(faiss.IndexFlatL2(D), Labelled)
    twin = pickle.loads(pickle.dumps(index))
    assert type(twin) is Labelled
    assert_exact(twin, ROWS)


@pytest.mark.parametrize("module", [real, faiss])
def test_a_subclass_may_have_an_abstract_base(module):
    class Store(abc.ABC):
        @abc.abstractmethod
        def search(self, x, k): ...

    class Both(module.IndexFlatL2, Store):
        pass

    assert isinstance(Both(D), Store)
    assert isinstance(Both(D), module.IndexFlatL2)
    assert not isinstance(module.IndexFlatL2(D), Store)


@pytest.mark.parametrize("module", [real, faiss])
@pytest.mark.parametrize("with_ids", [False, True])
def test_a_subclasss_overrides_are_not_called_by_other_methods(module, with_ids):
    base = module.IndexIDMap if with_ids else module.IndexFlatL2

    class Overriding(base):
        def add(self, *arguments):
            raise AssertionError("an override was called")

        add_with_ids = search = reset = check_compatible_for_merge = add

    first, second = (Overriding(module.IndexFlatL2(D) if with_ids else D) for _ in range(2))
    ids = np.arange(len(ROWS))  # faiss 1.10 would free an array that has no name before it reads it
    second.add_sa_codes(ROWS.view(np.uint8), ids)
    first.merge_from(second)
    assert second.ntotal == 0
    np.testing.assert_array_equal(first.assign(QUERIES, 1), oracle.search(ROWS, QUERIES, 1)[1])


@pytest.mark.parametrize(
    "make", [lambda m: m.IndexFlat(D), lambda m: m.IndexFlatL2(D), lambda m: m.index_factory(D, "Flat")]
)
def test_it_merges_into_what_the_same_call_makes_in_faiss(make):
    ours, theirs = make(faiss), make(real)
    ours.add(ROWS)
    theirs.merge_from(ours)
    assert (theirs.ntotal, ours.ntotal) == (len(ROWS), 0)


@pytest.mark.parametrize("description", ["Flat", "IDMap,Flat", "IDMap2,Flat", "Flat,IDMap", "PCA8,Flat"])
def test_the_factory_and_clone_index_give_ours_for_flat_indexes(description):
    theirs = real.index_factory(D, description, real.METRIC_INNER_PRODUCT)
    for index in (faiss.index_factory(np.int64(D), description, faiss.METRIC_INNER_PRODUCT), faiss.clone_index(theirs)):
        assert type(index) is getattr(faiss, type(theirs).__name__)
        assert index.metric_type == faiss.METRIC_INNER_PRODUCT


@pytest.mark.parametrize("description", ["IVF4,PQ4x4fs", "HNSW8,Flat", "IDMap,SQ8", "PCA8,SQ8", PANORAMA])
def test_the_factory_and_clone_index_pass_other_types_through(description):
    index = faiss.index_factory(D, description)
    assert type(index) is type(real.index_factory(D, description))
    assert type(faiss.clone_index(index)) is type(real.clone_index(index))


def test_an_id_map_over_another_type_is_faisss():
    assert type(faiss.IndexIDMap2(faiss.IndexHNSWFlat(D, 8))) is real.IndexIDMap2
    assert type(faiss.IndexIDMap(real.IndexFlatL2(D))) is real.IndexIDMap
    assert type(faiss.IndexIDMap(ai.AdaptiveFlatIndex(D))) is faiss.IndexIDMap
    assert type(faiss.IndexIDMap(faiss.IndexIDMap(faiss.IndexFlat(D)))) is real.IndexIDMap


class Counting(faiss.IndexIDMap2):
    searches = 0

    def search(self, x, k):
        self.searches += 1
        return super().search(x, k)


def test_a_users_subclass_of_a_wrapper_may_hold_any_type_of_index(tmp_path):
    index = Counting(faiss.IndexHNSWFlat(D, 8))
    index.add_with_ids(QUERIES, IDS[:4])
    faiss.write_index(index, tmp_path / "index")
    assert type(faiss.read_index(tmp_path / "index")) is real.IndexIDMap2
    for each in (index, copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        assert isinstance(each, Counting)
        np.testing.assert_array_equal(each.search(QUERIES, 1)[1].ravel(), IDS[:4])
        np.testing.assert_array_equal(each.reconstruct(int(IDS[1])), QUERIES[1])
        assert each.searches == 1


@pytest.mark.parametrize("name", ["IndexIDMap", "IndexPreTransform"])
def test_a_wrapper_that_is_given_another_type_of_index_becomes_faisss(name):
    index = getattr(faiss, name)(faiss.IndexFlatL2(D))
    index.index = faiss.index_factory(D, "HNSW8")
    assert type(index) is getattr(real, name)
    _, ids = with_rows(index, QUERIES)
    np.testing.assert_array_equal(index.search(QUERIES, 1)[1].ravel(), ids)


def test_the_package_exports_its_version_errors_and_types():
    assert ai.__version__ == version("adaptive-index")
    assert {"__version__", "InputError", "IndexFileError", "OrderingError", "Explanation", "Ordering"} < {*ai.__all__}
    assert all(hasattr(ai, name) for name in ai.__all__)
    assert isinstance(ai.AdaptiveFlatIndex(D).explain(QUERIES, 1), ai.Explanation)


def test_the_manual_names_every_other_dependency_for_an_install_beside_another_faiss():
    root = Path(__file__).parents[2]
    required = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    listed = re.search(r"^pip install (\w.*)", (root / "docs" / "faiss.md").read_text("utf-8"), re.MULTILINE)[1]
    assert {*listed.split(), "faiss-cpu"} == {re.match(r"[\w-]+", each)[0] for each in required}


def test_importing_and_searching_load_no_heavy_package():
    code = """
        import sys
        from adaptive_index import faiss
        index = faiss.IndexFlatL2(1)
        index.add([[0]])
        index.search([[0]], 1)
        print([name for name in ("sklearn", "pandas", "matplotlib", "dask", "torch") if name in sys.modules])
    """
    assert run_python(code) == "[]\n"
