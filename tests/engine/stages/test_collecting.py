"""Collecting keeps every candidate that can be in the answer, and lowers the threshold as far as it can prove."""

import numpy as np
import pytest

from adaptive_index.engine.kernels.stages.collecting import ANSWERED, HITS
from adaptive_index.engine.kernels.stages.sorting import ROW_BITS
from tests.engine.stages import calls
from tests.engine.stages.calls import Found


def candidates(scores, widths, seed=0):
    rng = np.random.default_rng(seed)
    below, above = widths * rng.random((2, len(scores)))
    return Found(rng.permutation(len(scores)), scores - below, scores + above)


def collected(k, found, threshold=np.inf, hits=0):
    collector = calls.new_collector(k, [threshold], hits)
    assert calls.collect(collector, found) == len(found.rows)
    return collector


@pytest.mark.parametrize("k", [1, 7, 100, 1000])
@pytest.mark.parametrize("arrange", [np.array, np.sort, lambda scores: -np.sort(scores)], ids=["any", "best", "worst"])
def test_the_threshold_is_the_kth_greatest_score_and_just_the_candidates_within_it_are_kept(k, arrange):
    found = candidates(arrange(np.random.default_rng(k).standard_normal(5000)), 0.002)
    collector = collected(k, found)
    threshold = np.sort(found.highs)[k - 1]
    assert threshold <= collector.found.thresholds[0] < np.inf
    calls.tighten(collector)
    assert collector.found.thresholds[0] == threshold
    expected = {each for each in zip(*found, strict=True) if each[1] <= threshold}
    assert sorted(zip(*calls.held(collector), strict=True)) == sorted(expected)


def test_fewer_than_k_finite_bounds_set_no_threshold():
    found = Found(np.arange(9), np.arange(9.0), np.r_[1.0, 2, 3, 4, [np.inf] * 5])
    collector = collected(5, found)
    calls.tighten(collector)
    assert collector.found.thresholds[0] == np.inf
    assert calls.held(collector).rows.tolist() == list(range(9))


def test_a_threshold_never_rises_and_admits_its_own_score_but_not_nan():
    scores = np.array([3, np.nan, 2, 2.5])
    collector = collected(3, Found(np.arange(4), scores, scores + 9), threshold=2.5)
    calls.tighten(collector)
    assert (collector.found.thresholds[0], calls.held(collector).rows.tolist()) == (2.5, [2, 3])


@pytest.mark.parametrize("k", [0, 5])
def test_a_crowded_reservoir_stops_taking_candidates_and_has_lost_none(k):
    collector = calls.new_collector(k, [np.inf])
    taken = calls.collect(collector, Found(np.arange(1000), np.zeros(1000), np.ones(1000)))
    assert k < taken < 1000
    assert calls.held(collector).rows.tolist() == list(range(taken))


def test_the_unverified_candidates_within_a_limit_are_chosen():
    found = candidates(np.random.default_rng(0).random(200), 0.1 * (np.arange(200) % 3 > 0))
    collector = collected(0, found)
    chosen = calls.choose(collector, 0.5)
    held = calls.held(collector)
    assert sorted(held.rows[:chosen]) == sorted(found.rows[(found.lows <= 0.5) & (found.lows < found.highs)])
    assert sorted(zip(*held, strict=True)) == sorted(zip(*found, strict=True))


@pytest.mark.parametrize("worst", [2.0, np.inf])
def test_of_verified_ties_the_lowest_rows_are_kept(worst):
    found = candidates(np.r_[1.0, 1.0, [worst] * 40], 0)
    collector = collected(5, found)
    assert calls.settle(collector, 0) == 5
    assert sorted(calls.held(collector).rows) == sorted(found.rows[np.lexsort((found.rows, found.lows))[:5]])


@pytest.mark.parametrize(("room", "answered"), [(120, 4), (119, 2), (30, 1)])
def test_a_range_moves_its_hits_out_and_leaves_the_later_queries_if_theirs_do_not_fit(room, answered):
    found, collector = candidates(np.arange(100.0), 0), calls.new_collector(0, [29] * 4, room)
    for query in (3, 0, 2, 1):
        calls.collect(collector, found, query)
        calls.settle(collector, query)
    assert collector.found.counters[[HITS, ANSWERED]].tolist() == [30 * answered, answered]
    assert len(calls.held(collector).rows) == 0
    expected = [
        ((query << ROW_BITS) + row, score) for query in range(answered) for score, row in enumerate(found.rows[:30])
    ]
    assert sorted(collector.found.hits[: 30 * answered].tolist()) == sorted(expected)


@pytest.mark.parametrize("k", [1, 7, 100])
def test_with_groups_the_threshold_is_that_of_the_kth_group_and_only_rows_that_may_lead_theirs_are_kept(k):
    found, groups = candidates(np.random.default_rng(k).standard_normal(5000), 0.002), np.arange(5000) % 300
    collector = calls.new_collector(k, [np.inf], groups=groups)
    assert calls.collect(collector, found) == 5000
    calls.tighten(collector)
    bests = np.array([found.highs[groups[found.rows] == group].min() for group in range(300)])
    assert collector.found.thresholds[0] == np.sort(bests)[k - 1]
    may_lead = found.lows <= np.minimum(bests[groups[found.rows]], np.sort(bests)[k - 1])
    assert sorted(calls.held(collector).rows) == sorted(found.rows[may_lead])
