"""Which path a search takes, and how much it reads there."""

import numpy as np
import pytest

from adaptive_index.builtin.orderings import Variance
from adaptive_index.engine import OrderingError, core
from adaptive_index.harness import datasets
from tests.engine.support import assert_exact, correlated, engine_for, prepared_for


@pytest.fixture(scope="module")
def data():
    return np.split(correlated(np.random.default_rng(0), 20_200, 48).astype(np.float32), [20_000])


@pytest.fixture
def builds(monkeypatch):
    """The number of rows at each build of a layout."""
    sizes, prepare = [], core.prepare
    monkeypatch.setattr(core, "prepare", lambda rows, *rest: sizes.append(len(rows)) or prepare(rows, *rest))
    return sizes


def blobs(rng, count):
    """Pictures that are dark but for one blob, which is most often near the middle."""
    y, x = np.mgrid[:16, :32].reshape(2, 1, -1)
    top, left = rng.normal((8, 20), (3, 5), (count, 2)).T[:, :, None]
    return (np.exp(-((y - top) ** 2 + (x - left) ** 2) / 8) + 0.02 * rng.random((count, 512))).astype(np.float32)


@pytest.mark.parametrize("size", [1, 200])
def test_a_better_ordering_reads_less(size):
    rows, queries = np.split(blobs(np.random.default_rng(0), 12_200), [12_000])
    shares = []
    for ordering in ("natural", "variance", "adaptive"):
        engine = prepared_for(rows, ordering=ordering, rotation=None)
        shares.append(
            np.mean([engine.explain(rows, some, 10, 1).fraction_read for some in queries.reshape(-1, size, 512)])
        )
    assert shares[0] > shares[1] > shares[2]


def test_real_vectors_are_mostly_left_unread():
    rows, queries = datasets.load("patches", n=20_000, queries=50)
    work = prepared_for(rows).explain(rows, queries, 10, 1)
    assert work.path == "pruned"
    assert work.fraction_read < 0.25
    assert 10 * 50 <= work.rows_verified < 1000 * 50


def test_searches_prepare_only_once_that_has_paid(data, builds):
    rows, queries = data
    engine = engine_for(rows, auto_prepare=True)
    first = engine.explain(rows, queries[:1], 5, 1)
    assert (first.path, first.fraction_read, builds) == ("plain", 1, [])
    paths = [engine.explain(rows, queries, 5, 1).path for _ in range(30)]
    assert (paths[0], paths[-1], builds) == ("plain", "pruned", [20_000])


def test_one_large_call_pays_for_preparing_by_itself(data):
    rows, queries = data
    assert engine_for(rows, auto_prepare=True).explain(rows, np.tile(queries, (30, 1)), 5, 1).path == "pruned"


def test_small_changes_rebuild_nothing_and_large_ones_are_folded_in(data, builds):
    rows, queries = data
    engine = prepared_for(rows[:5000], auto_prepare=True)
    engine.remove(np.arange(5000) != 4999)
    engine.search(rows[:5010], queries, 5, 1)
    assert builds == [5000]
    for _ in range(30):
        engine.search(rows, queries, 5, 1)
    engine.prepare(rows, 1)
    assert builds == [5000, 20_000]


def test_queries_that_cannot_be_pruned_go_to_the_plain_scan(data):
    rows, _ = data
    far = np.random.default_rng(1).normal(0, 1e4, (40, 48)).astype(np.float32)
    work = prepared_for(rows).explain(rows, far, 5, 1)
    assert work.path == "plain"
    assert "could not prune" in work.reason
    assert work.rows_verified < 0.05 * 40 * len(rows)


def test_after_such_queries_the_bounds_rest_and_are_then_tried_again(data):
    rows, queries = data
    engine = prepared_for(rows)
    engine.search(rows, np.random.default_rng(1).normal(0, 1e4, (40, 48)), 5, 1)
    later = [engine.explain(rows, queries[:5], 5, 1) for _ in range(10)]
    assert "tried again" in later[0].reason
    assert [later[0].path, later[-1].path] == ["plain", "pruned"]


@pytest.mark.parametrize("n", [1, 17, 180])
def test_padding_is_not_counted_as_read(data, n):
    rows = data[0][:n]
    assert prepared_for(rows, rotation=None).explain(rows, data[1][:9], n, 1).fraction_read == 1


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
    falling = [bool((np.diff(variances[:8]) < 0).all()) for variances in Widths.seen]
    assert falling == [False, True]


def test_the_layout_is_a_fraction_of_the_rows(data):
    rows, _ = data
    assert engine_for(rows).nbytes == 0
    assert 0.1 < prepared_for(rows).nbytes / rows.nbytes < 0.4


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
