"""The one driver. It gets a request's plan and follows it: cuts the queries into chunks, and gives those to threads."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .answers import NO_ANSWER, Found, Hits, new_answer, part_of, sorted_hits
from .kernels.metrics import sign_of
from .kernels.rows import FLOAT32_TAG, Rows, Span, as_rows, positions_in, require_rows
from .kernels.scans.assigning import FEWEST_QUERIES, UNDECIDED, assign_queries
from .kernels.scans.delivering import Answer
from .kernels.scans.searching import Call, Context, project_for_ordering, search_chunk
from .kernels.stages.collecting import ANSWERED, HITS, READ, VERIFIED, Wanted
from .kernels.tuning import Tuning
from .layout.prepared import Layout
from .ordering import OrderingError
from .plan import Path, Plan, Request, Statistics, choose_plan
from .preparing import Preparer
from .runtime.arithmetic import with_subnormals
from .runtime.threads import new_stop_flag, run
from .selection import NO_CONDITIONS, Selection, spread_over, without_copies
from .workspace import Workspace, borrow, give_back

_FLOAT32, _INT64, _BYTE = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.uint8)
_NO_SCORES = np.empty((0, 0), np.float32)
_NEVER_RAISED = new_stop_flag()
_wanted = lru_cache(maxsize=64)(Wanted)
_MOST_PLANS = 512


class Work(NamedTuple):
    """What one chunk did."""

    plan: Plan
    pruned: int  # queries
    given_up: int  # of those
    read: int  # coordinates
    verified: int


class Nearest(NamedTuple):
    """A search for the k best rows. k is at least 1, and at most the answer's width."""

    rows: np.ndarray
    queries: np.ndarray
    k: int
    threads: int
    answer: Answer
    account: list[Work] | None = None
    may_guess: bool = True


class Within(NamedTuple):
    """A search for the rows that score at most the threshold.

    `take_hits` is given those of one run of queries after another, perhaps from several threads. If it returns None,
    the rest of that chunk is left out.
    """

    rows: np.ndarray
    queries: np.ndarray
    threshold: float
    rounded: bool
    take_hits: Callable[[Span, Hits], Any]


class Planned(NamedTuple):
    request: tuple  # the fields of a `Request`
    plan: Plan
    layout: Layout | None  # if the plan uses one


