import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from adaptive_index.harness import datasets


@pytest.mark.parametrize("name", datasets.NAMES)
def test_a_set_has_the_size_asked_for_and_is_the_same_every_time(name):
    base, queries = datasets.load(name, n=500, d=64, queries=7)
    assert (base.shape, queries.shape) == ((500, 64), (7, 64))
    assert base.dtype == queries.dtype == np.float32
    np.testing.assert_array_equal(base, datasets.load(name, n=500, d=64, queries=7)[0])
    assert not (base[:, None] == queries).all(axis=2).any()


def test_the_default_set_is_large_enough_to_matter():
    base, queries = datasets.load("patches")
    assert len(base) >= 100_000
    assert len(queries) == 1000


def test_no_query_patch_shares_a_pixel_with_a_base_patch(monkeypatch):
    photos = load_sample_images()
    photos.images = list(np.arange(2 * 427 * 640 * 3).reshape(2, 427, 640, 3))  # each value names its place
    monkeypatch.setattr("sklearn.datasets.load_sample_images", lambda: photos)
    base, queries = datasets.load("patches", n=20_000, d=48)
    assert not np.isin(queries.astype(int), base.astype(int)).any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"name": "sift"}, "the built-in sets are patches"),
        ({"name": "patches", "n": 10**7}, "at most .* rows"),
        ({"name": "patches", "d": 10**6}, "at most .* dimensions"),
        ({"name": "digits", "n": 1797}, "1797 rows"),
        ({"name": "gauss", "d": 0}, "at least 1"),
    ],
)
def test_what_cannot_be_given_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        datasets.load(**arguments)
