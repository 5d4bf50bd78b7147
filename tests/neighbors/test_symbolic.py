import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.preprocessing import scale

from adaptive_index.neighbors import NearestNeighbors


def walks(count, d, seed=0):
    return scale(np.random.default_rng(seed).normal(size=(count, d)).cumsum(axis=1), axis=1)


def matrix(rows, queries, metric, **params):
    model = NearestNeighbors(metric=metric, metric_params=params).fit(rows)
    return model.kneighbors_graph(queries, len(rows), "distance").toarray()


@pytest.mark.filterwarnings("ignore:metric=.sax. expects")
@pytest.mark.parametrize("metric", ["sax", "sfa"])
@pytest.mark.parametrize(("d", "length"), [(2, 1), (2, 2), (7, 1), (7, 5), (7, 7), (8, 8), (31, 16), (64, 8)])
@pytest.mark.parametrize("letters", [2, 5, 26])
def test_the_distance_never_exceeds_the_euclidean_one(metric, d, length, letters):
    rng = np.random.default_rng(d)
    # A series that changes in one place, or by a constant or an alternating offset, puts each weight to the test.
    patterns = np.vstack([np.eye(d), np.ones(d), (-1.0) ** np.arange(d)])
    rows = np.vstack([walks(20, d), rng.normal(size=(20, d)), *(size * patterns for size in (-3, -1, 0.5, 1, 3))])
    found = matrix(rows, rows, metric, word_length=length, alphabet_size=letters)
    assert (found <= cdist(rows, rows) * (1 + 1e-12) + 1e-12).all()
    assert (found.diagonal() == 0).all()
    assert found.max() > 0 or (metric, letters) == ("sax", 2)  # neighbouring letters have no gap


def test_sax_is_mindist():
    rows, breakpoints = walks(25, 24), norm.ppf(np.arange(1, 6) / 6)

    def mindist(a, b):
        words = (np.digitize(series.reshape(8, 3).mean(axis=1), breakpoints) for series in (a, b))
        gaps = [
            breakpoints[max(r, c) - 1] - breakpoints[min(r, c)] for r, c in zip(*words, strict=True) if abs(r - c) > 1
        ]
        return np.sqrt(24 / 8) * np.linalg.norm(gaps)

    assert_allclose(matrix(rows, rows[:6], "sax", word_length=8, alphabet_size=6), cdist(rows[:6], rows, mindist))


def test_sfa_measures_from_the_querys_coefficients_to_the_rows_intervals():
    rows, queries = walks(30, 24) + np.linspace(-1, 1, 30)[:, None], walks(5, 24, seed=1)
    waves = [np.ones(24)]
    for frequency in (1, 2):
        angles = 2 * np.pi * frequency * np.arange(24) / 24
        waves += [np.cos(angles), np.sin(angles)]
    basis = np.array(waves).T / np.linalg.norm(waves, axis=1)
    quartiles = np.quantile(rows @ basis, [0.25, 0.5, 0.75], axis=0).T

    def distance(query, row):
        gaps = []
        for asked, stored, edges in zip(query @ basis, row @ basis, quartiles, strict=True):
            low, high = max(edges[edges < stored], default=-np.inf), min(edges[edges > stored], default=np.inf)
            gaps.append(asked - np.clip(asked, low, high))
        return np.linalg.norm(gaps)

    found = matrix(rows, queries, "sfa", word_length=5, alphabet_size=4)
    assert_allclose(found, cdist(queries, rows, distance), atol=1e-12)


def test_sfa_takes_repeated_series():
    rows = np.repeat(walks(2, 20), [9, 1], axis=0)
    assert NearestNeighbors(n_neighbors=1, metric="sfa").fit(rows).kneighbors(rows[9:])[1] == 9


@pytest.mark.parametrize("rows", [walks(9, 20) + 100, walks(9, 20) / 100], ids=["offset", "small"])
def test_sax_warns_of_series_that_are_not_standardised(rows):
    with pytest.warns(UserWarning, match="expects standardised series"):
        NearestNeighbors(metric="sax").fit(rows)
