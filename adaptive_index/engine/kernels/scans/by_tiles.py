"""The plain scan, which needs no layout. Each tile of rows is multiplied in bytes, or summed in float32, or both."""

import math
from typing import NamedTuple

import numpy as np

from ..arguments import Absent, Longs, Struct
from ..language import inlined, subroutine
from ..rows import Span, row_at
from ..scoring import Problem, must_stop
from ..selecting import list_bits
from ..stages import bounded_tile, collecting
from ..stages.bounded_tile import LARGEST_TILE, BoundedTile, QueryScale
from ..stages.collecting import READ, VERIFIED, Candidates, Collector, threshold_of
from ..stages.rounding import RoundedQueries, RoundedTile, bound_by_bytes, new_rounded_tile, round_tile, rounded_scale
from ..stages.sums import QUERIES_AT_ONCE, NarrowedQueries, bound_by_sums, sums_scale
from ..stages.verifying import verify
from ..tuning import GROUP
from .delivering import deliver
from .team import Team, next_task

_GOLDEN_SHARE = 0.618  # steps of this share of the way round spread most evenly
_SUMMED_BYTES = 2**18  # of rows, which stay in the second-level cache while all queries pass


class TileScratch(Struct):
    candidates: Candidates
    summed: BoundedTile
    # For a scan in bytes
    rounded: RoundedTile | Absent
    survivors: Longs  # of one query
    unfiltered: Longs  # the queries for which most rows of the tile survive


class TileScan(NamedTuple):
    """One thread's part in a plain scan."""

    problem: Problem
    collector: Collector
    narrowed: NarrowedQueries
    rounded: RoundedQueries
    scratch: TileScratch


class Tiling(NamedTuple):
    """How a span is cut into tasks. Task t has part `t * stride % tasks`, so that sorted rows do not come in order."""

    tasks: int
    rows: int
    stride: int


def new_tile_scratch(queries: int, d: int, multiplies: bool) -> TileScratch:
    lists, rounded = np.empty((2, max(LARGEST_TILE, queries)), np.int64), new_rounded_tile(d) if multiplies else None
    return TileScratch(collecting.new_candidates(), bounded_tile.new_bounded_tile(4, d), rounded, *lists)


