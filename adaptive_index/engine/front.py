"""The engine's front: it takes a call, asks the planner how to serve it, and shapes the answer."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from typing import TypeVar

import numpy as np

from .explanation import Explanation
from .kernels.collecting import PADDING, READ, VERIFIED
from .kernels.groups import PLAIN_KERNELS, PRUNED_KERNELS
from .kernels.simd import padded
from .layout import storing
from .layout.allowances import allowances
from .layout.format import WIDEST
from .layout.prepared import Layout
from .metric import Kind, Metric
from .ordering import OrderingError, OrderingSource
from .planner import Planner, When
from .preparing import LendRows, Preparer, Recipe, fit_ordering
from .runtime.arithmetic import with_subnormals
from .scans.plain import Span
from .scans.uncompiled import UncompiledSearch
from .search import Context, Search
from .selection import Allowed, allowed_part, count_allowed
from .tuning import TUNING, Tuning

Result = TypeVar("Result")
AnySearch = Search | UncompiledSearch


class Engine:
    """Exact search over rows that someone else holds.

    Every call takes the rows: a C-contiguous native float32 or float64 matrix, which may be read-only or unaligned
    and must not change during the call. Rows may be appended between calls without notice; any other change needs
    `remove` or `reset`, and those two need the engine to themselves. The other calls may run in many threads.

    Args:
        lend: How a build in the background gets at the rows. Without it, the matrix of the call that starts a build
            must stay as it is until that ends.
    """

    _uncompiled_time = 0.0  # of all engines, by formula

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
        self._metric, self._auto_prepare, self._lend, self._tuning = metric, auto_prepare, lend, tuning
        self._can_prune = metric.has_bounds and 0 < d <= WIDEST
        parameters = np.ones(padded(d))
        parameters[:d] = metric.column_parameters(d)
        self._planner = Planner(d, metric, rotation, tuning)
        self._recipe = Recipe(d, metric, ordering, rotation, tuning)
        self._context = Context(metric, int(metric.kind), parameters, allowances(d), tuning, self._planner)
        self._preparer = Preparer(self._recipe, self._planner)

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

    def prepare(self, rows: np.ndarray | None, threads: int) -> None:
        """Return when the layout covers the rows. With None they are borrowed piece by piece, and may change."""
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
        return storing.to_arrays(layout, self._recipe.d, self._metric.kind) if layout else None

    def restore_layout(self, arrays: Mapping[str, np.ndarray], rows: int) -> None:
        """Use stored arrays as they are, unless they were made for another release or metric.

        Raises:
            ValueError: They contradict each other, or the number of rows.
        """
        if self._can_prune and (parts := storing.from_arrays(arrays, self._recipe.d, self._metric.kind, rows)):
            basis, segments = parts
            try:
                ordering = with_subnormals(fit_ordering, self._recipe.ordering, segments[0], basis.width, 1)
                self._preparer.layout = Layout(basis, ordering, segments) if ordering else None
            except OrderingError as error:
                self._preparer.failure = str(error)

    def own_layout(self) -> None:
        """Replace a restored layout by a copy, so that the stored arrays may change."""
        self._preparer.own_layout()

    def search(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        k: int,
        threads: int,
        allowed: Allowed = None,
        rounded: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float64 scores and ids, best first and then by id, padded with the worst infinity and -1.

        If `rounded`, the scores are float32, and padded with the largest that it holds.
        """
        found = min(k, len(rows)) if len(queries) else 0
        if found:
            best = with_subnormals(
                self._run,
                rows,
                len(queries),
                found,
                threads,
                allowed,
                lambda s: s.nearest(queries, found, threads, rounded),
            )
            if found == k:
                return best
        padding = np.float32(PADDING) if rounded else np.float64(np.inf)
        scores, ids = np.full((len(queries), k), self._metric.sign * padding), np.full((len(queries), k), -1)
        if found:
            scores[:, :found], ids[:, :found] = best
        return scores, ids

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
        return with_subnormals(
            self._range_search, rows, queries, radius, threads, allowed, np.float32 if rounded else np.float64
        )

    def _range_search(
        self, rows: np.ndarray, queries: np.ndarray, radius: float, threads: int, allowed: Allowed, dtype: type
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bound, limits = self._metric.sign * float(radius), np.zeros(len(queries) + 1, np.int64)
        if not (len(rows) and len(queries) and bound > (0 if self._metric.kind in (Kind.L2, Kind.L1) else -np.inf)):
            return limits, np.empty(0, dtype), np.empty(0, np.int64)
        threshold = float(np.nextafter(bound, -np.inf))
        parts = self._run(
            rows, len(queries), 0, threads, allowed, lambda s: s.within(queries, threshold, threads, dtype)
        )
        counts, scores, ids = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        np.cumsum(counts, out=limits[1:])
        return limits, scores, ids

    def explain(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: Allowed = None
    ) -> Explanation:
        if len(rows) == 0 or len(queries) == 0:
            return Explanation("plain", "there is nothing to search", 0.0, 0)

        def account(search: AnySearch) -> Explanation:
            search.nearest(queries, min(k, len(rows)), threads, False)
            counters, layout, given_up = np.sum(search.counters, axis=0), search.layout, sum(search.given_up)
            work = float(counters[READ] / (len(queries) * rows.size)), int(counters[VERIFIED])
            if layout is None:
                return Explanation("plain", self._why_plain(search, len(rows), len(queries)), *work)
            reason = f"{layout.covered - len(layout.unindexed)} of {len(rows)} rows are prepared"
            if given_up:
                reason += f"; the bounds could not prune for {given_up} of {len(queries)} queries"
            return Explanation("plain" if 2 * given_up > len(queries) else "pruned", reason, *work)

        return with_subnormals(self._run, rows, len(queries), min(k, len(rows)), threads, allowed, account)

    def _why_plain(self, search: AnySearch, rows: int, queries: int) -> str:
        if not self._can_prune:
            return f"only L2, inner product and L1 on up to {WIDEST} columns can be pruned"
        if self._preparer.failure:
            return self._preparer.failure
        if self.prepared:
            if not PRUNED_KERNELS.loaded:
                return "the kernels of the pruned scan are not compiled yet"
            if self._planner.selects_few(queries, search.selected, rows):
                return "so few rows are selected that reading them all is faster"
            return "the bounds could not prune the last searches, and will be tried again shortly"
        if not PRUNED_KERNELS.is_possible:
            return "the index is not prepared: its kernels cannot be compiled, as under NUMBA_DISABLE_JIT"
        if self._preparer.is_building:
            return "the index is not prepared yet: that is going on in the background"
        if self._auto_prepare:
            return "the index is not prepared: the searches so far would not have paid for it"
        return "the index is not prepared, and auto_prepare is off"

    def _run(
        self, rows: np.ndarray, queries: int, k: int, threads: int, allowed: Allowed, use: Callable[[AnySearch], Result]
    ) -> Result:
        planner, selected = self._planner, count_allowed(allowed, len(rows))
        if self._auto_prepare and self._can_prune:
            self._prepare_if_it_pays(rows, queries, selected, threads)
        if not (PLAIN_KERNELS.loaded or self._get_plain_kernels(queries, selected, k)):
            span = allowed_part(allowed, Span(0, len(rows)))
            return use(UncompiledSearch(rows, span, self._metric, self._context.allow))
        layout = self._preparer.layout
        if (
            layout
            and (allowed is None or not planner.selects_few(queries, selected, len(rows)))
            and (PRUNED_KERNELS.loaded or self._get_pruned_kernels(queries, selected))
            and not planner.rests(queries)
        ):
            with suppress(MemoryError):  # the plain scan needs less
                return self._run_pruned(Search(self._context, rows, allowed, selected, layout), queries, threads, use)
        return use(Search(self._context, rows, allowed, selected, None))

    def _run_pruned(self, search: Search, queries: int, threads: int, use: Callable[[AnySearch], Result]) -> Result:
        try:
            result = use(search)
        except OrderingError as error:
            self._preparer.layout, self._preparer.failure = None, str(error)
            raise
        self._planner.record_pruned(queries, sum(search.given_up))
        if threads > 1:
            self._planner.record_work(queries, search.selected, *reduce(np.add, search.counters).tolist()[READ:])
        return result

    def _get_plain_kernels(self, queries: int, rows: int, k: int) -> bool:
        if PLAIN_KERNELS.is_ready():
            return True
        when = self._planner.when_to_compile(queries, rows, k, Engine._uncompiled_time)
        Engine._uncompiled_time += self._planner.uncompiled_cost(queries, rows, k)
        if when != When.NOT_YET:
            PLAIN_KERNELS.compile_in_background()
        return when == When.NOW and PLAIN_KERNELS.wait_quietly()

    def _get_pruned_kernels(self, queries: int, rows: int) -> bool:
        if PRUNED_KERNELS.is_ready():
            return True
        PRUNED_KERNELS.compile_in_background()
        repays = self._planner.saved_by_preparing(queries, rows) >= self._tuning.compiling_pruned
        return repays and PRUNED_KERNELS.wait_quietly()

    def _prepare_if_it_pays(self, rows: np.ndarray, queries: int, selected: int, threads: int) -> None:
        preparer, layout = self._preparer, self._preparer.layout
        waiting = len(rows) - layout.covered if layout else len(rows)
        if preparer.failure or (waiting < self._tuning.fewest_rows and not (layout and layout.removed)):
            return
        when = self._planner.when_to_prepare(preparer.segment_sizes(), len(rows), queries, selected)
        if when == When.NOW and self._get_pruned_kernels(queries, selected):
            preparer.try_to_prepare(_lender(rows), threads)
        elif when != When.NOT_YET and not preparer.is_building and PRUNED_KERNELS.is_possible:
            preparer.prepare_in_background(self._lend or _lender(rows), self)


def _lender(rows: np.ndarray) -> LendRows:
    return lambda work: work(rows)


def compile_kernels() -> bool:
    """Compile whatever the cache lacks. Return False under NUMBA_DISABLE_JIT."""
    return PRUNED_KERNELS.wait()
