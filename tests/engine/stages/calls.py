"""One small helper for each stage. No test calls a stage itself.

Scores and thresholds are the engine's, so lower is better under inner product too.
"""

from typing import NamedTuple

import numpy as np

from adaptive_index.engine import Metric
from adaptive_index.engine.kernels.allowances import allowances
from adaptive_index.engine.kernels.distance import VISIT
from adaptive_index.engine.kernels.language import padded
from adaptive_index.engine.kernels.metrics import sign_of
from adaptive_index.engine.kernels.rows import Span, as_rows
from adaptive_index.engine.kernels.scans import by_tiles, visiting
from adaptive_index.engine.kernels.scoring import Problem, scoring_of
from adaptive_index.engine.kernels.stages import (
    collecting,
    columns,
    conditions,
    heads,
    refining,
    rounding,
    sums,
    tables,
)
from adaptive_index.engine.kernels.stages.collecting import Candidates, Wanted
from adaptive_index.engine.kernels.stages.sorting import room_to_sort
from adaptive_index.engine.kernels.tuning import TUNING
from adaptive_index.engine.runtime.threads import new_stop_flag
from tests import oracle
from tests.engine.kernels import stages
from tests.engine.support import KINDS, prepared_for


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
        self.scores = sign_of(self.metric.kind) * np.array([oracle.scores(values, query, metric) for query in queries])
        wide = np.zeros((self.count, padded(self.d)))
        wide[:, : self.d] = queries
        scoring = scoring_of(self.metric, self.d)
        self.problem = Problem(as_rows(rows), scoring, wide, new_stop_flag(), allowances(self.d), TUNING)

    def thresholds(self, k):
        """Return each query's k-th score, at which a bound is tightest."""
        return np.sort(self.scores, axis=1)[:, k - 1].copy()


class PreparedScene(Scene):
    """The same with a layout of one segment. `blocks` has each block's rows, by slot."""

    def __init__(self, rows, queries, metric, rotation):
        super().__init__(rows, queries, metric)
        self.layout = layout = prepared_for(rows, metric, rotation=rotation).preparer.layout
        self.segment, self.width = layout.segments[0].segment, layout.geometry.width
        self.blocks = [self.segment.ids[block["first_slot"] :][: block["rows"]] for block in self.segment.blocks]
        self.projected = visiting.new_pruned_queries(self.count, self.d, layout.sizes, 64)
        self._scratch = visiting.new_visit_scratch(self.d, layout.sizes)
        self.target = self.scan(np.full(self.count, np.inf))
        stages.project(layout.basis, self.target)

    def scan(self, thresholds):
        collector, budget = new_collector(1, thresholds), visiting.Budget(0, 0, 0, 0, 0)
        segment = self.segment, self.layout.geometry, 0, 0
        return visiting.SegmentScan(self.problem, collector, *segment, self.projected, budget, self._scratch)

    def within(self, thresholds):
        """Return for each query and row whether a filter must keep it. The plain scan has what the layout lacks."""
        flags = self.scores <= thresholds[:, None]
        flags[self.projected.given_up] = flags[:, self.layout.prepared_rows.unindexed] = False
        assert flags.any()
        return flags

    def visits(self, number, thresholds):
        """Return the visits to a block, but for the queries that cannot reach it."""
        visits = np.zeros(self.count, VISIT)
        return visits[: stages.begin_visits(self.scan(thresholds), number, visits)]


# Routing


def route(scene, thresholds, quotas, threads=1, first_slots=()):
    """Return for each round its tasks, each a block and the queries that visit it."""
    scan, plan, rounds = scene.scan(thresholds), scene.projected.round, []
    scene.projected.first_slots[:] = first_slots if len(first_slots) else 0
    for quota in quotas:
        tasks = plan.tasks[: stages.route(scan, not rounds, quota, threads)]
        rounds.append([(task["block"], plan.visitors[task["start"] : task["stop"]].tolist()) for task in tasks])
    return rounds


# The filters of a layout


def filter_by_columns(scene, number, visit, order, is_seeding=False):
    """Return whether each slot of the block survives, or when seeding its key."""
    size = len(scene.blocks[number])
    scratch, order = columns.new_strip_scratch(size), order.astype(np.uint16)
    stages.filter_by_columns(scene.target, number, np.array([visit]), order, is_seeding, scratch)
    return scratch.keys[:size] if is_seeding else _flags(scratch.masks, size)


