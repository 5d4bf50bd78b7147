"""How every scan hands over its candidates, and how it ends: collecting, verifying and sorting in turn."""

from typing import NamedTuple

import numpy as np

from ..arguments import Bools, DoubleMatrix, Doubles, FloatMatrix, LongMatrix, Longs
from ..language import LANES, atomics, inlined, kernel, simd, subroutine, views
from ..rows import load_some
from ..scoring import Problem
from ..stages.collecting import (
    HITS,
    VERIFIED,
    Candidates,
    Collector,
    choose,
    collect,
    empty,
    is_crowded,
    keep_answer,
    likely_kth_score,
    lock,
    must_stop,
    release,
    tighten,
)
from ..stages.sorting import sort_answer, sort_into_windows
from ..stages.verifying import verify, verify_in_row_order

PADDING = float(np.finfo(np.float32).max)  # faiss's distance for a missing neighbour


class Answer(NamedTuple):
    """Where the best rows of each query go. One of the first two matrices is empty."""

    rounded: FloatMatrix
    scores: DoubleMatrix
    ids: LongMatrix
    sign: float


class Share(NamedTuple):
    """One thread's place among those that share some tasks."""

    thread: int
    threads: int


@inlined
def next_task(share: Share, taken: np.ndarray, index: int) -> int:
    """A thread starts with the task of its own number, and then takes others as it comes free."""
    return share.threads + atomics.fetch_add(taken, index, 1)


@inlined
def own_part(share: Share, count: int) -> range:
    return range(count * share.thread // share.threads, count * (share.thread + 1) // share.threads)


@kernel
def begin(given: FloatMatrix, queries: DoubleMatrix, threshold: float, collector: Collector) -> None:
    begin_queries(given, queries, threshold, collector)


@inlined
def begin_queries(given: FloatMatrix, queries: DoubleMatrix, threshold: float, collector: Collector) -> None:
    """Get ready for the queries. If any are `given` in float32, they are widened into `queries` first."""
    for query in range(len(given)):
        for j in range(0, given.shape[1], LANES):
            simd.store(queries[query], j, simd.convert(load_some(given[query], j, given.shape[1] - j), np.float64))
    for query in range(len(queries)):
        collector.thresholds[query] = threshold
        empty(collector, query)
    for counter in range(len(collector.counters)):
        collector.counters[counter] = 0


@kernel
def forget(collector: Collector, flags: Bools) -> None:
    """Drop what the flagged queries have found, so that no row enters twice. Their thresholds still hold."""
    for query in range(len(flags)):
        if flags[query]:
            empty(collector, query)
    if collector.counters[HITS] <= len(collector.hits):
        hits, kept = collector.hits, 0
        for i in range(collector.counters[HITS]):
            hits[kept] = hits[i]
            kept += not flags[hits[i].query]
        collector.counters[HITS] = kept


@subroutine
def _verify_up_to(problem: Problem, collector: Collector, query: int, limit: float) -> int:
    choose(collector, query, limit)
    count = collector.reservoirs[query].chosen
    if count:
        verify(problem, query, collector.rows[query][:count], collector.lows[query], collector.highs[query])
    return count


@subroutine
def deliver(problem: Problem, collector: Collector, query: int, candidates: Candidates, count: int) -> int:
    """Hand a query's candidates to the collector. Return how many had to be verified in vain to make room."""
    taken = wasted = 0
    if not lock(collector, query, problem.stop):
        return 0
    while taken < count:
        taken = collect(collector, query, candidates, taken, count)
        if is_crowded(collector, query):
            verified = _verify_up_to(problem, collector, query, np.inf)
            wasted += max(verified - keep_answer(collector, query), 0)
            atomics.fetch_add(collector.counters, VERIFIED, verified)
    release(collector, query)
    return wasted


@kernel
def estimate_kth_scores(collector: Collector, estimates: Doubles) -> None:
    for query in range(len(estimates)):
        tighten(collector, query, 0)
        estimates[query] = likely_kth_score(collector, query)


@kernel
def choose_by_window(collector: Collector, counts: Longs, shift: int, starts: Longs, share: Share) -> None:
    """Choose the candidates that will most likely need verifying, and sort them into windows of 2^shift rows."""
    for query in own_part(share, len(counts)):
        tighten(collector, query, collector.k // 64)
        choose(collector, query, likely_kth_score(collector, query))
        count = counts[query] = collector.reservoirs[query].chosen
        # Their bounds are about to be replaced, and so give room for sorting.
        sort_into_windows(collector.rows[query], count, shift, starts, views.viewed_as(collector.lows[query], np.int64))
        atomics.fetch_add(collector.counters, VERIFIED, count)


@kernel
def verify_windows(
    problem: Problem, collector: Collector, counts: Longs, shift: int, windows: int, cursors: Longs, share: Share
) -> None:
    for window in own_part(share, windows):
        if must_stop(problem, collector):
            return
        start, stop = window << shift, window + 1 << shift
        verify_in_row_order(problem, collector.rows, collector.lows, collector.highs, counts, cursors, start, stop)


@kernel
def conclude(problem: Problem, collector: Collector, answer: Answer, share: Share) -> None:
    conclude_queries(problem, collector, answer, share)


@subroutine
def conclude_queries(problem: Problem, collector: Collector, answer: Answer, share: Share) -> None:
    """Verify the candidates that are left. Then write the answer, or for a range add the last hits."""
    verified = 0
    for query in own_part(share, len(problem.queries)):
        if must_stop(problem, collector):
            return
        if collector.k:
            # The likely ones nearly always settle the threshold, which spares most of the others.
            tighten(collector, query, 0)
            verified += _verify_up_to(problem, collector, query, likely_kth_score(collector, query))
            tighten(collector, query, 0)
        verified += _verify_up_to(problem, collector, query, np.inf)
        tighten(collector, query, collector.k // 8)
        if collector.reservoirs[query].count > 2 * collector.k:
            keep_answer(collector, query)
        if collector.k:
            _write(collector, query, answer)
    atomics.fetch_add(collector.counters, VERIFIED, verified)


@inlined
def _write(collector: Collector, query: int, answer: Answer) -> None:
    scores, rows, count = collector.lows[query], collector.rows[query], collector.reservoirs[query].count
    start, found, sign = sort_answer(scores, rows, count), min(count, collector.k), answer.sign
    for place in range(answer.ids.shape[1]):
        answer.ids[query, place] = rows[start + place] if place < found else -1
        if len(answer.rounded):
            answer.rounded[query, place] = sign * (scores[start + place] if place < found else PADDING)
        else:
            answer.scores[query, place] = sign * (scores[start + place] if place < found else np.inf)
