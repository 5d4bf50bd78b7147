"""Decides when to compile and to prepare, which scan a search takes, and on how many threads. It runs nothing."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from .layout.basis import may_rotate
from .metric import Metric
from .tuning import Tuning


class When(Enum):
    NOT_YET = "not yet"
    IN_BACKGROUND = "in the background"
    NOW = "now"  # the call in hand repays it


class SegmentSize(NamedTuple):
    rows: int
    removed: int


class Planner:
    """The choices of one engine. Threads share it with no lock, since a lost update only delays a choice."""

    def __init__(self, d: int, metric: Metric, rotation: str | None, tuning: Tuning) -> None:
        self._d, self._metric, self._tuning = d, metric, tuning
        self._rotation = rotation if metric.is_euclidean else None
        self._streaming, self._summing = tuning.streaming.of(d), tuning.summing.of(d)
        self.refining_cost, self.verifying_cost = tuning.refining.of(d), tuning.verifying.of(d)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the searches so far, as when a new layout is begun."""
        self._lost = 0.0  # time that preparing would have saved
        self._failed_queries = 0  # in a row, in searches that the bounds mostly could not prune
        self._resting_queries = 0  # to go before the bounds are tried again
        self._pruned_share = 0.1  # recent pruned searches' cost over the plain scan's

    # Costs

    def uses_product(self, queries: int, rows: int) -> bool:
        enough = queries >= self._tuning.fewest_for_product and queries * rows >= self._tuning.least_product_pairs
        return enough and self._metric.is_euclidean

    def plain_cost(self, queries: int, rows: int) -> float:
        if not self._metric.has_bounds:
            cost = self._tuning.transcendental if self._metric.is_transcendental else self._tuning.verifying
            return queries * rows * cost.of(self._d)
        if self.uses_product(queries, rows):
            return rows * (self._streaming + max(queries, 16) * self._tuning.multiplying.of(self._d))
        return rows * (self._streaming + (queries - 1) * self._summing)

    def uncompiled_cost(self, queries: int, rows: int, k: int) -> float:
        tuning, d = self._tuning, self._d
        scoring = tuning.uncompiled_scoring.of(d) + self._metric.is_transcendental * tuning.transcendental.of(d)
        if not self._metric.is_euclidean:
            return queries * rows * scoring
        filtering = rows * (tuning.uncompiled_streaming.of(d) + queries * tuning.uncompiled_multiplying.of(d))
        return filtering + queries * 2 * k * scoring

    def preparing_cost(self, rows: int, total: int) -> float:
        """Of the last `rows` among `total`. Preparing them all fits a new basis too."""
        tuning, d = self._tuning, self._d
        cost = tuning.preparing_at_all + rows * tuning.preparing.of(d)
        if may_rotate(total, d, self._rotation):
            cost += rows * d * d * tuning.rotating + (rows == total) * d**3 * tuning.finding_axes
        return cost

    def survivor_budget(self, queries: int, rows: int) -> float:
        """Return the time that one query may waste on survivors before the plain scan would have been faster."""
        return max(self._tuning.saved_share * self.plain_cost(queries, rows) / queries, self._tuning.least_budget)

    # Compiling and preparing

    def when_to_compile(self, queries: int, rows: int, k: int, spent: float) -> When:
        """For the plain scan's kernels. `spent` is the process's time in numpy so far."""
        cost = self.uncompiled_cost(queries, rows, k)
        if cost - self.plain_cost(queries, rows) >= self._tuning.compiling_plain:
            return When.NOW
        return When.IN_BACKGROUND if spent + cost >= self._tuning.compiling_patience else When.NOT_YET

    def segments_kept(self, segments: Sequence[SegmentSize], rows: int) -> int:
        """Return how many of the first segments stay. The others' rows and the new ones make one new segment.

        Each segment stays much larger than the next, so there are few, and a row is built again only a few times.
        """
        worn = (i for i, (count, removed) in enumerate(segments) if removed > self._tuning.removed_share * count)
        kept = next(worn, len(segments))
        later = rows - sum(size.rows for size in segments[:kept])
        while kept and segments[kept - 1].rows <= self._tuning.merge_ratio * later:
            kept -= 1
            later += segments[kept].rows
        return kept

    def when_to_prepare(self, segments: Sequence[SegmentSize], rows: int, queries: int, selected: int) -> When:
        """Count a search, and say whether to prepare, once the kernels are there."""
        waiting = rows - sum(size.rows for size in segments)
        worn = sum(removed for count, removed in segments if removed > self._tuning.removed_share * count)
        if rows < self._tuning.fewest_rows or (waiting < self._tuning.fewest_rows and not worn):
            return When.NOT_YET
        saved = self.saved_by_preparing(queries, waiting * selected // rows)
        saved += self._pruned_share * self.plain_cost(queries, worn)
        rebuilt = rows - sum(size.rows for size in segments[: self.segments_kept(segments, rows)])
        cost = self.preparing_cost(rebuilt, rows)
        # Only earlier searches count for the background, so that a program which searches once starts nothing.
        lost, self._lost = self._lost, self._lost + saved
        if saved >= cost:
            return When.NOW
        return When.IN_BACKGROUND if lost >= self._tuning.background_share * cost else When.NOT_YET

    def saved_by_preparing(self, queries: int, rows: int) -> float:
        return self._tuning.saved_share * self.plain_cost(queries, rows)

    # Scans and threads

    def selects_few(self, queries: int, selected: int, rows: int) -> bool:
        """Whether reading just the selected rows beats pruning among all."""
        is_batch = self.uses_product(queries, selected)
        return selected <= rows * (self._tuning.selected_share_batch if is_batch else self._tuning.selected_share_alone)

    def rests(self, queries: int) -> bool:
        """Count a search, and say whether it should go straight to the plain scan."""
        if self._resting_queries <= 0:
            return False
        self._resting_queries -= queries
        return True

    def record_pruned(self, queries: int, given_up: int) -> None:
        self._failed_queries = self._failed_queries + queries if 2 * given_up > queries else 0
        if self._failed_queries >= 4:  # a lone failure may be one odd query
            self._resting_queries = min(self._failed_queries, 4 * queries) * self._tuning.rest_factor // 4 * 2

    def record_work(self, queries: int, rows: int, read: int, refined: int, verified: int) -> None:
        """Learn what a pruned search costs, which decides how many threads it is worth."""
        reading = self._tuning.head_read if self.uses_product(queries, rows) else self._tuning.column_read
        cost = queries * self._tuning.pruned_query + (read - refined * self._d) * reading
        cost += refined * self.refining_cost + verified * self.verifying_cost
        self._pruned_share += (cost / self.plain_cost(queries, rows) - self._pruned_share) / 4

    def threads(self, limit: int, queries: int, rows: int, pruned: bool) -> int:
        cost = self.plain_cost(queries, rows) * (self._pruned_share if pruned else 1)
        return max(1, min(limit, int(cost / self._tuning.thread_handover)))
