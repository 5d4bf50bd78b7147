"""Keeps an engine's layout, and builds the next one: in the caller's thread, or beside the searches and changes."""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .kernels.metrics import Metric
from .kernels.rows import take_rows, widened
from .kernels.segments import LARGEST_SEGMENT
from .kernels.tuning import Tuning
from .layout.building import Builder
from .layout.prepared import Layout, PlacedSegment
from .ordering import FittedOrdering, OrderingError, OrderingSource
from .plan import segments_kept
from .runtime.interrupts import Interrupted, wait_until
from .runtime.mutex import Mutex
from .runtime.threads import BackgroundSlots, BackgroundTask, new_stop_flag

# Calls a function with the rows as they are now, while nothing changes them, and returns its result.
LendRows = Callable[[Callable[[np.ndarray], Any]], Any]

# Of all engines together. An engine that finds no slot asks again at its next search.
_BACKGROUND_BUILDS = BackgroundSlots(2)


class Cancelled(Exception):
    """The rows that a build was reading are gone."""


class Recipe(NamedTuple):
    d: int
    metric: Metric
    ordering: OrderingSource
    rotation: str | None
    tuning: Tuning


class _Build:
    """One build in progress. It works on the positions that the rows had when it began."""

    def __init__(self, lend: LendRows, borrows: bool, in_background: bool = False) -> None:
        self.lend, self.borrows, self.in_background = lend, borrows, in_background
        self.stop = new_stop_flag()  # raised to cancel it, and when it has ended
        self.process = os.getpid()
        self.owner: object = None
        self.reading = Mutex()
        self.was_displaced = False  # ended although it is still wanted, as by a search that repays its own
        self.count: int | None = None
        # After a removal: each row's position now, and whether it is still there.
        self.moves: tuple[np.ndarray, np.ndarray] | None = None
        self.updated: np.ndarray | None = None  # after an update: whether each row has changed

    def wait(self) -> None:
        wait_until(lambda: self.stop[0])

    def note_removal(self, kept: np.ndarray) -> None:
        if self.count is not None and len(kept):
            positions, present = self._moves()
            # A removed row's position is never used, but must stay one that can be looked up.
            still = present & kept.take(positions, mode="clip")
            self.moves = (np.cumsum(kept) - 1).take(positions, mode="clip"), still

    def note_update(self, changed: np.ndarray) -> None:
        if self.count is not None:
            positions, present = self.moves = self._moves()
            self.updated = (present & np.isin(positions, changed)) | (False if self.updated is None else self.updated)

    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        return self.moves or (np.arange(self.count or 0), np.ones(self.count or 0, np.bool_))

    def brought_up_to_date(self, layout: Layout) -> Layout | None:
        """Apply to what it has built the changes that were made meanwhile."""
        if self.updated is not None:
            layout = layout.with_updated(np.flatnonzero(self.updated))
        return layout.without(self.moves[1]) if self.moves else layout

    def with_rows(self, work: Callable[[np.ndarray], Any]) -> Any:
        def unless_cancelled(rows: np.ndarray) -> Any:
            if self.stop[0]:
                raise Cancelled
            return work(rows)

        return self.lend(lambda rows: self.reading.hold(unless_cancelled, rows))

    def read(self, wanted: np.ndarray) -> np.ndarray:
        def copy(rows: np.ndarray) -> np.ndarray:
            if self.moves is None:
                return take_rows(rows, wanted)
            positions, present = (array[wanted] for array in self.moves)
            if self.updated is not None:  # the new values might be such as no block can hold
                present &= ~self.updated[wanted]
            if not present.any():
                return widened(np.zeros((len(wanted), rows.shape[1]), rows.dtype))
            stand_in = positions[present.argmax()]  # for each row that went or changed
            return take_rows(rows, np.where(present, positions, stand_in))

        return self.with_rows(copy) if self.borrows else self.lend(copy)


