import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import mutual_info_score

from adaptive_index.neighbors import information_gain, odds_ratio

rng = np.random.default_rng(0)
Y = rng.choice(["ham", "spam", "news"], 200)
COUNTS = rng.poisson(0.7, (200, 8))
COUNTS[:, 2], COUNTS[:, 3], COUNTS[:, 5] = 0, 4, Y == "spam"


def with_duplicates_and_stored_zeros(table):
    """Every cell is stored twice, as value + 1 and as -1."""
    n, d = table.shape
    values = np.hstack([table + 1, np.full((n, d), -1)]).ravel()
    return sparse.csr_array((values, np.tile(np.arange(d), 2 * n), np.arange(n + 1) * 2 * d), shape=(n, d))


CONTAINERS = [np.array, np.float16, pd.DataFrame, sparse.csc_matrix, with_duplicates_and_stored_zeros]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("table", [COUNTS, COUNTS - 1, COUNTS * 0])
def test_information_gain_is_mutual_information_in_bits(container, table):
    expected = [mutual_info_score(column, Y) / np.log(2) for column in table.T]
    assert_allclose(information_gain(container(table), Y), expected, atol=1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
def test_odds_ratio_is_that_of_the_smoothed_table(container):
    def ratio(column, target):
        (a, b), (c, d) = [
            [((column[rows] > 0) == f).sum() + 0.5 for f in (1, 0)] for rows in (target == Y, target != Y)
        ]
        return a * d / (b * c)

    expected = {target: [ratio(column, target) for column in COUNTS.T] for target in set(Y)}
    assert_allclose(odds_ratio(container(COUNTS), Y, target="news"), expected["news"])
    assert_allclose(odds_ratio(container(COUNTS), Y), np.max(list(expected.values()), axis=0))


@pytest.mark.parametrize("score", [information_gain, odds_ratio])
def test_select_k_best_finds_the_telling_feature(score):
    assert SelectKBest(score, k=1).fit(COUNTS, Y).get_support(indices=True) == [5]


@pytest.mark.parametrize("score", [information_gain, odds_ratio])
def test_a_table_too_large_to_be_dense(score):
    scores = score(sparse.eye_array(200_000, format="csr"), np.arange(200_000) == 7)
    assert scores[7] > scores[8]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: information_gain([[1, 2], [0.5, 1]], [0, 1]), "row 1, column 0 is no whole number"),
        (lambda: odds_ratio([[1, -2], [0, 1]], [0, 1]), "row 0, column 1 is negative"),
        (lambda: odds_ratio(COUNTS, Y, target="eggs"), "target"),
        (lambda: odds_ratio(COUNTS, Y, smoothing=0), "smoothing"),
        (lambda: information_gain(COUNTS, np.linspace(0, 1, 200)), "continuous"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
