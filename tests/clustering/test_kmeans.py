"""`Kmeans` and `Clustering` keep faiss's contract. Exactness on hard data is tested with the engine's."""

import pickle
import tracemalloc

import faiss as real
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss
from adaptive_index.clustering import bounds
from tests.clustering.support import plain_step
from tests.flat.support import posix_only, vectors
from tests.interrupts import interrupted

D, K = 48, 20
# Small whole numbers in separate clumps, so that faiss's float32 seldom makes another assignment.
RNG = np.random.default_rng(0)
ROWS = (RNG.integers(-40, 40, (7, D))[RNG.integers(7, size=3000)] + RNG.integers(-9, 9, (3000, D))).astype(np.float32)
WEIGHTS = RNG.integers(1, 5, len(ROWS)).astype(np.float32)


def trained(module, rows=ROWS, k=K, arguments=None, **settings):
    kmeans = module.Kmeans(rows.shape[1], k, **{"niter": 3} | settings)
    objective = kmeans.train(rows, **arguments or {})
    assert objective == (kmeans.obj[-1] if len(kmeans.obj) else 0)
    return kmeans


def has(setting):
    return pytest.mark.skipif(not hasattr(real.ClusteringParameters, setting), reason="this faiss lacks it")


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {}),
        ({"niter": 0}, {}),
        ({"seed": 7, "nredo": 3}, {}),
        ({"spherical": True, "nredo": 2}, {}),
        ({"int_centroids": True, "niter": 1}, {}),
        ({"max_points_per_centroid": 50}, {"weights": WEIGHTS}),
        ({"max_points_per_centroid": -1}, {}),
        ({}, {"init_centroids": ROWS[:K]}),
        ({"nredo": 2}, {"init_centroids": ROWS[:5]}),
        ({"frozen_centroids": True}, {"init_centroids": ROWS[5:11]}),
        ({"niter": 1}, {"init_centroids": np.vstack([ROWS[:17], ROWS[:3] + 1e3])}),
        pytest.param({"max_points_per_centroid": 50, "use_faster_subsampling": True}, {}, marks=has("init_method")),
        pytest.param({"init_method": 1}, {}, marks=has("init_method")),
        pytest.param({"init_method": 2}, {"init_centroids": ROWS[:5]}, marks=has("init_method")),
        pytest.param({"early_stop_threshold": 0.05, "niter": 20}, {}, marks=has("early_stop_threshold")),
    ],
)
def test_a_run_is_faisss_but_for_rounding(settings, arguments):
    ours, theirs = (trained(module, arguments=arguments, **settings) for module in (faiss, real))
    np.testing.assert_allclose(ours.centroids, theirs.centroids, rtol=1e-4, atol=1e-4, strict=True)
    np.testing.assert_allclose(ours.obj, theirs.obj, rtol=1e-4, strict=True)
    for mine, their in zip(ours.iteration_stats, theirs.iteration_stats, strict=True):
        assert mine.keys() == their.keys()
        assert (mine["nsplit"], mine["imbalance_factor"]) == pytest.approx((their["nsplit"], their["imbalance_factor"]))
    assert isinstance(ours.index, ai.AdaptiveFlatIndex)
    np.testing.assert_array_equal(ours.index.reconstruct_n(), ours.centroids)
    np.testing.assert_array_equal(ours.assign(ROWS[:50])[1], theirs.assign(ROWS[:50])[1])


def test_as_many_rows_as_clusters_become_the_centroids():
    ours = trained(faiss, ROWS[:K])
    np.testing.assert_array_equal(ours.centroids, ROWS[:K])
    assert ours.iteration_stats == trained(real, ROWS[:K]).iteration_stats


def test_it_is_exact_where_faiss_is_not():
    rows = np.float32(1e4) + vectors(3000, d=D)
    centroids = rows[:K]
    for _ in range(8):
        centroids = plain_step(rows.astype(np.float64), centroids)[1]
    found = trained(faiss, rows, niter=8, arguments={"init_centroids": rows[:K]}).centroids
    np.testing.assert_array_equal(found, centroids)


def test_threads_and_bounds_change_no_bit(set_threads, monkeypatch):
    rows, results = vectors(9000, d=D), set()
    assert bounds.bounds_pay(0, len(rows), 64, D, 10, bounds.Tuning())
    for threads in (1, 2, 5, 1):
        set_threads(threads)
        kmeans = trained(faiss, rows, 64, niter=10)
        results.add((kmeans.centroids.tobytes(), kmeans.obj.tobytes()))
        monkeypatch.setattr("adaptive_index.clustering.lloyd.bounds_pay", lambda *_, pays=threads < 5: pays)
    assert len(results) == 1


