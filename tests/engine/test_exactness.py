"""Ids and score bits equal the oracle's, whatever the data, the path, the batch, the threads or the ordering."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import oracle
from tests.engine.support import (
    FLOAT64_SHAPES,
    SHAPES,
    assert_exact,
    correlated,
    draw,
    engine_for,
    prepared_for,
    same_bits,
)

pytestmark = pytest.mark.filterwarnings("error")
pruned_metrics = pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
every_shape = pytest.mark.parametrize(
    ("shape", "dtype"), [(shape, np.float32) for shape in SHAPES] + [(shape, np.float64) for shape in FLOAT64_SHAPES]
)


@pruned_metrics
@every_shape
def test_the_plain_scan_is_exact(shape, dtype, metric):
    rows, queries = draw(1, 900, 37, shape, dtype)
    assert_exact(engine_for(rows, metric), rows, queries, 7, metric)


@pruned_metrics
@every_shape
@pytest.mark.parametrize("rotation", ["pca", None])
@pytest.mark.parametrize("d", [37, 70])
@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_the_pruned_scan_is_exact(shape, dtype, metric, rotation, d):
    rows, queries = draw(2, 900, d, shape, dtype)
    assert_exact(prepared_for(rows, metric, rotation=rotation), rows, queries, 7, metric)


@pruned_metrics
@pytest.mark.parametrize("shape", ["plain", "ties", "huge", "tiny", "outliers", "unequal columns", "not finite"])
@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_these_shapes_really_are_pruned(shape, metric):
    rows, queries = draw(2, 900, 37, shape)
    queries = queries[:13][np.isfinite(queries[:13]).all(axis=1)]
    work = prepared_for(rows, metric).explain(rows, queries, 7, 1)
    assert work.path == "pruned"
    assert work.rows_verified < 0.3 * 900 * len(queries)


@settings(max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 2**16),
    n=st.sampled_from([1, 2, 15, 63, 64, 65, 128, 150, 151, 700]),
    d=st.sampled_from([1, 2, 3, 15, 16, 17, 33, 63, 64, 81, 200]),
    shape=st.sampled_from(sorted(SHAPES)),
    dtype=st.sampled_from([np.float32, np.float64]),
    metric=st.sampled_from(["l2", "ip", "l1"]),
    rotation=st.sampled_from(["pca", None]),
    k=st.sampled_from([1, 2, 10, 65, 800]),
    threads=st.integers(1, 7),
    selected=st.sampled_from([None, 0.0, 0.03, 0.5]),
)
@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_any_mix_of_sizes_and_settings_is_exact(seed, n, d, shape, dtype, metric, rotation, k, threads, selected):
    rows, queries = draw(seed, n, d, shape, dtype)
    allowed = None if selected is None else np.random.default_rng(seed).random(n) < selected
    engine = engine_for(rows, metric, rotation=rotation)
    radius = oracle.nearest(rows, queries[:1], min(k, n), metric)[0][0, -1]
    for _ in ("plain", "pruned"):
        assert_exact(engine, rows, queries, k, metric, threads, allowed)
        found = engine.range_search(rows, queries, radius, threads, allowed)
        assert same_bits(found, oracle.within(rows, queries, radius, metric, allowed))
        engine.prepare(rows, threads)


@pruned_metrics
@pytest.mark.parametrize(("n", "d"), [(511, 2), (513, 8), (2048, 16), (2049, 16), (4096, 20), (4097, 20), (9000, 1)])
def test_sizes_at_the_edges_of_real_blocks(n, d, metric):
    rows, queries = draw(n, n, d)
    assert_exact(prepared_for(rows, metric), rows, queries, 10, metric)


@pruned_metrics
@pytest.mark.parametrize(("d", "rotation"), [(784, "pca"), (1537, None), (4096, "pca"), (4096, None)])
@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_many_columns(d, rotation, metric):
    rows, queries = draw(d, 150, d)
    assert_exact(prepared_for(rows, metric, rotation=rotation), rows, queries[8:], 5, metric)


@pruned_metrics
@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("shape", ["plain", "heavy tails", "unequal lengths", "sparse"])
@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_every_row_finds_its_neighbours_though_it_lies_beyond_its_blocks_codes(shape, d, metric):
    rows, _ = draw(9, 400, d, shape)
    assert_exact(prepared_for(rows, metric), rows, rows, 3, metric)


@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_all_inner_products_negative():
    rows, queries = draw(3, 900, 24)
    rows, queries = np.abs(rows) + 1, -np.abs(queries[:13]) - 1
    assert (oracle.nearest(rows, queries, 1, "ip")[0] < 0).all()
    assert_exact(prepared_for(rows, "ip"), rows, queries, 10, "ip")


class Returning:
    def __init__(self, make):
        self.make = make

    def fit(self, sample):
        pass

    def scores(self, queries):
        return self.make(queries.shape)


@pytest.mark.parametrize(
    "ordering",
    [
        "natural",
        "variance",
        "random",
        Returning(lambda shape: np.full(shape, np.nan)),
        Returning(lambda shape: np.zeros(shape[1], int)),
        Returning(lambda shape: np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 1e300, -3e38, 0], shape)),
    ],
)
@pruned_metrics
@pytest.mark.usefixtures("small_blocks", "never_giving_up")
def test_no_ordering_changes_an_answer(ordering, metric):
    rows, queries = draw(4, 600, 210)
    assert_exact(prepared_for(rows, metric, ordering, None), rows, queries, 5, metric)


@pruned_metrics
@pytest.mark.usefixtures("small_blocks")
def test_rows_unlike_the_earlier_ones_may_come_and_go_between_searches(metric):
    rng = np.random.default_rng(5)
    rows, queries = draw(5, 500, 20, "not finite")
    engine = prepared_for(rows, metric)
    for turn, shape in enumerate(["large offset", "tiny", "ties", "outliers"]):
        more, more_queries = draw(turn, 150, 20, shape)
        rows, queries = np.vstack([rows, more]), np.vstack([more_queries[:4], queries])
        assert_exact(engine, rows, queries, 8, metric, threads=2)
        kept = rng.random(len(rows)) < 0.8
        engine.preparer.remove(kept)
        rows = rows[kept]
        assert_exact(engine, rows, queries, 8, metric)
        if turn == 1:
            engine.prepare(rows, 2)


@pruned_metrics
@pytest.mark.parametrize("threads", [1, 3, 9])
@pytest.mark.usefixtures("small_blocks")
def test_queries_that_are_given_up_midway_stay_exact(tune, metric, threads):
    tune(least_budget=1.0, saved_share=1e-3, rest_factor=0)
    rows, queries = draw(6, 3000, 40, "heavy tails")
    engine = prepared_for(rows, metric)
    assert "could not prune" in engine.explain(rows, queries, 2, 1).reason
    assert_exact(engine, rows, queries, 2, metric, threads)
    radius = oracle.nearest(rows, queries[:1], 200, metric)[0][0, -1]
    assert same_bits(engine.range_search(rows, queries, radius, threads), oracle.within(rows, queries, radius, metric))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.usefixtures("small_blocks")
def test_batches_of_many_chunks_and_more_hits_than_foreseen(tune, threads):
    tune(chunk_queries=50, chunk_hits=100)
    rows, queries = np.split(correlated(np.random.default_rng(7), 830, 9), [500])
    engine = engine_for(rows)
    for _ in ("plain", "pruned"):
        assert_exact(engine, rows, queries, 3, threads=threads)
        for some in (queries, queries[:2]):
            assert same_bits(engine.range_search(rows, some, 9.0, threads), oracle.within(rows, some, 9.0))
        engine.prepare(rows, threads)


@pytest.mark.usefixtures("never_giving_up")
@pytest.mark.parametrize("d", [24, 80])
def test_more_candidates_than_can_wait(d):
    # All rows are about equally far, so the codes rule out none of them.
    rows = np.random.default_rng(11).standard_normal((4000, d))
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    engine, queries = prepared_for(rows), rows[:6] / 1000
    assert engine.explain(rows, queries[:1], 3, 1).rows_verified > 3000
    assert_exact(engine, rows, queries, 3)


def test_the_product_filter_really_filters():
    rows, queries = draw(1, 900, 37, "large offset")
    assert engine_for(rows).explain(rows, np.tile(queries[:13], (2, 1)), 7, 1).rows_verified < 0.1 * 26 * 900


def test_unaligned_read_only_rows():
    rows, queries = draw(8, 1200, 21)
    unaligned = np.frombuffer(b"x" + rows.tobytes(), np.float32, offset=1).reshape(rows.shape)
    assert_exact(engine_for(rows), unaligned, queries, 4)
    assert_exact(prepared_for(unaligned), unaligned, queries, 4)


@pruned_metrics
@pytest.mark.parametrize("shape", ["plain", "duplicates", "not finite"])
@pytest.mark.parametrize("threads", [1, 30])
@pytest.mark.usefixtures("small_blocks")
def test_a_large_k_is_exact_whether_its_guessed_threshold_holds_or_not(tune, shape, metric, threads):
    rows, queries = draw(10, 4000, 12, shape)
    allowed = np.arange(4000) % 3 > 0
    for margin in (3, -1):  # the second makes most guesses too low
        tune(guess_margin=margin)
        for engine in (engine_for(rows, metric), prepared_for(rows, metric)):
            assert_exact(engine, rows, queries, 150, metric, threads)
            assert_exact(engine, rows, queries, 150, metric, threads, allowed)


@pruned_metrics
@pytest.mark.parametrize("run", [range(0), range(100, 130), range(50, 800), range(900)])
@pytest.mark.usefixtures("small_blocks")
def test_a_run_of_positions_selects_as_its_flags_do(metric, run):
    rows, queries = draw(12, 900, 20, "not finite")
    expected = oracle.nearest(rows, queries, 5, metric, np.isin(np.arange(900), run))
    for engine in (engine_for(rows, metric), prepared_for(rows[:700], metric)):
        assert same_bits(engine.search(rows, queries, 5, 2, run), expected)


@pruned_metrics
@pytest.mark.parametrize("shape", ["plain", "near overflow", "subnormal", "not finite"])
def test_float64_queries_are_not_rounded_to_the_rows_type(metric, shape):
    rows, queries = draw(13, 900, 70, shape)
    with np.errstate(all="ignore"):
        queries = queries.astype(np.float64) * (1 + 1e-9)
    for engine in (engine_for(rows, metric), prepared_for(rows, metric)):
        assert_exact(engine, rows, queries, 5, metric)


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("d", [64, 130, 1000])
@pytest.mark.usefixtures("never_giving_up")
def test_codes_that_are_all_at_their_extremes_overflow_no_sum(metric, d):
    rng = np.random.default_rng(d)
    signs = np.vstack([np.ones((1, d)), rng.choice([-1, 1], (199, d), p=[0.03, 0.97])])
    rows = np.vstack([signs, -signs]).astype(np.float32)
    assert_exact(prepared_for(rows, metric, rotation=None), rows, rows[::8], 3, metric)
