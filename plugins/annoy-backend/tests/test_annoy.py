"""These reach the plugin only through its entry point, so install it first."""

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index.harness.timing import held_to
from adaptive_index.hooks import installed_plugins

pytestmark = pytest.mark.slow

SCORES = {
    faiss.METRIC_L2: lambda rows, queries: ((rows - queries[:, None]) ** 2).sum(axis=2),
    faiss.METRIC_L1: lambda rows, queries: np.abs(rows - queries[:, None]).sum(axis=2),
    faiss.METRIC_INNER_PRODUCT: lambda rows, queries: queries @ rows.T,
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def test_it_is_found_under_its_own_distribution_and_is_marked_approximate():
    (plugin,) = (plugin for plugin in installed_plugins() if "annoy" in plugin.backends)
    assert plugin.distribution == "adaptive-index-annoy-backend"
    assert ai.make_index("annoy", 4).approximate


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("metric", SCORES)
def test_it_finds_most_neighbours_with_faiss_scores_even_when_rows_follow_a_search(metric, threads):
    rows, queries = normal(3000, 12), normal(40, 12, seed=1)
    index = ai.make_index("annoy", 12, metric)
    with held_to(threads):
        index.train(rows)
        index.add(rows[:1000])
        index.search(queries, 10)
        index.add(rows[1000:])
        distances, ids = index.search(queries, 10)
    scores = SCORES[metric](rows, queries)
    true_ids = (-scores if metric == faiss.METRIC_INNER_PRODUCT else scores).argsort()[:, :10]
    assert (distances.dtype, ids.dtype) == (np.float32, np.int64)
    np.testing.assert_allclose(distances, np.take_along_axis(scores, ids, axis=1), rtol=1e-4)
    assert (ids[:, :, None] == true_ids[:, None]).any(axis=2).mean() > 0.9


@pytest.mark.parametrize("n", [0, 1, 3])
@pytest.mark.parametrize(("metric", "sign"), [(faiss.METRIC_L2, 1), (faiss.METRIC_INNER_PRODUCT, -1)])
def test_it_pads_as_faiss_does(n, metric, sign):
    index = ai.make_index("annoy", 4, metric)
    index.add(normal(n, 4))
    distances, ids = index.search(normal(1, 4, seed=1), 5)
    assert sorted(ids[0, :n]) == list(range(n))
    assert (ids[0, n:] == -1).all()
    assert (distances[0, n:] == sign * np.finfo(np.float32).max).all()


def test_it_refuses_a_metric_that_annoy_lacks():
    with pytest.raises(ValueError, match="annoy serves only"):
        ai.make_index("annoy", 4, faiss.METRIC_Linf)


def test_more_effort_finds_more_neighbours():
    rows, queries = normal(3000, 12), normal(40, 12, seed=1)
    index = ai.make_index("annoy", 12)
    index.add(rows)
    truth = SCORES[faiss.METRIC_L2](rows, queries).argsort()[:, :10]
    least, *_, most = (np.mean(search(queries, 10)[1] == truth) for search in index.efforts(10).values())
    assert least < 0.9 < most
