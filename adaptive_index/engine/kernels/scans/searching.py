"""The search of one chunk of queries, from their bytes to their answers. Every thread of it calls the same kernel."""

from typing import Annotated, NamedTuple

import numpy as np

from ..allowances import Allowances
from ..arguments import Absent, Bools, DoubleMatrix, FloatMatrix, Longs, Struct
from ..language import LANES, inlined, kernel, simd, subroutine
from ..rows import Rows, Span, load_doubles, row_at
from ..scoring import Problem, Scoring, must_stop
from ..stages import collecting
from ..stages.centring import take_cluster
from ..stages.collecting import READ, REFINED, VERIFIED, Collector, Findings
from ..stages.conditions import Conditions, Grouping
from ..stages.rounding import RoundedQueries, round_queries
from ..stages.routing import list_tasks
from ..stages.sums import NarrowedQueries, narrow_query
from ..stages.verifying import verify_in_row_order
from ..tuning import Tuning, multiplying_cost, summing_cost
from . import visiting
from .by_columns import ColumnsScratch, order_columns, scan_by_columns
from .by_heads import HeadsScratch, scan_by_heads
from .by_tiles import TileScan, TileScratch, Tiling, scan_by_tiles, tiling_of
from .delivering import MOST_WINDOWS, Answer, choose_by_window, conclude
from .team import DISMISSED, Team, close_step, dismiss, join_step, leave_step, next_task, open_step, part_of
from .visiting import Budget, PreparedRows, PrunedQueries, SegmentScan, VisitScratch

_BEGIN, _ROUTE, _SEED, _VISIT, _SCAN, _CHOOSE, _VERIFY, _CONCLUDE = range(8)
_QUERIES_IN_A_TASK = 24

# What the leader tells its helpers. A step reads only the fields that concern it.
_STEP_FIELDS = "name tasks segment is_first_round quota first members start stop is_unindexed in_bytes tile_rows stride"
STEP = np.dtype([(name, np.int64) for name in _STEP_FIELDS.split()])


class Context(Struct):
    """What all searches of one engine share."""

    scoring: Scoring
    allow: Allowances
    tuning: Tuning


class Course(Struct):
    """The part of a plan that the kernel follows."""

    threads: int
    verifies_by_window: bool  # most rows are wanted by several queries, and so are verified in their own order
    budget: Budget | Absent


class Chunk(Struct):
    """The memory that the threads of a chunk share."""

    found: Findings
    queries: DoubleMatrix
    narrowed: NarrowedQueries
    members: Longs  # the queries, in the order in which the plain scan takes them
    team: Team
    steps: Annotated[np.ndarray, STEP, 1]
    rounded: RoundedQueries | Absent
    pruned: PrunedQueries | Absent


class Scratch(Struct):
    """The memory of one thread. A pruned scan goes by heads if it has scratch for that, and otherwise by columns."""

    grouping: Grouping | Absent
    tiles: TileScratch
    cursors: Longs
    visiting: VisitScratch | Absent
    columns: ColumnsScratch | Absent
    heads: HeadsScratch | Absent


class Call(NamedTuple):
    """What all chunks of one call share."""

    context: Context
    course: Course
    rows: Rows
    selected: Span  # of the rows. With a layout it is all of them, and only the conditions select
    layout: PreparedRows | Absent
    conditions: Conditions
    queries: Rows
    threshold: float
    answer: Answer
    stop: Bools


class _Search(NamedTuple):
    call: Call
    asked: Span
    column_scores: np.ndarray
    problem: Problem
    collector: Collector
    chunk: Chunk
    scratch: Scratch


@kernel
def project_for_ordering(call: Call, asked: Span, known: FloatMatrix, chunk: Chunk, scratch: Scratch) -> None:
    """Give the queries as the ordering knows them. A scan by columns begins with this."""
    basis, points = call.layout.basis, chunk.pruned.points
    for query in range(len(known)):
        _widen(call.queries, row_at(asked, query), chunk.queries[query])
    visiting.project_queries(basis, chunk.queries, range(len(known)), chunk.pruned, scratch.visiting.rotating)
    for query in range(len(known)):
        for column in range(len(basis.places)):
            known[query, column] = points[query, basis.places[column]]


