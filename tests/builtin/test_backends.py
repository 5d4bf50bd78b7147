import subprocess
import sys

import faiss
import numpy as np
import pytest

from adaptive_index.harness import datasets
from adaptive_index.hooks import backends, make_index
from tests import oracle

L2, IP, L1 = faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L1
WORDS = {L2: "l2", IP: "ip", L1: "l1"}
SKLEARN = ["sklearn-brute", "sklearn-kd-tree", "sklearn-ball-tree"]
FLAT = ["adaptive", "faiss-flat", *["faiss-panorama"] * hasattr(faiss, "IndexFlatIPPanorama")]
EXACT = [*FLAT, "paper-scan", *SKLEARN]
APPROXIMATE = ["faiss-hnsw", "faiss-lsh", "faiss-pq-fastscan"]


def filled(name, rows, metric=L2):
    index = make_index(name, rows.shape[1], metric)
    index.train(rows)
    index.add(rows)
    return index


def test_all_are_registered_and_only_the_approximate_ones_are_marked():
    assert set(EXACT + APPROXIMATE) <= set(backends())
    marked = [name for name in EXACT + APPROXIMATE if getattr(make_index(name, 8, L2), "approximate", False)]
    assert marked == APPROXIMATE


@pytest.mark.parametrize("d", [1, 5, 37])
@pytest.mark.parametrize(
    ("name", "metric"),
    [(name, L2) for name in EXACT] + [(name, IP) for name in FLAT] + [(name, L1) for name in SKLEARN],
)
def test_exact_backends_agree_with_the_oracle_on_rows_that_are_not_centred(name, metric, d):
    rng = np.random.default_rng(d)
    rows, queries = (rng.standard_normal((n, d), np.float32) + 1 for n in (300, 25))
    index = filled(name, rows[:200], metric)
    index.search(queries[:1], 1)
    index.add(rows[200:])
    for batch in (queries[:1], queries):
        distances, ids = index.search(batch, 5)
        expected = oracle.search(rows, batch, 5, WORDS[metric])[0]
        of_ids = [oracle.scores(rows[found], query, WORDS[metric]) for found, query in zip(ids, batch, strict=True)]
        assert (distances.dtype, ids.dtype) == (np.float32, np.int64)
        np.testing.assert_allclose(distances, expected, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(of_ids, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximate_backends_find_most_neighbours_and_give_squared_distances(name):
    rows, queries = datasets.load("clusters", n=2000, d=24, queries=20)
    distances, ids = filled(name, rows).search(queries, 5)
    assert np.mean(ids == oracle.search(rows, queries, 5)[1]) > 0.9
    np.testing.assert_allclose(distances, ((rows[ids] - queries[:, None]) ** 2).sum(axis=2), rtol=1e-4)


@pytest.mark.parametrize("d", [24, 25])
@pytest.mark.parametrize(("name", "metric"), [(name, L2) for name in APPROXIMATE] + [("faiss-pq-fastscan", IP)])
def test_more_effort_finds_more_neighbours_and_leaves_the_usual_search_alone(name, metric, d, capfd):
    rows, queries = datasets.load("gauss", n=600, d=d, queries=30)
    index, truth = filled(name, rows, metric), oracle.search(rows, queries, 5, WORDS[metric])[1]
    usual = index.search(queries, 5)
    least, *_, most = index.efforts(5).values()
    assert np.mean(most(queries, 5)[1] == truth) > 0.99 > np.mean(least(queries, 5)[1] == truth)
    np.testing.assert_equal(index.search(queries, 5), usual)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", EXACT + APPROXIMATE)
def test_too_few_rows_are_padded_as_faiss_pads(name):
    rows = np.random.default_rng(0).standard_normal((3, 8), np.float32)
    distances, ids = filled(name, rows).search(rows[:2], 5)
    np.testing.assert_array_equal(ids, oracle.search(rows, rows[:2], 5)[1])
    assert (distances[:, 3:] == oracle.PADDING).all()


@pytest.mark.parametrize(
    ("name", "metric", "word"),
    [(name, IP, "INNER_PRODUCT") for name in [*SKLEARN, "faiss-lsh"]]
    + [(name, L1, "L1") for name in ("faiss-panorama", "faiss-hnsw", "faiss-pq-fastscan")],
)
def test_a_metric_that_cannot_be_served_is_named(name, metric, word):
    with pytest.raises(ValueError, match=f"{name} cannot serve METRIC_{word}"):
        make_index(name, 8, metric)


def test_a_faiss_without_panorama_refuses_that_backend_so_that_a_comparison_skips_it(monkeypatch):
    monkeypatch.delattr(faiss, "IndexFlatL2Panorama", raising=False)
    with pytest.raises(ValueError, match=r"needs IndexFlatL2Panorama, which faiss 1\.\d+\.\d+ lacks"):
        make_index("faiss-panorama", 8)


def test_faiss_flat_leaves_the_process_wide_threshold_as_it_was():
    before, rows = faiss.cvar.distance_compute_blas_threshold, np.ones((50, 4), np.float32)
    filled("faiss-flat", rows).search(rows, 1)
    assert faiss.cvar.distance_compute_blas_threshold == before > 0


def test_faiss_flat_takes_the_matrix_product_in_a_range_search_too(monkeypatch):
    monkeypatch.setattr(faiss.IndexFlat, "range_search", lambda *_: faiss.cvar.distance_compute_blas_threshold)
    index, usual = make_index("faiss-flat", 4), faiss.cvar.distance_compute_blas_threshold
    assert [index.range_search(np.ones((count, 4), np.float32), 1) for count in (19, 20)] == [usual, 0]


def test_looking_names_up_imports_nothing_heavy():
    code = """
import sys
from adaptive_index import hooks
hooks.ordering_source("variance"), hooks.make_index("faiss-flat", 4), hooks.make_index("adaptive", 4)
print([name for name in ("sklearn", "pandas", "adaptive_index.harness") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
