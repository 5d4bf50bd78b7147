"""One search: cuts the queries into chunks, shares the work among threads, and sends each row down one scan."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from . import costs, plain, pruned
from .basis import project
from .collecting import EMPTY, HITS, Collector, absorb, empty_heaps
from .plain import Span
from .preparing import Prepared
from .racing import Probes
from .scoring import Problem
from .threads import blas_threads, new_stop_flag, run

_CHUNK_QUERIES = 1024
_CHUNK_RESULTS = 2**20  # heaps beyond this would fall out of cache
_FIRST_HITS = 2**20  # room for the hits of a chunk; if there are more, it is searched again
_LEAST_BUDGET = 1536.0  # on a small index, so few rows are verified sooner than a second scan starts
_NO_HITS = np.empty((0, 3))
_ALL_ALLOWED = np.empty(0, np.bool_)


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

    def _search_chunk(self, queries: np.ndarray, parts: int) -> Collector:
        rows, _, kind, parameters = self.problem
        padded = np.zeros((len(queries), len(parameters)))
        padded[:, : queries.shape[1]] = queries
        problem = Problem(rows, padded, kind, parameters)
        capacity = 0 if self.k else min(len(queries) * len(rows), _FIRST_HITS)
        while True:
            scores, ids, worst, counters = empty_heaps(len(queries), self.k)
            if self.k == 0:
                worst[:] = self.worst
            collector = Collector(
                scores, ids, worst, np.empty((capacity, 3)) if capacity else _NO_HITS, counters, self.stop
            )
            self._scan(problem, collector, parts)
            if self.k or counters[HITS] <= capacity:
                return collector
            capacity = 2 * counters[HITS]  # a query that is given up may report a hit twice

    def _scan(self, problem: Problem, collector: Collector, parts: int) -> None:
        prepared, total = self.prepared, len(problem.rows)
        if prepared is None:
            self._scan_plainly(problem, np.arange(len(problem.queries)), Span(0, total), collector, parts)
            return
        given_up = self._scan_pruned(problem, prepared, collector, parts)
        if count := np.count_nonzero(given_up):
            self.given_up.append(int(count))
            # Their heaps start again, so that no row enters twice. Their thresholds still hold.
            collector.scores[given_up], collector.ids[given_up] = np.inf, EMPTY
            self._scan_plainly(problem, np.flatnonzero(given_up), Span(0, total), collector, parts)
        if len(prepared.strays):
            strays = Span(0, len(prepared.strays), prepared.strays)
            self._scan_plainly(problem, np.flatnonzero(~given_up), strays, collector, parts)
        if prepared.covered < total:
            self._scan_plainly(problem, np.flatnonzero(~given_up), Span(prepared.covered, total), collector, parts)

    def _scan_pruned(self, problem: Problem, prepared: Prepared, collector: Collector, parts: int) -> np.ndarray:
        queries, d = len(problem.queries), problem.rows.shape[1]
        points, lengths = project(prepared.basis, problem.queries)
        scores = prepared.ordering.scores(points[:, : prepared.basis.width])
        points, orders, places = pruned.arrange(prepared.layout.columns, points, scores)
        probes = Probes(points, lengths, orders, places, _ALL_ALLOWED if self.allowed is None else self.allowed)
        given_up = np.zeros(queries, np.bool_)
        budget = (
            0.6 * costs.plain_scan(problem.kind, queries, prepared.covered, d) / costs.verifying(queries * parts, d)
        )
        budget = max(budget, _LEAST_BUDGET)

        def scan_part(part: int, findings: Collector) -> None:
            pruned.scan(problem, prepared.layout, probes, pruned.Share(part, parts, budget), findings, given_up)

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
