"""The planner's choices, under round costs that do not follow the measured ones."""

import math

import pytest

from adaptive_index.engine import Kind, Metric
from adaptive_index.engine.planner import Planner, SegmentSize, When, Work
from adaptive_index.engine.tuning import Cost, Tuning

# A lone query costs 10 a row, of which preparing saves 5. Preparing costs 1000 a row.
COSTS = Tuning(
    streaming=Cost(10, 0),
    summing=Cost(2, 0),
    rounding=Cost(10, 0),
    multiplying_bytes=Cost(0, 0.05),
    multiplying_floats=Cost(1, 0),
    refining=Cost(20, 0),
    verifying=Cost(50, 0),
    transcendental=Cost(400, 0),
    preparing=Cost(1000, 0),
    rotating=1,
    finding_axes=1,
    preparing_at_all=0,
    column_read=1,
    pruned_query=0,
    fewest_rows=100,
    saved_share=0.5,
    saved_share_of_product=0.25,
    background_share=0.1,
    merge_ratio=2,
    removed_share=0.25,
    fewest_for_product=5,
    least_product_pairs=1000,
    selected_share_alone=0.1,
    selected_share_batch=0.3,
    least_budget=200,
    first_share=0.25,
    fewest_columns_for_bytes=17,
    fewest_for_heads=8,
    chunk_queries=4096,
    rest_factor=16,
    thread_handover=10_000,
)
D, ROWS = 10, 10_000


def planner_for(kind=Kind.L2, rotation=None, d=D):
    return Planner(d, Metric(kind), rotation, COSTS)


def sizes(*counts):
    return [SegmentSize(*count) if isinstance(count, tuple) else SegmentSize(count, 0) for count in counts]


def searches_before_preparing(planner, segments=(), rows=ROWS, selected=None):
    for count in range(10_000):
        when = planner.when_to_prepare(segments, rows, 1, rows if selected is None else selected)
        if when != When.NOT_YET:
            assert when == When.IN_BACKGROUND
            return count
    return None


@pytest.mark.parametrize(
    ("kind", "queries", "rows", "per_row"),
    [
        (Kind.L2, 1, ROWS, 10),
        (Kind.L2, 4, ROWS, 16),
        (Kind.L2, 100, ROWS, 110),
        (Kind.L2, 100, 5, 208),  # too few pairs for a product
        (Kind.INNER_PRODUCT, 100, ROWS, 110),
        (Kind.L1, 100, ROWS, 208),
        (Kind.LINF, 100, ROWS, 5000),
        (Kind.LP, 100, ROWS, 40_000),
    ],
)
def test_the_plain_scan_costs_what_its_method_does(kind, queries, rows, per_row):
    assert planner_for(kind).plain_cost(queries, rows) == per_row * rows


def test_a_product_costs_less_in_bytes_until_those_have_failed_and_then_they_rest():
    planner = planner_for(d=18)
    assert not planner_for(d=16).takes_bytes(100, ROWS)
    assert planner.takes_bytes(100, ROWS)
    assert planner.plain_cost(100, ROWS) == pytest.approx(100 * ROWS)
    planner.record_bytes(100, failed=True)
    assert planner.plain_cost(100, ROWS) == 110 * ROWS
    later = [planner.takes_bytes(100, ROWS) for _ in range(20)]
    assert (later[0], later[-1]) == (False, True)


def test_a_rotation_costs_for_each_row_and_its_axes_only_when_all_rows_are_built():
    rotating = planner_for(rotation="pca")
    assert rotating.preparing_cost(200, ROWS) == 200 * (1000 + D**2)
    assert rotating.preparing_cost(ROWS, ROWS) == ROWS * (1000 + D**2) + D**3
    assert planner_for(Kind.L1, "pca").preparing_cost(ROWS, ROWS) == ROWS * 1000


def test_a_call_waits_for_preparing_only_if_it_repays_it_and_a_first_call_starts_nothing_else():
    assert planner_for().when_to_prepare([], ROWS, 1989, ROWS) == When.NOT_YET
    assert planner_for().when_to_prepare([], ROWS, 1990, ROWS) == When.NOW


