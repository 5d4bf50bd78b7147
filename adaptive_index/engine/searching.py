"""One search: cuts the queries into chunks, shares the work among threads, and sends each row down one scan."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from . import costs, plain, pruned
from .collecting import HITS, Collector, absorb, new_collector
from .plain import Span
from .preparing import Prepared
from .probing import probes_for
from .routing import Share
from .scoring import Problem
from .threads import blas_threads, new_stop_flag, run

_CHUNK_QUERIES = 1024
_CHUNK_RESULTS = 2**20  # heaps beyond this would fall out of cache
_FIRST_HITS = 2**16  # room for the hits of each of up to 16 queries; a chunk that has more is searched again
_LEAST_BUDGET = 60e3  # nanoseconds of verifying: on a small index a second scan would take as long to start
_LEAST_K_TO_GUESS = 128
_GUESS_MARGIN = 2.5  # standard deviations of the rank in the sample


class Search:
    """Finds the best `k` rows, or with k = 0 the rows that score at most `worst`."""

    def __init__(
        self,
        problem: Problem,
        prepared: Prepared | None,
        allowed: np.ndarray | None,
        k: int,
        worst: float = np.inf,
    ) -> None:
        self.problem, self.prepared, self.allowed, self.k, self.worst = problem, prepared, allowed, k, worst
        self.stop = new_stop_flag()
        self.given_up: list[int] = []  # per chunk, the queries that the pruned scan handed to the plain one

    def run(self, queries: np.ndarray, threads: int, expected_cost: float, worst_cost: float) -> list[Collector]:
        """Return one collector for each chunk of the queries, in order."""
        threads = max(1, int(min(threads, expected_cost / costs.THREAD_HANDOVER)))
        by_rows = len(queries) < (4 if self.prepared else 64) * threads
        most = max(1, min(_CHUNK_QUERIES, _CHUNK_RESULTS // max(self.k, 1)))
        brief = worst_cost < costs.BRIEF
        if by_rows and brief and len(queries) <= most:
            return [self._search_chunk(queries, threads)]
        workers, parts = (1, threads) if by_rows else (threads, 1)
        count = -(-len(queries) // (most * workers)) * workers
        chunks = np.array_split(queries, min(count, len(queries)))
        # An ordering may call BLAS from each of our threads.
        with blas_threads(1) if self.prepared and not brief else nullcontext():
            return run(lambda chunk: self._search_chunk(chunk, parts), chunks, workers, self.stop, brief)

    def mostly_given_up(self, queries: int) -> bool:
        return 2 * sum(self.given_up) > queries

    def _search_chunk(self, queries: np.ndarray, parts: int) -> Collector:
        rows, _, kind, parameters = self.problem
        padded = np.zeros((len(queries), len(parameters)))
        padded[:, : queries.shape[1]] = queries
        problem = Problem(rows, padded, kind, parameters)
        return self._find_best(problem, parts) if self.k else self._find_within(problem, parts)

    def _find_within(self, problem: Problem, parts: int) -> Collector:
        capacity = min(len(problem.queries) * len(problem.rows), min(len(problem.queries), 16) * _FIRST_HITS)
        while True:
            collector = new_collector(len(problem.queries), 0, self.stop, np.empty((capacity, 3)))
            collector.worst[:] = self.worst
            self._scan(problem, collector, parts)
            if collector.counters[HITS] <= capacity:
                return collector._replace(hits=collector.hits[: collector.counters[HITS]].copy())
            capacity = 2 * collector.counters[HITS]  # a query that is given up may report a hit twice

    def _find_best(self, problem: Problem, parts: int) -> Collector:
        collector = new_collector(len(problem.queries), self.k, self.stop)
        guessing = self.k >= _LEAST_K_TO_GUESS and len(problem.queries) >= 16 and len(problem.rows) >= 16 * self.k
        if guessing:
            self._guess_thresholds(problem, collector, parts)
        self._scan(problem, collector, parts)
        if guessing and (short := collector.unfilled > 0).any():
            # A full heap proves its guess high enough. The other queries are searched again without one.
            rest = problem._replace(queries=problem.queries[short])
            again = new_collector(len(rest.queries), self.k, self.stop)._replace(counters=collector.counters)
            self._scan(rest, again, parts)
            collector.scores[short], collector.ids[short] = again.scores, again.ids
            collector.unfilled[short] = again.unfilled
        return collector

    def _guess_thresholds(self, problem: Problem, collector: Collector, parts: int) -> None:
        """Start each query just above its likely k-th score in a sample, which spares most of a large heap's churn."""
        stride = max(32, self.k // 32)
        expected = self.k / stride
        starts = np.arange(0, len(problem.rows) - stride, stride)
        sample = starts + np.random.default_rng(0).integers(stride, size=len(starts))
        rank = int(expected + _GUESS_MARGIN * expected**0.5 + 2)
        guesses = new_collector(len(problem.queries), rank, self.stop)._replace(counters=collector.counters)
        self._scan_plainly(problem, np.arange(len(problem.queries)), Span(0, len(sample), sample), guesses, parts)
        collector.worst[:] = guesses.worst

    def _scan(self, problem: Problem, collector: Collector, parts: int) -> None:
        prepared, total = self.prepared, len(problem.rows)
        if prepared is None:
            self._scan_plainly(problem, np.arange(len(problem.queries)), Span(0, total), collector, parts)
            return
        given_up = self._scan_pruned(problem, prepared, collector, parts)
        if count := np.count_nonzero(given_up):
            self.given_up.append(int(count))
            # Their heaps start again, so that no row enters twice. Their thresholds still hold.
            collector.unfilled[given_up] = collector.scores.shape[1]
            self._scan_plainly(problem, np.flatnonzero(given_up), Span(0, total), collector, parts)
        if len(prepared.strays):
            strays = Span(0, len(prepared.strays), prepared.strays)
            self._scan_plainly(problem, np.flatnonzero(~given_up), strays, collector, parts)
        if prepared.covered < total:
            self._scan_plainly(problem, np.flatnonzero(~given_up), Span(prepared.covered, total), collector, parts)

    def _scan_pruned(self, problem: Problem, prepared: Prepared, collector: Collector, parts: int) -> np.ndarray:
        probes, given_up = probes_for(prepared, problem.queries, self.allowed), np.zeros(len(problem.queries), np.bool_)
        budget = costs.rows_worth_verifying(problem.kind, len(given_up), prepared.covered, problem.rows.shape[1])
        budget = max(budget / parts, _LEAST_BUDGET / costs.verifying(1, problem.rows.shape[1]))

        def scan_part(part: int, findings: Collector) -> None:
            pruned.scan(problem, prepared.layout, probes, Share(part, parts, budget, given_up), findings)

        self._in_parts(scan_part, collector, parts)
        return given_up

    def _scan_plainly(
        self, problem: Problem, members: np.ndarray, span: Span, collector: Collector, parts: int
    ) -> None:
        if self.allowed is not None:
            if len(span.ids):
                ids = span.ids[self.allowed[span.ids]]
            else:
                ids = span.start + np.flatnonzero(self.allowed[span.start : span.stop])
            span = Span(0, len(ids), ids)
        if parts > 1 and (
            costs.plain_scan(problem.kind, len(members), span.stop - span.start, problem.rows.shape[1])
            >= 2 * costs.THREAD_HANDOVER
        ):
            self._in_parts(
                lambda part, findings: plain.scan(problem, members, span.part(part, parts), findings), collector, parts
            )
        else:
            plain.scan(problem, members, span, collector)

    def _in_parts(self, scan_part: Callable[[int, Collector], None], collector: Collector, parts: int) -> None:
        if parts == 1:
            scan_part(0, collector)
            return
        findings = [collector, *(collector.sibling() for _ in range(1, parts))]
        run(lambda part: scan_part(part, findings[part]), range(parts), parts, self.stop)
        for sibling in findings[1:]:
            absorb(collector, sibling)