@pytest.mark.parametrize("make", [faiss.IndexFlatL2, real.IndexFlatL2])
def test_clustering_leaves_its_centroids_in_the_index(make):
    clustering, index = faiss.Clustering(D, K), make(D)
    clustering.niter = 3
    index.add(ROWS[:2])
    clustering.train(ROWS, index, WEIGHTS)
    kmeans = trained(faiss, arguments={"weights": WEIGHTS})
    np.testing.assert_array_equal(faiss.vector_to_array(clustering.centroids), kmeans.centroids.ravel())
    np.testing.assert_array_equal(index.reconstruct_n(0, index.ntotal), kmeans.centroids)
    assert [clustering.iteration_stats.at(i).obj for i in range(3)] == kmeans.obj.tolist()


def test_what_is_not_taken_over_goes_to_faiss():
    def centroids(module):
        clustering = module.Clustering(D, K)
        clustering.train(ROWS, real.IndexScalarQuantizer(D, real.ScalarQuantizer.QT_8bit))
        progressive = module.Kmeans(D, K, progressive_dim_steps=2, niter=2)
        progressive.train(ROWS)
        return faiss.vector_to_array(clustering.centroids).tobytes(), progressive.centroids.tobytes()

    assert centroids(faiss) == centroids(real)


def test_patching_and_pickling():
    ai.patch_faiss()
    try:
        kmeans = trained(real)
    finally:
        ai.unpatch_faiss()
    assert type(kmeans) is faiss.Kmeans
    assert isinstance(trained(real), faiss.Kmeans)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kmeans.index)).reconstruct_n(), kmeans.centroids)


@pytest.mark.parametrize(
    ("rows", "arguments", "error", "message"),
    [
        (ROWS[: K - 1], {}, RuntimeError, "should be at least as large as number of clusters"),
        (np.vstack([ROWS, ROWS[:1] * np.nan]), {}, RuntimeError, "NaN's or Inf's"),
        (np.vstack([ROWS, np.full((1, D), 1e300)]), {}, RuntimeError, "NaN's or Inf's"),
        (ROWS[:, 1:], {}, AssertionError, "47 columns"),
        (ROWS, {"weights": WEIGHTS[1:]}, AssertionError, "one number for each of the 3000 rows"),
        (ROWS, {"init_centroids": ROWS[: K + 1]}, RuntimeError, "at most 20 starting centroids"),
    ],
)
def test_bad_input_raises_faisss_error(rows, arguments, error, message):
    with pytest.raises(error, match=message):
        faiss.Kmeans(D, K).train(rows, **arguments)


def test_it_reports_progress_and_warns_of_few_rows(capsys):
    trained(faiss, ROWS[:100], verbose=True)
    out, err = capsys.readouterr()
    assert [line.split()[1] for line in out.splitlines() if "objective=" in line] == ["0", "1", "2"]
    assert "please provide at least 780 training points" in err
    trained(faiss)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8, np.float64, np.int16])
@pytest.mark.parametrize("k", [10, 200, 2000])
def test_a_memmap_takes_less_memory_than_its_sample_as_float32(tmp_path, dtype, k):
    rows = np.abs(np.rint(9 * vectors(40_000, d=128))).clip(max=127)
    np.save(tmp_path / "rows.npy", rows.astype(dtype))
    mapped, settings = np.load(tmp_path / "rows.npy", "r"), {"min_points_per_centroid": 1, "niter": 4}
    settings["max_points_per_centroid"] = 30_000 // k
    expected = trained(faiss, rows, k, **settings).centroids
    tracemalloc.start()
    try:
        found = trained(faiss, mapped, k, **settings).centroids
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(found, expected)
    is_copied = dtype in (np.float64, np.int16)
    assert peak < (1 + is_copied) * 30_000 * 128 * 4


def test_more_threads_take_no_more_memory(set_threads):
    rows = vectors(20_000, d=768)
    set_threads(8)
    tracemalloc.start()
    try:
        trained(faiss, rows, 256, niter=4)
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes
    finally:
        tracemalloc.stop()


@posix_only
def test_ctrl_c_stops_it_and_leaves_the_last_result():
    kmeans = trained(faiss, rows := vectors(20_000, d=D), 100)
    before, kmeans.cp.nredo = kmeans.centroids.copy(), 10**6
    assert interrupted(lambda: kmeans.train(rows), 0.1) < 5
    np.testing.assert_array_equal(kmeans.index.reconstruct_n(), before)
