"""Decides when to prepare, which scan a search takes, and on how many threads. It runs nothing."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from .kernels.scans.by_product import Patience
from .kernels.scans.visiting import Budget
from .kernels.stages.panels import GROUP
from .layout.basis import may_rotate
from .metric import Metric
from .tuning import Tuning

_FAILURES_BEFORE_RESTING = 4  # queries; fewer may just be odd ones


class When(Enum):
    NOT_YET = "not yet"
    IN_BACKGROUND = "in the background"
    NOW = "now"  # the call in hand repays it


class SegmentSize(NamedTuple):
    rows: int
    removed: int
    updated: int = 0


class Work(NamedTuple):
    """What a search did."""

    read: int  # coordinates
    refined: int
    verified: int
    given_up: int  # queries


class _Trial:
    """A filter that may lose to the alternative. After it has, it rests for a number of queries and is tried again."""

    failed_queries = 0  # in a row
    resting_queries = 0

    def rests(self, queries: int) -> bool:
        if self.resting_queries <= 0:
            return False
        self.resting_queries -= queries
        return True

    def record(self, queries: int, failed: bool, rest_factor: int) -> None:
        self.failed_queries = self.failed_queries + queries if failed else 0
        if self.failed_queries >= _FAILURES_BEFORE_RESTING:
            self.resting_queries = min(self.failed_queries, 4 * queries) * rest_factor // 4 * 2


class Planner:
    """The choices of one engine. Threads share it with no lock, since a lost update only delays a choice."""

    def __init__(self, d: int, metric: Metric, rotation: str | None, tuning: Tuning) -> None:
        self._d, self._metric, self._tuning = d, metric, tuning
        self._rotation = rotation if metric.is_euclidean else None
        self._streaming, self._summing = tuning.streaming.of(d), tuning.summing.of(d)
        self.verifying_cost = (tuning.transcendental if metric.is_transcendental else tuning.verifying).of(d)
        if not metric.has_bounds:
            self._streaming = self._summing = self.verifying_cost
        self._bytes = _Trial()
        self._needless_share = 0.0  # of all pairs, that the last plain product verified in vain
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the searches so far, as when a new layout is begun."""
        self._lost = 0.0  # time that preparing would have saved
        self._pruning: dict[tuple[bool, int], _Trial] = {}  # for each kind of search
        self.prunes_alone = True  # no search of few queries has failed lately
        self._budget_alone: tuple[int, tuple[Budget, float, float]] | None = None
        self._pruned_shares = {False: 0.1, True: 0.5}  # recent pruned searches' cost over the plain scan's

    # Costs

    def uses_product(self, queries: int, rows: int) -> bool:
        enough = queries >= self._tuning.fewest_for_product and queries * rows >= self._tuning.least_product_pairs
        return enough and self._metric.is_euclidean

    @property
    def _has_bytes(self) -> bool:
        """Whether a plain product can be expected to stay in bytes."""
        return self._d >= self._tuning.fewest_columns_for_bytes and self._bytes.failed_queries == 0

    def plain_cost(self, queries: int, rows: int, k: int = 0) -> float:
        tuning, d = self._tuning, self._d
        answering = queries * k * self.verifying_cost
        if queries == 1 or not self.uses_product(queries, rows):
            return rows * (self._streaming + (queries - 1) * self._summing) + answering
        multiplying = (tuning.multiplying_bytes if self._has_bytes else tuning.multiplying_floats).of(d)
        multiplying += self._needless_share * self.verifying_cost
        reading = -(-queries // tuning.chunk_queries) * tuning.rounding.of(d)
        return rows * (reading + max(queries, GROUP) * multiplying) + answering

    def cost(self, queries: int, rows: int, k: int, pruned: bool) -> float:
        """What a search is likely to cost."""
        share = self._pruned_shares[self.takes_heads(queries)] if pruned else 1.0
        return share * self.plain_cost(queries, rows) + queries * k * self.verifying_cost

    def preparing_cost(self, rows: int, total: int) -> float:
        """Of the last `rows` among `total`. Preparing them all fits a new basis too."""
        tuning, d = self._tuning, self._d
        cost = tuning.preparing_at_all + rows * tuning.preparing.of(d)
        if may_rotate(total, d, self._rotation):
            cost += rows * d * d * tuning.rotating + (rows == total) * d**3 * tuning.finding_axes
        return cost

    def saved_by_preparing(self, queries: int, rows: int) -> float:
        tuning = self._tuning
        if not self.uses_product(queries, rows):
            return tuning.saved_share * self.plain_cost(queries, rows)
        # With few columns, boxes rule out nearly all blocks.
        share = tuning.saved_share if self._d < tuning.fewest_columns_for_bytes else tuning.saved_share_of_product
        return share * self.plain_cost(queries, rows) - queries * tuning.pruned_query

    def budget(self, queries: int, rows: int) -> tuple[Budget, float, float]:
        """Return what survivors may cost before the plain scan would have been faster.

        That is the budget, each query's credit at the start, and the reserve of them all.
        """
        tuning = self._tuning
        whole = max(tuning.saved_share * self.plain_cost(queries, rows) / queries, tuning.least_budget)
        verifying = self.verifying_cost
        if self.uses_product(queries, rows) and self._has_bytes:
            # Rows that the codes cannot separate would send the plain scan to floats, which take longer.
            verifying *= min(tuning.multiplying_bytes.of(self._d) / tuning.multiplying_floats.of(self._d), 1)
        budget = Budget((1 - tuning.first_share) * whole / rows, tuning.refining.of(self._d), verifying)
        return budget, tuning.first_share * whole, rows * self._streaming * (queries > 1)

    def budget_alone(self, rows: int) -> tuple[Budget, float, float]:
        known = self._budget_alone
        if known is None or known[0] != rows:
            known = self._budget_alone = rows, self.budget(1, rows)
        return known[1]

    # Preparing

    def _dead_rows(self, size: SegmentSize) -> int:
        """Return how many rows' worth of a segment is wasted, if that is enough to build it again, and else 0."""
        dead = size.removed + self._tuning.updated_weight * size.updated
        return dead if dead > self._tuning.removed_share * size.rows else 0

    def segments_kept(self, segments: Sequence[SegmentSize], rows: int) -> int:
        """Return how many of the first segments stay. The others' rows and the new ones make one new segment.

        Each segment stays much larger than the next, so there are few, and a row is built again only a few times.
        """
        kept = next((number for number, size in enumerate(segments) if self._dead_rows(size)), len(segments))
        later = rows - sum(size.rows for size in segments[:kept])
        while kept and segments[kept - 1].rows <= self._tuning.merge_ratio * later:
            kept -= 1
            later += segments[kept].rows
        return kept

    def when_to_prepare(self, segments: Sequence[SegmentSize], rows: int, queries: int, selected: int) -> When:
        """Count a search, and say whether to prepare."""
        waiting, dead = rows - sum(size.rows for size in segments), sum(map(self._dead_rows, segments))
        if rows < self._tuning.fewest_rows or (waiting < self._tuning.fewest_rows and not dead):
            return When.NOT_YET
        saved = max(self.saved_by_preparing(queries, waiting * selected // rows), 0) + self.cost(queries, dead, 0, True)
        rebuilt = rows - sum(size.rows for size in segments[: self.segments_kept(segments, rows)])
        cost = self.preparing_cost(rebuilt, rows)
        # Only earlier searches count for the background, so that a program which searches once starts nothing.
        lost, self._lost = self._lost, self._lost + saved
        if saved >= cost:
            return When.NOW
        return When.IN_BACKGROUND if lost >= self._tuning.background_share * cost else When.NOT_YET

    # Scans

    def takes_heads(self, queries: int) -> bool:
        return queries >= self._tuning.fewest_for_heads and self._metric.is_euclidean

    def selects_few(self, queries: int, selected: int, rows: int) -> bool:
        """Whether reading just the selected rows beats pruning among all."""
        is_batch = self.uses_product(queries, selected)
        return selected <= rows * (self._tuning.selected_share_batch if is_batch else self._tuning.selected_share_alone)

    def wants_many(self, queries: int, selected: int, k: int) -> bool:
        """Whether refining the survivors that so large a k brings would cost a batch more than pruning saves."""
        tuning = self._tuning
        if k < tuning.large_k or not self.uses_product(queries, selected):
            return False
        refining = queries * k * tuning.survivors_per_neighbour * tuning.refining.of(self._d)
        return refining > self.saved_by_preparing(queries, selected)

    def assigns(self, queries: int, rows: int) -> bool:
        """Whether the kernel that finds only the nearest row is the fastest way to do so."""
        return self._metric.is_euclidean and rows * self._d <= self._tuning.most_assigned and 4 * queries >= rows

    def guesses(self, queries: int, selected: int, k: int) -> bool:
        return k >= self._tuning.large_k and queries >= 16 and selected >= 16 * k and self._metric.has_bounds

    def verifies_by_window(self, queries: int, rows: int, k: int) -> bool:
        return queries * k >= rows and queries > 1 and rows * self._d > self._tuning.window_bytes

    def takes_bytes(self, queries: int, rows: int) -> bool:
        """Count a plain product, and say whether it should round its rows."""
        return self._d >= self._tuning.fewest_columns_for_bytes and not self._bytes.rests(queries)

    @property
    def patience(self) -> Patience:
        """Needless verifying may take the time that bytes save over floats, or with floats as long as their product."""
        by_bytes, by_floats = self._tuning.multiplying_bytes.of(self._d), self._tuning.multiplying_floats.of(self._d)
        return Patience((by_floats - by_bytes) / self.verifying_cost, by_floats / self.verifying_cost)

    def record_bytes(self, queries: int, failed: bool) -> None:
        if failed and self._has_bytes:  # pruning was judged against bytes, so it is tried again
            self._pruning = {}
        self._bytes.record(queries, failed, self._tuning.rest_factor)

    def record_product(self, queries: int, rows: int, k: int, verified: int) -> None:
        """Learn how many rows a plain product cannot rule out. If that is its main cost, pruning is tried again."""
        expected = self.plain_cost(queries, rows)
        self._needless_share = max(verified / queries - 2 * k, 0) / rows
        if self.plain_cost(queries, rows) > 2 * expected:
            self._pruning = {}

    def _pruning_trial(self, queries: int, k: int) -> _Trial:
        kind = self.takes_heads(queries), int(math.log(k + 1, 4))
        return self._pruning.get(kind) or self._pruning.setdefault(kind, _Trial())

    def rests(self, queries: int, k: int) -> bool:
        """Count a search, and say whether it should go straight to the plain scan."""
        return bool(self._pruning) and self._pruning_trial(queries, k).rests(queries)

    def record_pruned(self, queries: int, rows: int, k: int, width: int, work: Work) -> None:
        """Learn what a pruned search costs, from what it did. That decides the next one's scan and its threads."""
        tuning, by_heads = self._tuning, self.takes_heads(queries)
        reading = tuning.multiplying_bytes.per_column if by_heads else tuning.column_read
        cost = queries * tuning.pruned_query + (work.read - work.refined * width) * reading
        cost += work.refined * tuning.refining.of(width)
        verifying = max(work.verified - queries * k, 0) * self.verifying_cost
        plain = self.plain_cost(queries, rows)
        self._pruned_shares[by_heads] += ((cost + verifying) / plain - self._pruned_shares[by_heads]) / 4
        slack = k * self.verifying_cost + tuning.least_budget
        # Rows that the codes cannot separate would cost a batch's plain scan at least as much.
        has_lost = cost > plain if by_heads else cost + verifying > plain + queries * slack
        if (failed := 2 * work.given_up > queries or has_lost) or self._pruning:
            self._record_trial(queries, k, failed)

    def record_alone(self, k: int, was_pruned: bool) -> None:
        if not was_pruned:
            self._record_trial(1, k, True)

    def _record_trial(self, queries: int, k: int, failed: bool) -> None:
        self._pruning_trial(queries, k).record(queries, failed, self._tuning.rest_factor)
        if not self.takes_heads(queries):
            self.prunes_alone = not failed

    # Threads

    def threads(self, limit: int, cost: float) -> int:
        return max(1, min(limit, int(cost / self._tuning.thread_handover)))

    def is_quick_alone(self, rows: int, k: int, limit: int, pruned: bool) -> bool:
        """Whether one query is neither worth a second thread, nor long enough to delay Ctrl-C."""
        cost = rows * self._streaming + k * self.verifying_cost
        is_worth_threads = (
            limit > 1 and cost * (self._pruned_shares[False] if pruned else 1) > self._tuning.shared_alone
        )
        return cost < self._tuning.brief and not is_worth_threads

    def divides_queries(self, queries: int, rows: int, threads: int) -> bool:
        """Whether each thread takes queries of its own. Then each reads all rows, which few queries do not repay."""
        return queries >= min(self._tuning.own_queries, rows // 16 + 1) * threads
