"""The kernels through which the tests call each stage."""

from typing import Annotated

import numpy as np

from adaptive_index.engine.kernels.arguments import (
    Doubles,
    Longs,
    UnsignedShorts,
)
from adaptive_index.engine.kernels.building.projecting import Basis
from adaptive_index.engine.kernels.distance import VISIT
from adaptive_index.engine.kernels.language import kernel
from adaptive_index.engine.kernels.rows import Span
from adaptive_index.engine.kernels.scans import by_tiles, visiting
from adaptive_index.engine.kernels.scans.visiting import SegmentScan
from adaptive_index.engine.kernels.scoring import Problem
from adaptive_index.engine.kernels.stages import (
    bounded_tile,
    collecting,
    columns,
    heads,
    refining,
    rounding,
    routing,
    sorting,
    sums,
    tables,
    verifying,
)
from adaptive_index.engine.kernels.stages.collecting import Candidates, Collector, Findings
from adaptive_index.engine.kernels.tuning import GROUP

Visits = Annotated[np.ndarray, VISIT, 1]


@kernel
def start(collector: Collector, queries: int) -> None:
    collecting.start_chunk(collector, queries)
    for query in range(queries):
        collecting.start_query(collector, query, query, np.inf)


@kernel
def project(basis: Basis, scan: SegmentScan) -> None:
    wide = scan.problem.queries
    visiting.project_queries(basis, wide, range(len(wide)), scan.queries, scan.scratch.rotating)
    for query in range(len(wide)):
        visiting.start_pruning(scan.queries, query, query, scan.collector.conditions, scan.budget)


@kernel
def route(scan: SegmentScan, is_first: bool, quota: int, threads: int) -> int:
    for query in range(len(scan.problem.queries)):
        visiting.route_query(scan, query, is_first, quota)
    return routing.list_tasks(scan.queries.round, len(scan.problem.queries), len(scan.segment.blocks), threads)


@kernel
def begin_visits(scan: SegmentScan, number: int, visits: Visits) -> int:
    count = 0
    for query in range(len(visits)):
        count += visiting.begin_visit(scan, number, query, visits[count])
    return count


@kernel
def filter_by_columns(
    scan: SegmentScan, number: int, visits: Visits, order: UnsignedShorts, is_seeding: bool, own: columns.StripScratch
) -> None:
    columns.filter_by_columns(visiting.visit_of(scan, number, visits[0]), order, is_seeding, scan.problem.tuning, own)


@kernel
def make_tables(
    scan: SegmentScan, number: int, visits: Visits, order: UnsignedShorts, pricing: tables.Pricing, made: tables.Tables
) -> None:
    visit = visiting.visit_of(scan, number, visits[0])
    tables.make_tables(visit, order, pricing, pricing.limit, scan.problem.tuning, made)


@kernel
def filter_by_head(
    scan: SegmentScan, number: int, visits: Visits, head: heads.Head, queries: heads.HeadQueries
) -> None:
    for member in range(len(visits)):
        heads.code_visitor(visiting.visit_of(scan, number, visits[member]), member, queries)
    heads.filter_by_head(scan.segment, scan.geometry, number, 0, len(visits), head, queries)


@kernel
def filter_by_bytes(
    problem: Problem,
    members: Longs,
    span: Span,
    queries: rounding.RoundedQueries,
    query: int,
    threshold: float,
    scratch: by_tiles.TileScratch,
) -> int:
    tile, size, first = scratch.rounded, span.stop - span.start, query // GROUP * GROUP
    rounding.round_queries(problem, members, span, queries)
    rounding.round_tile(problem, span, queries.centred, tile)
    rounding.bound_by_bytes(problem, tile, size, queries, range(first, min(first + GROUP, len(members))))
    scale = rounding.rounded_scale(queries, query, tile, problem.allow)
    bounded_tile.mark_within(tile.bounds, query - first, size, scale, threshold)
    return bounded_tile.pick_marked(tile.bounds, query - first, span, scale, scratch.candidates)


@kernel
def filter_by_sums(
    problem: Problem,
    members: Longs,
    span: Span,
    narrowed: sums.NarrowedQueries,
    member: int,
    threshold: float,
    scratch: by_tiles.TileScratch,
) -> int:
    for i in range(len(members)):
        sums.narrow_query(problem.rows, problem.scoring.kind, problem.queries[members[i]], narrowed, members[i])
    if np.isnan(narrowed.lengths[members[member]]):
        return -1
    sums.bound_by_sums(problem, span, narrowed, members, True, scratch.summed)
    scale = sums.sums_scale(problem, narrowed, members[member])
    bounded_tile.mark_within(scratch.summed, member, span.stop - span.start, scale, threshold)
    return bounded_tile.pick_marked(scratch.summed, member, span, scale, scratch.candidates)


@kernel
def refine(scan: SegmentScan, number: int, visits: Visits, slots: UnsignedShorts, own: refining.RefiningScratch) -> int:
    visit = visiting.visit_of(scan, number, visits[0])
    return refining.refine(visit, refining.code_for_refining(visit, own), slots, len(slots), scan.first_row, own)


@kernel
def collect(collector: Collector, query: int, candidates: Candidates, count: int) -> int:
    return collecting.collect(collector, query, candidates, 0, count)


@kernel
def tighten(collector: Collector) -> None:
    collecting.tighten(collector, 0, 0)


@kernel
def choose(collector: Collector, limit: float) -> int:
    return collecting.choose(collector, 0, limit)


@kernel
def settle(collector: Collector, query: int) -> int:
    return collecting.settle(collector, query)


@kernel
def verify(problem: Problem, query: int, rows: Longs, lows: Doubles, highs: Doubles) -> None:
    verifying.verify(problem, query, rows, lows, highs)


@kernel
def verify_window(problem: Problem, found: Findings, cursors: Longs, span: Span) -> None:
    verifying.verify_in_row_order(problem, found, cursors, span.start, span.stop)


@kernel
def sort_answer(scores: Doubles, rows: Longs, count: int) -> int:
    return sorting.sort_answer(scores, rows, count)


@kernel
def sort_into_windows(rows: Longs, shift: int, starts: Longs, spare: Longs) -> None:
    sorting.sort_into_windows(rows, len(rows), shift, starts, spare)
