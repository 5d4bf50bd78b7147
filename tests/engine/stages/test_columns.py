"""The filter for one query: 4-bit columns, read through tables."""

import numpy as np
import pytest

from adaptive_index.engine.kernels.segments import EDGES, LEVELS
from tests.engine.stages import calls
from tests.engine.stages.support import awkward_scene, awkward_shapes, pruned_metrics, usual_scene, widths_and_rotations

pytestmark = pytest.mark.usefixtures("small_blocks")


def surviving_rows(scene, thresholds, order):
    survives = np.zeros(scene.scores.shape, bool)
    for number, rows in enumerate(scene.blocks):
        for visit in scene.visits(number, thresholds):
            survives[visit["query"], rows] = calls.filter_by_columns(scene, number, visit, order)
    return survives


@pruned_metrics
@awkward_shapes
@widths_and_rotations
def test_no_row_within_the_radius_is_dropped_in_any_order_of_the_columns(shape, d, rotation, metric):
    scene = awkward_scene(shape, d, metric, rotation)
    for k in (1, 60):
        thresholds, order = scene.thresholds(k), np.random.default_rng(k).permutation(scene.segment.columns.shape[1])
        assert surviving_rows(scene, thresholds, order)[scene.within(thresholds)].all()


@pruned_metrics
def test_far_rows_are_dropped(metric):
    scene = usual_scene(metric)
    assert surviving_rows(scene, scene.thresholds(5), np.arange(scene.segment.columns.shape[1])).mean() < 0.1


@pruned_metrics
def test_the_lowest_keys_for_seeding_belong_to_near_rows(metric):
    scene, ranks = usual_scene(metric), []
    for number, rows in enumerate(scene.blocks):
        for visit in scene.visits(number, np.full(scene.count, np.inf)):
            if scene.scores[visit["query"]].argmin() in rows:
                keys = calls.filter_by_columns(scene, number, visit, np.arange(scene.segment.columns.shape[1]), True)
                ranks.append(np.mean(keys <= keys[scene.scores[visit["query"], rows].argmin()]))
    assert len(ranks) == scene.count
    assert np.mean(ranks) < 0.1


def least_in_each_cell(column, target, metric, shrink, price):
    """The tables' formula, minimised by trying values. One beyond the outer levels has no error."""
    values = np.linspace(EDGES[:-1], EDGES[1:], 2001, dtype=np.float64) * column["spread"]
    gap = lambda values: np.abs(values - target / shrink) ** (2 if metric == "l2" else 1) * shrink  # noqa: E731
    least = (gap(values) + price * column["weight"] * (values - LEVELS * column["spread"]) ** 2).min(axis=0)
    if abs(target / shrink) > LEVELS[-1] * column["spread"]:
        least[-1 if target > 0 else 0] = gap(np.clip(target / shrink, column["least"], column["most"]))
    return least


@pytest.mark.parametrize(("metric", "shrink", "price"), [("l2", 1.0, 3.0), ("l2", 0.7, 20.0), ("l1", 1.0, 0.0)])
def test_a_table_holds_the_least_that_a_row_with_each_code_can_add_rounded_down(metric, shrink, price):
    scene, unit = usual_scene(metric), 1e-4
    order = np.random.default_rng(0).permutation(scene.segment.columns.shape[1])[:13]
    for query, point in enumerate(scene.projected.points):
        added, steps, saturated = calls.make_tables(scene, 0, query, order, shrink, price, unit)
        pairs = zip(scene.segment.columns[0, order], point[order], strict=True)
        exact = np.array([least_in_each_cell(each, y - each["centre"], metric, shrink, price) for each, y in pairs])
        shortfall, rounding = exact - added[:13], 1e-5 * exact + 1e-7
        assert (shortfall >= -rounding).all()
        assert (shortfall <= 1.1 * steps[:13] + rounding)[~saturated[:13]].all()
        assert saturated.mean() < 0.5
        assert not added[13:].any()