@kernel
def search_chunk(
    call: Call, asked: Span, column_scores: FloatMatrix, chunk: Chunk, scratch: Scratch, thread: int
) -> int:
    """Answer the queries that are asked. Thread 0 leads, and returns for how many of them pruning was given up."""
    context, queries = call.context, chunk.queries[: asked.stop - asked.start]
    problem = Problem(call.rows, context.scoring, queries, call.stop, context.allow, context.tuning)
    collector = Collector(chunk.found, call.conditions, scratch.grouping)
    search, turn = _Search(call, asked, column_scores, problem, collector, chunk, scratch), 0
    if thread == 0:
        given_up = _lead(search)
        if call.course.threads > 1:
            dismiss(chunk.team)
        return given_up
    while True:
        turn = join_step(chunk.team, turn, call.stop)
        if turn == DISMISSED:
            return 0
        _work(search)
        leave_step(chunk.team)


# The leader


@inlined
def _lead(search: _Search) -> int:
    call, count, members, given_up = search.call, len(search.problem.queries), search.chunk.members, 0
    collecting.start_chunk(search.collector, count)
    for query in range(count):
        members[query] = query
    if not _share_queries(search, _BEGIN):
        return 0
    if call.layout:
        given_up = _prune(search)
    elif len(call.conditions.among):
        _scan_lists(search)
    else:
        first = 0
        while first < count:
            some = count - first
            if some > call.context.tuning.fewest_in_a_cluster and search.chunk.rounded:
                some = take_cluster(search.problem, members[first:count], search.scratch.cursors)
            _scan_plainly(search, first, some, call.selected.start, call.selected.stop, False)
            first += some
    if call.course.verifies_by_window and _share_queries(search, _CHOOSE):
        _share(search, _VERIFY, 4 * call.course.threads)
    _share_queries(search, _CONCLUDE)
    return given_up


@inlined
def _share(search: _Search, name: int, tasks: int) -> bool:
    """Make a step with whoever helps. Return False if the search has been stopped."""
    step, team, is_shared = search.chunk.steps[0], search.chunk.team, search.call.course.threads > 1 and tasks > 1
    if not must_stop(search.problem):
        step.name, step.tasks = name, tasks
        open_step(team, is_shared)
        _work(search)
        close_step(team, is_shared)
    return not must_stop(search.problem)


