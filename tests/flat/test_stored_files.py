"""The files in `stored` stand for users' files. Never write one again: add new ones beside them."""

import pickle
import shutil
import warnings
from contextlib import nullcontext
from pathlib import Path

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.engine.layout import storing
from tests.flat.support import (
    CAN_MAP,
    MAPPED,
    METRICS,
    assert_exact,
    assert_same,
    expected_search,
    innermost,
    wait_for_background_work,
)

pytestmark = pytest.mark.usefixtures("through_the_engine")

TINY = np.arange(6, dtype=np.float32).reshape(3, 2)
IDS = [30, 10, 2**40]
# What release 0.1.0 wrote: the class, the metric, and the distances of TINY's rows from the last, best first.
KINDS = {
    "adaptive": (ai.AdaptiveFlatIndex, faiss.METRIC_L2, [0, 8, 32]),
    "own-ordering": (ai.AdaptiveFlatIndex, faiss.METRIC_L2, [0, 8, 32]),
    "l2": (swap.IndexFlatL2, faiss.METRIC_L2, [0, 8, 32]),
    "ip": (swap.IndexFlatIP, faiss.METRIC_INNER_PRODUCT, [41, 23, 5]),
    "l1": (swap.IndexFlat, faiss.METRIC_L1, [0, 4, 8]),
    "lp": (swap.IndexFlat, faiss.METRIC_Lp, [0, 16, 128]),
    "canberra": (swap.IndexFlat, faiss.METRIC_Canberra, [0, 2 / 6 + 2 / 8, 1 + 4 / 6]),
    "id-map": (swap.IndexIDMap, faiss.METRIC_L2, [0, 8, 32]),
    "id-map2-linf": (swap.IndexIDMap2, faiss.METRIC_Linf, [0, 2, 4]),
    "empty": (swap.IndexFlatL2, faiss.METRIC_L2, []),
    "empty-id-map": (swap.IndexIDMap, faiss.METRIC_L2, []),
}
read_or_mapped = pytest.mark.parametrize("flags", [0, MAPPED], ids=["read", "mapped"])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return shutil.copytree(Path(__file__).with_name("stored"), tmp_path_factory.mktemp("copy") / "stored")


def opened(folder, name, way, kind):
    """Return a stored index from its file or its pickle. Only a pickle must come back as the class `kind`."""
    if way != "pickle":
        return ai.read_index(folder / f"{name}.faiss", MAPPED * (way == "mapped"))
    index = pickle.loads(pickle.loads((folder / "indexes.pickle").read_bytes())[name])
    assert type(index) is kind
    return index


def test_the_settings_that_release_0_1_stored_are_kept(stored):
    with warnings.catch_warnings(action="error"):
        from_file = ai.read_index(stored / "id-map-v1.faiss")
        flat, id_map, l2 = pickle.loads((stored / "indexes-v1.pickle").read_bytes())
    assert (type(flat), type(id_map), type(l2)) == (ai.AdaptiveFlatIndex, swap.IndexIDMap2, swap.IndexFlatL2)
    for index, ids in [(from_file, [30, 10, 20]), (id_map, [30, 10, 20]), (flat, None)]:
        assert (index.ordering, index.rotation, index.auto_prepare) == ("variance", None, False)
        assert_exact(index, TINY, "ip", ids, queries=TINY)
    assert_exact(l2, TINY, queries=TINY)


@pytest.mark.parametrize("way", ["read", "mapped", "pickle"])
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_index_that_release_0_1_stored_opens(stored, name, way):
    folder, (kind, metric, distances) = stored / "every-kind-v1", KINDS[name]
    with pytest.warns(UserWarning, match="Own") if name == "own-ordering" else nullcontext():
        index = opened(folder, name, way, kind)
    assert (index.d, index.ntotal, index.metric_type) == (2, len(distances), metric)
    assert (index.ordering, index.rotation) == (("natural", "pca") if name == "adaptive" else ("adaptive", "auto"))
    found, ids = (part[0, : len(distances)].tolist() for part in index.search(TINY[2:], 3))
    assert found == pytest.approx(distances)
    assert ids == (IDS if "id-map" in name else [0, 1, 2])[: len(distances)][::-1]


@read_or_mapped
def test_an_index_behind_a_transform_which_release_0_1_left_to_faiss_opens(stored, flags):
    assert_exact(ai.read_index(stored / "every-kind-v1" / "transformed.faiss", flags), TINY, queries=TINY)


@read_or_mapped
@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
def test_a_layout_of_the_first_version_is_left_aside(stored, tune, metric, flags):
    tune(least_budget=1e18)  # the plain scan must not hide a misread layout
    path = stored / f"layout-{metric}-v2.faiss"
    plain, index = faiss.read_index(str(path)), ai.read_index(path, flags)
    rows, ids = plain.index.reconstruct_n(0, plain.ntotal), faiss.vector_to_array(plain.id_map)
    assert len(rows) == 120
    assert not index.is_prepared
    assert index.explain(rows[:3], 1).path == "plain" or index.is_prepared  # the first search starts a build
    for queries in (rows, *np.split(rows[::10], 12)):
        assert_exact(index, rows, metric, ids, queries=queries)


