"""The engine's front: it takes a call, has the driver serve it, and shapes the answer."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from .answers import NO_ANSWER, Found, Hits, new_answer
from .driver import Driver, Nearest, Within, Work
from .explanation import Explanation
from .kernels.allowances import allowances
from .kernels.metrics import Metric, has_bounds, is_similarity, sign_of
from .kernels.rows import STORED_TYPES, Span, positions_in, require_rows
from .kernels.scans.delivering import PADDING
from .kernels.scans.searching import Context
from .kernels.scoring import scoring_of
from .kernels.tuning import TUNING, Tuning
from .layout import storing
from .ordering import OrderingSource
from .plan import can_prune
from .preparing import LendRows, Preparer, Recipe
from .runtime.arithmetic import with_subnormals
from .selection import Allowed, Filters, Selection, count_groups, selections
from .self_search import Pairs, SelfSearch, find_duplicates, find_pairs, ranks_in

_STORED_TYPES = frozenset(STORED_TYPES)


def _new_context(d: int, metric: Metric, tuning: Tuning) -> Context:
    return Context(scoring_of(metric, d), allowances(d), tuning)


# Making one takes longer than a small search.
_shared_context: Callable[..., Context] = lru_cache(maxsize=64)(_new_context)


class Engine:
    """Exact search over rows that someone else holds.

    Every call takes the rows: a C-contiguous matrix of one of the STORED_TYPES, which may be read-only or unaligned
    and must not change during the call. Rows may be appended between calls without notice; any other change needs
    the `preparer`'s `remove`, `update` or `reset`, which need the engine to themselves. Searches may run side by side.

    Scores are float64, or float32 if `rounded`. A missing neighbour has the id -1 and the worst score: infinite, or if
    `rounded` the largest that float32 holds.

    Args:
        lend: How a build in the background gets at the rows. Without it, the matrix of the call that starts a build
            must stay as it is until that ends.
    """

    def __init__(
        self,
        d: int,
        metric: Metric,
        ordering: OrderingSource,
        rotation: str | None = "auto",
        auto_prepare: bool = True,
        lend: LendRows | None = None,
        tuning: Tuning = TUNING,
    ) -> None:
        self._d, self._metric, self._tuning = d, metric, tuning
        self.preparer = Preparer(Recipe(d, metric, ordering, rotation, tuning), auto_prepare, lend, self)
        has_arrays = metric.weights is not None or metric.categorical is not None
        context = (_new_context if has_arrays else _shared_context)(d, metric, tuning)
        self._driver = Driver(context, self.preparer)

    def covers(self, rows: int) -> bool:
        """Whether searches are pruned over all of that many rows, but for a tail too short to slow them much."""
        layout = self.preparer.layout
        return layout is not None and rows - layout.covered <= max(self._tuning.fewest_rows, rows // 32)

    @property
    def nbytes(self) -> int:
        """The memory that preparing has added."""
        layout = self.preparer.layout
        return layout.nbytes if layout else 0

    def prepare(self, rows: np.ndarray | None, threads: int) -> None:
        """Return when the layout covers the rows. With None they are borrowed piece by piece, and may change."""
        if rows is not None:
            require_rows(rows, self._d)
        if can_prune(self._metric.kind, self._d):
            with_subnormals(self.preparer.prepare, rows, threads)

    def stored_layout(self) -> dict[str, np.ndarray] | None:
        """Return the layout as named arrays, which never change."""
        layout = self.preparer.layout
        return storing.to_arrays(layout) if layout else None

    def restore_layout(self, arrays: Mapping[str, np.ndarray] | None, rows: int) -> None:
        """Use stored arrays as they are. If they are None or of another release, the first search starts a build.

        Raises:
            ValueError: They contradict each other, or the number of rows.
        """
        if can_prune(self._metric.kind, self._d):
            layout = storing.from_arrays(arrays, self._d, self._metric, rows) if arrays else None
            self.preparer.layout, self.preparer.is_owed = layout, layout is None

    # Searches

    def search(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        k: int,
        threads: int,
        allowed: Allowed = None,
        rounded: bool = False,
        filters: Filters | None = None,
    ) -> Found:
        """Return the scores and ids of each query's k best rows, best first and then by id."""
        if allowed is None and filters is None and (found := self._driver.repeat(rows, queries, k, threads, rounded)):
            return found
        job = self._job(rows, queries, k, threads, rounded)
        return with_subnormals(self._nearest, job, Selection(Span(0, len(queries)), allowed), filters)

    def search_self(
        self, rows: np.ndarray, k: int, threads: int, rounded: bool = False, filters: Filters | None = None
    ) -> Found:
        """`search` for each row's k best other rows.

        Each pair of blocks is visited from both sides. One visit for both must prune by the larger of two radii, and
        hand its finds to the other side, which costs about as much as it saves.
        """
        job = self._job(rows, rows, k, threads, rounded)
        whole = Selection(Span(0, len(rows)), None, {"skips_self": True})
        if len(rows) and (layout := with_subnormals(self._driver.plan_nearest, job, whole).layout):
            whole = whole.of_queries(np.argsort(ranks_in(layout, len(rows))))
        return with_subnormals(self._nearest, job, whole, filters)

    def _job(self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, rounded: bool) -> Nearest:
        return Nearest(rows, self._readable(queries), min(k, len(rows)), threads, new_answer(len(queries), k, rounded))

    def _nearest(self, job: Nearest, whole: Selection, filters: Filters | None) -> Found:
        answer = job.answer
        if job.k == 0 or len(job.queries) == 0:
            sign = sign_of(self._metric.kind)
            answer.ids[:], answer.scores[:], answer.rounded[:] = -1, sign * np.inf, sign * PADDING
        elif filters is None:
            self._driver.nearest(job, whole)
        else:
            for selection in selections(whole, filters, len(job.rows), job.threads, self._tuning):
                k = job.k if filters.groups is None else count_groups(filters.groups, selection.allowed, job.k)
                self._driver.nearest(job._replace(k=k), selection)
        return answer.scores if answer.rounded is NO_ANSWER.rounded else answer.rounded, answer.ids

    def explain(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        k: int,
        threads: int,
        allowed: Allowed = None,
        rounded: bool = False,
        filters: Filters | None = None,
    ) -> Explanation:
        if len(rows) == 0 or len(queries) == 0:
            return Explanation("plain", "there is nothing to search", 0.0, 0)
        count, account = len(queries), list[Work]()
        job = self._job(rows, queries, k, threads, rounded)._replace(account=account)
        with_subnormals(self._nearest, job, Selection(Span(0, count), allowed), filters)
        plans, *figures = zip(*account, strict=True)
        pruned, given_up, read, verified = map(sum, figures)
        reasons = [*dict.fromkeys(plan.reason for plan in plans)]
        if given_up:
            reasons.append(f"the bounds could not prune for {given_up} of {count} queries")
        path = "pruned" if 2 * (pruned - given_up) >= count else "plain"
        return Explanation(path, "; ".join(reasons), read / (count * rows.size), verified)

    def range_search(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        radius: float,
        threads: int,
        allowed: Allowed = None,
        rounded: bool = False,
        filters: Filters | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return limits, scores and ids of the rows that are strictly better than the radius, by id."""
        limits, threshold = np.zeros(len(queries) + 1, np.int64), with_subnormals(self._threshold, radius)
        if np.isnan(threshold) or len(rows) == 0 or len(queries) == 0:
            return limits, np.empty(0, np.float32 if rounded else np.float64), np.empty(0, np.int64)

        def within(selection: Selection) -> list[Hits]:
            job = Within(rows, self._readable(queries), threshold, rounded, lambda _, hits: hits)
            planned = self._driver.plan_range(rows, selection.asked.stop, threads, selection)
            return self._driver.follow(planned, job, selection)

        parts = [Selection(Span(0, len(queries)), allowed)]
        if filters:
            parts = list(selections(parts[0], filters, len(rows), threads, self._tuning))
        hits = Hits.join([each for part in parts for each in with_subnormals(within, part)])
        if filters and filters.among:
            hits = hits.of_queries(np.argsort(np.concatenate([positions_in(part.asked) for part in parts])))
        np.cumsum(hits.counts, out=limits[1:])
        return limits, hits.scores, hits.ids

    def pairs(
        self, rows: np.ndarray, radius: float, threads: int, rounded: bool = False, labels: np.ndarray | None = None
    ) -> Pairs:
        """Return i, j and the score of each pair that `range_search` finds for query i, with i < j, by i and then j.

        `labels` are numbers below that of the rows, which then stand for their positions.
        """
        threshold = with_subnormals(self._threshold, radius)
        if np.isnan(threshold) or len(rows) == 0:
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32 if rounded else np.float64)
        return with_subnormals(find_pairs, SelfSearch(self._driver, rows, threshold, threads, rounded), labels)

    def duplicates(
        self, rows: np.ndarray, radius: float, threads: int, progress: Callable[[int], object] = lambda done: None
    ) -> np.ndarray:
        """Return each row's own position if it is kept, or else the lowest kept row that is within the radius or equal.

        Under inner product, being equal counts only where that is a cosine. `progress` is told how many more are done.
        """
        threshold = with_subnormals(self._threshold, radius)
        return with_subnormals(find_duplicates, SelfSearch(self._driver, rows, threshold, threads), progress)

    def _threshold(self, radius: float) -> float:
        """Return the highest score within the radius, or NaN if there is none."""
        kind = self._metric.kind
        bound, least = sign_of(kind) * float(radius), 0.0 if has_bounds(kind) and not is_similarity(kind) else -np.inf
        return float(np.nextafter(bound, -np.inf)) if bound > least else np.nan

    def _readable(self, queries: np.ndarray) -> np.ndarray:
        if queries.shape[1:] != (self._d,):
            raise ValueError(f"the queries must be a matrix of {self._d} columns")
        if queries.dtype in _STORED_TYPES and queries.flags.c_contiguous:
            return queries
        return np.ascontiguousarray(queries, None if queries.dtype in _STORED_TYPES else np.float64)