class Preparer:
    """Holds the layout, which is only ever replaced whole.

    Attributes:
        layout: None until one is built.
        failure: Why the last build failed, if it did. No other starts by itself until `reset` or `prepare`.
        is_owed: Whether a stored layout could not be used, and no other has been built in its place.
    """

    def __init__(self, recipe: Recipe, auto_prepare: bool, lend: LendRows | None, owner: object) -> None:
        self._owner = weakref.ref(owner)
        self.recipe, self._auto_prepare, self._lend = recipe, auto_prepare, lend
        self.fixed_statistics = recipe.d, int(recipe.metric.kind), recipe.rotation, recipe.tuning
        self._lost = 0.0  # the time that preparing would have saved, since the last build
        self.layout: Layout | None = None
        self.failure = ""
        self.is_owed = False
        self._build: Callable[[], _Build | None] = lambda: None  # a weak reference
        self._claiming = Mutex()

    def obstacle(self) -> str:
        """Say why there is no layout, unless that is only because none has paid yet."""
        if self._running():
            return "the index is not prepared yet: that is going on in the background"
        return self.failure or ("" if self._auto_prepare else "the index is not prepared, and auto_prepare is off")

    def make_up_for(self, lost: float, cost: float, rows: np.ndarray, threads: int) -> bool:
        """Take note of the time that a search loses for want of preparing. Return whether that started a build.

        Only earlier searches count for the background, so that a program which searches once starts nothing.
        """
        if self.failure or not (self._auto_prepare or self.is_owed):
            return False
        if self._auto_prepare and lost >= cost:
            self._try_to_prepare(_lender(rows), threads)
            return True
        earlier, self._lost = self._lost, self._lost + lost
        if (self.is_owed or earlier >= self.recipe.tuning.background_share * cost) and not self._running():
            self._prepare_in_background(self._lend or _lender(rows))
            return self._running() is not None
        return False

    def cancel(self) -> None:
        """End any build. Once this returns it reads no more rows."""
        if build := self._running():
            build.stop[0] = True
            build.reading.hold(lambda: None)  # waits for a read in progress

    def own_layout(self) -> None:
        """Replace the layout by a copy. A build that would keep parts of the old one starts again."""
        if build := self._running():
            build.was_displaced = True
        self.cancel()
        layout, self.layout = self.layout, None
        with suppress(MemoryError):
            self.layout = layout and layout.copy()

    def set_auto_prepare(self, auto_prepare: bool) -> None:
        """Switching it off also ends a build in the background."""
        self._auto_prepare = auto_prepare
        if not auto_prepare and (build := self._running()) and build.in_background:
            self.cancel()

    def reset(self) -> None:
        self.cancel()
        self.layout, self.failure, self.is_owed = None, "", False
        self._lost = 0.0

    def remove(self, kept: np.ndarray) -> None:
        try:
            if build := self._running():
                build.note_removal(kept)
            self.layout = self.layout and self.layout.without(kept)
        except MemoryError:  # the rows are gone already, and a layout is only a means to speed
            self.reset()

    def update(self, positions: np.ndarray) -> None:
        """Take note that these rows, which ascend, have new values. It never fails, and may be repeated."""
        try:
            if build := self._running():
                build.note_update(positions)
            self.layout = self.layout and self.layout.with_updated(positions)
        except MemoryError:
            self.reset()

    def drop_layout(self, error: OrderingError) -> None:
        self.layout, self.failure = None, str(error)

    def with_ordering_if_possible(self, layout: Layout) -> Layout | None:
        with suppress(OrderingError, MemoryError):
            return self._with_ordering(layout, 1)
        return None

    def _with_ordering(self, layout: Layout | None, threads: int) -> Layout | None:
        """Return the layout with its ordering, which is not fitted when a layout is opened since batches need none."""
        if layout is None or layout.ordering:
            return layout
        try:
            with np.errstate(all="ignore"):
                sample = layout.decoded_sample()
            fitted = replace(layout, ordering=FittedOrdering(self.recipe.ordering, sample, threads))
        except OrderingError as error:
            self.drop_layout(error)
            raise
        if self.layout is layout:  # or else a build has just replaced it
            self.layout = fitted
        return fitted

    def wait(self) -> None:
        if build := self._running():
            build.wait()

    def prepare(self, rows: np.ndarray | None, threads: int) -> None:
        """Return once the layout covers the rows. If they are given, the caller may be keeping changes out."""
        lend, borrows = self._lend if rows is None else _lender(rows), rows is None
        assert lend
        while True:
            build = _Build(lend, borrows)
            try:
                while other := self._claim(build):
                    other.wait()
                self.failure = ""
                self._run(build, threads)
            finally:
                build.stop[0] = True
            if not build.was_displaced:
                with suppress(Cancelled):  # the rows have been reset, and the layout with them
                    lend(lambda _: self._with_ordering(self.layout, threads))
                return

    def _try_to_prepare(self, lend: LendRows, threads: int) -> None:
        """Prepare for the search in hand, unless another search is doing so."""
        build = _Build(lend, False)
        try:
            if self._claim(build) is None:
                self._run_unasked(build, threads)
        finally:
            build.stop[0] = True

    def _prepare_in_background(self, lend: LendRows) -> None:
        """The build ends if the engine is dropped."""
        if _BACKGROUND_BUILDS.are_full:
            return
        build, task = _Build(lend, True, in_background=True), None
        build.owner = weakref.ref(self._owner(), build.stop.fill)  # a callback in C, which Ctrl-C cannot land in

        def work(_: BackgroundTask) -> None:
            try:
                self._run_unasked(build, 1)
            finally:
                build.stop[0] = True

        try:
            if self._claim(build) is None:
                self._lost = 0.0
                task = _BACKGROUND_BUILDS.start(work, build.stop)
        finally:
            if task is None or task.error:
                build.stop[0] = True

    def _running(self) -> _Build | None:
        build = self._build()
        return build if build and build.process == os.getpid() and not build.stop[0] else None

    def _claim(self, build: _Build) -> _Build | None:
        """Make the build the one in progress, or return the other that it must leave to finish."""

        def claim() -> _Build | None:
            other = self._running()
            # One that borrows cannot be waited for while changes are kept out: it may be queued behind a change.
            if other and (build.borrows or not other.borrows):
                return other
            if other:
                other.was_displaced = True
                self.cancel()
            self._build = weakref.ref(build)
            return None

        return self._claiming.hold(claim)

    def _run_unasked(self, build: _Build, threads: int) -> None:
        """A build that the user did not ask for fails no call."""
        try:
            self._run(build, threads)
        except MemoryError:  # later searches will start another
            pass
        except Interrupted:
            raise
        except Exception as error:
            self.failure = self.failure or f"preparing failed: {error!r}"

    def _run(self, build: _Build, threads: int) -> None:
        def begin(rows: np.ndarray) -> Layout | None:
            build.count = len(rows)
            return self.layout

        def publish(rows: np.ndarray) -> None:
            self.layout = layout and build.brought_up_to_date(layout)

        try:
            if build.lend(len):
                old = build.with_rows(begin)
                layout = self._extended(old, build, threads)
                if layout is not old:
                    build.with_rows(publish)
                self.is_owed = False
        except Cancelled:
            pass
        except OrderingError as error:
            self.failure = str(error)
            raise
        finally:
            self._lost = 0.0

    def _extended(self, old: Layout | None, build: _Build, threads: int) -> Layout | None:
        """Return a layout of all the build's rows, with as many of the old segments as are worth keeping."""
        recipe, total = self.recipe, build.count or 0
        segments = list(old.segments if old else ())
        del segments[segments_kept(old.segment_sizes if old else (), total, recipe.tuning) :]
        first = sum(placed.count for placed in segments)
        if first == total:
            return old
        builder = Builder(build.read, recipe.metric, recipe.tuning, threads, build.stop)
        if old and segments:
            layout = old
        elif fitted := builder.basis(total, recipe.rotation, recipe.ordering):
            layout = Layout.of(fitted[0], recipe.d, recipe.metric, fitted[1], ())
        else:
            return None
        for start in range(first, total, LARGEST_SEGMENT):
            count = min(LARGEST_SEGMENT, total - start)
            if (built := builder.segment(layout.basis, recipe.d, start, count)) is None:
                raise Cancelled
            segments.append(PlacedSegment(built[0], start, count, built[1]))
        return replace(layout, segments=tuple(segments))


def _lender(rows: np.ndarray) -> LendRows:
    return lambda work: work(rows)