# What release 0.2.0 wrote, each with its layout: the class that was pickled, the metric, d and ntotal.
KINDS_0_2 = {
    "rotated": (ai.AdaptiveFlatIndex, "l2", 64, 130),
    "ip": (swap.IndexFlatIP, "ip", 8, 1100),
    "l1": (swap.IndexFlat, "l1", 5, 300),
    "grown": (swap.IndexIDMap2, "l2", 6, 1280),
    "cosine": (swap.IndexIDMap, "ip", 8, 200),
    "by-hand": (ai.AdaptiveFlatIndex, "l2", 4, 1100),
}
IDS_0_2 = {"grown": np.delete(np.arange(1300), np.s_[10:30]) * 3, "cosine": np.arange(200) + 2**40}
SETTINGS_0_2 = {"rotated": ("variance", "pca", True), "by-hand": ("adaptive", "auto", False)}


@pytest.mark.parametrize("way", ["read", "mapped", "pickle"])
@pytest.mark.parametrize("name", KINDS_0_2)
def test_every_kind_of_index_that_release_0_2_stored_opens_whole_and_has_its_layout_built_anew(stored, tune, name, way):
    # The build may end in time for the first search, which would learn that pruning so few rows does not pay.
    tune(least_budget=1e18, rest_factor=0)
    folder, (kind, metric, d, count) = stored / "every-kind-v2", KINDS_0_2[name]
    index = opened(folder, name, way, kind)
    assert (index.d, index.ntotal, index.metric_type) == (d, count, METRICS[metric])
    assert (index.ordering, index.rotation, index.auto_prepare) == SETTINGS_0_2.get(name, ("adaptive", "auto", True))
    assert not (way == "mapped" and CAN_MAP and index.is_prepared)

    plain = flat = faiss.read_index(str(folder / f"{name}.faiss"))
    while hasattr(flat, "index"):
        flat = faiss.downcast_index(flat.index)
    rows = flat.reconstruct_n(0, count)
    queries = rows[::50]
    transformed = faiss.NormalizationTransform(d).apply(queries) if name == "cosine" else queries
    expected = expected_search(rows, transformed, 3, metric, ids=IDS_0_2.get(name))
    assert_same(index.search(queries, 3), expected)
    wait_for_background_work()
    if way == "pickle":  # which holds no layout to be built anew
        index.prepare()
    assert index.explain(queries, 3).path == "pruned"
    assert_same(index.search(queries, 3), expected)
    np.testing.assert_array_equal(faiss.serialize_index(index), faiss.serialize_index(plain))


# What releases 0.3.0 and 0.4.0 wrote, each with its layout: the pickled class, the metric, the stored type and ntotal.
KINDS_0_3 = {
    "rotated": (ai.AdaptiveFlatIndex, "l2", "float32", 130),
    "ip": (swap.IndexFlatIP, "ip", "float32", 300),
    "l1": (swap.IndexFlat, "l1", "float32", 300),
    "updated": (swap.IndexIDMap2, "l2", "float32", 280),
    "float16": (swap.IndexScalarQuantizer, "l2", "float16", 200),
    "bfloat16": (swap.IndexScalarQuantizer, "ip", "bfloat16", 200),
    "uint8": (swap.IndexScalarQuantizer, "l2", "uint8", 200),
    "int8": (swap.IndexIDMap, "l2", "int8", 200),
}
IDS_0_3 = {"updated": np.delete(np.arange(300), np.s_[10:30]) * 3, "int8": np.arange(200) + 2**40}
LAYOUT_VERSION_0_3 = 2


@pytest.mark.parametrize("way", ["read", "mapped", "pickle"])
@pytest.mark.parametrize("name", KINDS_0_3)
@pytest.mark.parametrize("release", ["0.3", "0.4"])
def test_every_kind_of_index_that_a_later_release_stored_opens_whole(stored, tune, release, name, way):
    tune(least_budget=1e18)  # the plain scan must not hide a misread layout
    folder, (kind, metric, dtype, count) = stored / f"every-kind-{release}", KINDS_0_3[name]
    index = opened(folder, name, way, kind)
    assert (index.ntotal, index.metric_type, str(innermost(index).dtype)) == (count, METRICS[metric], dtype)
    assert index.is_prepared == (way != "pickle" and storing.VERSION == LAYOUT_VERSION_0_3)

    plain = faiss.read_index(str(folder / f"{name}.faiss"))
    rows = getattr(plain, "index", plain).reconstruct_n(0, count)
    assert (index.explain(rows[:1], 1).path == "pruned") == index.is_prepared
    for queries in (rows, *np.split(rows[:120:10], 12)):
        assert_exact(index, rows, metric, IDS_0_3.get(name), queries=queries)
