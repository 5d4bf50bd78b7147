import tracemalloc

import faiss as real
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from adaptive_index import faiss
from adaptive_index.engine import Engine
from adaptive_index.faiss import _knn
from adaptive_index.flat import inputs
from tests import oracle
from tests.flat.support import METRICS, QUERIES, ROWS, D, assert_same

WHOLE = np.random.default_rng(0).integers(0, 3, (500, D))  # with many ties
NARROW = ["f2", ml_dtypes.bfloat16, "u1", "i1"]
PLACEMENTS = {
    "contiguous": lambda rows: rows,
    "as in bvecs": lambda rows: np.hstack([rows[:, :4], rows])[:, 4:],
    "fortran": np.asfortranarray,
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 64 * D)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("count", [0, 3, len(ROWS)])
def test_knn(metric, count):
    found = faiss.knn(QUERIES.tolist(), ROWS[:count], np.int64(5), METRICS[metric])
    assert_same(found, oracle.search(ROWS[:count], QUERIES, 5, metric))


def test_knn_with_other_metrics_and_bad_input():
    assert_same(faiss.knn(QUERIES, ROWS, 3, faiss.METRIC_Lp, 1), oracle.search(ROWS, QUERIES, 3, "l1"))
    assert_same(*(module.knn(QUERIES, ROWS, 3, metric=real.METRIC_Canberra) for module in (faiss, real)))
    with pytest.raises(AssertionError, match=f"xq has 2 columns, but xb has {D}"):
        faiss.knn(QUERIES[:, :2], ROWS, 3)
    with pytest.raises(AssertionError, match="xb must be a dense array"):
        faiss.knn(QUERIES, scipy.sparse.coo_matrix(ROWS), 3)


def test_float64_rows_are_rounded_to_float32_as_in_an_index():
    precise = np.random.default_rng(0).normal(size=(30, D))
    assert not faiss.knn(precise, precise, 1)[0].any()


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("place", PLACEMENTS.values(), ids=PLACEMENTS)
@pytest.mark.parametrize("dtype", [*NARROW, ">f2", "i2"], ids=str)
def test_narrow_rows_give_the_answer_of_their_values(dtype, place, metric):
    queries = np.vstack([QUERIES, WHOLE[:2]]).astype(np.float32)
    for count, k in [(500, 1), (500, 100), (70, 80), (0, 2)]:
        found = faiss.knn(queries, place(WHOLE[:count].astype(dtype)), k, METRICS[metric])
        assert_same(found, oracle.search(WHOLE[:count], queries, k, metric))


@pytest.mark.parametrize("metric", [real.METRIC_Canberra, real.METRIC_Jaccard])
def test_narrow_rows_under_a_metric_that_is_left_to_faiss(metric):
    rows = (np.abs(ROWS[:500]) + 1).astype(np.float16)
    assert_same(*(module.knn(np.abs(QUERIES), rows, 70, metric=metric) for module in (faiss, real)))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_the_engine_reads_a_narrow_memmap_where_it_lies(dtype, tmp_path, monkeypatch):
    WHOLE.astype(dtype).tofile(tmp_path / "rows")
    mapped, given, search = np.memmap(tmp_path / "rows", dtype, "r", shape=WHOLE.shape), [], Engine.search
    monkeypatch.setattr(Engine, "search", lambda *args, **options: given.append(args[1]) or search(*args, **options))
    assert_same(faiss.knn(QUERIES, mapped, 3), oracle.search(WHOLE, QUERIES, 3))
    assert [(rows.ctypes.data, rows.nbytes) for rows in given] == [(mapped.ctypes.data, mapped.nbytes)]


@pytest.fixture(params=["strided bytes", "some columns", "float64 memmap", "h5py"])
def placed(request, tmp_path):
    """Puts rows where the engine cannot read them as they lie."""

    def mapped(rows):
        np.save(tmp_path / "rows.npy", rows.astype(np.float64))
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    with h5py.File(tmp_path / "rows.h5", "w") as file:
        yield {
            "strided bytes": lambda rows: np.hstack([rows, rows]).astype(np.uint8)[:, : rows.shape[1]],
            "some columns": lambda rows: np.hstack([rows, rows]).astype(np.float32)[:, : rows.shape[1]],
            "float64 memmap": mapped,
            "h5py": lambda rows: file.create_dataset("rows", data=rows, dtype="f4"),
        }[request.param]


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("count", [0, 9, 500])
def test_any_array_that_can_be_sliced_gives_the_answer_of_its_values(placed, count, metric):
    found = faiss.knn(QUERIES, placed(WHOLE[:count]), 70, METRICS[metric])
    assert_same(found, oracle.search(WHOLE[:count], QUERIES, 70, metric))


def test_no_array_is_copied_whole(placed, monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 50_000)
    rows = placed(np.ones((40_000, 128), np.uint8))
    faiss.knn(rows[:1], rows, 1)  # loads the kernels
    tracemalloc.start()
    try:
        faiss.knn(rows[:1], rows, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.size / 2


def test_a_large_answer_takes_fewer_tiles(monkeypatch):
    monkeypatch.setattr(_knn, "_NEIGHBOURS_FOR_A_TILE", 10 * len(QUERIES))
    sizes, search = [], Engine.search
    monkeypatch.setattr(Engine, "search", lambda *args, **kw: sizes.append(len(args[1])) or search(*args, **kw))
    assert_same(faiss.knn(QUERIES, WHOLE, 30), oracle.search(WHOLE, QUERIES, 30))
    assert sizes == [192, 192, 116]


def test_a_data_frame_is_searched_by_position():
    frame = pd.DataFrame(WHOLE, index=np.arange(500.0)[::-1])
    assert_same(faiss.knn(QUERIES, frame, 3), oracle.search(WHOLE, QUERIES, 3))
