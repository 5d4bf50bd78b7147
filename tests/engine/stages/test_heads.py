"""The filter for a batch on a layout: the first 8-bit columns of a block."""

import numpy as np
import pytest

from adaptive_index.engine.kernels.tuning import GROUP
from tests.engine.stages import calls
from tests.engine.stages.support import (
    awkward_scene,
    awkward_shapes,
    euclidean_metrics,
    usual_scene,
    widths_and_rotations,
)

pytestmark = pytest.mark.usefixtures("small_blocks")


def surviving_rows(scene, thresholds, widths):
    survives = np.zeros(scene.scores.shape, bool)
    for number, rows in enumerate(scene.blocks):
        if len(visits := scene.visits(number, thresholds)):
            survives[np.ix_(visits["query"], rows)] = calls.filter_by_head(scene, number, visits, widths)
    return survives


@euclidean_metrics
@awkward_shapes
@widths_and_rotations
def test_no_row_within_the_radius_is_dropped_by_a_head_of_any_width(shape, d, rotation, metric):
    scene = awkward_scene(shape, d, metric, rotation)
    for thresholds in (scene.thresholds(1), scene.thresholds(60)):
        for width in (16, 32, d):
            assert surviving_rows(scene, thresholds, [width])[scene.within(thresholds)].all()


@euclidean_metrics
def test_far_rows_are_dropped(metric):
    scene = usual_scene(metric)
    assert surviving_rows(scene, scene.thresholds(5), [16]).mean() < 0.1


@euclidean_metrics
def test_a_wider_head_drops_more_and_does_not_depend_on_the_widths_of_other_groups(metric):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((720, 100), np.float32), [700])
    scene = calls.PreparedScene(rows, queries, metric, None)
    narrow, wide, mixed = (surviving_rows(scene, scene.thresholds(5), widths) for widths in ([32], [100], [32, 100]))
    assert wide.mean() < 0.1 < narrow.mean()
    is_wide = np.arange(len(queries)) // GROUP % 2 == 1
    np.testing.assert_array_equal(mixed, np.where(is_wide[:, None], wide, narrow))