@inlined
def tiling_of(scan: TileScan, queries: int, rows: int, in_bytes: bool, threads: int) -> Tiling:
    most = scan.scratch.rounded.most_rows if in_bytes else _rows_summed(scan.problem, queries)
    size = min(most, (rows + 64 * threads - 1) // (64 * threads) * 64)
    tasks = (rows + size - 1) // size
    # A few queries read faster in order, and the hits of a range then need no sorting.
    is_spread = in_bytes and not collecting.thresholds_are_final(scan.collector)
    stride = max(int(_GOLDEN_SHARE * tasks), 1) if is_spread else 1
    while math.gcd(stride, tasks) > 1:
        stride += 1
    return Tiling(tasks, size, stride)


@inlined
def _rows_summed(problem: Problem, queries: int) -> int:
    return min(_SUMMED_BYTES // problem.rows.data.shape[1] + 64 & -64, LARGEST_TILE) if queries > 1 else LARGEST_TILE


@subroutine
def scan_by_tiles(scan: TileScan, members: np.ndarray, span: Span, tiling: Tiling, in_bytes: bool, team: Team) -> None:
    """Deliver each row of this thread's tasks that can be in the answer of one of the members, which ascend."""
    read = failures = 0
    while not must_stop(scan.problem):
        task = next_task(team)
        if task >= tiling.tasks:
            break
        start = span.start + task * tiling.stride % tiling.tasks * tiling.rows
        stop, left = min(start + tiling.rows, span.stop), members
        if in_bytes and failures < 2:
            left = scan.scratch.unfiltered[: _multiply(scan, members, Span(start, stop, span.ids))]
            failures = failures + 1 if 4 * len(left) > 3 * len(members) else 0
        step = _rows_summed(scan.problem, len(left))
        for first in range(start, stop, step):
            _sum(scan, left, Span(first, min(first + step, stop), span.ids))
        read += len(members) * (stop - start) * scan.problem.rows.d
    collecting.count_work(scan.collector, READ, read)


@inlined
def _multiply(scan: TileScan, members: np.ndarray, span: Span) -> int:
    """Serve the members through bytes. List those for which most rows survive as unfiltered, and return how many."""
    problem, collector, _, queries, scratch = scan
    tile, size, is_coarse, unfiltered = scratch.rounded.bounds, span.stop - span.start, queries.are_coarse, 0
    round_tile(problem, span, queries.centred, scratch.rounded)
    for first in range(0, len(members), GROUP):
        if not collecting.is_answered(collector, members[first]):
            break
        group = range(first, min(first + GROUP, len(members)))
        bound_by_bytes(problem, scratch.rounded, size, queries, group)
        for member in group:
            query, scale = members[member], rounded_scale(queries, member, scratch.rounded, problem.allow)
            marked = bounded_tile.mark_within(tile, member - first, size, scale, threshold_of(collector, query))
            if marked == 0:
                continue
            if is_coarse[member] and 3 * marked > size:
                scratch.unfiltered[unfiltered], unfiltered = query, unfiltered + 1
                continue
            if not is_coarse[member]:
                marked = _deliver_likeliest(scan, query, tile, member - first, span, scale, marked)
                is_coarse[member] = marked > 2 * collecting.rows_for_threshold(collector) + 32
            if is_coarse[member]:
                survivors = scratch.survivors[: list_bits(tile.marked, size, scratch.survivors)]
                for i in range(len(survivors)):
                    survivors[i] = row_at(span, survivors[i])
                _sum(scan, members[member : member + 1], Span(0, len(survivors), survivors))
            elif marked:
                is_coarse[member] = _deliver_marked(scan, query, tile, member - first, span, scale) > 0
    return unfiltered


@subroutine
def _sum(scan: TileScan, members: np.ndarray, span: Span) -> None:
    (problem, collector, narrowed, _, scratch), is_first = scan, True
    tile, size = scratch.summed, span.stop - span.start
    for first in range(0, len(members), QUERIES_AT_ONCE):
        some, is_bounded = members[first : first + QUERIES_AT_ONCE], False
        if must_stop(problem) or not collecting.is_answered(collector, some[0]):
            return
        for i in range(len(some)):
            if np.isnan(narrowed.lengths[some[i]]):
                _score_all(problem, collector, some[i], span, scan.scratch.candidates)
                continue
            if not is_bounded:
                bound_by_sums(problem, span, narrowed, some, is_first, tile)
                is_bounded, is_first = True, False
            scale = sums_scale(problem, narrowed, some[i])
            marked = bounded_tile.mark_within(tile, i, size, scale, threshold_of(collector, some[i]))
            if marked and _deliver_likeliest(scan, some[i], tile, i, span, scale, marked):
                _deliver_marked(scan, some[i], tile, i, span, scale)


@inlined
def _deliver_marked(scan: TileScan, query: int, tile: BoundedTile, member: int, span: Span, scale: QueryScale) -> int:
    count = bounded_tile.pick_marked(tile, member, span, scale, scan.scratch.candidates)
    return deliver(scan.problem, scan.collector, query, scan.scratch.candidates, count)


@subroutine
def _deliver_likeliest(
    scan: TileScan, query: int, tile: BoundedTile, member: int, span: Span, scale: QueryScale, marked: int
) -> int:
    """If many rows are marked, lower the threshold by the likeliest. Return how many stay marked."""
    size, wanted = span.stop - span.start, collecting.rows_for_threshold(scan.collector)
    if marked <= 2 * wanted + 8:
        return marked
    for mask in range(len(tile.picked)):
        tile.picked[mask] = 0
    while True:
        bounded_tile.mark_likeliest(tile, member, size, wanted)
        bounded_tile.unmark_picked(tile, size)
        _deliver_marked(scan, query, tile, member, span, scale)
        bounded_tile.mark_within(tile, member, size, scale, threshold_of(scan.collector, query))
        marked, wanted = bounded_tile.unmark_picked(tile, size), 4 * wanted
        if threshold_of(scan.collector, query) < np.inf or marked <= wanted:
            return marked


@inlined
def _score_all(problem: Problem, collector: Collector, query: int, span: Span, candidates: Candidates) -> None:
    count = span.stop - span.start
    for place in range(count):
        candidates.rows[place] = row_at(span, place)
    verify(problem, query, candidates.rows[:count], candidates.lows, candidates.highs)
    collecting.count_work(collector, VERIFIED, count)
    deliver(problem, collector, query, candidates, count)
