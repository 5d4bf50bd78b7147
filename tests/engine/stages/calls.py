"""One small helper for each stage, and the kernel through which it calls that stage. No test calls a stage itself.

Scores and thresholds are the engine's, so lower is better under inner product too.
"""

from typing import Annotated, NamedTuple

import numpy as np

from adaptive_index.engine import Metric
from adaptive_index.engine.kernels.allowances import Allowances, allowances
from adaptive_index.engine.kernels.building.projecting import new_rotating_scratch
from adaptive_index.engine.kernels.distance import VISIT
from adaptive_index.engine.kernels.primitives.simd import padded
from adaptive_index.engine.kernels.primitives.views import (
    DoubleMatrix,
    Doubles,
    FloatMatrix,
    Floats,
    LongMatrix,
    Longs,
    UnsignedShorts,
)
from adaptive_index.engine.kernels.rows import as_rows
from adaptive_index.engine.kernels.scans import by_product, by_sums, delivering, visiting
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
    routing,
    sorting,
    sums,
    tables,
    verifying,
)
from adaptive_index.engine.kernels.stages.bounded_tile import QueryScale, Span
from adaptive_index.engine.kernels.stages.collecting import Candidates, Collector
from adaptive_index.engine.kernels.stages.panels import GROUP
from adaptive_index.engine.runtime.threads import new_stop_flag
from adaptive_index.engine.scans.context import ALONE
from adaptive_index.engine.tuning import TUNING
from tests import oracle
from tests.engine.kernel_cache import new_kernel_group
from tests.engine.support import KINDS, prepared_for

Visits = Annotated[np.ndarray, VISIT, 1]
kernel = new_kernel_group(__file__)


class Found(NamedTuple):
    """Candidates, as plain arrays."""

    rows: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


def _found(candidates, count):
    return Found(*(part[:count].copy() for part in (candidates.rows, candidates.lows, candidates.highs)))


def _flags(masks, size):
    return np.unpackbits(masks.view(np.uint8), axis=-1, bitorder="little")[..., :size].astype(bool)


class Scene:
    """Rows and queries as the kernels take them, with the oracle's score for each query and row."""

    def __init__(self, rows, queries, metric, values=None):
        values = rows if values is None else values
        self.d, self.count, self.metric = rows.shape[1], len(queries), Metric(KINDS[metric])
        self.scores = self.metric.sign * np.array([oracle.scores(values, query, metric) for query in queries])
        wide = np.zeros((self.count, padded(self.d)))
        wide[:, : self.d] = queries
        self.problem = Problem(as_rows(rows), self.metric.scoring(self.d), wide, new_stop_flag())

    def thresholds(self, k):
        """Return each query's k-th score, at which a bound is tightest."""
        return np.sort(self.scores, axis=1)[:, k - 1].copy()


class PreparedScene(Scene):
    """The same with a layout of one segment. `blocks` has each block's rows, by slot."""

    def __init__(self, rows, queries, metric, rotation):
        super().__init__(rows, queries, metric)
        self.layout = layout = prepared_for(rows, metric, rotation=rotation)._preparer.layout
        self.segment, self.width = layout.segments[0].segment, layout.geometry.width
        self.blocks = [self.segment.ids[block["first_slot"] :][: block["rows"]] for block in self.segment.blocks]
        self.target = Target(self.segment, layout.geometry, 0, np.empty(0, bool), 1.0, np.empty(0, np.int64))
        self.projected = visiting.new_projected_queries(self.count, self.d, self.width)
        unused, scratch = np.empty((0, 0), np.float32), new_rotating_scratch(self.d, self.width)
        visiting.project_queries(layout.basis, self.problem.queries, 0.0, 0.0, ALONE, self.projected, unused, scratch)

    def within(self, thresholds):
        """Return for each query and row whether a filter must keep it. The plain scan has what the layout lacks."""
        flags = self.scores <= thresholds[:, None]
        flags[self.projected.given_up] = flags[:, self.layout.unindexed] = False
        assert flags.any()
        return flags

    def visits(self, number, thresholds):
        """Return the visits to a block, but for the queries that cannot reach it."""
        visits = np.zeros(self.count, VISIT)
        return visits[: _begin_visits(self.target, self.projected, new_collector(1, thresholds), number, visits)]


