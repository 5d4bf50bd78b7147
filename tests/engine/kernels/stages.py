"""The kernels through which the tests call each stage."""

from typing import Annotated

import numpy as np

from adaptive_index.engine.kernels.allowances import Allowances
from adaptive_index.engine.kernels.arguments import (
    DoubleMatrix,
    Doubles,
    FloatMatrix,
    Floats,
    LongMatrix,
    Longs,
    UnsignedShorts,
)
from adaptive_index.engine.kernels.distance import VISIT
from adaptive_index.engine.kernels.language import kernel
from adaptive_index.engine.kernels.scans import by_product, by_sums, visiting
from adaptive_index.engine.kernels.scans.visiting import ProjectedQueries, Target
from adaptive_index.engine.kernels.scoring import Problem
from adaptive_index.engine.kernels.stages import (
    bounded_tile,
    collecting,
    columns,
    floats,
    heads,
    refining,
    rounding,
    sorting,
    sums,
    tables,
    verifying,
)
from adaptive_index.engine.kernels.stages.bounded_tile import QueryScale, Span
from adaptive_index.engine.kernels.stages.collecting import Candidates, Collector
from adaptive_index.engine.kernels.stages.panels import GROUP

Visits = Annotated[np.ndarray, VISIT, 1]


@kernel
def begin_visits(target: Target, projected: ProjectedQueries, collector: Collector, number: int, visits: Visits) -> int:
    count = 0
    for query in range(len(visits)):
        count += visiting.begin_visit(target, projected, collector, number, query, visits[count])
    return count


@kernel
def filter_by_columns(
    target: Target,
    number: int,
    visits: Visits,
    point: Floats,
    order: UnsignedShorts,
    is_seeding: bool,
    tuning: columns.ColumnTuning,
    scratch: columns.ColumnScratch,
) -> None:
    segment, geometry = target.segment, target.geometry
    columns.filter_by_columns(segment, geometry, number, visits[0], point, order, is_seeding, tuning, scratch)


@kernel
def make_tables(
    target: Target,
    number: int,
    point: Floats,
    order: UnsignedShorts,
    pricing: tables.Pricing,
    tuning: tables.TableTuning,
    made: tables.Tables,
) -> None:
    block_columns = target.segment.columns[number]
    tables.make_tables(target.geometry.kind, block_columns, order, point, 1.0, pricing, pricing.limit, tuning, made)


@kernel
def filter_by_head(
    target: Target, number: int, visits: Visits, points: FloatMatrix, head: heads.Head, queries: heads.HeadQueries
) -> None:
    segment, geometry = target.segment, target.geometry
    for member in range(len(visits)):
        heads.code_visitor(segment, geometry, number, visits[member], points[visits[member].query], member, queries)
    heads.filter_by_head(segment, geometry, number, 0, len(visits), head, queries)


@kernel
def filter_by_product(
    problem: Problem,
    span: Span,
    allow: Allowances,
    batch: by_product.ProductBatch,
    query: int,
    threshold: float,
    k: int,
    scratch: by_product.ProductScratch,
) -> int:
    rows, kind, centred, tile = problem.rows, problem.scoring.kind, batch.centred, scratch.tile
    size, first = span.stop - span.start, query // GROUP * GROUP
    if batch.takes_floats[0]:
        floats.pack_tile(rows, kind, span, centred, allow, scratch.packed, tile)
        floats.bound_by_floats(scratch.packed, size, centred, first, rows.d, tile)
        scale = floats.float_scale(centred, query)
    else:
        count = min(GROUP, len(problem.queries) - first)
        worst = rounding.round_tile(rows, kind, span, centred, allow, scratch.rounded, tile)
        rounding.bound_by_bytes(scratch.rounded, size, worst, centred, batch.rounded, first, count, rows.d, allow, tile)
        scale = rounding.rounded_scale(centred, batch.rounded, query, worst, allow)
    return bounded_tile.pick_candidates(tile, query - first, span, scale, threshold, k, scratch.candidates)


@kernel
def filter_by_sums(
    problem: Problem, span: Span, allow: Allowances, query: int, threshold: float, k: int, scratch: by_sums.SumsScratch
) -> int:
    rows, kind, tile = problem.rows, problem.scoring.kind, scratch.tile
    length = sums.narrow_query(rows, kind, problem.queries[query], scratch.narrowed)
    if np.isnan(length):
        return -1
    sums.bound_by_sums(rows, kind, span, scratch.narrowed, length, allow, scratch.widened, tile)
    scale = QueryScale(1.0, 0.0, 0.0, 0.0)
    return bounded_tile.pick_candidates(tile, 0, span, scale, threshold, k, scratch.candidates)


@kernel
def refine(
    target: Target,
    number: int,
    visits: Visits,
    point: Floats,
    slots: UnsignedShorts,
    scratch: refining.RefiningScratch,
    found: Candidates,
) -> int:
    segment, geometry, visit = target.segment, target.geometry, visits[0]
    query = refining.code_for_refining(segment, geometry, number, visit, point, scratch)
    return refining.refine(segment, geometry, number, visit, query, slots, len(slots), target.first_row, scratch, found)


@kernel
def collect(collector: Collector, candidates: Candidates, count: int) -> int:
    return collecting.collect(collector, 0, candidates, 0, count)


@kernel
def tighten(collector: Collector) -> None:
    collecting.tighten(collector, 0, 0)


@kernel
def choose(collector: Collector, limit: float) -> int:
    collecting.choose(collector, 0, limit)
    return collector.reservoirs[0].chosen


@kernel
def keep_answer(collector: Collector) -> int:
    return collecting.keep_answer(collector, 0)


@kernel
def verify(problem: Problem, query: int, rows: Longs, lows: Doubles, highs: Doubles) -> None:
    verifying.verify(problem, query, rows, lows, highs)


@kernel
def verify_window(
    problem: Problem,
    rows: LongMatrix,
    lows: DoubleMatrix,
    highs: DoubleMatrix,
    counts: Longs,
    cursors: Longs,
    span: Span,
) -> None:
    verifying.verify_in_row_order(problem, rows, lows, highs, counts, cursors, span.start, span.stop)


@kernel
def sort_answer(scores: Doubles, rows: Longs, count: int) -> int:
    return sorting.sort_answer(scores, rows, count)


@kernel
def sort_into_windows(rows: Longs, shift: int, starts: Longs, spare: Longs) -> None:
    sorting.sort_into_windows(rows, len(rows), shift, starts, spare)
