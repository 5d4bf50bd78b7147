"""The one driver. It gets a request's plan and follows it: cuts the queries into chunks, and gives those to threads."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .answers import NO_ANSWER, Hits, new_answer, part_of, sorted_hits
from .kernels.metrics import sign_of
from .kernels.rows import FLOAT32_TAG, Rows, Span, as_rows, positions_in, require_rows
from .kernels.scans.assigning import FEWEST_QUERIES, UNDECIDED, assign_queries
from .kernels.scans.delivering import Answer
from .kernels.scans.searching import Call, Context, project_for_ordering, search_chunk
from .kernels.stages.collecting import ANSWERED, HITS, READ, VERIFIED, Wanted
from .layout.prepared import Layout
from .ordering import OrderingError
from .plan import Path, Plan, Request, Statistics, choose_plan
from .preparing import Preparer
from .runtime.arithmetic import with_subnormals
from .runtime.threads import new_stop_flag, run
from .selection import NO_CONDITIONS, Selection, without_surplus_copies
from .workspace import Workspace, borrow, give_back

Result = TypeVar("Result")

_FLOAT32, _INT64, _BYTE = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.uint8)
_NO_SCORES = np.empty((0, 0), np.float32)
_NEVER_RAISED = new_stop_flag()
_RANGE, _wanted = Wanted(True, 0), lru_cache(maxsize=64)(Wanted)
_MOST_PLANS = 512
_FAILURES_BEFORE_RESTING = 4  # queries; fewer may just be odd ones


class Work(NamedTuple):
    """What one chunk did."""

    plan: Plan
    pruned: int  # queries
    given_up: int  # of those
    read: int  # coordinates
    verified: int


class _HitTaker(NamedTuple):
    take: Callable[[Span, Hits], Any]
    rounded: bool


class _BackOff:
    """After pruning has failed for one class of requests, it rests for a number of queries and is tried again.

    Threads share it with no lock, since a lost update only delays a choice.
    """

    failed = resting = 0

    def rests(self, queries: int) -> bool:
        self.resting, was_resting = self.resting - queries, self.resting > 0
        return was_resting

    def record(self, queries: int, given_up: int, rest_factor: int) -> None:
        self.failed = self.failed + queries if 2 * given_up > queries else 0
        self.resting = min(self.failed, 4 * queries) * rest_factor if self.failed >= _FAILURES_BEFORE_RESTING else 0


_repeatable: dict[tuple, tuple[Plan, Span]] = {}  # of all engines, since a program may make one for each search


@lru_cache(_MOST_PLANS)
def _plan_for(request: tuple, statistics: tuple) -> Plan:
    """Plain tuples are several times as quick to make."""
    return choose_plan(Request(*request), Statistics(*statistics))


def _coarse(count: int) -> int:
    """Round down by at most a sixteenth, so that an index which grows a row at a time keeps its plan."""
    shift = (count >> 5).bit_length()
    return count >> shift << shift


class Driver:
    """That of one engine."""

    def __init__(self, context: Context, preparer: Preparer) -> None:
        self.context, self.preparer = context, preparer
        self._back_offs: dict[tuple[bool, int], _BackOff] = {}
        self._last_rows: tuple[np.ndarray | None, Rows, Span] | None = None

    def repeat(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, rounded: bool
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the answer if such a request has had a repeatable plan. Planning takes longer than a small search."""
        known, shape = _repeatable.get(self._key_of(rows, queries, k, threads)), (len(queries), k)
        if known is None or not queries.flags.c_contiguous:
            return None
        (plan, asked), (_, checked, span) = known, self._checked(rows)
        scores, ids = np.empty(shape, _FLOAT32 if rounded else np.float64), np.empty(shape, _INT64)
        answer = (scores, NO_ANSWER.scores, ids) if rounded else (NO_ANSWER.rounded, scores, ids)
        # Plain tuples stand for a `Call` and its parts, being several times as quick to make.
        readable = queries.view(_BYTE), checked.d, FLOAT32_TAG
        call = self.context, plan.course, checked, span, None, NO_CONDITIONS, readable, math.inf, answer, _NEVER_RAISED
        workspace = borrow(plan.shape)
        with_subnormals(search_chunk, call, asked, _NO_SCORES, workspace.chunk, workspace.scratches[0], 0)
        give_back(plan.shape, workspace)
        return scores, ids

    def _key_of(self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int) -> tuple:
        state = self.preparer.layout is None, self.preparer.is_owed
        return self.context, _coarse(len(rows)), state, queries.shape, queries.dtype, k, threads

    def nearest(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        selection: Selection,
        k: int,
        threads: int,
        answer: Answer,
        account: list[Work] | None = None,
        may_guess: bool = True,
    ) -> None:
        """Write the answer of the selection's queries. k is at least 1, and at most the answer's width."""
        request, plan, layout = self.plan_nearest(rows, queries, selection, k, threads, may_guess)
        if plan.path is Path.ASSIGNING:
            if len(left := self._assign(plan, rows, queries, answer, account)):
                self.nearest(rows, queries, selection.of_queries(left), k, threads, answer, account)
            return
        if plan.is_repeatable and not self.preparer.is_owed:
            if len(_repeatable) >= _MOST_PLANS:
                _repeatable.clear()
            _repeatable[self._key_of(rows, queries, k, threads)] = plan, selection.asked
        searched = selection
        if plan.seeks_copies:
            searched = without_surplus_copies(rows, searched, k)
        if plan.guess_stride:
            guesses = self._guesses(plan, rows, queries, searched, threads, account)
            searched = searched.with_conditions(guesses=guesses)
        self.follow(plan, layout, request, rows, queries, searched, math.inf, answer, None, account)
        if plan.guess_stride:  # k rows within a guess prove it high enough
            asked = positions_in(selection.asked)
            if len(short := asked[(answer.ids[asked, k - 1] < 0) & (guesses[asked] < math.inf)]):
                self.nearest(rows, queries, selection.of_queries(short), k, threads, answer, account, may_guess=False)

    def plan_nearest(
        self, rows: np.ndarray, queries: np.ndarray, selection: Selection, k: int, threads: int, may_guess: bool = True
    ) -> tuple[tuple, Plan, Layout | None]:
        count, is_plain = selection.asked.stop - selection.asked.start, queries.dtype is _FLOAT32 and selection.is_plain
        request = count, _wanted(False, k), threads, *selection.sizes(len(rows)), is_plain, may_guess
        return request, *self.plan(rows, request)

    def plan_range(self, rows: np.ndarray, count: int, selection: Selection, threads: int) -> "RangeSearch":
        request = count, _RANGE, threads, *selection.sizes(len(rows))
        return RangeSearch(self, *self.plan(rows, request), request, rows)

    # Planning

    def plan(self, rows: np.ndarray, request: tuple) -> tuple[Plan, Layout | None]:
        """Return the plan for the fields of a `Request`, and the layout if it uses that. Prepare first if that pays."""
        preparer, layout = self.preparer, self.preparer.layout
        is_resting = bool(self._back_offs) and self._back_off(request).rests(request[0])
        plan = _plan_for(request, self._statistics(len(rows), layout, is_resting))
        if (plan.lost or preparer.is_owed) and preparer.make_up_for(plan.lost, plan.preparing_cost, rows, request[2]):
            self._back_offs, layout = {}, preparer.layout
            plan = _plan_for(request, self._statistics(len(rows), layout, False))
        if plan.path is Path.COLUMNS and layout and not layout.ordering:
            layout = preparer.with_ordering_if_possible(layout)
            plan = _plan_for(request, self._statistics(len(rows), layout, False))
        return plan, plan.shape.sizes and layout

    def _statistics(self, rows: int, layout: Layout | None, is_resting: bool) -> tuple:
        preparer = self.preparer
        if layout is None:
            return *preparer.fixed_statistics, _coarse(rows), (), None, preparer.obstacle()
        new_rows = _coarse(rows - layout.covered)
        return *preparer.fixed_statistics, new_rows, layout.segment_sizes, layout.sizes, "", is_resting

    def _back_off(self, request: tuple) -> _BackOff:
        queries, wanted = request[:2]
        key = queries >= self.context.tuning.fewest_for_heads, int(math.log(wanted.k + 1, 4))
        return self._back_offs.get(key) or self._back_offs.setdefault(key, _BackOff())

    # Following a plan

    def follow(
        self,
        plan: Plan,
        layout: Layout | None,
        request: tuple,
        rows: np.ndarray,
        queries: np.ndarray,
        selection: Selection,
        threshold: float,
        answer: Answer,
        taker: _HitTaker | None,
        account: list[Work] | None = None,
    ) -> list[Any]:
        """For a range, return what the taker made of each chunk's hits."""
        asked, course = selection.asked, plan.course
        is_one_call = plan.is_brief and course.threads == 1 and asked.stop - asked.start <= plan.chunk_queries
        stop = _NEVER_RAISED if is_one_call else new_stop_flag()
        span, conditions = selection.for_kernel(len(rows), layout is not None)
        prepared = layout.prepared_rows if layout else None
        call = Call(
            self.context,
            course,
            self._checked(rows)[1],
            span,
            prepared,
            conditions,
            as_rows(queries),
            threshold,
            answer,
            stop,
        )
        try:
            if is_one_call:
                return self._search_part(plan, layout, request, call, asked, taker, account)
            starts = range(asked.start, asked.stop, plan.chunk_queries)
            parts = [Span(start, min(start + plan.chunk_queries, asked.stop), asked.ids) for start in starts]

            def search_part(part: Span) -> list[Any]:
                return self._search_part(plan, layout, request, call, part, taker, account)

            return [taken for part in run(search_part, parts, plan.workers, stop, plan.is_brief) for taken in part]
        except OrderingError as error:
            self.preparer.drop_layout(error)
            raise
        except MemoryError:
            if layout is None:
                raise
        plan = _plan_for(request, self._statistics(len(rows), None, False))  # the plain scan needs less
        return self.follow(plan, None, request, rows, queries, selection, threshold, answer, taker, account)

    def _search_part(
        self,
        plan: Plan,
        layout: Layout | None,
        request: tuple,
        call: Call,
        part: Span,
        taker: _HitTaker | None,
        account: list[Work] | None,
    ) -> list[Any]:
        """A part is one chunk, unless it is a range whose hits do not all fit."""
        workspace, asked, taken = borrow(plan.shape), part, list[Any]()
        found = workspace.chunk.found
        while True:
            given_up = _search_chunk(layout, call, asked, workspace)
            if call.stop is not _NEVER_RAISED and call.stop[0]:
                return taken
            if given_up or (layout and self._back_offs):
                self._back_off(request).record(asked.stop - asked.start, given_up, self.context.tuning.rest_factor)
            if account is not None:
                pruned = asked.stop - asked.start if layout else 0
                account.append(Work(plan, pruned, given_up, *found.counters[[READ, VERIFIED]].tolist()))
            if taker is None:
                break
            size, done = found.counters[[HITS, ANSWERED]].tolist()
            hits = sorted_hits(
                found.hits[:size], done, len(call.rows.data), sign_of(self.context.scoring.kind), taker.rounded
            )
            taken.append(taker.take(Span(asked.start, start := asked.start + done, asked.ids), hits))
            if start == part.stop or taken[-1] is None:
                break
            asked = Span(start, min(start + done * (2 if 4 * size < len(found.hits) else 1), part.stop), part.ids)
        give_back(plan.shape, workspace)
        return taken

    def _checked(self, rows: np.ndarray) -> tuple[np.ndarray | None, Rows, Span]:
        last = self._last_rows
        if last is None or last[0] is not rows:
            require_rows(rows, self.preparer.recipe.d)
            last = self._last_rows = rows, as_rows(rows), Span(0, len(rows))
        return last

    def _guesses(
        self,
        plan: Plan,
        rows: np.ndarray,
        queries: np.ndarray,
        selection: Selection,
        threads: int,
        account: list[Work] | None,
    ) -> np.ndarray:
        """Return a score just above each query's likely k-th, which spares most of its candidates."""
        starts, sample = np.arange(0, len(rows) - plan.guess_stride, plan.guess_stride), np.zeros(len(rows), np.bool_)
        sample[starts + np.random.default_rng(0).integers(plan.guess_stride, size=len(starts))] = True
        found = new_answer(len(queries), plan.guess_rank, rounded=False)
        work: list[Work] = []
        self.nearest(rows, queries, selection.of_rows(sample), plan.guess_rank, threads, found, work, False)
        if account is not None:
            account += [each._replace(plan=plan) for each in work]
        return found.scores[:, -1] * sign_of(self.context.scoring.kind)

    def _assign(
        self, plan: Plan, rows: np.ndarray, queries: np.ndarray, answer: Answer, account: list[Work] | None
    ) -> np.ndarray:
        """Return the queries that are left undecided."""
        count, threads = len(queries), plan.workers * plan.course.threads
        assign = partial(assign_queries, self._checked(rows)[1], self.context.scoring.kind, self.context.allow)
        pieces = min(threads if plan.is_brief else -(-count // plan.chunk_queries), count // FEWEST_QUERIES)
        parts = [slice(count * number // pieces, count * (number + 1) // pieces) for number in range(pieces)]
        run(lambda part: assign(queries[part], part_of(answer, part)), parts, threads, new_stop_flag())
        if account is not None:
            account.append(Work(plan, 0, 0, count * rows.size, count))
        return (answer.ids[:, 0] == UNDECIDED).nonzero()[0]


def _search_chunk(layout: Layout | None, call: Call, asked: Span, workspace: Workspace) -> int:
    """Return for how many queries pruning was given up."""
    chunk, scratches, _ = workspace
    scores = _NO_SCORES
    if scratches[0].columns:
        assert layout
        assert layout.ordering
        known = np.empty((asked.stop - asked.start, layout.sizes.columns), np.float32)
        project_for_ordering(call, asked, known, chunk, scratches[0])
        scores = layout.ordering.scores(known)
        if scores.dtype != _FLOAT32 or scores.ndim == 1 or not scores.flags.c_contiguous:
            with np.errstate(all="ignore"):
                scores = np.array(scores, np.float32, order="C", ndmin=2)
    if len(scratches) == 1:
        return search_chunk(call, asked, scores, chunk, scratches[0], 0)
    chunk.team.fill(0)
    take_part = lambda thread: search_chunk(call, asked, scores, chunk, scratches[thread], thread)  # noqa: E731
    return run(take_part, range(len(scratches)), len(scratches), call.stop)[0]


class RangeSearch(NamedTuple):
    """A range search that has been planned. How a set is searched against itself depends on the layout."""

    driver: Driver
    plan: Plan
    layout: Layout | None
    request: tuple
    rows: np.ndarray

    def run(
        self,
        queries: np.ndarray,
        selection: Selection,
        threshold: float,
        rounded: bool,
        take_hits: Callable[[Span, Hits], Result],
    ) -> list[Result]:
        """Give `take_hits` the rows that score at most the threshold, for one run of queries after another.

        It may be called from several threads. If it returns None, the rest of that chunk is left out.
        """
        planned = self.plan, self.layout, self.request, self.rows
        return self.driver.follow(*planned, queries, selection, threshold, NO_ANSWER, _HitTaker(take_hits, rounded))
