"""Verifying gives a row the oracle's score, bit for bit."""

import numpy as np
import pytest

from adaptive_index.engine import STORED_TYPES
from tests.engine.stages import calls
from tests.engine.support import KINDS, draw, same_bits, stored_as, type_name


@pytest.mark.parametrize("metric", KINDS)
@pytest.mark.parametrize("dtype", STORED_TYPES, ids=type_name)
def test_both_bounds_become_the_score_of_the_stored_values(metric, dtype):
    for d in (1, 15, 16, 17, 1030, 2100):
        rows, queries = draw(d, 40, d)
        stored, values = stored_as(30 * rows, dtype)
        scene, some = calls.Scene(stored, queries[:2], metric, values), np.random.default_rng(d).permutation(40)[:30]
        assert same_bits(calls.verify(scene, 1, some), [scene.scores[1, some]] * 2)


def test_a_score_that_is_nan_is_within_no_threshold_and_sets_none():
    scene = calls.Scene(np.array([[np.nan], [np.inf], [3]], np.float32), np.ones((1, 1)), "l2")
    np.testing.assert_array_equal(calls.verify(scene, 0, np.arange(3)), [[np.nan, np.inf, 4], [np.inf, np.inf, 4]])


@pytest.mark.parametrize("windows", [range(8), range(3, 6)], ids=["all", "one thread's"])
def test_in_row_order_just_the_chosen_rows_of_the_windows_are_verified(windows):
    scene, rng = calls.Scene(*draw(0, 250, 20), "l2"), np.random.default_rng(0)
    rows = rng.integers(250, size=(scene.count, 40))
    rows = np.take_along_axis(rows, np.argsort(rows >> 5, kind="stable"), axis=1)
    counts = np.r_[0, 40, rng.integers(40, size=scene.count - 2)]
    is_verified = (np.arange(40) < counts[:, None]) & np.isin(rows >> 5, windows)
    expected = np.where(is_verified, np.take_along_axis(scene.scores, rows, axis=1), -1)
    found = calls.verify_in_row_order(scene, rows, counts, [(32 * window, 32 * window + 32) for window in windows])
    assert same_bits(found, [expected] * 2)
