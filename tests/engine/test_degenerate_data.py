"""Every filter on mixtures of rows that are zero, sparse, constant, repeated or of very different scales.

A test that is meant for one path watches its kernel, so that a change of tuning cannot leave the path untested.
"""

import numpy as np
import pytest

from adaptive_index.clustering.kernels.bounding import assign_blocks
from adaptive_index.engine import STORED_TYPES
from adaptive_index.engine.kernels.scans.assigning import UNDECIDED, assign
from adaptive_index.engine.kernels.scans.searching import search_chunk
from adaptive_index.engine.kernels.stages.collecting import READ, REFINED
from adaptive_index.engine.kernels.tuning import Cost
from tests import oracle
from tests.clustering.support import steps_agree
from tests.engine.support import (
    KINDS,
    assert_exact,
    correlated,
    drawn,
    engine_for,
    just_beyond,
    mixture,
    near_and_far_queries,
    one_value_each,
    prepared_for,
    same_bits,
    stored_as,
    type_name,
)

pytestmark = pytest.mark.filterwarnings("error")
pruned_metrics = pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
euclidean_metrics = pytest.mark.parametrize("metric", ["l2", "ip"])


def filter_of(call):
    """Name the first filter that a search went through."""
    if call.call.layout:
        return "heads" if call.scratch.heads else "columns"
    return "bytes" if call.chunk.steps[0]["in_bytes"] else "sums"


def assert_batches_are_exact(engine, rows, queries, k, metric, threads, values=None):
    """`values` are those of the rows, if the oracle cannot read their type."""
    values = rows if values is None else values
    scores, ids = oracle.nearest(values, queries, k, metric)
    assert same_bits(engine.search(rows, queries, k, threads), (scores, ids))
    for radius in just_beyond(scores[:2, -1], metric):
        found = engine.range_search(rows, queries, radius, threads)
        assert same_bits(found, oracle.within(values, queries, radius, metric))


def assert_lone_queries_are_exact(engine, rows, queries, k, metric, threads, values=None):
    values = rows if values is None else values
    for query in queries[:, None]:
        scores, ids = oracle.nearest(values, query, k, metric)
        assert same_bits(engine.search(rows, query, k, threads), (scores, ids))
        radius = just_beyond(scores[0, -1], metric)
        found = engine.range_search(rows, query, radius, threads)
        assert same_bits(found, oracle.within(values, query, radius, metric))


def assert_every_search_is_exact(*arguments):
    assert_batches_are_exact(*arguments)
    assert_lone_queries_are_exact(*arguments)


@pruned_metrics
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.usefixtures("never_giving_up")
def test_mixed_degenerate_rows_in_several_prepared_parts(tune, seed, metric):
    rng = np.random.default_rng(seed)
    block = int(rng.choice([200, 600]))
    tune(narrow_block=block, block=block, block_growth=0, thread_handover=1e-3, merge_ratio=0)
    d, k, threads = rng.choice([2, 7, 16, 33, 70, 130]), rng.choice([1, 3, 20]), rng.choice([1, 1, 3])
    parts = [mixture(rng, d).astype(np.float32) for _ in range(3)]
    rows = np.vstack(parts)
    queries, engine = near_and_far_queries(rng, rows), engine_for(rows, metric, rotation=rng.choice(["pca", None]))
    assert_every_search_is_exact(engine, rows, queries, k, metric, threads)
    for count in np.cumsum([len(part) for part in parts]):
        engine.prepare(rows[:count], 1)
    assert_every_search_is_exact(engine, rows, queries, k, metric, threads)


@pruned_metrics
def test_rows_that_equal_their_centre_are_found_from_far_away(metric):
    rng = np.random.default_rng(0)
    rows = np.vstack([one_value_each(rng, 1500, 16), np.zeros((236, 16)), one_value_each(rng, 64, 16)]).astype("f")
    engine, queries = engine_for(rows, metric), np.eye(16, dtype=np.float32)[[15, 15]] * 100
    engine.prepare(rows[:1500], 1)
    engine.prepare(rows, 1)
    assert_exact(engine, rows, queries, 3, metric)
    assert engine.search(rows, queries[:1], 3, 1)[1].tolist() == [[0, 1, 2] if metric == "ip" else [1500, 1501, 1502]]


