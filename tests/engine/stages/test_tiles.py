"""The filters for rows that are not prepared: tiles of bytes, and float32 sums for one query and for several."""

from functools import partial

import numpy as np
import pytest

from adaptive_index.engine.kernels.rows import Span
from tests.engine.stages import calls
from tests.engine.stages.support import assert_bounded
from tests.engine.support import FLOAT64_SHAPES, SHAPES, draw

FILTERS = {
    "bytes": calls.filter_by_bytes,
    "one": calls.filter_by_sums,
    "several": partial(calls.filter_by_sums, together=4),
}
every_filter = pytest.mark.parametrize(
    ("name", "metric"), [(name, metric) for name in FILTERS for metric in ("l2", "ip", "l1")[: 2 + (name != "bytes")]]
)
ROWS = 301


def assert_nothing_lost(name, scene):
    thresholds = scene.thresholds(10)
    limits = np.where(np.isnan(thresholds), np.inf, thresholds)
    served = [pair for pair in enumerate(FILTERS[name](scene, Span(0, ROWS), limits)) if pair[1]]
    assert served
    for query, found in served:
        assert np.isin(np.flatnonzero(scene.scores[query] <= thresholds[query]), found.rows).all()
        assert_bounded(found, scene.scores[query])


@every_filter
@pytest.mark.parametrize("shape", SHAPES)
def test_no_row_within_the_threshold_is_dropped_and_every_score_lies_within_its_bounds(name, metric, shape):
    for d in (3, 37, 150):
        assert_nothing_lost(name, calls.Scene(*draw(d, ROWS, d, shape), metric))


@every_filter
@pytest.mark.parametrize("shape", [*FLOAT64_SHAPES, "plain", "large offset", "subnormal"])
def test_rows_that_float32_cannot_hold_are_bounded(name, metric, shape):
    assert_nothing_lost(name, calls.Scene(*draw(0, ROWS, 37, shape, np.float64), metric))


@every_filter
@pytest.mark.parametrize("offset", [0, 5])
def test_far_rows_are_dropped_by_a_threshold(name, metric, offset):
    rows, queries = draw(0, ROWS, 37)
    scene = calls.Scene(rows + offset, queries[:13] + offset, metric)
    assert np.mean([len(found.rows) for found in FILTERS[name](scene, Span(0, ROWS), scene.thresholds(5))]) < 0.1 * ROWS


@every_filter
@pytest.mark.parametrize("span", [Span(7, 8), Span(100, 165), Span(2, 40, np.arange(ROWS)[::-3].copy())])
def test_only_the_rows_of_the_span_are_read(name, metric, span):
    rows, queries = draw(0, ROWS, 37)
    scene = calls.Scene(rows, queries[:7], metric)
    expected = (span.ids if len(span.ids) else np.arange(ROWS))[span.start : span.stop]
    for query, found in enumerate(FILTERS[name](scene, span, np.full(7, np.inf))):
        np.testing.assert_array_equal(found.rows, expected)
        assert_bounded(found, scene.scores[query])


def test_the_sums_decline_a_query_whose_squares_could_overflow():
    rows, queries = draw(0, ROWS, 37)
    queries = queries[0].astype(np.float64) * [[1], [1 + 1e-9], [2.0**60]]
    for stored, served in ((rows, [True, True, False]), (rows.astype(np.float64), [True, True, False])):
        found = calls.filter_by_sums(calls.Scene(stored, queries, "l2"), Span(0, ROWS), np.full(3, np.inf))
        assert [each is not None for each in found] == served
