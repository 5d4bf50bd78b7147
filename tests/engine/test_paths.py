"""Which path a search takes, and how much it reads there."""

import numpy as np
import pytest

from adaptive_index.builtin.orderings import Variance
from adaptive_index.engine import OrderingError
from adaptive_index.engine.kernels.scans.searching import search_chunk
from adaptive_index.engine.kernels.stages.sorting import sort_hits_by_digit
from adaptive_index.harness import datasets
from tests import oracle
from tests.engine.support import ANY_SIZE, assert_exact, correlated, engine_for, prepared_for, same_bits


@pytest.fixture(scope="module")
def data():
    return np.split(correlated(np.random.default_rng(0), 20_200, 48).astype(np.float32), [20_000])


def blobs(rng, count):
    """Pictures that are dark but for one blob, which is most often near the middle."""
    y, x = np.mgrid[:16, :32].reshape(2, 1, -1)
    top, left = rng.normal((8, 20), (3, 5), (count, 2)).T[:, :, None]
    return (np.exp(-((y - top) ** 2 + (x - left) ** 2) / 8) + 0.02 * rng.random((count, 512))).astype(np.float32)


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_a_better_ordering_reads_less(metric):
    rows, queries = np.split(blobs(np.random.default_rng(0), 12_200), [12_000])
    alone, together = [], []
    for ordering in ("natural", "variance", "adaptive"):
        engine = prepared_for(rows, metric, ordering, rotation=None)
        alone.append(np.mean([engine.explain(rows, query[None], 10, 1).fraction_read for query in queries]))
        together.append(engine.explain(rows, queries, 10, 1).fraction_read)
    assert alone[0] > alone[1] > alone[2]
    assert together[0] > max(together[1:])


def test_real_vectors_are_mostly_left_unread():
    rows, queries = datasets.load("patches", n=20_000, queries=50)
    work = prepared_for(rows).explain(rows, queries, 10, 1)
    assert work.path == "pruned"
    assert work.fraction_read < 0.25
    assert 10 * 50 <= work.rows_verified < 1000 * 50