@euclidean_metrics
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize(("expected", "costs"), [("bytes", "summing"), ("sums", "rounding")])
def test_a_batch_on_rows_that_are_not_prepared(tune, watch, expected, costs, seed, metric):
    tune(**{costs: Cost(1e4, 0)}, thread_handover=1e-3)
    rows, queries = drawn(seed, [17, 33, 64, 70, 130, 260, 2, 9], parts=5)
    calls = watch(search_chunk, lambda call: (filter_of(call), call.thread))
    for k, threads in [(1, 1), (20, 3)]:
        assert_batches_are_exact(engine_for(rows, metric), rows, queries[: 21 - seed % 4], k, metric, threads)
    assert set(calls) == {(expected, thread) for thread in range(3)}


@euclidean_metrics
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("clusters", [1, 2, 9])
@pytest.mark.usefixtures("keeping_to_bytes")
def test_the_survivors_of_bytes_are_summed_where_they_are_many(tune, watch, clusters, dtype, seed, metric):
    tune(thread_handover=1e-3, cluster_share=0)
    rng, (rows, queries) = np.random.default_rng(seed), drawn(seed, [8, 17, 33, 70], parts=2)
    centres = 1e3 * rng.standard_normal((clusters, rows.shape[1]))
    clustered = (centres[np.arange(4560) % clusters] + 0.1 * rng.standard_normal((4560, rows.shape[1]))).astype(dtype)
    rows = rng.permutation(np.vstack([rows, clustered[60:]]))
    queries = np.vstack([clustered[:20], queries, -3 * clustered[20:60]])
    summed = watch(search_chunk, lambda call: call.chunk.rounded.are_coarse[: len(queries)].any())
    for k, threads in [(1, 1), (20, 3)]:
        assert_batches_are_exact(engine_for(rows, metric), rows, queries, k, metric, threads)
    assert any(summed)


@euclidean_metrics
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("keeping_to_bytes")
def test_a_tight_cluster_of_queries_is_multiplied_apart(tune, watch, seed, metric):
    tune(thread_handover=1e-3, own_queries=1000, chunk_hits=500)
    rng, (rows, queries) = np.random.default_rng(seed), drawn(seed, [8, 17, 33, 70], parts=1)
    centres = 100 * rng.standard_normal((3, rows.shape[1]))
    clustered = (centres[np.arange(1590) % 3] + rng.standard_normal((1590, rows.shape[1]))).astype(np.float32)
    rows, queries = np.vstack([rows, clustered[90:]]), np.vstack([clustered[:90], queries[abs(queries).max(1) < 300]])
    seconds = watch(search_chunk, lambda call: call.chunk.members[1])
    for k, threads in [(1, 1), (20, 3)]:
        assert_batches_are_exact(engine_for(rows, metric), rows, queries, k, metric, threads)
    assert seconds[0] == 3


@euclidean_metrics
@pytest.mark.parametrize("seed", range(16))
def test_the_nearest_of_a_few_rows_for_many_queries(tune, watch, seed, metric):
    tune(thread_handover=1e-3, assigning=Cost(0, 0))  # so that every instruction set takes this path
    rng, (rows, queries) = np.random.default_rng(seed), drawn(seed, [1, 2, 7, 8, 16, 33, 70, 130], parts=2)
    rows = rng.permutation(rows[np.abs(rows).max(axis=1) < 1e13])[:300]  # a longer row rules the kernel out
    # Queries halfway between two rows are the hardest to decide.
    queries = np.vstack([queries, rows[::3], (rows[:-1:2] + rows[1::2]) / 2, mixture(rng, rows.shape[1])]).astype("f")
    calls = watch(assign)
    expected = oracle.nearest(rows, queries, 1, metric)
    for threads in (1, 3):
        assert same_bits(engine_for(rows, metric).search(rows, queries, 1, threads), expected)
    assert len(calls) > 2


