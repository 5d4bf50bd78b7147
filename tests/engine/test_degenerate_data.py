"""Every filter on mixtures of rows that are zero, sparse, constant, repeated or of very different scales.

A test that is meant for one path watches its kernel, so that a change of tuning cannot leave the path untested.
"""

import numpy as np
import pytest

from adaptive_index.engine import STORED_TYPES
from adaptive_index.engine.kernels.scans.assigning import UNDECIDED, assign
from adaptive_index.engine.kernels.scans.by_columns import scan_by_columns
from adaptive_index.engine.kernels.scans.by_heads import scan_by_heads
from adaptive_index.engine.kernels.scans.by_product import begin_product, scan_by_product
from adaptive_index.engine.kernels.scans.by_sums import scan_by_sums
from adaptive_index.engine.kernels.scans.delivering import estimate_kth_scores, verify_windows
from adaptive_index.engine.kernels.stages.collecting import READ
from adaptive_index.engine.small import search_if_small
from adaptive_index.engine.tuning import Cost
from tests import oracle
from tests.engine.support import (
    KINDS,
    assert_exact,
    correlated,
    engine_for,
    prepared_for,
    same_bits,
    stored_as,
    type_name,
)

pytestmark = pytest.mark.filterwarnings("error")
pruned_metrics = pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
euclidean_metrics = pytest.mark.parametrize("metric", ["l2", "ip"])


def one_value_each(rng, n, d):
    rows = np.zeros((n, d))
    rows[np.arange(n), rng.integers(max(d - 1, 1), size=n)] = rng.uniform(1, 3, n)
    return rows


ROW_KINDS = [
    lambda rng, n, d: np.zeros((n, d)),
    one_value_each,
    lambda rng, n, d: rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.1),
    lambda rng, n, d: np.full((n, d), rng.normal()),
    lambda rng, n, d: np.repeat(rng.standard_normal((n, 1)), d, axis=1),
    lambda rng, n, d: rng.standard_normal((3, d))[rng.integers(3, size=n)],
    lambda rng, n, d: rng.standard_normal(d) + 1e-6 * rng.standard_normal((n, d)),
    lambda rng, n, d: rng.standard_normal((n, d)) * rng.lognormal(0, 4, (n, 1)),
    lambda rng, n, d: rng.standard_normal((n, d)) * rng.lognormal(0, 4, d),
    lambda rng, n, d: rng.integers(-1, 2, (n, d)).astype(float),
    correlated,
]


def mixture(rng, d):
    """Return a few hundred rows: mostly of one kind and scale, and the rest of two others."""
    counts = [rng.integers(100, 400), rng.integers(1, 70), rng.integers(1, 70)]
    scales = 10.0 ** rng.choice([0, 0, 0, 0, -25, -12, -5, 4, 8, 13, 25], 3)
    # Rows that equal their block's centre are the hardest to bound, so the zero rows often lead.
    kinds = [ROW_KINDS[0] if rng.random() < 0.3 else rng.choice(ROW_KINDS), *rng.choice(ROW_KINDS, 2)]
    return np.vstack([scale * kind(rng, n, d) for kind, n, scale in zip(kinds, counts, scales, strict=True)])


def near_and_far_queries(rng, rows):
    d, some = rows.shape[1], rows[rng.integers(len(rows), size=8)].astype(np.float64)
    along_an_axis = np.eye(d)[[-1, -1, 0, rng.integers(d)]] * [[100], [1e6], [-1e11], [1e-9]]
    anywhere = rng.standard_normal((8, d)) * 10.0 ** np.array([[-30, -9, -2, 0, 2, 5, 9, 20]]).T
    queries = np.vstack([some[:4], some[4:] * 1.001, along_an_axis, anywhere, np.zeros((1, d))])
    return rng.permutation(queries).astype(np.float32)


def drawn(seed, widths, parts=3):
    """Return rows and queries. The seeds take the widths in turn."""
    rng = np.random.default_rng(seed)
    rows = np.vstack([mixture(rng, widths[seed % len(widths)]) for _ in range(parts)]).astype(np.float32)
    return rows, near_and_far_queries(rng, rows)


def just_beyond(score, metric):
    """The radius that only just admits a row is where a bound is tightest."""
    return np.nextafter(score, -np.inf if metric == "ip" else np.inf)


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
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("cost_of_floats", "fewest_columns", "expected"),
    [(1e4, 17, (False, False)), (0, 17, (False, True)), (1e4, 1000, (True, True))],
    ids=["bytes", "floats after one tile", "floats"],
)
def test_the_product_of_rows_that_are_not_prepared(tune, watch, cost_of_floats, fewest_columns, expected, seed, metric):
    tune(multiplying_floats=Cost(cost_of_floats, 0), fewest_columns_for_bytes=fewest_columns)
    tune(thread_handover=1e-3, rest_factor=0)
    rows, queries = drawn(seed, [17, 33, 64, 70, 130, 260], parts=5)
    began = watch(begin_product, lambda call: call.takes_floats)
    ended = watch(scan_by_product, lambda call: (call.batch.takes_floats[0], call.share.threads))
    for k, threads in [(1, 1), (20, 3)]:
        assert_batches_are_exact(engine_for(rows, metric), rows, queries, k, metric, threads)
    assert set(began) == {expected[0]}
    for count in (1, 3):  # a thread may end before its first tile, once the others have found too many hits
        assert max(takes_floats for takes_floats, threads in ended if threads == count) == expected[1]