@pytest.fixture(scope="module")
def many_blocks():
    """Clusters in 64 dimensions, whose variances fall slowly, as those of embeddings do."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((200, 64))[rng.integers(200, size=61_000)] + rng.standard_normal((61_000, 64))
    return np.split((vectors / np.arange(1, 65) ** 0.5).astype(np.float32), [60_000])


@pytest.mark.parametrize(("count", "threads"), [(1000, 16), (1000, 64), (100, 16)])
def test_more_threads_read_little_more(many_blocks, tune, watch, count, threads):
    tune(thread_handover=50e3)
    rows, queries = many_blocks
    engine, working = prepared_for(rows), watch(search_chunk, lambda call: call.thread)
    engine.search(rows, queries, 10, 1)  # the heads learn their widths
    alone, shared = (engine.explain(rows, queries[:count], 10, limit) for limit in (1, threads))
    assert alone.path == shared.path == "pruned"
    assert len(set(working)) > 0.9 * threads
    assert shared.fraction_read <= 1.25 * alone.fraction_read


@pytest.fixture(scope="module")
def sphere():
    """Rows that are all about equally far from queries near the centre: closer than 8-bit codes can tell."""
    rows = np.random.default_rng(1).standard_normal((20_000, 48))
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    return rows, rows[:40] / 300


def test_queries_that_cannot_be_pruned_go_to_the_plain_scan(sphere):
    rows, queries = sphere
    work = prepared_for(rows).explain(rows, queries, 5, 1)
    assert work.path == "plain"
    assert "could not prune" in work.reason
    assert work.rows_verified < 0.2 * 40 * len(rows)


def test_after_such_queries_the_bounds_rest_and_are_then_tried_again(sphere):
    rows, queries = sphere
    engine = prepared_for(rows)
    engine.search(rows, queries, 5, 1)
    later = [engine.explain(rows, rows[:40], 5, 1) for _ in range(20)]
    assert "tried again" in later[0].reason
    assert [later[0].path, later[-1].path] == ["plain", "pruned"]


def test_a_failure_rests_only_searches_of_its_own_kind(sphere):
    rows, queries = sphere
    engine = prepared_for(rows)
    engine.search(rows, queries, 5, 1)
    assert [engine.explain(rows, rows[:count], k, 1).path for count, k in [(1, 5), (40, 1)]] == ["pruned"] * 2


def test_explain_tells_of_the_path_that_a_search_takes(data, watch):
    calls = watch(search_chunk, lambda call: "pruned" if call.call.layout else "plain")
    for count, queries in [(200, 1), (200, 100), (20_000, 1), (20_000, 100)]:
        rows, some = data[0][:count], data[1][:queries]
        engine = prepared_for(rows)
        engine.search(rows, some, 5, 1)
        assert [engine.explain(rows, some, 5, 1).path] * 2 == calls[-2:]
    assert set(calls) == {"plain", "pruned"}


@pytest.mark.parametrize("is_prepared", [False, True])
def test_of_many_copies_only_the_first_k_are_searched(is_prepared):
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((6000, 32)) * (rng.random((6000, 1)) < 0.5)).astype(np.float32)
    engine = prepared_for(rows) if is_prepared else engine_for(rows)
    assert engine.explain(rows, rows, 5, 1).rows_verified < 40 * len(rows)
    others = ~np.eye(len(rows), dtype=bool)[:60]
    assert same_bits(
        [part[:60] for part in engine.search_self(rows, 5, 1)], oracle.nearest(rows, rows[:60], 5, "l2", others)
    )


def test_a_batch_that_wants_much_of_the_index_is_scanned_plainly_and_starts_no_preparing(data):
    rows, queries = data
    batch, k = np.tile(queries, (4, 1)), len(rows) // 10
    explanation = prepared_for(rows).explain(rows, batch, k, 1)
    assert (explanation.path, explanation.reason[:13]) == ("plain", "k is so large")
    engine = engine_for(rows, auto_prepare=True)
    for _ in range(20):
        engine.search(rows, batch, k, 1)
    engine.preparer.wait()
    assert not engine.preparer.layout


def test_far_queries_are_pruned(data):
    rows, _ = data
    far = np.random.default_rng(1).normal(0, 100, (40, 48)).astype(np.float32)
    work = prepared_for(rows).explain(rows, far, 5, 1)
    assert work.path == "pruned"
    assert work.rows_verified < 0.05 * 40 * len(rows)


@pytest.mark.parametrize("n", [2, 17, 180])
def test_padding_is_not_counted_as_read(data, tune, n):
    tune(**ANY_SIZE)
    rows, queries = data[0][:n], data[1][:9]
    assert engine_for(rows).explain(rows, queries, n, 1).fraction_read == 1
    # Every row is in the answer. A batch reads it in the head and again to refine it; one query only refines it.
    engine = prepared_for(rows, rotation=None)
    assert [engine.explain(rows, some, n, 1).fraction_read for some in (queries, queries[:1])] == [2, 1]


def test_copies_of_a_row_are_scored_once_a_block():
    rows = np.ones((20_000, 20), np.float32)
    engine = prepared_for(rows)
    assert engine.explain(rows, rows[:1], 5, 1).rows_verified < 100
    assert_exact(engine, rows, rows[:6] * 2, 5)


def test_auto_rotates_only_a_spectrum_that_is_not_flat(data):
    class Widths:
        seen = []  # noqa: RUF012

        def fit(self, sample):
            self.seen.append(sample.var(axis=0))

        def scores(self, queries):
            return queries

    flat = np.random.default_rng(0).standard_normal((5000, 48)).astype(np.float32)
    for rows in (flat, data[0]):
        prepared_for(rows, ordering=Widths)
    falling = [bool(variances[:3].sum() > 0.9 * variances.sum()) for variances in Widths.seen]
    assert falling == [False, True]


def test_the_layout_is_a_fraction_of_the_rows(data):
    rows, _ = data
    assert engine_for(rows).nbytes == 0
    assert 0.375 < prepared_for(rows).nbytes / rows.nbytes < 0.6
    for d in (64, 65, 79, 300):
        flat = np.random.default_rng(d).standard_normal((20_000, d), np.float32)
        assert 0.375 < prepared_for(flat).nbytes / flat.nbytes < 0.5  # a byte and a half for each value, and a little
    in_a_subspace = flat[:, :20] @ flat[:20]
    assert prepared_for(in_a_subspace).nbytes / in_a_subspace.nbytes < 0.1


class Faulty:
    def __init__(self, fit=lambda sample: None, scores=lambda queries: queries):
        self.fit, self.scores = fit, scores


@pytest.mark.parametrize(
    ("ordering", "message"),
    [
        (Faulty(fit=lambda sample: 1 / 0), "failed in fit: ZeroDivisionError"),
        (Faulty(fit=lambda sample: sample.fill(0)), "failed in fit: .*read-only"),
        (Faulty(scores=lambda queries: queries.fill(0)), "failed in scores: .*read-only"),
        (Faulty(scores=lambda queries: [1, 2]), r"shape \(2,\)"),
        (Faulty(scores=lambda queries: None), "object scores"),
    ],
)
def test_a_faulty_ordering_is_named_and_leaves_the_engine_usable(data, ordering, message):
    rows, queries = data[0][:2000], data[1][:5]
    engine = engine_for(rows, ordering=ordering)
    with pytest.raises(OrderingError, match=f"Faulty.*{message}"):
        engine.prepare(rows, 1)
    assert_exact(engine, rows, queries, 3)


def test_an_ordering_that_starts_to_fail_is_named_once_and_then_left_out(data):
    rows, queries = data[0][:2000], data[1][:5]
    engine = prepared_for(rows, ordering=Faulty(scores=lambda some: some if len(some) > 5 else 1 / 0))
    with pytest.raises(OrderingError, match=r"Faulty.*ZeroDivisionError"):
        engine.search(rows, queries, 3, 1)
    assert_exact(engine, rows, queries, 3)


def test_one_ordering_object_can_serve_layouts_of_different_widths(data):
    rows, queries = data[0][:2000], data[1][:5]
    shared = Variance()
    wide = prepared_for(rows, ordering=shared, rotation=None)
    prepared_for(rows[:, :5].copy(), ordering=shared, rotation=None)
    assert len(shared.variance) == 5
    assert_exact(wide, rows, queries, 3)


@pytest.fixture(scope="module")
def far_clusters():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((30_100, 128)) + 1e4 * rng.standard_normal((3, 128))[rng.integers(3, size=30_100)]
    return np.split(vectors.astype(np.float32), [30_000])


def test_tight_clusters_far_apart_stay_pruned_in_a_batch(far_clusters):
    rows, queries = far_clusters
    engine = prepared_for(rows)
    assert [engine.explain(rows, queries, 10, 1).path for _ in range(4)] == ["pruned"] * 4


@pytest.mark.parametrize("threads", [1, 2])
def test_the_plain_scan_does_not_verify_the_whole_of_a_querys_cluster(far_clusters, threads):
    rows, queries = far_clusters
    work = engine_for(rows).explain(rows, queries, 10, threads)
    assert work.fraction_read == 1
    assert work.rows_verified < 0.25 * len(queries) * len(rows) / 3


def test_a_range_with_many_hits_is_never_started_again_and_needs_no_sorting(data, tune, watch):
    tune(chunk_hits=2**16)
    rows, queries = data
    scans, sorts = watch(search_chunk), watch(sort_hits_by_digit)
    limits, _, _ = engine_for(rows).range_search(rows[:4000], queries, np.inf, 1)
    assert limits[-1] == 200 * 4000
    assert len(scans) == -(-200 // 12)  # each scan answers as many queries as halving leaves room for
    assert not sorts
