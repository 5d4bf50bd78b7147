"""The engine's front: it takes a call, asks the planner how to serve it, and shapes the answer."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from . import self_search
from .explanation import Explanation
from .kernels.allowances import allowances
from .kernels.format import WIDEST
from .kernels.rows import Rows, as_rows, require_rows
from .kernels.scans.delivering import Answer
from .kernels.stages.bounded_tile import Span
from .layout import storing
from .layout.prepared import Layout
from .metric import Metric
from .ordering import OrderingError, OrderingSource
from .planner import Planner, When
from .preparing import LendRows, Preparer, Recipe
from .runtime.arithmetic import with_subnormals
from .scans.answers import fill_with_padding, new_answer, scores_of
from .scans.context import Context
from .scans.hits import Hits
from .scans.lone import LoneSearch
from .scans.scratch import borrow, give_back
from .scans.search import Path, Search
from .selection import Allowed, allowed_part, count_allowed
from .tuning import TUNING, Tuning

Result = TypeVar("Result")

_FLOAT32 = np.dtype(np.float32)
_BY_SUMS, _BY_PRODUCT = Path(None, False, False), Path(None, False, True)


class Engine:
    """Exact search over rows that someone else holds.

    Every call takes the rows: a C-contiguous matrix of one of the STORED_TYPES, which may be read-only or unaligned
    and must not change during the call. Rows may be appended between calls without notice; any other change needs
    `remove`, `update` or `reset`, and those need the engine to themselves. The other calls may run in many threads.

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
        self._d, self._metric, self._auto_prepare, self._lend, self._tuning = d, metric, auto_prepare, lend, tuning
        self._can_prune = metric.has_bounds and 0 < d <= WIDEST
        self._planner = Planner(d, metric, rotation, tuning)
        self._context = Context(metric, metric.scoring(d), allowances(d), tuning, self._planner)
        self._preparer = Preparer(Recipe(d, metric, ordering, rotation, tuning), self._planner)
        self._last_rows: tuple[np.ndarray, Rows] | None = None

    @property
    def prepared(self) -> bool:
        return self._preparer.layout is not None

    def covers(self, rows: int) -> bool:
        """Whether searches are pruned over all of that many rows, but for a tail too short to slow them much."""
        layout = self._preparer.layout
        return layout is not None and rows - layout.covered <= max(self._tuning.fewest_rows, rows // 32)

    @property
    def nbytes(self) -> int:
        """The memory that preparing has added."""
        layout = self._preparer.layout
        return layout.nbytes if layout else 0

    def set_auto_prepare(self, auto_prepare: bool) -> None:
        """Switching it off also ends a build in the background."""
        self._auto_prepare = auto_prepare
        if not auto_prepare:
            self._preparer.cancel_background()

    def cancel(self) -> None:
        """End any build. Once this returns, none reads the rows."""
        self._preparer.cancel()

    def reset(self) -> None:
        self._preparer.reset()

    def remove(self, kept: np.ndarray) -> None:
        self._preparer.remove(kept)

    def update(self, positions: np.ndarray) -> None:
        """Take note that these rows have new values. It never fails, and may be repeated."""
        self._preparer.update(positions)

    def prepare(self, rows: np.ndarray | None, threads: int) -> None:
        """Return when the layout covers the rows. With None they are borrowed piece by piece, and may change."""
        if rows is not None:
            require_rows(rows, self._d)
        if self._can_prune:
            lend = self._lend if rows is None else _lender(rows)
            assert lend
            with_subnormals(self._preparer.prepare, lend, rows is None, threads)

    def wait(self) -> None:
        """Return when no build is in progress."""
        self._preparer.wait()

    def stored_layout(self) -> dict[str, np.ndarray] | None:
        """Return the layout as named arrays, which never change."""
        layout = self._preparer.layout
        return storing.to_arrays(layout) if layout else None

    def restore_layout(self, arrays: Mapping[str, np.ndarray] | None, rows: int) -> None:
        """Use stored arrays as they are. If they are None or of another release, the first search starts a build.

        Raises:
            ValueError: They contradict each other, or the number of rows.
        """
        if self._can_prune:
            layout = storing.from_arrays(arrays, self._d, self._metric, rows) if arrays else None
            self._preparer.layout, self._preparer.is_owed = layout, layout is None

    def own_layout(self) -> None:
        """Replace a restored layout by a copy, so that the stored arrays may change."""
        self._preparer.own_layout()

    # Searches

    def search(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        k: int,
        threads: int,
        allowed: Allowed = None,
        rounded: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and ids of each query's k best rows, best first and then by id."""
        answer, found = new_answer(len(queries), k, self._metric.sign, rounded), min(k, len(rows))
        if found == 0 or len(queries) == 0:
            fill_with_padding(answer)
        elif len(queries) > 1 or not with_subnormals(
            self._search_alone, rows, queries, found, threads, allowed, answer
        ):
            use = lambda search: search.nearest(queries, found, threads, answer)  # noqa: E731
            with_subnormals(self._run, rows, len(queries), found, threads, allowed, use)
        return scores_of(answer), answer.ids

    def range_search(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        radius: float,
        threads: int,
        allowed: Allowed = None,
        rounded: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return limits, scores and ids of the rows that are strictly better than the radius, by id."""
        threshold, dtype = with_subnormals(self._threshold, radius), np.float32 if rounded else np.float64
        limits = np.zeros(len(queries) + 1, np.int64)
        if threshold is None or len(rows) == 0 or len(queries) == 0:
            return limits, np.empty(0, dtype), np.empty(0, np.int64)
        use = lambda search: Hits.join(search.within(queries, threshold, threads, dtype))  # noqa: E731
        counts, scores, ids = with_subnormals(self._run, rows, len(queries), 0, threads, allowed, use)
        np.cumsum(counts, out=limits[1:])
        return limits, scores, ids

    def search_self(
        self, rows: np.ndarray, k: int, threads: int, rounded: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """`search` for each row's k best other rows."""
        answer = new_answer(len(rows), k, self._metric.sign, rounded)
        if len(rows):
            use = lambda search: self_search.find_neighbours(search, rows, threads, answer)  # noqa: E731
            with_subnormals(self._run, rows, len(rows), min(k + 1, len(rows)), threads, None, use)
        return scores_of(answer), answer.ids

    def pairs(
        self, rows: np.ndarray, radius: float, threads: int, rounded: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return i, j and the score of each pair that `range_search` finds for query i, with i < j, by i and then j."""
        threshold, dtype = with_subnormals(self._threshold, radius), np.float32 if rounded else np.float64
        if threshold is None or len(rows) == 0:
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, dtype)
        use = lambda search: self_search.find_pairs(search, rows, threshold, threads, dtype)  # noqa: E731
        return with_subnormals(self._run, rows, len(rows), 0, threads, None, use)

    def duplicates(
        self, rows: np.ndarray, radius: float, threads: int, progress: Callable[[int], object] | None = None
    ) -> np.ndarray:
        """Return each row's own position if it is kept, or else the lowest kept row within the radius.

        `progress` is told now and then how many more rows are done.
        """
        threshold, tell = with_subnormals(self._threshold, radius), progress or abs
        if threshold is None or len(rows) == 0:
            tell(len(rows))
            return np.arange(len(rows))

        def within_first(queries: np.ndarray, allowed: np.ndarray) -> Hits:
            # Batches grow large only while few copies are found. Then each open row will search half of the others,
            # and that whole job decides whether to prepare.
            count = len(queries)
            if count > self_search.LARGE_BATCH:
                count = max(count, int(np.count_nonzero(allowed)) // 2)
            return self._run(rows, count, 0, threads, allowed, lambda s: s.within_first(queries, threshold, threads))

        return with_subnormals(self_search.find_duplicates, within_first, rows, tell)

    def explain(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: Allowed = None
    ) -> Explanation:
        if len(rows) == 0 or len(queries) == 0:
            return Explanation("plain", "there is nothing to search", 0.0, 0)
        found = min(k, len(rows))

        def account(search: Search) -> Explanation:
            search.nearest(queries, found, threads, new_answer(len(queries), found, self._metric.sign, True))
            work, layout = search.work, search.layout
            figures = work.read / (len(queries) * rows.size), work.verified
            if layout is None:
                return Explanation("plain", self._why_plain(search, len(rows), len(queries), found), *figures)
            reason = f"{layout.covered - len(layout.unindexed)} of {len(rows)} rows are prepared"
            if work.given_up:
                reason += f"; the bounds could not prune for {work.given_up} of {len(queries)} queries"
            return Explanation("plain" if 2 * work.given_up > len(queries) else "pruned", reason, *figures)

        return with_subnormals(self._run, rows, len(queries), found, threads, allowed, account)

    def _threshold(self, radius: float) -> float | None:
        """Return the highest score within the radius, or None if there is none."""
        bound = self._metric.sign * float(radius)
        return float(np.nextafter(bound, -np.inf)) if bound > self._metric.least_score else None

    def _why_plain(self, search: Search, rows: int, queries: int, k: int) -> str:
        if not self._can_prune:
            return f"only L2, inner product and L1 on up to {WIDEST} columns can be pruned"
        if self._preparer.failure:
            return self._preparer.failure
        if self._planner.wants_many(queries, search.selected, k):
            return "k is so large a share of the rows that reading them all is faster"
        if self.prepared:
            if self._planner.selects_few(queries, search.selected, rows):
                return "so few rows are selected that reading them all is faster"
            return "pruning did not pay in the last such searches, and will be tried again shortly"
        if self._preparer.is_building:
            return "the index is not prepared yet: that is going on in the background"
        if self._auto_prepare:
            return "the index is not prepared: the searches so far would not have paid for it"
        return "the index is not prepared, and auto_prepare is off"

    # Choosing the path

    def _run(
        self, rows: np.ndarray, queries: int, k: int, threads: int, allowed: Allowed, use: Callable[[Search], Result]
    ) -> Result:
        planner, preparer, checked = self._planner, self._preparer, self._checked(rows)
        selected = count_allowed(allowed, len(rows))
        may_prune = not planner.wants_many(queries, selected, k)
        if may_prune and (len(rows) >= self._tuning.fewest_rows or preparer.is_owed):
            self._prepare_if_it_pays(rows, queries, selected, threads)
        multiplies = queries > 1 and planner.uses_product(queries, selected)
        if may_prune and preparer.layout and (layout := self._layout_for(queries, selected, len(rows), k)):
            with suppress(MemoryError):  # the plain scan needs less
                path = Path(layout, planner.takes_heads(queries), multiplies)
                return self._run_pruned(Search(self._context, rows, checked, allowed, selected, path), queries, k, use)
        search = Search(self._context, rows, checked, allowed, selected, _BY_PRODUCT if multiplies else _BY_SUMS)
        result = use(search)
        if multiplies and k:
            planner.record_product(search.searched, selected, k, search.work.verified)
        return result

    def _search_alone(
        self, rows: np.ndarray, query: np.ndarray, k: int, threads: int, allowed: Allowed, answer: Answer
    ) -> bool:
        """Take the short way for one query. Return False, having done nothing, unless the search is a usual one."""
        planner, preparer, total = self._planner, self._preparer, len(rows)
        selected = total if allowed is None else count_allowed(allowed, total)
        is_usual = query.dtype is _FLOAT32 and query.shape[1] == self._d
        layout = preparer.layout
        if layout and selected < total and planner.selects_few(1, selected, total):
            layout = None
        if layout and not (layout.ordering and planner.prunes_alone):
            return False
        if not (
            is_usual and query.flags.c_contiguous and planner.is_quick_alone(selected, k, threads, layout is not None)
        ):
            return False
        checked, context = self._checked(rows), self._context
        if total >= self._tuning.fewest_rows or preparer.is_owed:
            self._prepare_if_it_pays(rows, 1, selected, threads)
        search = borrow(kind := (LoneSearch, self._d, k, layout and layout.lone_sizes))
        if layout is None:
            search.plainly(context, checked, query, allowed_part(allowed, Span(0, total)), answer)
        else:
            try:
                costs = planner.budget_alone(layout.covered)
                planner.record_alone(
                    k, search.pruned(context, checked, layout, query, allowed, selected, costs, answer)
                )
            except OrderingError as error:
                preparer.drop_layout(error)
                raise
        give_back(kind, search)
        return True

    def _checked(self, rows: np.ndarray) -> Rows:
        last = self._last_rows
        if last is None or last[0] is not rows:
            require_rows(rows, self._d)
            last = self._last_rows = rows, as_rows(rows)
        return last[1]

    def _layout_for(self, queries: int, selected: int, rows: int, k: int) -> Layout | None:
        """Return the layout if this search should use it."""
        planner = self._planner
        if selected < rows and planner.selects_few(queries, selected, rows):
            return None
        if planner.rests(queries, k):
            return None
        layout = self._preparer.layout
        if layout and layout.ordering is None and not planner.takes_heads(queries):
            with suppress(OrderingError, MemoryError):
                return self._preparer.fit_stored_ordering(1)
            return None
        return layout

    def _run_pruned(self, search: Search, queries: int, k: int, use: Callable[[Search], Result]) -> Result:
        assert search.layout
        try:
            result = use(search)
        except OrderingError as error:
            self._preparer.drop_layout(error)
            raise
        self._planner.record_pruned(search.searched, search.selected, k, search.layout.geometry.width, search.work)
        return result

    def _prepare_if_it_pays(self, rows: np.ndarray, queries: int, selected: int, threads: int) -> None:
        preparer, layout = self._preparer, self._preparer.layout
        is_current = layout and len(rows) - layout.covered < self._tuning.fewest_rows and not layout.has_dead_codes
        if is_current or preparer.failure or not self._can_prune:
            return
        when = When.NOT_YET
        if self._auto_prepare:
            when = self._planner.when_to_prepare(preparer.segment_sizes(), len(rows), queries, selected)
        if when == When.NOW:
            preparer.try_to_prepare(_lender(rows), threads)
        elif (when != When.NOT_YET or preparer.is_owed) and not preparer.is_building:
            preparer.prepare_in_background(self._lend or _lender(rows), self)


def _lender(rows: np.ndarray) -> LendRows:
    return lambda work: work(rows)
