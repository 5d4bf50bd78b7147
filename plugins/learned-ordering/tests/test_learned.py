"""These reach the plugin only through its entry point, so install it first."""

import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index.hooks import installed_plugins, ordering_source

pytestmark = pytest.mark.slow


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def fitted(name, sample):
    ordering = ordering_source(name).create()
    ordering.fit(sample)
    return ordering


def test_it_is_found_under_its_own_distribution():
    (plugin,) = (plugin for plugin in installed_plugins() if "learned" in plugin.orderings)
    assert plugin.distribution == "adaptive-index-learned-ordering"


def test_it_learns_that_a_column_which_parts_two_clusters_says_little_about_the_nearer_rows():
    sample = normal(1000, 4) * np.float32([0.1, 1, 1, 1])
    sample[:, 0] += np.tile([-5, 5], 500)
    assert (fitted("adaptive", sample).scores(sample).argmax(axis=1) == 0).all()
    assert (
        fitted("learned", sample).scores(sample)[:, 0].mean()
        < fitted("adaptive", sample).scores(sample)[:, 0].mean() / 2
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", [normal(100, 1), normal(1, 5), np.ones((70, 3), np.float32), normal(3, 40) * 1e-20])
def test_awkward_samples_give_finite_scores(sample):
    queries = normal(4, sample.shape[1], seed=1)
    scores = fitted("learned", sample).scores(queries)
    assert scores.shape == queries.shape
    assert np.isfinite(scores).all()


def test_an_index_that_uses_it_prunes_and_stays_exact():
    rows = np.round(normal(30_020, 48) * np.geomspace(0.5, 50, 48)).astype(np.float32)
    base, queries = rows[20:], rows[:20]
    index = ai.AdaptiveFlatIndex(48, ordering="learned", rotation=None)
    index.add(base)
    index.prepare()
    work = index.explain(queries, 5)
    assert work.path == "pruned"
    assert work.fraction_read < 0.6
    expected = [((base - query) ** 2).sum(axis=1).argsort(kind="stable")[:5] for query in queries]
    np.testing.assert_array_equal(index.search(queries, 5)[1], expected)