def make_tables(scene, number, query, order, shrink, price, unit):
    """Return what each code of the first columns adds to a sum, each column's step, and which entries are saturated."""
    made, pricing = tables.new_tables(), tables.Pricing(shrink, price, unit, 1e30, 0)
    visits = np.zeros(1, VISIT)
    visits["query"], visits["block_length"] = query, 1
    stages.make_tables(scene.target, number, visits, order.astype(np.uint16), pricing, made)
    entries, steps = made.entries.reshape(-1, tables.CELLS), made.multipliers[:, None] * unit
    return made.least_entries[:, None] + entries * steps, steps, entries == 255


def filter_by_head(scene, number, visits, widths):
    """Return whether each slot survives for each visit. The groups of visits take the widths in turn."""
    size = len(scene.blocks[number])
    queries = heads.new_head_queries(len(visits), size, scene.width)
    queries.widths[:] = np.resize(np.minimum(widths, scene.width), len(queries.widths))
    stages.filter_by_head(scene.target, number, visits, heads.new_head(scene.width), queries)
    return _flags(queries.masks[: len(visits)], size)


# The filters of rows that are not prepared


def filter_by_bytes(scene, span, thresholds):
    """Return each query's candidates among the rows of one tile, as the next does."""
    queries, scratch = rounding.new_rounded_queries(scene.count, scene.d), by_tiles.new_tile_scratch(1, scene.d, True)
    call = scene.problem, np.arange(scene.count), span, queries
    return [_found(scratch.candidates, stages.filter_by_bytes(*call, *each, scratch)) for each in enumerate(thresholds)]


def filter_by_sums(scene, span, thresholds, together=1):
    """A query that this filter declines gets None."""
    narrowed, scratch = sums.new_narrowed_queries(scene.count, scene.d), by_tiles.new_tile_scratch(1, scene.d, False)
    found, together = [], min(together, sums.QUERIES_AT_ONCE)
    for query, threshold in enumerate(thresholds):
        members = np.arange(scene.count)[query - query % together :][:together]
        call = scene.problem, members, span, narrowed, query % together, threshold, scratch
        count = stages.filter_by_sums(*call)
        found.append(_found(scratch.candidates, count) if count >= 0 else None)
    return found


# Refining


def refine(scene, number, visit, slots):
    scratch, slots = refining.new_refining_scratch(scene.width), slots.astype(np.uint16)
    return _found(scratch.candidates, stages.refine(scene.target, number, np.array([visit]), slots, scratch))


# Collecting, for the first query


def new_collector(k, thresholds, hits=0, **asked):
    """With k = 0 it is that of a range."""
    found = collecting.new_findings(len(thresholds), Wanted(k == 0, k), hits)
    collector = collecting.Collector(found, conditions.Conditions(**asked), conditions.new_grouping(5000))
    stages.start(collector, len(thresholds))
    found.thresholds[:] = thresholds
    return collector


tighten, choose, settle = stages.tighten, stages.choose, stages.settle


def held(collector):
    found = collector.found
    return Found(*(part[0, : found.reservoirs[0]["count"]] for part in (found.rows, found.lows, found.highs)))


def collect(collector, found, query=0):
    """Return how many of the candidates were dealt with before the reservoir became crowded."""
    return stages.collect(collector, query, Candidates(found.lows, found.highs, found.rows), len(found.rows))


# Verifying


def verify(scene, query, rows):
    lows, highs = np.zeros((2, len(rows)))
    stages.verify(scene.problem, query, rows, lows, highs)
    return lows, highs


def verify_in_row_order(scene, rows, counts, windows):
    """Return the bounds that it sets for these windows. The others are -1."""
    found, cursors, width = (
        collecting.new_findings(len(rows), Wanted(False, 9), 0),
        np.zeros(len(rows), int),
        rows.shape[1],
    )
    found.rows[:, :width], found.lows[:], found.highs[:], found.reservoirs["chosen"] = rows, -1, -1, counts
    for window in windows:
        stages.verify_window(scene.problem, found, cursors, Span(*window))
    return found.lows[:, :width], found.highs[:, :width]


# Sorting


def sort_answer(scores, rows):
    count = len(rows)
    scores, rows = np.resize(scores, room_to_sort(count)), np.resize(rows, room_to_sort(count))
    start = stages.sort_answer(scores, rows, count)
    return scores[start:][:count], rows[start:][:count]


def sort_into_windows(rows, shift):
    rows = rows.copy()
    stages.sort_into_windows(rows, shift, np.empty((rows.max() >> shift) + 1, np.int64), np.empty_like(rows))
    return rows
