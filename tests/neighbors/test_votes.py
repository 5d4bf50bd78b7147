import numpy as np
import pytest
from numpy.testing import assert_allclose

from adaptive_index.neighbors import KNeighborsClassifier, KNeighborsRegressor

LINE = [[1.0], [2.0], [-4.0]]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 1, 1]),
        ({"weights": "distance"}, [1, 1 / 2, 1 / 4]),
        ({"weights": "distance", "distance_power": 2}, [1, 1 / 4, 1 / 16]),
        ({"weights": "exponential"}, np.exp([-1, -2, -4])),
    ],
)
def test_votes_follow_their_formulas(options, weights):
    shares = np.divide(weights, np.sum(weights))
    assert_allclose(KNeighborsClassifier(3, **options).fit(LINE, [0, 1, 2]).predict_proba([[0]]), [shares])
    assert_allclose(KNeighborsRegressor(3, **options).fit(LINE, [5, 7, 20]).predict([[0]]), [shares @ [5, 7, 20]])


def inverse_square(distances):
    with np.errstate(divide="ignore"):
        return distances**-2


@pytest.mark.parametrize("options", [{"weights": "distance", "distance_power": 0.1}, {"weights": inverse_square}])
def test_exact_matches_alone_decide(options):
    rows = [[0], [0], [1e-9], [1e-9], [1e-9]]
    assert KNeighborsClassifier(**options).fit(rows, list("cbaaa")).predict_proba([[0]]).tolist() == [[0, 0.5, 0.5]]
    assert KNeighborsRegressor(**options).fit(rows, [1, 3, 9, 9, 9]).predict([[0]]) == 2


@pytest.mark.parametrize("weights", ["uniform", "distance", "exponential"])
def test_a_tied_vote_goes_to_the_lowest_class(weights):
    assert KNeighborsClassifier(2, weights=weights).fit([[-1], [1]], ["z", "a"]).predict([[0]]) == "a"


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"weights": "exponential"}, 1e4),
        ({"weights": "distance", "distance_power": 50}, 1e10),
        ({"weights": "distance", "distance_power": 50}, 1e-10),
    ],
)
def test_weights_beyond_the_range_of_float64_still_favour_the_nearest(options, scale):
    model = KNeighborsClassifier(3, **options).fit(np.multiply(LINE, scale), [1, 0, 0])
    assert_allclose(model.predict_proba([[0]]), [[0, 1]], atol=1e-12)


@pytest.mark.parametrize("weights", ["distance", "exponential"])
def test_neighbours_that_are_all_infinitely_far_count_alike(weights):
    model = KNeighborsRegressor(2, metric="kl", weights=weights).fit([[1, 0], [0, 1]], [2, 4])
    assert model.predict([[0.5, 0.5]]) == 3


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_thousands_of_classes():
    rows = np.arange(3000.0)[:, None]
    assert (KNeighborsClassifier(3, weights="distance").fit(rows, range(3000)).predict(rows + 0.1) == range(3000)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "shepherd"}, "weights must be"),
        ({"weights": np.ones(3)}, "weights must be"),
        ({"distance_power": 0}, "distance_power"),
        ({"weights": np.zeros_like}, "row 0 of X get zero weights"),
        ({"weights": np.sum}, "shape"),
    ],
)
def test_bad_votes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(3, **options).fit(LINE, [0, 1, 1]).predict([[0]])