@euclidean_metrics
@pytest.mark.parametrize("seed", range(6))
def test_a_product_that_goes_on_with_a_centre_for_each_cluster_of_queries(tune, watch, seed, metric):
    tune(multiplying_floats=Cost(0, 0), thread_handover=1e-3)
    rows, queries = drawn(seed, [8, 17, 33, 70], parts=5)
    rng = np.random.default_rng(seed)
    centres = 1e5 * rng.standard_normal((3, rows.shape[1]))
    clustered = (centres[np.arange(4560) % 3] + 0.01 * rng.standard_normal((4560, rows.shape[1]))).astype(np.float32)
    rows, queries = rng.permutation(np.vstack([rows, clustered[60:]])), np.vstack([queries, clustered[:60]])
    resumed = watch(scan_by_product, lambda call: (call.tiling.first_task > 0, len(call.members)))
    for k, threads in [(1, 1), (20, 3)]:
        assert_batches_are_exact(engine_for(rows, metric), rows, queries, k, metric, threads)
    assert (True, 20) in resumed


@euclidean_metrics
@pytest.mark.parametrize("seed", range(16))
def test_the_nearest_of_a_few_rows_for_many_queries(tune, watch, seed, metric):
    tune(thread_handover=1e-3)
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
        call.record.counts[:] = 0  # or else the columns would be skipped wherever they do not pay
        return call.collector.counters[READ] > 0

    rows, queries = drawn(seed, [2, 7, 16, 33, 70, 130, 9, 24])
    engine = prepared_for(rows, metric, rotation=["pca", None][seed // 8])
    have_read = watch(scan_by_columns, note)
    assert_lone_queries_are_exact(engine, rows, queries, [1, 3, 20][seed % 3], metric, 1)
    assert sum(have_read) >= 5


@pruned_metrics
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("never_giving_up", "small_blocks")
def test_a_large_k_with_guessed_thresholds_and_rows_verified_in_their_order(tune, watch, seed, metric):
    tune(guess_margin=[2.5, -1][seed % 2], window_bytes=2**12)  # the second margin makes many guesses too low
    rows, queries = drawn(seed, [7, 33, 70], parts=10)
    k, engine = len(rows) // 20, engine_for(rows, metric)
    guessed, by_window = watch(estimate_kth_scores), watch(verify_windows)
    expected = oracle.nearest(rows, queries, k, metric)
    for _ in ("plain", "pruned"):
        for threads in (1, 3):
            assert same_bits(engine.search(rows, queries, k, threads), expected)
        engine.prepare(rows, 1)
    assert len(guessed) == 4 <= len(by_window)


@pruned_metrics
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("never_giving_up", "small_blocks")
def test_threads_that_share_the_rows_of_a_few_queries(tune, watch, seed, metric):
    tune(shared_alone=0)
    rows, queries = drawn(seed, [7, 33, 70, 130], parts=4)
    engine, summed = engine_for(rows, metric), watch(scan_by_sums, lambda call: call.span.start)
    by_columns, by_heads = (watch(scan, lambda call: call.share.thread) for scan in (scan_by_columns, scan_by_heads))
    assert_lone_queries_are_exact(engine, rows, queries, 5, metric, 5)
    assert len(set(summed)) == 5
    engine.prepare(rows, 5)
    for k in (5, len(rows) // 2):  # the second reaches enough blocks for several threads
        assert_every_search_is_exact(engine, rows, queries[:10], k, metric, 5)
    assert max(by_columns) > 0
    assert metric == "l1" or max(by_heads) > 0


@pruned_metrics
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", STORED_TYPES[1:], ids=type_name)
@pytest.mark.usefixtures("never_giving_up", "small_blocks", "keeping_to_bytes")
def test_every_stored_type(watch, dtype, seed, metric):
    rows, queries = (np.float32(40) * part for part in drawn(seed, [7, 33, 70]))
    rows, values = stored_as(rows, dtype)
    engine = engine_for(rows, metric)
    scans = [scan_by_sums, scan_by_columns] + [scan_by_product, scan_by_heads] * (metric != "l1")
    calls = [watch(scan, lambda call: call.problem.rows.data.shape[1] / call.problem.rows.d) for scan in scans]
    for _ in ("plain", "pruned"):
        assert_every_search_is_exact(engine, rows, queries[:12], 5, metric, 1 + seed % 2, values)
        engine.prepare(rows, 1)
    assert all(set(sizes) == {dtype.itemsize} for sizes in calls)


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
        numbers[row] = earlier[numbers[earlier] == earlier].min(initial=row)

    engine, pruned = engine_for(rows, metric), watch(scan_by_columns if metric == "l1" else scan_by_heads)
    for covered in (0, count // 2, count - 30):  # no layout, one part of it, and two
        engine.prepare(rows[:covered], 1)
        assert same_bits(engine.search_self(rows, 4, threads), neighbours)
        assert same_bits(
            engine.pairs(rows, radius, threads), [part[asking < near] for part in (asking, near, near_scores)]
        )
        np.testing.assert_array_equal(engine.duplicates(rows, radius, threads), numbers)
        assert bool(pruned) == bool(covered)


@pytest.mark.parametrize("metric", KINDS)
@pytest.mark.parametrize("dtype", STORED_TYPES, ids=type_name)
def test_the_search_of_a_few_rows_without_an_engine(dtype, metric):
    for seed, span, k in [(0, range(100), 1), (1, range(37, 70), 5), (2, range(9, 12), 5)]:
        rows, queries = drawn(seed, [2, 16, 33], parts=1)
        rows, values = stored_as(40 * np.random.default_rng(seed).permutation(rows), dtype)
        for some in np.split(40 * queries[:20], 10):
            expected = oracle.search(values, some, k, metric, np.isin(np.arange(len(rows)), span))
            assert same_bits(search_if_small(rows, span, KINDS[metric], some, k), expected)
