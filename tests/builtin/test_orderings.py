import numpy as np
import pytest

from adaptive_index.builtin.orderings import adaptive_index_orderings

ORDERINGS = adaptive_index_orderings()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def fitted(name, sample):
    sample.flags.writeable = False
    ordering = ORDERINGS[name]()
    ordering.fit(sample)
    return ordering


def order(name, sample, query):
    return list(np.argsort(-np.ravel(fitted(name, sample).scores(np.float32([query])))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ORDERINGS)
@pytest.mark.parametrize(
    "sample",
    [normal(100, 1), normal(1, 5), normal(3, 40), np.ones((70, 3), np.float32), normal(70, 1) * np.float32([1, 1, 0])],
    ids=["one column", "one row", "wide", "constant", "copied and constant columns"],
)
def test_awkward_samples_give_finite_float32_scores(name, sample):
    queries = normal(4, sample.shape[1], seed=1)
    queries.flags.writeable = False
    scores = fitted(name, sample).scores(queries)
    assert scores.dtype == np.float32
    assert scores.shape in (queries.shape, queries.shape[1:])
    assert np.isfinite(scores).all()


def test_adaptive_scores_are_mean_squared_gaps_to_the_rows():
    sample, queries = normal(500, 6) * np.arange(6, dtype=np.float32) + 100, normal(3, 6, seed=1) + 100
    gaps = sample.astype(np.float64) - queries[:, None]
    np.testing.assert_allclose(fitted("adaptive", sample).scores(queries), (gaps**2).mean(axis=1), rtol=1e-3)


def test_only_adaptive_starts_where_the_query_is_unusual():
    sample, query = normal(2000, 3) * np.float32([1, 3, 2]), [9, 0, 0]
    assert order("adaptive", sample, query) == [0, 1, 2]
    assert order("variance", sample, query) == [1, 2, 0]
    assert order("natural", sample, [0, 0, 9]) == [0, 1, 2]


def test_random_differs_between_queries_but_not_between_runs():
    first, second = (fitted("random", normal(9, 30)).scores(np.zeros((2, 30), np.float32)) for _ in range(2))
    assert (first == second).all()
    assert (first[0].argsort() != first[1].argsort()).any()


def test_covariance_puts_off_a_column_that_repeats_an_earlier_one():
    sample = normal(2000, 2)[:, [0, 0, 1]] * np.float32([2.9, 3, 2.5])
    assert order("adaptive", sample, [0, 0, 0]) == [1, 0, 2]
    assert order("covariance", sample, [0, 0, 0]) == [1, 2, 0]


def test_stable_sample_grows_only_while_the_order_moves():
    clear = fitted("stable-sample", normal(8192, 8) * 100 ** np.arange(8, dtype=np.float32))
    unclear = fitted("stable-sample", normal(8192, 64))
    assert clear.rows_used == 64
    assert unclear.rows_used >= 1024
