"""One compiled search: cuts the queries into chunks, shares them among threads, and sends each row down one scan."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ..kernels.arguments import DoubleMatrix, Longs, Struct, aligned_zeros
from ..kernels.language import padded
from ..kernels.rows import Rows
from ..kernels.scans.assigning import FEWEST_QUERIES, UNDECIDED
from ..kernels.scans.delivering import (
    Answer,
    Share,
    begin,
    choose_by_window,
    conclude,
    estimate_kth_scores,
    forget,
    verify_windows,
)
from ..kernels.scoring import Problem
from ..kernels.stages.bounded_tile import Span
from ..kernels.stages.collecting import HITS, READ, REFINED, Collector, new_collector, reservoir_capacity
from ..layout.prepared import Layout
from ..planner import Work
from ..runtime.threads import new_stop_flag, run
from ..selection import Allowed, allowed_flags, allowed_part
from .answers import NO_ANSWER, answer_like, part_of, scores_of
from .assigning import assign_queries, targets_of
from .context import ALONE, Chunk, Context, share_out
from .hits import Hits, sorted_hits
from .plain import scan_plainly
from .pruned import NO_SLOTS, PrunedScan, Restriction
from .scratch import borrow, give_back, rounded_up

Result = TypeVar("Result")

_MOST_WINDOWS = 1024
_NO_QUERIES = np.empty((0, 0), np.float32)


class Path(NamedTuple):
    """Which scans a search takes. The kernels of those that it names are loaded."""

    layout: Layout | None
    by_heads: bool  # or else by columns
    may_multiply: bool


class _Findings(Struct):
    collector: Collector
    queries: DoubleMatrix
    everyone: Longs


def _new_findings(queries: int, d: int, k: int, hits: int) -> _Findings:
    return _Findings(
        new_collector(queries, k, hits), aligned_zeros((queries, padded(d)), np.float64), np.arange(queries)
    )


class Search:
    """The search of some rows. `allowed` and `selected` may be changed between calls."""

    def __init__(
        self, context: Context, matrix: np.ndarray, rows: Rows, allowed: Allowed, selected: int, path: Path
    ) -> None:
        self.context, self.matrix, self.rows, self.allowed, self.selected = context, matrix, rows, allowed, selected
        self.layout, self.by_heads, self.may_multiply = path
        self.stop = new_stop_flag()
        self.searched = 0  # queries
        self._counters: list[list[int]] = []
        self._given_up: list[int] = []
        self._grown_capacity = 0  # for hits; later chunks start with what an earlier one needed

    @property
    def work(self) -> Work:
        _, read, refined, verified = map(sum, zip([0] * 4, *self._counters, strict=True))
        return Work(read, refined, verified, sum(self._given_up))

    def nearest(self, queries: np.ndarray, k: int, threads: int, answer: Answer) -> None:
        """k is at least 1, and at most the number of rows and the answer's width."""
        self.searched += len(queries)
        if answer.ids.shape[1] == 1 and self._assigns(queries) and self._assign(queries, threads, answer):
            self._search_again(queries, 1, threads, answer, np.flatnonzero(answer.ids == UNDECIDED))
        else:
            self._nearest(queries, k, threads, answer, True)

    def within(
        self, queries: np.ndarray, threshold: float, threads: int, dtype: type, first_slots: np.ndarray = NO_SLOTS
    ) -> list[Hits]:
        """Find the rows that score at most the threshold. Rows in slots before a query's first may be left out."""

        def find(part: slice, threads: int) -> list[Hits]:
            found: list[Hits] = []
            start, stop, _ = part.indices(len(queries))
            size = stop - start
            while start < stop and not self.stop[0]:
                some = slice(start, min(start + size, stop))
                found.append(self._within_first(queries[some], threshold, threads, dtype, first_slots[some]))
                done, has_room = len(found[-1].counts), 4 * len(found[-1].ids) < self.context.tuning.chunk_hits
                start, size = start + done, done * (2 if has_room else 1)
            return found

        self.searched += len(queries)
        return [hits for chunk in self._in_chunks(find, len(queries), 0, threads) for hits in chunk]

    def within_first(self, queries: np.ndarray, threshold: float, threads: int) -> Hits:
        """`within` for as many of the first queries as have few enough hits together, and at least one."""
        count = min(len(queries), self._chunk_size(0))
        self.searched += count
        cost = self.context.planner.cost(count, self.selected, 0, self.layout is not None)
        threads = self.context.planner.threads(threads, cost)
        find = lambda some: self._within_first(some, threshold, threads, np.float64, NO_SLOTS)  # noqa: E731
        return run(find, [queries[:count]], 1, self.stop, cost < self.context.tuning.brief)[0]

    # Chunks

    def _chunk_size(self, k: int) -> int:
        tuning = self.context.tuning
        per_query = reservoir_capacity(k) + (self.layout.scratch_sizes[0] // 4 if self.layout else 0)
        return max(1, min(tuning.chunk_queries, tuning.chunk_candidates // per_query))

    def _in_chunks(self, find: Callable[[slice, int], Result], count: int, k: int, limit: int) -> list[Result]:
        """Threads take chunks of their own if there are enough queries, and otherwise share each chunk's rows."""
        planner, tuning = self.context.planner, self.context.tuning
        cost = planner.cost(count, self.selected, k, self.layout is not None)
        threads = 1 if limit == 1 else planner.threads(limit, cost)
        is_brief = planner.plain_cost(count, self.selected, k) < tuning.brief
        if count == 1 and is_brief:
            return [find(slice(None), threads)]
        workers, helpers = (threads, 1) if planner.divides_queries(count, self.selected, threads) else (1, threads)
        chunks = min(-(-count // (self._chunk_size(k) * workers)) * workers, count)
        if chunks == 1 and is_brief:
            return [find(slice(None), helpers)]
        parts = [slice(count * number // chunks, count * (number + 1) // chunks) for number in range(chunks)]
        return run(lambda part: find(part, helpers), parts, workers, self.stop, is_brief)

    def _begin(self, findings: _Findings, queries: np.ndarray, threshold: float, threads: int) -> Chunk:
        wide = findings.queries[: len(queries)]
        if queries.dtype != np.float32 or not queries.flags.c_contiguous:
            wide[:, : self.rows.d], queries = queries, _NO_QUERIES
        begin(queries, wide, threshold, findings.collector)
        return Chunk(Problem(self.rows, self.context.scoring, wide, self.stop), findings.collector, threads)

    # The nearest rows

    def _nearest(self, queries: np.ndarray, k: int, threads: int, answer: Answer, may_guess: bool) -> None:
        def find(part: slice, threads: int) -> None:
            whole = part.stop is None
            self._find_best(queries[part], k, threads, answer if whole else part_of(answer, part), may_guess)

        self._in_chunks(find, len(queries), k, threads)

    def _find_best(self, queries: np.ndarray, k: int, threads: int, answer: Answer, may_guess: bool) -> None:
        count, planner = len(queries), self.context.planner
        findings = borrow(kind := (_new_findings, rounded_up(count), self.rows.d, k, 0))
        chunk = self._begin(findings, queries, np.inf, threads)
        guesses = may_guess and planner.guesses(count, self.selected, k)
        if guesses:
            self._guess_thresholds(queries, chunk)
        self._scan(chunk, findings.everyone[:count], guesses, NO_SLOTS)
        if planner.verifies_by_window(count, len(self.matrix), k):
            self._verify_by_window(chunk)
        self._conclude(chunk, answer)
        give_back(kind, findings)
        if guesses and not self.stop[0]:  # k rows within a guess prove it high enough
            self._search_again(queries, k, threads, answer, np.flatnonzero(answer.ids[:, k - 1] < 0))

    def _search_again(self, queries: np.ndarray, k: int, threads: int, answer: Answer, which: np.ndarray) -> None:
        if len(which):
            again = answer_like(answer, len(which))
            self._nearest(queries[which], k, threads, again, False)
            scores_of(answer)[which], answer.ids[which] = scores_of(again), again.ids

    def _guess_thresholds(self, queries: np.ndarray, chunk: Chunk) -> None:
        """Start each query just above its likely k-th score in a sample, which spares most of its candidates."""
        count, k = len(queries), chunk.collector.k
        stride = max(32, k // 32)
        expected, starts = k / stride, np.arange(0, len(self.matrix) - stride, stride)
        sample = starts + np.random.default_rng(0).integers(stride, size=len(starts))
        rank = max(1, int(expected + self.context.tuning.guess_margin * expected**0.5 + 2))
        findings = borrow(kind := (_new_findings, rounded_up(count), self.rows.d, rank, 0))
        trial = self._begin(findings, queries, np.inf, chunk.threads)
        self._scan_plainly(trial, findings.everyone[:count], Span(0, len(sample), sample))
        estimate_kth_scores(trial.collector, chunk.collector.thresholds[:count])
        self._counters.append(trial.collector.counters.tolist())
        give_back(kind, findings)

    def _verify_by_window(self, chunk: Chunk) -> None:
        """Most rows are wanted by several queries, so they are verified in their own order."""
        problem, collector, limit = chunk
        count, rows, planner = len(problem.queries), len(self.matrix), self.context.planner
        window_rows = max(self.context.tuning.window_bytes // self.rows.data.shape[1], rows // _MOST_WINDOWS, 1)
        shift = window_rows.bit_length() - 1
        windows, counts = (rows - 1 >> shift) + 1, np.empty(count, np.int64)
        threads = planner.threads(limit, count * collector.k * planner.verifying_cost)

        def choose(share: Share) -> None:
            choose_by_window(collector, counts, shift, np.empty(windows, np.int64), share)

        def verify(share: Share) -> None:
            verify_windows(problem, collector, counts, shift, windows, np.zeros(count, np.int64), share)

        share_out(choose, threads, self.stop)
        share_out(verify, threads, self.stop)

    def _conclude(self, chunk: Chunk, answer: Answer) -> None:
        problem, collector, limit = chunk
        if limit == 1:
            conclude(problem, collector, answer, ALONE)
        else:
            count, planner = len(problem.queries), self.context.planner
            threads = planner.threads(min(limit, count), count * (collector.k + 8) * planner.verifying_cost)
            share_out(lambda share: conclude(problem, collector, answer, share), threads, self.stop)
        self._counters.append(collector.counters.tolist())

    def _assigns(self, queries: np.ndarray) -> bool:
        is_plain = self.may_multiply and self.allowed is None and self.layout is None and queries.dtype == np.float32
        return is_plain and len(queries) >= FEWEST_QUERIES and self.context.planner.assigns(len(queries), self.selected)

    def _assign(self, queries: np.ndarray, limit: int, answer: Answer) -> bool:
        """Return False if these rows need the general search."""
        context, count = self.context, len(queries)
        if (targets := targets_of(context, self.matrix)) is None:
            return False
        cost = context.planner.plain_cost(count, self.selected)
        threads = context.planner.threads(limit, cost)
        pieces = min(threads * int(1 + 4 * cost / threads / context.tuning.brief), count // FEWEST_QUERIES)
        parts = [slice(count * number // pieces, count * (number + 1) // pieces) for number in range(pieces)]
        run(
            lambda part: assign_queries(context, self.rows, targets, queries[part], part_of(answer, part)),
            parts,
            threads,
            self.stop,
        )
        self._counters.append([0, count * self.matrix.size, 0, count])
        return True

    # The rows within a radius

    def _within_first(
        self, queries: np.ndarray, threshold: float, threads: int, dtype: type, first_slots: np.ndarray
    ) -> Hits:
        """A scan that overflows ends at once, and is made again with more room or fewer queries."""
        most, count = self.context.tuning.chunk_hits, len(queries)
        capacity = min(most, max(2**12 + 2**8 * rounded_up(count), self._grown_capacity))
        while (
            hits := self._try_within(queries[:count], threshold, threads, dtype, first_slots[:count], capacity)
        ) is None:
            if capacity < most:
                capacity = self._grown_capacity = min(most, 16 * capacity)
            elif count == 1:
                return self._find_very_many(queries[:1], threshold, threads, dtype)
            else:
                certain = most // self.selected
                count = certain if certain >= 16 else max(count // 4, 1)
        return hits

    def _try_within(
        self,
        queries: np.ndarray,
        threshold: float,
        threads: int,
        dtype: type,
        first_slots: np.ndarray,
        capacity: int,
        span: Span | None = None,
    ) -> Hits | None:
        count = len(queries)
        findings = borrow(kind := (_new_findings, rounded_up(count), self.rows.d, 0, capacity))
        chunk, collector = self._begin(findings, queries, threshold, threads), findings.collector
        if span:
            self._scan_plainly(chunk, findings.everyone[:count], span)
        else:
            self._scan(chunk, findings.everyone[:count], True, first_slots)
        self._conclude(chunk, NO_ANSWER)
        found, sign = collector.counters[HITS], self.context.metric.sign
        hits = sorted_hits(collector.hits[:found], count, len(self.matrix), sign, dtype) if found <= capacity else None
        give_back(kind, findings)
        return hits

    def _find_very_many(self, query: np.ndarray, threshold: float, threads: int, dtype: type) -> Hits:
        """Scan plainly for one query, as many rows at a time as there is room for hits."""
        most, rows = self.context.tuning.chunk_hits, len(self.matrix)
        spans = (Span(first, min(first + most, rows)) for first in range(0, rows, most))
        pieces = [self._try_within(query, threshold, threads, dtype, NO_SLOTS, most, span) for span in spans]
        counts, scores, ids = Hits.join([piece for piece in pieces if piece])
        return Hits(counts.sum(keepdims=True), scores, ids)

    # The scans

    def _scan(self, chunk: Chunk, everyone: np.ndarray, is_guided: bool, first_slots: np.ndarray) -> None:
        layout, total = self.layout, len(self.matrix)
        if layout is None:
            self._scan_plainly(chunk, everyone, Span(0, total))
            return
        restriction = Restriction(allowed_flags(self.allowed, total), max(self.selected, 1) / total, first_slots)
        given_up = PrunedScan(self.context, layout, chunk, self.by_heads).run(restriction, is_guided)
        counters = chunk.collector.counters
        counters[READ] += counters[REFINED] * layout.geometry.width
        if given_up is not None:
            self._given_up.append(int(np.count_nonzero(given_up)))
            forget(chunk.collector, given_up)
            self._scan_plainly(chunk, everyone[given_up], Span(0, total))
            everyone = everyone[~given_up]
        for span in layout.spans_left(total):
            self._scan_plainly(chunk, everyone, span)

    def _scan_plainly(self, chunk: Chunk, members: np.ndarray, span: Span) -> None:
        scan_plainly(self.context, chunk, members, allowed_part(self.allowed, span), self.may_multiply)