def test_preparing_starts_in_the_background_once_its_share_of_the_cost_is_lost():
    planner = planner_for()
    assert searches_before_preparing(planner) == 20
    planner.start_afresh()
    assert searches_before_preparing(planner, selected=ROWS // 10) == 200


@pytest.mark.parametrize(
    ("segments", "rows"), [([], 99), (sizes(ROWS), ROWS), (sizes(ROWS), ROWS + 99), (sizes((ROWS, 2500)), ROWS)]
)
def test_few_rows_few_new_ones_and_few_removed_ones_start_nothing(segments, rows):
    assert searches_before_preparing(planner_for(), segments, rows) is None
    assert planner_for().when_to_prepare(segments, rows, 10**6, rows) == When.NOT_YET


def test_new_rows_are_folded_in_as_soon_whatever_the_size_of_the_index():
    for count in (ROWS, 1000 * ROWS):
        assert searches_before_preparing(planner_for(), sizes(count), count + 100) == 20


def test_a_segment_that_has_lost_many_rows_is_built_again():
    assert searches_before_preparing(planner_for(), sizes((ROWS, 2501)), ROWS) is not None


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
    assert planner_for().segments_kept(segments, sum(size.rows for size in segments) + new) == kept


def test_steady_growth_keeps_few_segments_and_builds_each_row_few_times():
    planner, counts, built, steps = planner_for(), [], 0, 2000
    for rows in range(100, 100 * steps + 1, 100):
        del counts[planner.segments_kept(sizes(*counts), rows) :]
        counts.append(rows - sum(counts))
        built += counts[-1]
        assert len(counts) <= 1 + math.log2(rows / 100)
    assert built < rows * math.log2(steps)


def test_a_batch_reads_a_larger_selection_plainly_than_a_lone_query():
    planner = planner_for()
    assert [planner.selects_few(1, selected, ROWS) for selected in (1000, 1001)] == [True, False]
    assert [planner.selects_few(100, selected, ROWS) for selected in (3000, 3001)] == [True, False]


def test_only_a_batch_with_a_large_k_is_kept_from_pruning_and_only_on_too_few_rows_for_it():
    planner = planner_for()
    assert [planner.wants_many(100, ROWS, k) for k in (99, 100)] == [False, True]
    assert not planner.wants_many(100, 1000 * ROWS, 100)
    assert not planner.wants_many(1, ROWS, 1000)


def rest_after(*outcomes, queries=1, k=1):
    """Return how many queries go straight to the plain scan after searches at k = 1 of (queries, given up)."""
    planner = planner_for()
    for searched, given_up in outcomes:
        planner.record_pruned(searched, ROWS, 1, D, Work(0, 0, 0, given_up))
    return queries * next(count for count in range(10**6) if not planner.rests(queries, k))


def test_the_bounds_rest_only_after_several_failures_in_a_row_and_not_for_ever():
    failure, success = (1, 1), (1, 0)
    assert rest_after(*[failure] * 3, success, *[failure] * 3) == rest_after((100, 50), queries=100) == 0
    assert 0 < rest_after(*[failure] * 4) == rest_after(*[failure] * 1000) < rest_after((100, 51), queries=100)


def test_a_failure_rests_only_searches_of_its_own_kind():
    assert rest_after((100, 100), queries=1) == rest_after((100, 100), queries=100, k=100) == 0


@pytest.mark.parametrize(("refined_share", "rests"), [(0.01, False), (0.1, True)])
def test_a_batch_that_cost_more_than_the_plain_scan_rests_the_bounds_though_no_query_gave_up(refined_share, rests):
    planner, refined = planner_for(), int(refined_share * 100 * ROWS)
    planner.record_pruned(100, ROWS, 1, D, Work(refined * D, refined, 100, 0))
    assert planner.rests(100, 1) == rests


def test_verifying_in_vain_counts_against_pruning_a_lone_query_but_not_a_batch():
    for queries, rests in ((4, True), (100, False)):
        planner = planner_for()
        planner.record_pruned(queries, ROWS, 1, D, Work(0, 0, queries * ROWS // 2, 0))
        assert planner.rests(queries, 1) == rests


def test_a_plain_product_that_verifies_many_rows_ends_the_rest_and_makes_preparing_pay():
    planner = planner_for()
    planner.record_pruned(100, ROWS, 1, D, Work(0, 0, 0, 100))
    planner.record_product(100, ROWS, 1, 200)
    assert planner.rests(100, 1)
    planner.record_product(100, ROWS, 1, 100 * ROWS)
    assert not planner.rests(100, 1)
    assert planner.when_to_prepare([], ROWS, 100, ROWS) == When.NOW


def test_pruning_is_tried_again_once_the_plain_products_bytes_have_failed():
    planner = planner_for(d=32)
    planner.record_pruned(100, ROWS, 1, 32, Work(0, 0, 0, 100))
    planner.record_bytes(100, failed=False)
    assert planner.rests(100, 1)
    planner.record_bytes(100, failed=True)
    assert not planner.rests(100, 1)


def test_a_query_may_waste_what_pruning_would_save_it():
    def whole_budget(queries, rows):
        budget, first_credit, _ = planner_for().budget(queries, rows)
        return pytest.approx(first_credit + rows * budget.credit)

    assert whole_budget(1, ROWS) == 5 * ROWS
    assert whole_budget(100, ROWS) == 0.55 * ROWS
    assert whole_budget(1, 10) == COSTS.least_budget


def test_a_thread_is_woken_only_for_enough_work_and_within_the_limit():
    planner = planner_for()
    costs = [planner.cost(1, rows, 0, pruned=False) for rows in (1, 1999, 2000, 5000, 10**9)]
    assert [planner.threads(8, cost) for cost in costs] == [1, 1, 2, 5, 8]


@pytest.mark.parametrize(("share", "threads"), [(0.01, 1), (0.55, 5)])
def test_threads_follow_what_recent_pruned_searches_cost(share, threads):
    planner = planner_for()
    for _ in range(50):
        planner.record_pruned(1, ROWS, 0, D, Work(int(share * ROWS * D), 0, 0, 0))
    assert planner.threads(8, planner.cost(1, ROWS, 0, pruned=True)) == threads
