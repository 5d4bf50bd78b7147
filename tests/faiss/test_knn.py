import tracemalloc

import faiss as real
import ml_dtypes
import numpy as np
import pytest

from adaptive_index import faiss
from adaptive_index.engine import Engine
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


def test_strided_narrow_rows_are_never_converted_whole(monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_IN_A_TILE", 50_000)
    rows = np.ones((40_000, 132), np.uint8)[:, 4:]
    faiss.knn(rows[:1], rows[:500], 1)
    tracemalloc.start()
    try:
        faiss.knn(rows[:1], rows, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 2
