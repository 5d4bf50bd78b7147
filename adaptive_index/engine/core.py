"""The engine's front: it keeps the prepared state, decides when preparing pays, and shapes the answers."""

import os
import threading

import numpy as np

from . import costs
from .collecting import READ, VERIFIED, Collector, sort_heaps
from .explanation import Explanation
from .metric import Kind, Metric
from .ordering import OrderingError, OrderingSource
from .preparing import WIDEST, Prepared, prepare
from .scoring import Problem, padded
from .searching import Search

_NO_QUERIES = np.empty((0, 0))
_FEWEST_ROWS = 1024  # below this the plain scan takes no longer than a pruned scan's fixed costs


def _too_few(selected: int, rows: int) -> bool:
    """Whether reading just the selected rows beats pruning among all."""
    return 16 * selected <= rows


class Engine:
    """Exact search over rows that someone else holds.

    Every call takes the rows: a C-contiguous native float32 or float64 matrix, which may be read-only or unaligned
    and must not change during the call. Rows may be appended between calls without notice; any other change needs
    `remove` or `reset`, and those two need the engine to themselves. The other calls may run in many threads.
    `allowed` is one bool per row.
    """

    def __init__(
        self, d: int, metric: Metric, ordering: OrderingSource, rotation: str | None = "auto", auto_prepare: bool = True
    ) -> None:
        self._d, self._kind = d, int(metric.kind)
        self._ordering, self._rotation, self._auto_prepare = ordering, rotation, auto_prepare
        self._can_prune = metric.has_bounds and 0 < d <= WIDEST
        self._sign = -1.0 if metric.kind == Kind.INNER_PRODUCT else 1.0
        self._parameters = np.ones(padded(d))
        self._parameters[:d] = metric.column_parameters(d)
        self._preparing: dict[int, threading.Lock] = {}  # by process: a fork may inherit a lock that is held
        self.reset()

    @property
    def prepared(self) -> bool:
        return self._prepared is not None

    @property
    def nbytes(self) -> int:
        """The memory that preparing has added."""
        prepared = self._prepared
        parts = () if prepared is None else (*prepared.layout, *prepared.basis, prepared.strays)
        return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))

    def reset(self) -> None:
        self._prepared: Prepared | None = None
        self._unprepared_work = 0.0  # time spent so far that preparing would have saved
        self._failure = ""  # the ordering's last error; searches stay plain until `prepare` is called
        self._failed_queries = 0  # in a row, in searches that the bounds mostly could not prune
        self._plain_turns = 0  # searches to go before the bounds are tried again
        self._pruned_share = 0.1  # recent pruned searches' cost over the plain scan's

    def remove(self, kept: np.ndarray) -> None:
        if self._prepared is not None:
            self._prepared = self._prepared.without(kept)
            if self._prepared.covered == 0:
                self.reset()

    def prepare(self, rows: np.ndarray, threads: int) -> None:
        with self._preparing_lock():
            self._prepare(rows, threads)

    def search(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float64 scores and ids, best first and then by id, padded with the worst infinity and -1."""
        found = min(k, len(rows))
        chunks = self._run(rows, queries, found, np.inf, threads, allowed)[1] if found else []
        for chunk in chunks:
            sort_heaps(chunk.scores, chunk.ids, chunk.unfilled, self._sign)
        if len(chunks) == 1 and found == k:
            return chunks[0].scores, chunks[0].ids
        scores, ids = np.full((len(queries), k), self._sign * np.inf), np.full((len(queries), k), -1)
        if chunks:
            np.concatenate([chunk.scores for chunk in chunks], out=scores[:, :found])
            np.concatenate([chunk.ids for chunk in chunks], out=ids[:, :found])
        return scores, ids

    def range_search(
        self, rows: np.ndarray, queries: np.ndarray, radius: float, threads: int, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return limits, float64 scores and ids of the rows that are strictly better than the radius, by id."""
        bound = self._sign * float(radius)
        possible = len(rows) > 0 and bound > (0 if self._kind == Kind.L2 else -np.inf)
        chunks = self._run(rows, queries, 0, np.nextafter(bound, -np.inf), threads, allowed)[1] if possible else []
        keys, scores, first = [np.empty(0, np.int64)], [np.empty(0)], 0
        for chunk in chunks:
            query, row, score = chunk.hits.T
            pairs = (first + query.astype(np.int64)) * len(rows) + row.astype(np.int64)
            places = np.argsort(pairs)
            places = places[np.diff(pairs[places], prepend=-1) > 0]  # a query that was given up repeats hits
            keys.append(pairs[places])
            scores.append(self._sign * score[places])
            first += len(chunk.worst)
        owners, ids = np.divmod(np.concatenate(keys), max(len(rows), 1))
        return np.searchsorted(owners, np.arange(len(queries) + 1)), np.concatenate(scores), ids

    def explain(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: np.ndarray | None = None
    ) -> Explanation:
        if len(rows) == 0 or len(queries) == 0:
            return Explanation("plain", "there is nothing to search", 0.0, 0)
        search, chunks = self._run(rows, queries, min(k, len(rows)), np.inf, threads, allowed)
        counters = np.sum([chunk.counters for chunk in chunks], axis=0)
        work = float(counters[READ] / (len(queries) * rows.size)), int(counters[VERIFIED])
        if search.prepared is None:
            return Explanation("plain", self._why_plain(allowed), *work)
        given_up = sum(search.given_up)
        reason = f"{search.prepared.covered - len(search.prepared.strays)} of {len(rows)} rows are prepared"
        if given_up:
            reason += f"; the bounds could not prune for {given_up} of {len(queries)} queries"
        return Explanation("plain" if search.mostly_given_up(len(queries)) else "pruned", reason, *work)

    def _why_plain(self, allowed: np.ndarray | None) -> str:
        if not self._can_prune:
            return f"only L2 and inner product on up to {WIDEST} columns can be pruned"
        if self._prepared is not None:
            if allowed is not None and _too_few(int(np.count_nonzero(allowed)), len(allowed)):
                return "so few rows are selected that reading them all is sooner"
            return "the bounds could not prune the last searches, and will be tried again shortly"
        if self._failure:
            return self._failure
        if self._auto_prepare:
            return "the index is not prepared: the searches so far would not have paid for it"
        return "the index is not prepared, and auto_prepare is off"

    def _preparing_lock(self) -> threading.Lock:
        return self._preparing.setdefault(os.getpid(), threading.Lock())

    def _prepare(self, rows: np.ndarray, threads: int) -> None:
        if self._can_prune and self._rows_to_gain(rows):
            self._unprepared_work, self._failure, self._failed_queries, self._plain_turns = 0.0, "", 0, 0
            try:
                self._prepared = prepare(
                    rows, self._kind == Kind.INNER_PRODUCT, self._rotation, self._ordering, threads
                )
            except OrderingError as error:
                self._failure = str(error)
                raise

    def _rows_to_gain(self, rows: np.ndarray) -> int:
        """Count the rows that are scanned plainly, or still scanned though removed, for want of preparing."""
        prepared = self._prepared
        return len(rows) if prepared is None else len(rows) - prepared.covered + prepared.removed

    def _prepare_if_it_pays(self, rows: np.ndarray, queries: int, selected: int, threads: int) -> None:
        """Prepare once the work so far, with the call in hand, would have repaid it."""
        waiting = self._rows_to_gain(rows)
        if waiting == 0 or len(rows) < _FEWEST_ROWS or self._failure:
            return
        self._unprepared_work += costs.saved_by_preparing(self._kind, queries, waiting * selected // len(rows), self._d)
        if self._unprepared_work >= costs.preparing(len(rows), self._d, self._rotation):
            lock = self._preparing_lock()
            if lock.acquire(blocking=False):  # other searches go on with the state that there is
                try:
                    self._prepare(rows, threads)
                finally:
                    lock.release()

    def _run(
        self, rows: np.ndarray, queries: np.ndarray, k: int, worst: float, threads: int, allowed: np.ndarray | None
    ) -> tuple[Search, list[Collector]]:
        if rows.flags.writeable:  # one compiled variant serves both kinds
            rows = rows.view()
            rows.flags.writeable = False
        selected = len(rows)
        if allowed is not None:
            allowed = np.require(allowed, np.bool_, ["C", "W"])
            selected = int(np.count_nonzero(allowed))
        if self._auto_prepare and self._can_prune:
            self._prepare_if_it_pays(rows, len(queries), selected, threads)
        resting, self._plain_turns = self._plain_turns > 0, max(self._plain_turns - 1, 0)
        prepared = None if resting or _too_few(selected, len(rows)) else self._prepared
        search = Search(Problem(rows, _NO_QUERIES, self._kind, self._parameters), prepared, allowed, k, worst)
        if len(queries) == 0:
            return search, []
        plain_cost = costs.plain_scan(self._kind, len(queries), selected, self._d)
        if prepared is None:
            return search, search.run(queries, threads, plain_cost, plain_cost)
        try:
            chunks = search.run(queries, threads, self._pruned_share * plain_cost, plain_cost)
        except OrderingError as error:
            self._prepared, self._failure = None, str(error)
            raise
        self._failed_queries = self._failed_queries + len(queries) if search.mostly_given_up(len(queries)) else 0
        self._plain_turns = min(self._failed_queries // 4, 8)
        if threads > 1:
            _, read, verified = chunks[0].counters.tolist()
            cost = len(chunks) * costs.pruned_scan(len(chunks[0].worst), read, verified, self._d)
            self._pruned_share += (cost / plain_cost - self._pruned_share) / 4
        return search, chunks
