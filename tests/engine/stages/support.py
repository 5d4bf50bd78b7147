"""The data on which the stages are tested."""

import numpy as np
import pytest

from tests.engine.stages.calls import PreparedScene
from tests.engine.support import draw

AWKWARD_SHAPES = ["plain", "ties", "large offset", "huge", "tiny", "unequal columns", "unequal lengths", "heavy tails"]
awkward_shapes = pytest.mark.parametrize("shape", [*AWKWARD_SHAPES, "far clusters", "sparse"])
pruned_metrics = pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
euclidean_metrics = pytest.mark.parametrize("metric", ["l2", "ip"])
widths_and_rotations = pytest.mark.parametrize(("d", "rotation"), [(3, None), (37, None), (37, "pca"), (150, "pca")])


def awkward_scene(shape, d, metric, rotation):
    return PreparedScene(*draw(d, 700, d, shape), metric, rotation)


def usual_scene(metric, rows=700):
    """Rows with much to prune, and queries like them."""
    rows, queries = draw(0, rows, 37)
    return PreparedScene(rows, queries[:13], metric, "pca")


def assert_bounded(found, scores):
    """`scores` has one query's for every row."""
    exact = scores[found.rows]
    assert not (found.lows > exact).any()
    assert not (found.highs < exact).any()
    assert not np.isnan([found.lows, found.highs]).any()