@euclidean_metrics
def test_the_kernel_for_the_nearest_row_decides_all_but_the_ties(watch, metric):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((700, 9), np.float32), [200])
    rows[-20:] = rows[:20]
    undecided = watch(assign, lambda call: call.answer.ids[:, 0] == UNDECIDED)
    scores, ids = oracle.nearest(rows, queries, 1, metric)
    assert same_bits(engine_for(rows, metric).search(rows, queries, 1, 1), (scores, ids))
    assert np.concatenate(undecided)[ids[:, 0] < 20].all()
    assert np.concatenate(undecided)[ids[:, 0] >= 20].mean() < 0.02


@pruned_metrics
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.usefixtures("never_giving_up", "small_blocks")
def test_the_four_bit_columns_of_a_lone_query(watch, seed, metric):
    def note(call):
        counters = call.chunk.found.counters
        return call.scratch.columns and counters[READ] > counters[REFINED] * call.call.layout.geometry.width

    rows, queries = drawn(seed, [2, 7, 16, 33, 70, 130, 9, 24])
    engine = prepared_for(rows, metric, rotation=["pca", None][seed // 8])
    have_read = watch(search_chunk, note)
    assert_lone_queries_are_exact(engine, rows, queries, [1, 3, 20][seed % 3], metric, 1)
    assert sum(have_read) >= 5


@pruned_metrics
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("never_giving_up", "small_blocks")
def test_a_large_k_with_guessed_thresholds_and_rows_verified_in_their_order(tune, watch, seed, metric):
    tune(guess_margin=[2.5, -1][seed % 2], window_bytes=2**12)  # the second margin makes many guesses too low
    rows, queries = drawn(seed, [7, 33, 70], parts=10)
    k, engine = len(rows) // 20, engine_for(rows, metric)
    calls = watch(search_chunk, lambda call: (call.thread, len(call.call.conditions.guesses), call.call.course))
    expected = oracle.nearest(rows, queries, k, metric)
    for _ in ("plain", "pruned"):
        for threads in (1, 3):
            assert same_bits(engine.search(rows, queries, k, threads), expected)
        engine.prepare(rows, 1)
    assert [course.verifies_by_window for thread, guesses, course in calls if guesses and not thread] == [True] * 4


@pruned_metrics
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("never_giving_up", "small_blocks")
def test_threads_that_share_the_rows_of_a_few_queries(watch, seed, metric):
    rows, queries = drawn(seed, [7, 33, 70, 130], parts=4)
    engine, calls = engine_for(rows, metric), watch(search_chunk, lambda call: (filter_of(call), call.thread))
    assert_lone_queries_are_exact(engine, rows, queries, 5, metric, 5)
    assert set(calls) == {("sums", thread) for thread in range(5)}
    engine.prepare(rows, 5)
    for k in (5, len(rows) // 2):  # the second reaches enough blocks for several threads
        assert_every_search_is_exact(engine, rows, queries[:10], k, metric, 5)
    assert ("columns", 4) in calls
    assert metric == "l1" or ("heads", 4) in calls


@pruned_metrics
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", STORED_TYPES[1:], ids=type_name)
@pytest.mark.usefixtures("never_giving_up", "small_blocks", "keeping_to_bytes")
def test_every_stored_type(watch, dtype, seed, metric):
    rows, queries = (np.float32(40) * part for part in drawn(seed, [7, 33, 70]))
    rows, values = stored_as(rows, dtype)
    engine = engine_for(rows, metric)
    calls = watch(search_chunk, lambda call: (filter_of(call), call.call.rows.data.shape[1] / call.call.rows.d))
    for _ in ("plain", "pruned"):
        assert_every_search_is_exact(engine, rows, queries[:12], 5, metric, 1 + seed % 2, values)
        engine.prepare(rows, 1)
    assert set(calls) == {
        (name, dtype.itemsize) for name in ["sums", "columns"] + ["bytes", "heads"] * (metric != "l1")
    }


@pruned_metrics
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("never_giving_up", "small_blocks", "keeping_to_bytes")
def test_the_rows_against_themselves(tune, watch, seed, metric):
    tune(merge_ratio=0)
    rows, _ = drawn(seed, [2, 20, 70], parts=2)
    count, threads = len(rows), 1 + 2 * (seed % 2)
    scores, ids = oracle.nearest(rows, rows, 5, metric)
    # The first four of each row's five that are not the row itself.
    others = np.argsort(ids == np.arange(count)[:, None], axis=1, kind="stable")[:, :4]
    neighbours = [np.take_along_axis(part, others, axis=1) for part in (scores, ids)]
    radius = just_beyond(np.sort(scores[:, -1])[count // 2], metric)
    limits, near_scores, near = oracle.within(rows, rows, radius, metric)
    asking, numbers = np.repeat(np.arange(count), np.diff(limits)), np.arange(count)
    for row in range(count):
        earlier = near[limits[row] : limits[row + 1]]
        if metric != "ip":
            earlier = np.r_[earlier, np.flatnonzero((rows == rows[row]).all(axis=1))]
        numbers[row] = earlier[numbers[earlier] == earlier].min(initial=row)

    engine, pruned = engine_for(rows, metric), watch(search_chunk, lambda call: bool(call.call.layout))
    for covered in (0, count // 2, count - 30):  # no layout, one part of it, and two
        engine.prepare(rows[:covered], 1)
        assert same_bits(engine.search_self(rows, 4, threads), neighbours)
        assert same_bits(
            engine.pairs(rows, radius, threads), [part[asking < near] for part in (asking, near, near_scores)]
        )
        np.testing.assert_array_equal(engine.duplicates(rows, radius, threads), numbers)
        assert any(pruned) == bool(covered)


@pytest.mark.parametrize("metric", KINDS)
@pytest.mark.parametrize("dtype", STORED_TYPES, ids=type_name)
def test_the_search_of_a_few_rows(dtype, metric):
    for seed, span, k in [(0, range(100), 1), (1, range(37, 70), 5), (2, range(9, 12), 5)]:
        rows, queries = drawn(seed, [2, 16, 33], parts=1)
        rows, values = stored_as(40 * np.random.default_rng(seed).permutation(rows), dtype)
        for some in np.split(40 * queries[:20], 10):
            expected = oracle.search(values, some, k, metric, np.isin(np.arange(len(rows)), span))
            assert same_bits(engine_for(rows, metric).search(rows, some, k, 1, span, rounded=True), expected)


@euclidean_metrics
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.usefixtures("keeping_bounds")
def test_k_means_keeps_its_bounds_between_iterations(tune, watch, seed, metric):
    tune(most_rotated_share=[0, 1][seed % 2], uncoded_share=[0.002, 0.5][seed // 8])
    rng, (rows, _) = np.random.default_rng(seed), drawn(seed, [2, 7, 33, 70, 20], parts=4)
    centroids = rows[rng.permutation(len(rows))[: rng.choice([3, 20, 70])]]
    weights, calls = rng.random(len(rows), np.float32) + 0.1 if seed % 3 == 0 else None, watch(assign_blocks)
    assert all(steps_agree(rows, centroids, metric, 5, 1 + seed % 3, weights))
    assert len(calls) >= 4


@pytest.mark.parametrize("dtype", [each for each in STORED_TYPES if each != np.float64], ids=type_name)
@pytest.mark.usefixtures("keeping_bounds")
def test_k_means_on_every_stored_type(dtype):
    rows, values = stored_as(20 * correlated(np.random.default_rng(0), 1100, 33), dtype)
    assert all(steps_agree(rows, values[:9].astype(np.float32), iterations=12, values=values))
