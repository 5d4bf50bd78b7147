"""One compiled search: cuts the queries into chunks, shares them among threads, and sends each row down one scan."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from .kernels.collecting import (
    HIT,
    HITS,
    Collector,
    Hits,
    absorb,
    group_hits,
    new_collector,
    sort_heaps,
    sort_hits_by_digit,
)
from .kernels.scoring import Problem, as_rows
from .layout.allowances import Allowances
from .layout.prepared import Layout
from .layout.projecting import project_queries
from .metric import Metric
from .planner import Planner
from .runtime.blas import with_blas_threads
from .runtime.threads import new_stop_flag, run
from .scans import plain
from .scans.plain import Span
from .scans.pruned import scan_segment
from .scans.state import Queries, Scan, Task, query_state, thread_scratch
from .selection import Allowed, allowed_flags, allowed_part
from .tuning import Tuning

Result = TypeVar("Result")

_NO_ROUNDED = np.empty((0, 0), np.float32)
_FIRST_QUERY = np.zeros(1, np.int64)
_DIGIT_BITS = 11


class Context(NamedTuple):
    """What all searches of one engine share."""

    metric: Metric
    kind: int
    parameters: np.ndarray
    allow: Allowances
    tuning: Tuning
    planner: Planner


class Search:
    """The search of some rows, by the pruned scan if there is a layout.

    Attributes:
        counters: For each chunk of queries, its collector's.
        given_up: For each chunk, how many queries the pruned scan handed to the plain one.
    """

    def __init__(
        self, context: Context, rows: np.ndarray, allowed: Allowed, selected: int, layout: Layout | None
    ) -> None:
        self.context, self.rows, self.allowed, self.selected, self.layout = context, rows, allowed, selected, layout
        self.stop = new_stop_flag()
        self.counters: list[np.ndarray] = []
        self.given_up: list[int] = []

    def nearest(self, queries: np.ndarray, k: int, threads: int, rounded: bool) -> tuple[np.ndarray, np.ndarray]:
        """k is at least 1, and at most the number of rows."""

        def find(some: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
            collector = self._find_best(self._problem(some), k, parts)
            distances = np.empty((len(some), k), np.float32) if rounded else _NO_ROUNDED
            sort_heaps(collector, self.context.metric.sign, distances)
            return distances if rounded else collector.scores, collector.ids

        chunks = self._in_chunks(find, queries, k, threads)
        if len(chunks) == 1:
            return chunks[0]
        return np.concatenate([scores for scores, _ in chunks]), np.concatenate([ids for _, ids in chunks])

    def within(self, queries: np.ndarray, threshold: float, threads: int, dtype: type) -> list[Hits]:
        """Find the rows that score at most the threshold."""
        chunks = self._in_chunks(
            lambda some, parts: self._find_within(some, threshold, parts, dtype), queries, 1, threads
        )
        return [hits for chunk in chunks for hits in chunk]

    def _in_chunks(
        self, find: Callable[[np.ndarray, int], Result], queries: np.ndarray, k: int, limit: int
    ) -> list[Result]:
        planner, tuning, count = self.context.planner, self.context.tuning, len(queries)
        threads = planner.threads(limit, count, self.selected, self.layout is not None) if limit > 1 else 1
        brief = planner.plain_cost(count, self.selected) < tuning.brief
        most = 1 if count == 1 else max(1, min(tuning.chunk_queries, tuning.chunk_results // k))
        by_rows = count < (32 if self.layout else 64) * threads
        if by_rows and brief and count <= most:
            return [find(queries, threads)]
        workers, parts = (1, threads) if by_rows else (threads, 1)
        chunks = np.array_split(queries, min(-(-count // (most * workers)) * workers, count))
        return run(lambda chunk: find(chunk, parts), chunks, workers, self.stop, brief)

    def _problem(self, queries: np.ndarray) -> Problem:
        parameters = self.context.parameters
        if queries.shape[1] == len(parameters):
            padded = queries.astype(np.float64, order="C")
        else:
            padded = np.zeros((len(queries), len(parameters)))
            padded[:, : queries.shape[1]] = queries
        return Problem(as_rows(self.rows), padded, self.context.kind, parameters)

    def _find_within(self, queries: np.ndarray, threshold: float, parts: int, dtype: type) -> list[Hits]:
        """Search as many queries at a time as there is room for the hits of. A scan that overflows ends at once."""
        most = self.context.tuning.chunk_hits
        found, start, size, capacity = [], 0, len(queries), min(most, 2**12 + 2**8 * len(queries))
        while start < len(queries) and not self.stop[0]:
            problem = self._problem(queries[start : start + size])
            count = len(problem.queries)
            collector = new_collector(
                count, 0, threshold, self.stop, np.empty(min(capacity, count * self.selected), HIT)
            )
            self._scan(problem, collector, parts)
            if collector.counters[HITS] <= len(collector.hits):
                found.append(self._sorted_hits(collector, dtype))
                start, size = start + count, size * (2 if 4 * collector.counters[HITS] < most else 1)
            elif capacity < most:
                capacity = most
            elif count == 1:
                found.append(self._find_very_many(problem, threshold, parts, dtype))
                start += 1
            else:
                certain = most // self.selected
                size = certain if certain >= 16 else max(count // 4, 1)
        return found

    def _find_very_many(self, problem: Problem, threshold: float, parts: int, dtype: type) -> Hits:
        """Scan plainly for one query, as many rows at a time as there is room for hits."""
        most, pieces = self.context.tuning.chunk_hits, []
        for first in range(0, len(self.rows), most):
            collector = new_collector(1, 0, threshold, self.stop, np.empty(most, HIT))
            self._scan_plainly(problem, _FIRST_QUERY, Span(first, min(first + most, len(self.rows))), collector, parts)
            pieces.append(self._sorted_hits(collector, dtype))
        counts, scores, ids = map(np.concatenate, zip(*pieces, strict=True))
        return Hits(counts.sum(keepdims=True), scores, ids)

    def _sorted_hits(self, collector: Collector, dtype: type) -> Hits:
        hits, sign = collector.hits[: collector.counters[HITS]], self.context.metric.sign
        ends, scores, ids = (
            np.zeros(len(collector.filled), np.int64),
            np.empty(len(hits)),
            np.empty(len(hits), np.int64),
        )
        if not group_hits(hits, sign, ends, scores, ids):
            spare, bits = np.empty_like(hits), min(_DIGIT_BITS, 4 + len(hits).bit_length() // 2)
            for shift in range(0, len(self.rows).bit_length(), bits):
                sort_hits_by_digit(hits, shift, np.zeros(2**bits, np.int64), spare)
                hits, spare = spare, hits
            ends[:] = 0
            group_hits(hits, sign, ends, scores, ids)
        ends[1:] -= ends[:-1].copy()
        with np.errstate(over="ignore", under="ignore"):
            return Hits(ends, scores.astype(dtype, copy=False), ids)

    def _find_best(self, problem: Problem, k: int, parts: int) -> Collector:
        count = len(problem.queries)
        collector = new_collector(count, k, np.inf, self.stop)
        guessing = k >= self.context.tuning.least_k_to_guess and count >= 16 and self.selected >= 16 * k
        if guessing:
            self._guess_thresholds(problem, collector, parts)
        self._scan(problem, collector, parts)
        if guessing and (short := collector.filled < k).any():
            # A full heap proves its guess high enough. The other queries are searched again without one.
            rest = problem._replace(queries=problem.queries[short])
            again = new_collector(len(rest.queries), k, np.inf, self.stop)
            self._scan(rest, again, parts)
            collector.scores[short], collector.ids[short], collector.filled[short] = (
                again.scores,
                again.ids,
                again.filled,
            )
        return collector

    def _guess_thresholds(self, problem: Problem, collector: Collector, parts: int) -> None:
        """Start each query just above its likely k-th score in a sample, which spares most of a large heap's churn."""
        stride = max(32, collector.k // 32)
        expected = collector.k / stride
        starts = np.arange(0, len(self.rows) - stride, stride)
        sample = starts + np.random.default_rng(0).integers(stride, size=len(starts))
        rank = max(1, int(expected + self.context.tuning.guess_margin * expected**0.5 + 2))
        guesses = new_collector(len(problem.queries), rank, np.inf, self.stop)._replace(counters=collector.counters)
        self._scan_plainly(problem, np.arange(len(problem.queries)), Span(0, len(sample), sample), guesses, parts)
        collector.thresholds[:] = guesses.thresholds

    def _scan(self, problem: Problem, collector: Collector, parts: int) -> None:
        layout, total, count = self.layout, len(self.rows), len(problem.queries)
        self.counters.append(collector.counters)
        everyone = _FIRST_QUERY if count == 1 else np.arange(count)
        if layout is None:
            self._scan_plainly(problem, everyone, Span(0, total), collector, parts)
            return
        given_up = self._scan_pruned(problem, layout, collector, parts)
        if failures := np.count_nonzero(given_up):
            self.given_up.append(int(failures))
            _forget(collector, given_up)
            self._scan_plainly(problem, everyone[given_up], Span(0, total), collector, parts)
            everyone = everyone[~given_up]
        if len(layout.unindexed):
            self._scan_plainly(problem, everyone, Span(0, len(layout.unindexed), layout.unindexed), collector, parts)
        if layout.covered < total:
            self._scan_plainly(problem, everyone, Span(layout.covered, total), collector, parts)

    def _scan_pruned(self, problem: Problem, layout: Layout, collector: Collector, parts: int) -> np.ndarray:
        """Return which queries were given up."""
        tuning, planner, allow = self.context.tuning, self.context.planner, layout.allow
        basis, count = layout.basis, len(problem.queries)
        centred, points, lengths = project_queries(basis, problem.queries)
        orders, shared_order = self._column_orders(layout, points[:, : basis.width])
        queries = Queries(centred, points, lengths, orders, shared_order, np.zeros(count, np.bool_))
        flags, costs = allowed_flags(self.allowed, len(self.rows)), (planner.refining_cost, planner.verifying_cost)
        budget = planner.survivor_budget(count, layout.covered) / parts
        reserve = planner.plain_cost(1, layout.covered) / parts if count > 1 else 0.0

        def scan_part(part: int, findings: Collector) -> None:
            scratch = thread_scratch(problem.rows.d, layout.most_strips)
            for placed in layout.segments:
                task = Task(placed.first, flags, basis.scale, basis.lead, part, parts, budget, reserve, *costs)
                state = query_state(placed.segment, count, collector.k)
                scan_segment(Scan(problem, placed.segment, queries, task, state, scratch, findings, allow, tuning.scan))

        self._in_parts(scan_part, collector, parts)
        return queries.given_up

    def _column_orders(self, layout: Layout, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `orders` and `shared_order` of `Queries`. They are permutations whatever the scores hold."""
        is_batch = len(points) >= self.context.tuning.fewest_for_shared_order
        # An ordering may call BLAS from each of our threads. For a few queries BLAS starts none of its own.
        scores = with_blas_threads(1, layout.ordering.scores, points) if is_batch else layout.ordering.scores(points)
        if scores.size == points.shape[1]:
            order = scores.reshape(1, -1).argsort()
            return order, order[0]
        with np.errstate(all="ignore"):
            shared_order = scores.sum(axis=0, dtype=np.float64).argsort()
        each_its_own = not (is_batch and self.context.metric.is_euclidean)
        return np.ascontiguousarray(scores.argsort()) if each_its_own else shared_order[None], shared_order

    def _scan_plainly(
        self, problem: Problem, queries: np.ndarray, span: Span, collector: Collector, parts: int
    ) -> None:
        metric, _, parameters, allow, _, planner = self.context
        span = allowed_part(self.allowed, span)
        rows = span.stop - span.start
        if rows == 0 or len(queries) == 0:
            return

        def scan_part(part: int, findings: Collector) -> None:
            own = span if parts == 1 else span.part(part, parts)
            if not metric.has_bounds:
                plain.score_every_row(problem, queries, own, findings)
            elif planner.uses_product(len(queries), rows):
                plain.filter_by_product(problem, queries, own, allow, findings)
            else:
                plain.filter_by_sums(problem, queries, own, allow, np.empty(len(parameters), np.float32), findings)

        if parts > 1:
            parts = planner.threads(parts, len(queries), rows, False)
        self._in_parts(scan_part, collector, parts)

    def _in_parts(self, scan_part: Callable[[int, Collector], None], collector: Collector, parts: int) -> None:
        if parts == 1:
            scan_part(0, collector)
            return
        findings = [collector, *(collector.sibling() for _ in range(1, parts))]
        run(lambda part: scan_part(part, findings[part]), range(parts), parts, self.stop)
        for sibling in findings[1:]:
            absorb(collector, sibling)


def _forget(collector: Collector, queries: np.ndarray) -> None:
    """Drop what the flagged queries have found, so that no row enters twice. Their thresholds still hold."""
    collector.filled[queries] = 0
    if 0 < collector.counters[HITS] <= len(collector.hits):
        hits = collector.hits[: collector.counters[HITS]]
        others = hits[~queries[hits["query"]]]
        collector.hits[: len(others)], collector.counters[HITS] = others, len(others)