@kernel
def _begin_visits(
    target: Target, projected: ProjectedQueries, collector: Collector, number: int, visits: Visits
) -> int:
    count = 0
    for query in range(len(visits)):
        count += visiting.begin_visit(target, projected, collector, number, query, visits[count])
    return count


# Routing


def route(scene, thresholds, quotas, threads=1, first_slots=()):
    """Return for each round its tasks, each a block and the queries that visit it."""
    blocks, collector, rounds = len(scene.blocks), new_collector(1, thresholds), []
    plan, scratch = routing.new_plan(scene.count, blocks, threads), visiting.new_visit_scratch(blocks, 1)
    target = scene.target._replace(first_slots=np.array(first_slots, np.int64))
    for quota in quotas:
        visiting.route_round(target, scene.projected, collector, scene.count, not rounds, quota, ALONE, plan, scratch)
        tasks = plan.tasks[: visiting.list_round(plan, scene.count, blocks, threads)]
        rounds.append([(task["block"], plan.visitors[task["start"] : task["stop"]].tolist()) for task in tasks])
    return rounds


# The filters of a layout


@kernel
def _filter_by_columns(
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


def filter_by_columns(scene, number, visit, order, is_seeding=False):
    """Return whether each slot of the block survives, or when seeding its key."""
    size, point = len(scene.blocks[number]), scene.projected.points[visit["query"]]
    scratch, order = columns.new_column_scratch(size), order.astype(np.uint16)
    _filter_by_columns(scene.target, number, np.array([visit]), point, order, is_seeding, TUNING.columns, scratch)
    return scratch.keys[:size] if is_seeding else _flags(scratch.masks, size)


@kernel
def _make_tables(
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


def make_tables(scene, number, query, order, shrink, price, unit):
    """Return what each code of the first columns adds to a sum, each column's step, and which entries are saturated."""
    made, pricing = tables.new_tables(), tables.Pricing(shrink, price, unit, 1e30, 0)
    point, order = scene.projected.points[query], order.astype(np.uint16)
    _make_tables(scene.target, number, point, order, pricing, TUNING.columns.tables, made)
    entries, steps = made.entries.reshape(-1, tables.CELLS), made.multipliers[:, None] * unit
    return made.least_entries[:, None] + entries * steps, steps, entries == 255


@kernel
def _filter_by_head(
    target: Target, number: int, visits: Visits, points: FloatMatrix, head: heads.Head, queries: heads.HeadQueries
) -> None:
    segment, geometry = target.segment, target.geometry
    for member in range(len(visits)):
        heads.code_visitor(segment, geometry, number, visits[member], points[visits[member].query], member, queries)
    heads.filter_by_head(segment, geometry, number, 0, len(visits), head, queries)


def filter_by_head(scene, number, visits, widths):
    """Return whether each slot survives for each visit. The groups of visits take the widths in turn."""
    size = len(scene.blocks[number])
    queries = heads.new_head_queries(len(visits), size, scene.width)
    queries.widths[:] = np.resize(np.minimum(widths, scene.width), len(queries.widths))
    _filter_by_head(scene.target, number, visits, scene.projected.points, heads.new_head(scene.width), queries)
    return _flags(queries.masks[: len(visits)], size)


# The filters of rows that are not prepared


@kernel
def _filter_by_product(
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


def _by_product(scene, span, thresholds, k, takes_floats):
    batch, scratch = by_product.new_product_batch(scene.count, scene.d), by_product.new_product_scratch(scene.d)
    assert span.stop - span.start <= scratch.packed.most_rows
    allow = allowances(scene.d)
    by_product.begin_product(scene.problem, np.arange(scene.count), span, allow, takes_floats, batch)
    return [
        _found(scratch.candidates, _filter_by_product(scene.problem, span, allow, batch, query, threshold, k, scratch))
        for query, threshold in enumerate(thresholds)
    ]


def filter_by_bytes(scene, span, thresholds, k):
    """Return each query's candidates among the rows of one tile, as the next two do."""
    return _by_product(scene, span, thresholds, k, False)


def filter_by_floats(scene, span, thresholds, k):
    return _by_product(scene, span, thresholds, k, True)


@kernel
def _filter_by_sums(
    problem: Problem, span: Span, allow: Allowances, query: int, threshold: float, k: int, scratch: by_sums.SumsScratch
) -> int:
    rows, kind, tile = problem.rows, problem.scoring.kind, scratch.tile
    length = sums.narrow_query(rows, kind, problem.queries[query], scratch.narrowed)
    if np.isnan(length):
        return -1
    sums.bound_by_sums(rows, kind, span, scratch.narrowed, length, allow, scratch.widened, tile)
    scale = QueryScale(1.0, 0.0, 0.0, 0.0)
    return bounded_tile.pick_candidates(tile, 0, span, scale, threshold, k, scratch.candidates)


def filter_by_sums(scene, span, thresholds, k):
    """A query that this filter declines gets None."""
    scratch, found = by_sums.new_sums_scratch(scene.d), []
    for query, threshold in enumerate(thresholds):
        count = _filter_by_sums(scene.problem, span, allowances(scene.d), query, threshold, k, scratch)
        found.append(_found(scratch.candidates, count) if count >= 0 else None)
    return found


# Refining


@kernel
def _refine(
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


def refine(scene, number, visit, slots):
    point, scratch = scene.projected.points[visit["query"]], refining.new_refining_scratch(scene.width)
    found, slots = collecting.new_candidates(), slots.astype(np.uint16)
    return _found(found, _refine(scene.target, number, np.array([visit]), point, slots, scratch, found))


# Collecting, for the first query


def new_collector(k, thresholds, hits=0):
    collector = collecting.new_collector(len(thresholds), k, hits)
    delivering.begin(np.empty((0, 0), np.float32), np.empty((len(thresholds), 0)), np.inf, collector)
    collector.thresholds[:] = thresholds
    return collector


def held(collector):
    count = collector.reservoirs[0]["count"]
    return Found(*(part[0, :count] for part in (collector.rows, collector.lows, collector.highs)))


@kernel
def _collect(collector: Collector, candidates: Candidates, count: int) -> int:
    return collecting.collect(collector, 0, candidates, 0, count)


def collect(collector, found):
    """Return how many of the candidates were dealt with before the reservoir became crowded."""
    return _collect(collector, Candidates(found.lows, found.highs, found.rows), len(found.rows))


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


# Verifying


@kernel
def _verify(problem: Problem, query: int, rows: Longs, lows: Doubles, highs: Doubles) -> None:
    verifying.verify(problem, query, rows, lows, highs)


def verify(scene, query, rows):
    lows, highs = np.zeros((2, len(rows)))
    _verify(scene.problem, query, rows, lows, highs)
    return lows, highs


@kernel
def _verify_window(
    problem: Problem,
    rows: LongMatrix,
    lows: DoubleMatrix,
    highs: DoubleMatrix,
    counts: Longs,
    cursors: Longs,
    span: Span,
) -> None:
    verifying.verify_in_row_order(problem, rows, lows, highs, counts, cursors, span.start, span.stop)


def verify_in_row_order(scene, rows, counts, windows):
    """Return the bounds that it sets for these windows. The others are -1."""
    (lows, highs), cursors = np.full((2, *rows.shape), -1.0), np.zeros(len(rows), np.int64)
    for window in windows:
        _verify_window(scene.problem, rows, lows, highs, counts, cursors, Span(*window))
    return lows, highs


# Sorting


@kernel
def _sort_answer(scores: Doubles, rows: Longs, count: int) -> int:
    return sorting.sort_answer(scores, rows, count)


def sort_answer(scores, rows):
    count, scores, rows = len(rows), np.tile(scores, 2), np.tile(rows, 2)
    start = _sort_answer(scores, rows, count)
    return scores[start:][:count], rows[start:][:count]


@kernel
def _sort_into_windows(rows: Longs, shift: int, starts: Longs, spare: Longs) -> None:
    sorting.sort_into_windows(rows, len(rows), shift, starts, spare)


def sort_into_windows(rows, shift):
    rows = rows.copy()
    _sort_into_windows(rows, shift, np.empty((rows.max() >> shift) + 1, np.int64), np.empty_like(rows))
    return rows
