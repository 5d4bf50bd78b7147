"""Refining bounds a survivor's score from both sides by all of its 8-bit codes."""

import numpy as np
import pytest

from tests.engine.stages import calls
from tests.engine.stages.support import (
    assert_bounded,
    awkward_scene,
    awkward_shapes,
    pruned_metrics,
    usual_scene,
    widths_and_rotations,
)

pytestmark = pytest.mark.usefixtures("small_blocks")


def refined_rows(scene, thresholds):
    """Refine every row, check the bounds, and return how far apart those are. A dropped row has NaN."""
    widths = np.full(scene.scores.shape, np.nan)
    for number, rows in enumerate(scene.blocks):
        for visit in scene.visits(number, thresholds):
            found = calls.refine(scene, number, visit, np.arange(len(rows)))
            assert_bounded(found, scene.scores[visit["query"]])
            widths[visit["query"], found.rows] = found.highs - found.lows
    return widths


@pruned_metrics
@awkward_shapes
@widths_and_rotations
def test_no_row_within_the_radius_is_dropped_and_every_score_lies_within_its_bounds(shape, d, rotation, metric):
    scene = awkward_scene(shape, d, metric, rotation)
    for thresholds in (scene.thresholds(1), np.full(scene.count, np.inf)):
        # Equal bounds would pass for a verified score.
        assert (refined_rows(scene, thresholds)[scene.within(thresholds)] > 0).all()


@pruned_metrics
def test_far_rows_are_dropped_and_the_others_have_narrow_bounds(metric):
    scene = usual_scene(metric)
    widths = refined_rows(scene, scene.thresholds(5))
    assert np.isfinite(widths).mean() < 0.1
    assert np.nanmedian(widths) < 0.1 * scene.scores.std(axis=1).mean()


def test_only_the_survivors_are_refined_and_a_removed_row_is_not():
    scene = usual_scene("l2")
    expected, visit = scene.blocks[0][[9, 2]].tolist(), scene.visits(0, np.full(scene.count, np.inf))[0]
    scene.blocks[0][5] = -1
    assert calls.refine(scene, 0, visit, np.array([9, 5, 2])).rows.tolist() == expected
