"""How every scan hands over its candidates, and how it ends: collecting, verifying and sorting in turn."""

from typing import NamedTuple

import numpy as np

from ..arguments import DoubleMatrix, FloatMatrix, LongMatrix
from ..language import atomics, inlined, subroutine, views
from ..metrics import sign_of
from ..scoring import Problem
from ..stages import collecting
from ..stages.collecting import VERIFIED, Candidates, Collector
from ..stages.sorting import sort_answer, sort_into_windows
from ..stages.verifying import verify

PADDING = float(np.finfo(np.float32).max)  # faiss's distance for a missing neighbour
MOST_WINDOWS = 1024


class Answer(NamedTuple):
    """Where the best rows of each query go. One of the first two matrices is empty, and for a range all are."""

    rounded: FloatMatrix
    scores: DoubleMatrix
    ids: LongMatrix


@inlined
def _verify_chosen(problem: Problem, collector: Collector, query: int, count: int) -> int:
    if count:
        found = collector.found
        verify(problem, query, found.rows[query][:count], found.lows[query], found.highs[query])
    return count


@subroutine
def deliver(problem: Problem, collector: Collector, query: int, candidates: Candidates, count: int) -> int:
    """Hand a query's candidates to the collector. Return about how many were verified in vain, to make room."""
    count, taken, wasted = collecting.keep_admitted(collector, query, candidates, count), 0, 0
    collecting.lock(collector.found.locks, query)
    while taken < count:
        taken = collecting.collect(collector, query, candidates, taken, count)
        if collecting.is_crowded(collector, query):
            verified = _verify_chosen(problem, collector, query, collecting.choose(collector, query, np.inf))
            wasted += max(verified - 2 * collecting.settle(collector, query), 0)
            collecting.count_work(collector, VERIFIED, verified)
    atomics.unlock(collector.found.locks, query)
    return wasted


@subroutine
def choose_by_window(collector: Collector, query: int, shift: int, windows: int) -> None:
    """Choose the candidates that will most likely need verifying, and sort them into windows of 2^shift rows."""
    found, count = collector.found, collecting.choose_likeliest(collector, query)
    starts = views.on_stack(MOST_WINDOWS, np.int64)
    # Their bounds are about to be replaced, and so give room for sorting.
    sort_into_windows(found.rows[query], count, shift, starts[:windows], views.viewed_as(found.lows[query], np.int64))
    collecting.count_work(collector, VERIFIED, count)


@subroutine
def conclude(problem: Problem, collector: Collector, query: int, answer: Answer) -> int:
    """Verify the candidates that are left, and return how many. Then write the answer, or add a range's last hits."""
    found, reservoir = collector.found, collector.found.reservoirs[query]
    verified = _verify_chosen(problem, collector, query, collecting.choose_likeliest(collector, query))
    if verified < reservoir.count:
        collecting.tighten(collector, query, found.k // 64)
        verified += _verify_chosen(problem, collector, query, collecting.choose(collector, query, np.inf))
    collecting.settle(collector, query)
    scores, rows, count, sign = found.lows[query], found.rows[query], reservoir.count, sign_of(problem.scoring.kind)
    start = sort_answer(scores, rows, count)
    for place in range(answer.ids.shape[1]):
        answer.ids[reservoir.number, place] = rows[start + place] if place < count else -1
        if len(answer.rounded):
            answer.rounded[reservoir.number, place] = sign * (scores[start + place] if place < count else PADDING)
        else:
            answer.scores[reservoir.number, place] = sign * (scores[start + place] if place < count else np.inf)
    return verified