class _BackOff:
    """After pruning has failed for one class of requests, it rests for a number of queries and is tried again.

    Threads share it with no lock, since a lost update only delays a choice.
    """

    failed = resting = 0

    def rests(self, queries: int) -> bool:
        self.resting, was_resting = self.resting - queries, self.resting > 0
        return was_resting

    def record(self, queries: int, given_up: int, tuning: Tuning) -> None:
        self.failed = self.failed + queries if 2 * given_up > queries else 0
        self.resting = min(self.failed, 4 * queries) * tuning.rest_factor if self.failed >= tuning.rest_after else 0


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
        self._last_rows: tuple[np.ndarray, Rows, Span] | None = None

    def repeat(self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, rounded: bool) -> Found | None:
        """Return the answer if such a request has had a repeatable plan. Planning takes longer than a small search."""
        known, shape = _repeatable.get(self._key_of(rows, queries, k, threads)), (len(queries), k)
        if known is None or not queries.flags.c_contiguous:
            return None
        (plan, asked), (_, checked, span) = known, self._checked(rows)
        scores, ids = np.empty(shape, _FLOAT32 if rounded else np.float64), np.empty(shape, _INT64)
        # Plain tuples stand for a `Call` and its parts.
        answer = (scores, NO_ANSWER.scores, ids) if rounded else (NO_ANSWER.rounded, scores, ids)
        readable = queries.view(_BYTE), checked.d, FLOAT32_TAG
        call = self.context, plan.course, checked, span, None, NO_CONDITIONS, readable, math.inf, answer, _NEVER_RAISED
        workspace = borrow(plan.shape)
        with_subnormals(search_chunk, call, asked, _NO_SCORES, workspace.chunk, workspace.scratches[0], 0)
        give_back(plan.shape, workspace)
        return scores, ids

    def _key_of(self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int) -> tuple:
        state = self.preparer.layout is None, self.preparer.is_owed
        return self.context, _coarse(len(rows)), state, queries.shape, queries.dtype, k, threads

    def nearest(self, job: Nearest, selection: Selection) -> None:
        """Write the answer of the selection's queries."""
        _, plan, _ = planned = self.plan_nearest(job, selection)
        if plan.path is Path.ASSIGNING:
            if len(left := self._assign(plan, job)):
                self.nearest(job, selection.of_queries(left))
            return
        if plan.is_repeatable and not self.preparer.is_owed:
            if len(_repeatable) >= _MOST_PLANS:
                _repeatable.clear()
            _repeatable[self._key_of(*job[:4])] = plan, selection.asked
        searched = selection
        if plan.copies_share < 1:
            searched, kept = without_copies(job.rows, selection, job.k, plan.copies_share)
            if planned.layout and kept < self.context.tuning.least_left_to_prune:
                planned = self._plainly(planned, job.rows, "so many rows are copies that reading the others is faster")
        if plan.guess_stride:
            searched = searched.with_conditions(guesses=(guesses := self._guesses(plan, job, searched)))
        self.follow(planned, job, searched)
        if plan.guess_stride:  # k rows within a guess prove it high enough
            asked = positions_in(selection.asked)
            if len(short := asked[(job.answer.ids[asked, job.k - 1] < 0) & (guesses[asked] < math.inf)]):
                self.nearest(job._replace(may_guess=False), selection.of_queries(short))

    # Planning

    def plan_nearest(self, job: Nearest, selection: Selection) -> Planned:
        count, sizes = selection.asked.stop - selection.asked.start, selection.sizes(len(job.rows))
        is_plain = job.queries.dtype is _FLOAT32 and selection.is_plain
        return self._plan(job.rows, (count, _wanted(False, job.k), job.threads, *sizes, is_plain, job.may_guess))

    def plan_range(self, rows: np.ndarray, count: int, threads: int, selection: Selection | None = None) -> Planned:
        return self._plan(rows, (count, _wanted(True, 0), threads, *(selection.sizes(len(rows)) if selection else ())))

    def _plan(self, rows: np.ndarray, request: tuple) -> Planned:
        """Prepare first, if that pays."""
        preparer, layout = self.preparer, self.preparer.layout
        is_resting = bool(self._back_offs) and self._back_off(request).rests(request[0])
        plan = _plan_for(request, self._statistics(len(rows), layout, is_resting))
        if (plan.lost or preparer.is_owed) and preparer.make_up_for(plan.lost, plan.preparing_cost, rows, request[2]):
            self._back_offs, layout = {}, preparer.layout
            plan = _plan_for(request, self._statistics(len(rows), layout))
        if plan.path is Path.COLUMNS and layout and not layout.ordering:
            layout = preparer.with_ordering_if_possible(layout)
            plan = _plan_for(request, self._statistics(len(rows), layout))
        return Planned(request, plan, plan.shape.sizes and layout)

    def _plainly(self, planned: Planned, rows: np.ndarray, reason: str) -> Planned:
        plan = _plan_for(planned.request, self._statistics(len(rows), None))
        return Planned(planned.request, plan._replace(reason=reason), None)

    def _statistics(self, rows: int, layout: Layout | None, is_resting: bool = False) -> tuple:
        fixed = self.preparer.fixed_statistics
        if layout is None:
            return *fixed, _coarse(rows), (), None, self.preparer.obstacle()
        return *fixed, _coarse(rows - layout.covered), layout.segment_sizes, layout.sizes, "", is_resting

    def _back_off(self, request: tuple) -> _BackOff:
        queries, wanted = request[:2]
        key = queries >= self.context.tuning.fewest_for_heads, int(math.log(wanted.k + 1, 4))
        return self._back_offs.get(key) or self._back_offs.setdefault(key, _BackOff())

    # Following a plan

    def follow(self, planned: Planned, job: Nearest | Within, selection: Selection) -> list[Any]:
        """For a range, return what `take_hits` made of the hits."""
        (_, plan, layout), asked, size = planned, selection.asked, planned.plan.chunk_queries
        is_one_call = plan.is_brief and plan.course.threads == 1 and asked.stop - asked.start <= size
        stop = _NEVER_RAISED if is_one_call else new_stop_flag()
        span, conditions = selection.for_kernel(len(job.rows), layout is not None)
        searched = self._checked(job.rows)[1], span, layout.prepared_rows if layout else None, conditions
        wanted = (math.inf, job.answer) if isinstance(job, Nearest) else (job.threshold, NO_ANSWER)
        call = Call(self.context, plan.course, *searched, as_rows(job.queries), *wanted, stop)
        try:
            if is_one_call:
                return self._search_part(planned, job, call, asked)
            starts, search = range(asked.start, asked.stop, size), partial(self._search_part, planned, job, call)
            parts = [Span(start, min(start + size, asked.stop), asked.ids) for start in starts]
            return [taken for part in run(search, parts, plan.workers, stop, plan.is_brief) for taken in part]
        except OrderingError as error:
            self.preparer.drop_layout(error)
            raise
        except MemoryError:
            if layout is None:
                raise
        return self.follow(self._plainly(planned, job.rows, "there was no memory for pruning"), job, selection)

    def _search_part(self, planned: Planned, job: Nearest | Within, call: Call, part: Span) -> list[Any]:
        """A part is one chunk, unless it is a range whose hits do not all fit."""
        (request, plan, layout), asked, taken = planned, part, list[Any]()
        workspace = borrow(plan.shape)
        while True:
            given_up, count = _search_chunk(layout, call, asked, workspace), asked.stop - asked.start
            if call.stop is not _NEVER_RAISED and call.stop[0]:
                return taken
            if given_up or (layout and self._back_offs):
                self._back_off(request).record(count, given_up, self.context.tuning)
            found = workspace.chunk.found
            if isinstance(job, Nearest):
                if job.account is not None:
                    work = found.counters[[READ, VERIFIED]].tolist()
                    job.account.append(Work(plan, count if layout else 0, given_up, *work))
                break
            size, done = found.counters[[HITS, ANSWERED]].tolist()
            hits = sorted_hits(found.hits[:size], done, len(job.rows), sign_of(self.context.scoring.kind), job.rounded)
            taken.append(job.take_hits(Span(asked.start, start := asked.start + done, asked.ids), hits))
            if start == part.stop or taken[-1] is None:
                break
            asked = Span(start, min(start + done * (2 if 4 * size < len(found.hits) else 1), part.stop), part.ids)
        give_back(plan.shape, workspace)
        return taken

    def _checked(self, rows: np.ndarray) -> tuple[np.ndarray, Rows, Span]:
        last = self._last_rows
        if last is None or last[0] is not rows:
            require_rows(rows, self.preparer.recipe.d)
            last = self._last_rows = rows, as_rows(rows), Span(0, len(rows))
        return last

    def _guesses(self, plan: Plan, job: Nearest, selection: Selection) -> np.ndarray:
        """Return a score just above each query's likely k-th, which spares most of its candidates."""
        sample, work = np.zeros(len(job.rows), np.bool_), list[Work]()
        sample[spread_over(len(sample), plan.guess_stride)] = True
        found = new_answer(len(job.queries), plan.guess_rank, rounded=False)
        trial = job._replace(k=plan.guess_rank, answer=found, account=work, may_guess=False)
        self.nearest(trial, selection.of_rows(sample))
        if job.account is not None:
            job.account.extend(each._replace(plan=plan) for each in work)
        return found.scores[:, -1] * sign_of(self.context.scoring.kind)

    def _assign(self, plan: Plan, job: Nearest) -> np.ndarray:
        """Return the queries that are left undecided."""
        count, threads = len(job.queries), plan.workers * plan.course.threads
        assign = partial(assign_queries, self._checked(job.rows)[1], self.context.scoring.kind, self.context.allow)
        pieces = min(threads if plan.is_brief else -(-count // plan.chunk_queries), count // FEWEST_QUERIES)
        parts = [slice(count * number // pieces, count * (number + 1) // pieces) for number in range(pieces)]
        run(lambda part: assign(job.queries[part], part_of(job.answer, part)), parts, threads, new_stop_flag())
        if job.account is not None:
            job.account.append(Work(plan, 0, 0, count * job.rows.size, count))
        return (job.answer.ids[:, 0] == UNDECIDED).nonzero()[0]


def _search_chunk(layout: Layout | None, call: Call, asked: Span, workspace: Workspace) -> int:
    """Return for how many queries pruning was given up."""
    (chunk, scratches, _), scores = workspace, _NO_SCORES
    if layout and layout.ordering and scratches[0].columns:
        known = np.empty((asked.stop - asked.start, layout.sizes.columns), np.float32)
        project_for_ordering(call, asked, known, chunk, scratches[0])
        scores = layout.ordering.scores(known)
    if len(scratches) == 1:
        return search_chunk(call, asked, scores, chunk, scratches[0], 0)
    chunk.team.fill(0)
    take_part = lambda thread: search_chunk(call, asked, scores, chunk, scratches[thread], thread)  # noqa: E731
    return run(take_part, range(len(scratches)), len(scratches), call.stop)[0]
