"""The plans, under round costs that do not follow the measured ones."""

import math

import numpy as np
import pytest

from adaptive_index.engine import Kind
from adaptive_index.engine.driver import _BackOff
from adaptive_index.engine.kernels.scans.visiting import LayoutSizes
from adaptive_index.engine.kernels.stages.collecting import Wanted
from adaptive_index.engine.kernels.tuning import Cost, Tuning
from adaptive_index.engine.layout.prepared import SegmentSize
from adaptive_index.engine.plan import Path, Request, Statistics, choose_plan, segments_kept
from tests.engine import support

# A lone query costs 10 a row, of which preparing saves 5. Preparing costs 1000 a row.
COSTS = Tuning(
    streaming=Cost(10, 0),
    summing=Cost(2, 0),
    rounding=Cost(10, 0),
    multiplying=Cost(1, 0),
    refining=Cost(20, 0),
    verifying=Cost(50, 0),
    transcendental=Cost(400, 0),
    hashing=Cost(100, 0),
    preparing=Cost(1000, 0),
    coding=Cost(0, 0),
    centring=Cost(1000, 0),
    rotating=1,
    finding_axes=1,
    preparing_at_all=0,
    pruned_query=0,
    pruned_call=500,
    ordering=Cost(100, 0),
    fewest_pruned=50,
    fewest_rows=100,
    saved_share=0.5,
    saved_share_of_product=0.25,
    narrow=4,
    background_share=0.1,
    merge_ratio=2,
    removed_share=0.25,
    selected_share_alone=0.1,
    selected_share_batch=0.3,
    least_budget=200,
    first_share=0.25,
    fewest_for_heads=8,
    chunk_queries=8192,
    thread_handover=10_000,
)
D, ROWS = 10, 10_000


def sizes(*counts):
    return tuple(SegmentSize(*count) if isinstance(count, tuple) else SegmentSize(count) for count in counts)


def plan(queries=1, k=1, rows=ROWS, segments=(), kind=Kind.L2, rotation=None, d=D, threads=1, known=(), **asked):
    new_rows, layout = rows - sum(size.rows for size in segments), LayoutSizes(16, 1024, d, d) if segments else None
    index = Statistics(d, kind, rotation, COSTS, new_rows, segments, layout)._replace(**dict(known))
    return choose_plan(Request(queries, Wanted(False, k), threads, **asked), index)


def prepared(*arguments, rows=ROWS, **named):
    return plan(*arguments, rows=rows, segments=sizes(rows), **named)