@inlined
def _share_queries(search: _Search, name: int) -> bool:
    count, threads = len(search.problem.queries), search.call.course.threads
    return _share(search, name, 1 if threads == 1 else max(count // _QUERIES_IN_A_TASK, min(count, threads)))


@inlined
def _scan_lists(search: _Search) -> None:
    """Queries that follow each other with the same rows are scanned together."""
    among, asked, first = search.call.conditions.among, search.asked, 0
    while first < asked.stop - asked.start:
        start, stop, count = among[row_at(asked, first), 0], among[row_at(asked, first), 1], 1
        while first + count < asked.stop - asked.start:
            following = among[row_at(asked, first + count)]
            if following[0] != start or following[1] != stop:
                break
            count += 1
        _scan_plainly(search, first, count, start, stop, False)
        first += count


@subroutine
def _scan_plainly(search: _Search, first: int, count: int, start: int, stop: int, is_unindexed: bool) -> None:
    """Scan part of the selected rows, or of those that the layout lacks, for `count` members from `first` on."""
    problem, context, step = search.problem, search.call.context, search.chunk.steps[0]
    if count == 0 or start >= stop or must_stop(problem):
        return
    job = context.tuning, problem.scoring.kind, problem.rows.d, count, stop - start
    in_bytes = bool(search.chunk.rounded) and multiplying_cost(*job) < summing_cost(*job)
    tiling = tiling_of(_tile_scan(search), count, stop - start, in_bytes, search.call.course.threads)
    step.first, step.members, step.start, step.stop, step.is_unindexed = first, count, start, stop, is_unindexed
    step.in_bytes, step.tile_rows, step.stride = in_bytes, tiling.rows, tiling.stride
    if in_bytes:
        round_queries(problem, search.chunk.members[first:][:count], _span_of(search, step), search.chunk.rounded)
    _share(search, _SCAN, tiling.tasks)


@inlined
def _prune(search: _Search) -> int:
    """Scan the layout, and then plainly whatever that leaves. Return how many queries were given up."""
    layout, count, members = search.call.layout, len(search.problem.queries), search.chunk.members
    for number in range(len(layout.segments)):
        search.chunk.steps[0].segment = number
        _scan_segment(search, len(layout.segments[number].blocks))
    counters, flags = search.chunk.found.counters, search.chunk.pruned.given_up[:count]
    counters[READ] += counters[REFINED] * layout.geometry.width
    given_up = 0
    for query in range(count):
        given_up += flags[query]
    if given_up:
        collecting.forget(search.collector, flags)
        first, other = 0, given_up
        for query in range(count):
            members[first if flags[query] else other] = query
            first, other = first + flags[query], other + (not flags[query])
        _scan_plainly(search, 0, given_up, 0, search.call.selected.stop, False)
    _scan_plainly(search, given_up, count - given_up, 0, len(layout.unindexed), True)
    _scan_plainly(search, given_up, count - given_up, layout.covered, search.call.selected.stop, False)
    return given_up


@inlined
def _scan_segment(search: _Search, blocks: int) -> None:
    """Send the queries through the blocks in growing rounds. Small ones tighten the thresholds sooner."""
    tuning, by_heads, lacks = search.call.context.tuning, bool(search.scratch.heads), _lacks_thresholds(search)
    quota = blocks + 1 if collecting.thresholds_are_final(search.collector) else 1 if lacks else 1 + blocks // 8
    # A head is packed in every round, so each should bring enough queries to a block to repay that.
    least = tuning.shared_visits * blocks // len(search.problem.queries) if by_heads else 0
    if by_heads and lacks:
        _make_round(search, _SEED, True, 1)
    if not _lacks_thresholds(search):
        quota = max(quota, least)
    is_first = True
    while _make_round(search, _VISIT, is_first, quota) and 2 * quota < blocks:
        is_first, quota = False, max(quota * tuning.round_growth, least)


@inlined
def _lacks_thresholds(search: _Search) -> bool:
    count, lacking = len(search.problem.queries), 0
    for query in range(count):
        lacking += collecting.threshold_of(search.collector, query) == np.inf
    return 2 * lacking > count and not collecting.thresholds_are_final(search.collector)


@subroutine
def _make_round(search: _Search, name: int, is_first: bool, quota: int) -> bool:
    """Send each query to about `quota` more blocks. Return False if none is left."""
    step, limit = search.chunk.steps[0], search.call.course.threads
    step.is_first_round, step.quota, blocks = is_first, quota, len(search.call.layout.segments[step.segment].blocks)
    if not _share_queries(search, _ROUTE):
        return False
    threads = max(1, min(limit, limit * 8 * quota // max(blocks, 1)))
    tasks = list_tasks(search.chunk.pruned.round, len(search.problem.queries), blocks, threads)
    return tasks > 0 and _share(search, name, tasks)


# Every thread


@subroutine
def _work(search: _Search) -> None:
    """Take tasks of the open step until none is left."""
    problem, chunk, scratch = search.problem, search.chunk, search.scratch
    step, team = chunk.steps[0], chunk.team
    if step.name == _SCAN:
        members, tiling = chunk.members[step.first :][: step.members], Tiling(step.tasks, step.tile_rows, step.stride)
        scan_by_tiles(_tile_scan(search), members, _span_of(search, step), tiling, step.in_bytes > 0, team)
    elif step.name in (_SEED, _VISIT):
        scan = _segment_scan(search, step)
        if scratch.heads:
            scan_by_heads(scan, step.name == _SEED, search.call.layout.head_widths, team, scratch.heads)
        else:
            scan_by_columns(scan, team, scratch.columns)
    elif step.name == _VERIFY:
        _verify_windows(search, step.tasks)
    else:
        while not must_stop(problem):
            task = next_task(team)
            if task >= step.tasks:
                break
            _serve_queries(search, step, part_of(len(problem.queries), task, step.tasks))


@inlined
def _serve_queries(search: _Search, step: np.record, some: range) -> None:
    problem, collector, verified = search.problem, search.collector, 0
    if step.name == _BEGIN:
        _begin(search, some)
    elif step.name == _ROUTE:
        scan = _segment_scan(search, step)
        for query in some:
            visiting.route_query(scan, query, step.is_first_round > 0, step.quota)
    elif step.name == _CHOOSE:
        shift, windows = _windows(search)
        for query in some:
            choose_by_window(collector, query, shift, windows)
    else:
        for query in some:
            if not must_stop(problem):
                verified += conclude(problem, collector, query, search.call.answer)
        collecting.count_work(collector, VERIFIED, verified)


@inlined
def _begin(search: _Search, some: range) -> None:
    call, chunk, scratch = search.call, search.chunk, search.scratch
    for query in some:
        number = row_at(search.asked, query)
        _widen(call.queries, number, chunk.queries[query])
        narrow_query(call.rows, call.context.scoring.kind, chunk.queries[query], chunk.narrowed, query)
        collecting.start_query(search.collector, query, number, call.threshold)
    if call.layout:
        if scratch.heads:
            visiting.project_queries(call.layout.basis, chunk.queries, some, chunk.pruned, scratch.visiting.rotating)
        for query in some:
            number = row_at(search.asked, query)
            visiting.start_pruning(chunk.pruned, query, number, call.conditions, call.course.budget)
            if not scratch.heads:
                scores = search.column_scores[min(query, len(search.column_scores) - 1)]
                order_columns(scores, call.layout.basis.places, chunk.pruned.orders[query], scratch.columns)


@subroutine
def _widen(queries: Rows, number: int, wide: np.ndarray) -> None:
    for j in range(0, queries.d, LANES):
        simd.store(wide, j, load_doubles(queries, number, j))


@inlined
def _span_of(search: _Search, step: np.record) -> Span:
    return Span(step.start, step.stop, search.call.layout.unindexed if step.is_unindexed else search.call.selected.ids)


@inlined
def _tile_scan(search: _Search) -> TileScan:
    return TileScan(search.problem, search.collector, search.chunk.narrowed, search.chunk.rounded, search.scratch.tiles)


@inlined
def _segment_scan(search: _Search, step: np.record) -> SegmentScan:
    layout, number = search.call.layout, step.segment
    placed = layout.segments[number], layout.geometry, layout.first_rows[number], layout.first_slots[number]
    own = search.chunk.pruned, search.call.course.budget, search.scratch.visiting
    return SegmentScan(*((search.problem, search.collector) + placed + own))  # noqa: RUF005 (numba takes one star)


@inlined
def _windows(search: _Search) -> tuple[int, int]:
    """Return the logarithm of a window's rows, and how many windows there are."""
    count, size = search.call.rows.data.shape
    shift = 0
    while size << shift + 1 <= search.call.context.tuning.window_bytes or count - 1 >> shift >= MOST_WINDOWS:
        shift += 1
    return shift, (count - 1 >> shift) + 1


@inlined
def _verify_windows(search: _Search, tasks: int) -> None:
    (shift, windows), problem, cursors = _windows(search), search.problem, search.scratch.cursors
    for query in range(len(problem.queries)):
        cursors[query] = 0
    task = next_task(search.chunk.team)
    while task < tasks:
        for window in part_of(windows, task, tasks):
            if not must_stop(problem):
                verify_in_row_order(problem, search.chunk.found, cursors, window << shift, window + 1 << shift)
        task = next_task(search.chunk.team)
