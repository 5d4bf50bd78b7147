"""Routing sends a query once to each block that can hold a row within its threshold."""

import numpy as np
import pytest

from tests.engine.stages import calls
from tests.engine.stages.support import awkward_scene, awkward_shapes, pruned_metrics, usual_scene, widths_and_rotations

pytestmark = pytest.mark.usefixtures("small_blocks")


def visit_counts(scene, rounds):
    counts = np.zeros((scene.count, len(scene.blocks)), int)
    for tasks in rounds:
        for block, queries in tasks:
            np.add.at(counts, (queries, block), 1)
    return counts


@pruned_metrics
@awkward_shapes
@widths_and_rotations
def test_a_block_with_a_row_within_the_threshold_is_visited_exactly_once(shape, d, rotation, metric):
    scene = awkward_scene(shape, d, metric, rotation)
    thresholds = scene.thresholds(5)
    counts = visit_counts(scene, calls.route(scene, thresholds, [1, 2, 100]))
    needed = np.column_stack([scene.within(thresholds)[:, rows].any(axis=1) for rows in scene.blocks])
    assert counts.max() == counts[needed].min() == 1
    assert not counts[scene.projected.given_up].any()


@pruned_metrics
def test_far_blocks_are_left_out(metric):
    scene = usual_scene(metric, rows=6000)
    assert visit_counts(scene, calls.route(scene, scene.thresholds(5), [1000])).mean() < 0.5


def test_the_rounds_go_from_the_nearest_centre_outwards():
    scene = usual_scene("l2", rows=6000)
    rounds = calls.route(scene, np.full(scene.count, np.inf), [1, 4, 1000])
    first, second, rest = (visit_counts(scene, [tasks]).astype(bool) for tasks in rounds)
    routed = scene.layout.basis.routing_columns
    offsets = scene.projected.points[:, None, routed] - scene.segment.rotated_centres[None, :, routed]
    for query, squares in enumerate((offsets.astype(np.float64) ** 2).sum(axis=2)):
        assert np.flatnonzero(first[query]).tolist() == [squares.argmin()]
        assert 4 <= second[query].sum() <= 6
        assert squares[second[query]].max() < squares[rest[query]].min()
    assert (first | second | rest).all()


def test_blocks_that_end_before_a_querys_first_slot_are_left_out():
    scene = usual_scene("l2")
    ends = np.cumsum([len(rows) for rows in scene.blocks])
    first_slots = np.resize([0, ends[0] - 1, ends[0], ends[2] + 1, ends[-1]], scene.count)
    rounds = calls.route(scene, np.full(scene.count, np.inf), [100], first_slots=first_slots)
    np.testing.assert_array_equal(visit_counts(scene, rounds), ends > first_slots[:, None])


def test_a_blocks_visitors_are_divided_only_to_give_every_thread_a_task():
    scene = usual_scene("l2")
    unlimited, blocks = np.full(scene.count, np.inf), len(scene.blocks)
    for threads, fewest, most in [(2, blocks, blocks), (3 * blocks, 3 * blocks, 13 * blocks)]:
        rounds = calls.route(scene, unlimited, [100], threads)
        assert fewest <= len(rounds[0]) <= most
        assert (visit_counts(scene, rounds) == 1).all()
