"""Every filter on mixtures of rows that are zero, sparse, constant, repeated or of very different scales."""

import numpy as np
import pytest

from tests import oracle
from tests.engine.support import assert_exact, correlated, engine_for, same_bits

pytestmark = pytest.mark.filterwarnings("error")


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


def assert_every_search_is_exact(engine, rows, queries, k, metric, threads):
    scores, ids = oracle.nearest(rows, queries, k, metric)
    assert same_bits(engine.search(rows, queries, k, threads), (scores, ids))
    for number, query in enumerate(queries[:, None]):
        assert same_bits(engine.search(rows, query, k, threads), (scores[number, None], ids[number, None]))
        # The radius that only just admits the k-th row is where a bound is tightest.
        radius = np.nextafter(scores[number, -1], -np.inf if metric == "ip" else np.inf)
        for some in (query, queries)[: 1 + (number < 2)]:
            found = engine.range_search(rows, some, radius, threads)
            assert same_bits(found, oracle.within(rows, some, radius, metric))


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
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


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
def test_rows_that_equal_their_centre_are_found_from_far_away(metric):
    rng = np.random.default_rng(0)
    rows = np.vstack([one_value_each(rng, 1500, 16), np.zeros((236, 16)), one_value_each(rng, 64, 16)]).astype("f")
    engine, queries = engine_for(rows, metric), np.eye(16, dtype=np.float32)[[15, 15]] * 100
    engine.prepare(rows[:1500], 1)
    engine.prepare(rows, 1)
    assert_exact(engine, rows, queries, 3, metric)
    assert engine.search(rows, queries[:1], 3, 1)[1].tolist() == [[0, 1, 2] if metric == "ip" else [1500, 1501, 1502]]
