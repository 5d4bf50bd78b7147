"""The kernels through which the tests call each stage."""

from typing import Annotated

import numpy as np

from adaptive_index.engine.kernels.allowances import Allowances
from adaptive_index.engine.kernels.arguments import (
    Doubles,
    FloatMatrix,
    Floats,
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
from adaptive_index.engine.kernels.tuning import GROUP, Tuning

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
    scan: SegmentScan,
    number: int,
    visits: Visits,
    point: Floats,
    order: UnsignedShorts,
    is_seeding: bool,
    tuning: Tuning,
    scratch: columns.StripScratch,
) -> None:
    segment, geometry = scan.segment, scan.geometry
    columns.filter_by_columns(segment, geometry, number, visits[0], point, order, is_seeding, tuning, scratch)


@kernel
def make_tables(
    scan: SegmentScan,
    number: int,
    point: Floats,
    order: UnsignedShorts,
    pricing: tables.Pricing,
    tuning: Tuning,
    made: tables.Tables,
) -> None:
    block_columns = scan.segment.columns[number]
    tables.make_tables(scan.geometry.kind, block_columns, order, point, 1.0, pricing, pricing.limit, tuning, made)


@kernel
def filter_by_head(
    scan: SegmentScan, number: int, visits: Visits, points: FloatMatrix, head: heads.Head, queries: heads.HeadQueries
) -> None:
    segment, geometry = scan.segment, scan.geometry
    for member in range(len(visits)):
        heads.code_visitor(segment, geometry, number, visits[member], points[visits[member].query], member, queries)
    heads.filter_by_head(segment, geometry, number, 0, len(visits), head, queries)


@kernel
def filter_by_bytes(
    problem: Problem,
    members: Longs,
    span: Span,
    allow: Allowances,
    product: by_tiles.Product,
    query: int,
    threshold: float,
    scratch: by_tiles.TileScratch,
) -> int:
    rows, centred, tile, size = problem.rows, product.centred, scratch.multiplied, span.stop - span.start
    first = query // GROUP * GROUP
    by_tiles.begin_product(problem, members, span, allow, product)
    worst = rounding.round_tile(rows, problem.scoring.kind, span, centred, allow, scratch.rounded, tile)
    count = min(GROUP, len(members) - first)
    rounding.bound_by_bytes(scratch.rounded, size, worst, centred, product.rounded, first, count, rows.d, allow, tile)
    scale = rounding.rounded_scale(centred, product.rounded, query, worst, allow)
    bounded_tile.mark_within(tile, query - first, size, scale, threshold)
    return bounded_tile.pick_marked(tile, query - first, span, scale, scratch.candidates)


@kernel
def filter_by_sums(
    problem: Problem,
    members: Longs,
    span: Span,
    allow: Allowances,
    narrowed: sums.NarrowedQueries,
    member: int,
    threshold: float,
    scratch: by_tiles.TileScratch,
) -> int:
    rows, kind, tile = problem.rows, problem.scoring.kind, scratch.summed
    for i in range(len(members)):
        sums.narrow_query(rows, kind, problem.queries[members[i]], narrowed, members[i])
    if np.isnan(narrowed.lengths[members[member]]):
        return -1
    sums.bound_by_sums(rows, kind, span, narrowed, members, True, allow, scratch.widened, tile)
    scale = sums.sums_scale(kind, rows.d, narrowed, members[member], allow)
    bounded_tile.mark_within(tile, member, span.stop - span.start, scale, threshold)
    return bounded_tile.pick_marked(tile, member, span, scale, scratch.candidates)


@kernel
def refine(
    scan: SegmentScan,
    number: int,
    visits: Visits,
    point: Floats,
    slots: UnsignedShorts,
    scratch: refining.RefiningScratch,
    found: Candidates,
) -> int:
    segment, geometry, visit = scan.segment, scan.geometry, visits[0]
    query = refining.code_for_refining(segment, geometry, number, visit, point, scratch)
    return refining.refine(segment, geometry, number, visit, query, slots, len(slots), scan.first_row, scratch, found)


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