@pytest.mark.parametrize(
    ("kind", "queries", "rows", "cost"),
    [
        (Kind.L2, 1, ROWS, 10 * ROWS),
        (Kind.L2, 4, ROWS, 16 * ROWS),
        (Kind.L2, 100, ROWS, 110 * ROWS + 1000),
        (Kind.L2, 100, 5, 208 * 5),  # too few rows to repay centring
        (Kind.INNER_PRODUCT, 100, ROWS, 110 * ROWS + 1000),
        (Kind.L1, 100, ROWS, 208 * ROWS),
        (Kind.LINF, 100, ROWS, 5000 * ROWS),
    ],
)
def test_threads_follow_what_the_plain_scans_method_costs(kind, queries, rows, cost):
    chosen = plan(queries, 2, rows, kind=kind, threads=10**6)
    assert chosen.workers * chosen.course.threads == max((cost + queries * 6 * 50) // 10_000, 1)


def test_a_thread_is_woken_only_for_enough_work_and_within_the_limit():
    assert [plan(rows=rows, threads=8).course.threads for rows in (1, 1974, 1975, 5000, 10**9)] == [1, 1, 2, 5, 8]
    assert prepared(threads=8).course.threads < plan(threads=8).course.threads


def test_threads_take_chunks_of_their_own_only_if_each_gets_many_queries():
    divided = [plan(queries, 10, threads=4) for queries in (1599, 1600)]
    assert [(each.workers, each.course.threads, each.chunk_queries) for each in divided] == [(1, 4, 1599), (4, 1, 400)]


def test_the_candidates_in_hand_take_about_as_much_memory_as_a_large_answer_on_any_number_of_threads():
    for threads in (1, 2, 32):
        chosen = plan(13_000, 1000, 100_000, threads=threads)
        assert chosen.workers * chosen.chunk_queries * chosen.shape.wanted.capacity * 24 <= 13_000 * 1000 * 12


def test_rows_too_wide_for_sums_of_bytes_are_not_multiplied():
    assert [plan(100, 2, d=d).shape.multiplies for d in (133_144, 133_145)] == [True, False]


@pytest.mark.parametrize(
    ("chosen", "path", "reason"),
    [
        (prepared(7), Path.COLUMNS, "is prepared"),
        (prepared(8), Path.HEADS, "is prepared"),
        (prepared(1000, kind=Kind.L1), Path.COLUMNS, "is prepared"),
        (plan(), Path.PLAIN, "would not have paid"),
        (plan(known={"obstacle": "it is off"}), Path.PLAIN, "it is off"),
        (plan(100, rows=200), Path.ASSIGNING, "would not have paid"),
        (plan(100, rows=200, is_plain=False), Path.PLAIN, "would not have paid"),
        (plan(kind=Kind.LINF), Path.PLAIN, "only L2"),
        (prepared(rows=49), Path.PLAIN, "so small"),
        (prepared(rows=50), Path.COLUMNS, "is prepared"),
        (plan(rows=119), Path.PLAIN, "so small"),
        (plan(rows=120), Path.PLAIN, "would not have paid"),
        (prepared(known={"is_resting": True}), Path.PLAIN, "tried again"),
        (prepared(selected=1000), Path.PLAIN, "so few rows"),
        (prepared(selected=1001), Path.COLUMNS, "is prepared"),
        (prepared(100, selected=3000), Path.PLAIN, "so few rows"),
        (prepared(100, selected=3001), Path.HEADS, "is prepared"),
        (prepared(100, 99), Path.HEADS, "is prepared"),
        (prepared(100, 100), Path.PLAIN, "k is so large"),
        (prepared(100, 100, rows=1000 * ROWS), Path.HEADS, "is prepared"),
        (prepared(1, 1000), Path.COLUMNS, "is prepared"),
    ],
)
def test_each_path_comes_with_its_reason(chosen, path, reason):
    assert chosen.path is path
    assert reason in chosen.reason


def test_a_rotation_costs_for_each_row_and_its_axes_only_when_all_rows_are_built():
    assert plan(segments=sizes(ROWS - 200), rotation="pca").preparing_cost == 200 * (1000 + D**2)
    assert plan(rotation="pca").preparing_cost == ROWS * (1000 + D**2) + D**3
    assert plan(kind=Kind.L1, rotation="pca").preparing_cost == ROWS * 1000


def test_a_search_loses_what_pruning_would_save_it():
    assert [plan().lost, plan(selected=ROWS // 5).lost, plan(100).lost] == [5 * ROWS, ROWS, (110 * ROWS + 1000) / 4]
    assert plan(100, 100).lost == plan(selected=ROWS // 10).lost == 0


def searches_before_preparing(monkeypatch, queries):
    monkeypatch.setattr(support, "TUNING", COSTS)
    rows = np.random.default_rng(0).random((2**13, D), np.float32)
    engine = support.engine_for(rows, rotation=None, auto_prepare=True)
    for count in range(100):
        engine.search(rows, rows[:queries], 2, 1)
        at_once = bool(engine.preparer.layout)
        engine.preparer.wait()
        if engine.preparer.layout:
            return count, at_once


def test_preparing_starts_in_the_background_once_its_share_of_the_cost_is_lost(monkeypatch):
    assert searches_before_preparing(monkeypatch, 1)[0] == 20


def test_a_call_waits_for_preparing_only_if_it_repays_it_and_a_first_call_starts_nothing_else(monkeypatch):
    assert searches_before_preparing(monkeypatch, 3989)[0] == 1
    assert searches_before_preparing(monkeypatch, 3990) == (0, True)


@pytest.mark.parametrize(
    ("segments", "rows"), [((), 99), (sizes(ROWS), ROWS), (sizes(ROWS), ROWS + 99), (sizes((ROWS, 2500)), ROWS)]
)
def test_few_rows_few_new_ones_and_few_removed_ones_start_nothing(segments, rows):
    assert [plan(queries, rows=rows, segments=segments).lost for queries in (1, 10**6)] == [0, 0]


def test_new_rows_are_folded_in_as_soon_whatever_the_size_of_the_index():
    for count in (ROWS, 1000 * ROWS):
        chosen = plan(rows=count + 100, segments=sizes(count))
        assert chosen.preparing_cost / chosen.lost == 200


def test_a_segment_that_has_lost_many_rows_is_built_again():
    assert plan(segments=sizes((ROWS, 2501))).lost > 0


@pytest.mark.parametrize(
    ("segments", "new", "kept"),
    [
        ([], 500, 0),
        (sizes(1000), 0, 1),
        (sizes(1000), 499, 1),
        (sizes(1000), 500, 0),
        (sizes(9000, 1000, 300), 100, 3),
        (sizes(9000, 1000, 300), 150, 2),
        (sizes(9000, 1000, 300), 200, 1),
        (sizes(9000, (1000, 251), 300), 0, 1),
        (sizes(2000, (1000, 251), 300), 0, 0),
    ],
)
def test_which_segments_stay(segments, new, kept):
    assert segments_kept(segments, sum(size.rows for size in segments) + new, COSTS) == kept


def test_steady_growth_keeps_few_segments_and_builds_each_row_few_times():
    counts, built, steps = [], 0, 2000
    for rows in range(100, 100 * steps + 1, 100):
        del counts[segments_kept(sizes(*counts), rows, COSTS) :]
        counts.append(rows - sum(counts))
        built += counts[-1]
        assert len(counts) <= 1 + math.log2(rows / 100)
    assert built < rows * math.log2(steps)


def rest_after(*outcomes, queries=1):
    """Return how many queries go straight to the plain scan after searches of (queries, given up)."""
    back_off = _BackOff()
    for outcome in outcomes:
        back_off.record(*outcome, COSTS)
    return queries * next(count for count in range(10**6) if not back_off.rests(queries))


def test_the_bounds_rest_only_after_several_failures_in_a_row_and_not_for_ever():
    failure, success = (1, 1), (1, 0)
    assert rest_after(*[failure] * 3, success, *[failure] * 3) == rest_after((100, 50), queries=100) == 0
    assert 0 < rest_after(*[failure] * 4) == rest_after(*[failure] * 1000) < rest_after((100, 51), queries=100)


def test_a_query_may_waste_what_pruning_would_save_it():
    def whole_budget(queries, rows):
        budget = prepared(queries, rows=rows, known={"tuning": COSTS.changed(**support.ANY_SIZE)}).course.budget
        return pytest.approx(budget.first_credit + rows * budget.credit)

    assert whole_budget(1, ROWS) == 5 * ROWS
    assert whole_budget(100, ROWS) == 0.55 * ROWS + 5
    assert whole_budget(1, 10) == COSTS.least_budget


def test_the_smaller_a_search_is_the_more_copies_it_takes_to_repay_hashing():
    assert plan(1000, 2).copies_share == 0
    assert 0 < plan(350, 2).copies_share < 0.1
    assert plan(100, 2).copies_share == plan(1000, 2, lists=5).copies_share == math.inf


def test_ctrl_c_waits_only_for_a_search_that_is_short_even_if_it_verifies_every_row():
    assert prepared(1000, rows=15_000).is_brief
    assert not prepared(1000, rows=17_000).is_brief
