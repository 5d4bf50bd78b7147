"""Collecting: candidates in, thresholds out.

A candidate is a row with a least and a greatest score. The two are equal once it is verified, and only then. Each query
keeps its candidates in a reservoir, in no order. The k-th lowest of their greatest scores is a threshold, so verifying
can wait until the end, when few candidates are still within it.
"""

from typing import Annotated

import numpy as np

from ..arguments import DoubleMatrix, Doubles, LongMatrix, Longs, Struct, aligned_empty
from ..language import HAS_SHORT_SUMS, LANES, atomics, inlined, padded, subroutine
from ..scoring import Problem
from ..selecting import cutoff, pad
from .sorting import HIT, HitArray, shell_sort

# The counters: hits, coordinates read, rows refined on their 8-bit codes, and rows scored in float64.
HITS, READ, REFINED, VERIFIED = range(4)
MOST_CANDIDATES = 1024  # that a stage hands over at once
LARGEST_SCORE = float(np.finfo(np.float64).max)
_RANGE_CAPACITY = 256
_CANDIDATES_PER_NEIGHBOUR = 6 if HAS_SHORT_SUMS else 4  # short sums need coarser codes, whose bounds admit more rows

RESERVOIR = np.dtype(
    [
        ("count", np.int64),
        ("next_tightening", np.int64),  # the count at which the threshold is worked out again
        ("chosen", np.int64),  # how many of the first candidates are to be verified next
    ]
)


class Candidates(Struct):
    """What one stage hands to the next for one query."""

    lows: Doubles
    highs: Doubles
    rows: Longs


def new_candidates() -> Candidates:
    size = MOST_CANDIDATES + LANES
    return Candidates(np.empty(size), np.empty(size), np.empty(size, np.int64))


class Collector(Struct):
    """The findings for some queries. Threads share it, and hold a query's lock while they change its reservoir."""

    k: int  # 0 gathers all hits within the thresholds
    thresholds: Doubles  # (queries,): no row with a higher score can be in the answer
    reservoirs: Annotated[np.ndarray, RESERVOIR, 1]
    locks: Longs
    lows: DoubleMatrix  # (queries, capacity and one spare vector)
    highs: DoubleMatrix
    rows: LongMatrix
    hits: HitArray  # counted on past its capacity, where the scans may end early
    counters: Longs


def reservoir_capacity(k: int) -> int:
    return padded(_CANDIDATES_PER_NEIGHBOUR * k + 64) if k else _RANGE_CAPACITY


def new_collector(queries: int, k: int, hits: int) -> Collector:
    shape = queries, reservoir_capacity(k) + LANES
    return Collector(
        k=k,
        thresholds=np.empty(queries),
        reservoirs=np.empty(queries, RESERVOIR),
        locks=np.zeros(queries, np.int64),
        lows=aligned_empty(shape, np.float64),
        highs=aligned_empty(shape, np.float64),
        rows=aligned_empty(shape, np.int64),
        hits=np.empty(hits, HIT),
        counters=np.zeros(4, np.int64),
    )


@inlined
def _capacity(collector: Collector) -> int:
    return collector.lows.shape[1] - LANES


@inlined
def empty(collector: Collector, query: int) -> None:
    reservoir = collector.reservoirs[query]
    reservoir.count = 0
    reservoir.next_tightening = collector.k + collector.k // 8 if collector.k else _capacity(collector)


@inlined
def must_stop(problem: Problem, collector: Collector) -> bool:
    return atomics.is_raised(problem.stop, 0) or collector.counters[HITS] > len(collector.hits)


@inlined
def lock(collector: Collector, query: int, stop: np.ndarray) -> bool:
    """Return False if the scan was stopped first."""
    while not atomics.try_lock(collector.locks, query):
        if atomics.is_raised(stop, 0):
            return False
        atomics.yield_processor()
    return True


@inlined
def release(collector: Collector, query: int) -> None:
    atomics.unlock(collector.locks, query)


@inlined
def lower_threshold(collector: Collector, query: int, threshold: float) -> None:
    """It needs no lock, since whichever write wins a race is a threshold."""
    if threshold < collector.thresholds[query]:
        collector.thresholds[query] = threshold


@subroutine
def collect(collector: Collector, query: int, candidates: Candidates, start: int, stop: int) -> int:
    """Take the candidates from `start` on that are within the threshold, until the reservoir is crowded.

    Return where that left off.
    """
    reservoir = collector.reservoirs[query]
    lows, highs, rows = collector.lows[query], collector.highs[query], collector.rows[query]
    while start < stop:
        count, threshold = reservoir.count, collector.thresholds[query]
        while start < stop and count < reservoir.next_tightening:
            low = lows[count] = candidates.lows[start]
            highs[count], rows[count] = candidates.highs[start], candidates.rows[start]
            count += low <= threshold
            start += 1
        reservoir.count = count
        if count >= reservoir.next_tightening:
            tighten(collector, query, collector.k // 16)
            if is_crowded(collector, query):
                break
    return start


@inlined
def is_crowded(collector: Collector, query: int) -> bool:
    """Whether so many candidates are within the threshold that they must be verified to make room."""
    reservoir = collector.reservoirs[query]
    return reservoir.next_tightening - reservoir.count <= _capacity(collector) // 8 and (
        reservoir.next_tightening == _capacity(collector)
    )


@subroutine
def tighten(collector: Collector, query: int, tolerance: int) -> None:
    """Lower the threshold to the k-th greatest score, or one up to `tolerance` places later. Drop what is beyond it."""
    reservoir, k = collector.reservoirs[query], collector.k
    lows, highs, rows = collector.lows[query], collector.highs[query], collector.rows[query]
    if 0 < k <= reservoir.count:
        pad(highs, reservoir.count)
        ceiling = min(collector.thresholds[query], LARGEST_SCORE)
        lower_threshold(collector, query, cutoff(highs, reservoir.count, ceiling, k, k + tolerance))
    count, threshold = 0, collector.thresholds[query]
    for i in range(reservoir.count):
        low = lows[count] = lows[i]
        highs[count], rows[count] = highs[i], rows[i]
        count += low <= threshold  # a NaN score leaves here too
    reservoir.count = count
    if k:
        reservoir.next_tightening = min(max(count + count // 3 + 2, k), _capacity(collector))


@subroutine
def likely_kth_score(collector: Collector, query: int) -> float:
    """Real errors are far below their bounds, so a score lies near the middle of its range."""
    lows, highs, widths, count = collector.lows[query], collector.highs[query], 0.0, 0
    for i in range(collector.reservoirs[query].count):
        if highs[i] - lows[i] < np.inf:
            widths, count = widths + (highs[i] - lows[i]), count + 1
    likely = collector.thresholds[query] - 0.45 * widths / max(count, 1)
    return likely if likely > -np.inf else collector.thresholds[query]


@subroutine
def choose(collector: Collector, query: int, limit: float) -> None:
    """Move to the front the candidates that are not verified, and whose least score is within the limit."""
    reservoir, chosen = collector.reservoirs[query], 0
    lows, highs, rows = collector.lows[query], collector.highs[query], collector.rows[query]
    for i in range(reservoir.count):
        low, high, row = lows[i], highs[i], rows[i]
        is_chosen = (low <= limit) & (low != high)
        other = chosen if is_chosen else i  # a swap with itself, so that there is no branch to mispredict
        lows[i], highs[i], rows[i] = lows[other], highs[other], rows[other]
        lows[other], highs[other], rows[other] = low, high, row
        chosen += is_chosen
    reservoir.chosen = chosen


@subroutine
def keep_answer(collector: Collector, query: int) -> int:
    """Once all candidates are verified, keep only the best k, or move them to the hits. Return how many that were."""
    tighten(collector, query, 0)
    reservoir, scores, rows = collector.reservoirs[query], collector.lows[query], collector.rows[query]
    count = reservoir.count
    if collector.k == 0:
        first = atomics.fetch_add(collector.counters, HITS, count)
        for i in range(min(count, len(collector.hits) - first)):
            hit = collector.hits[first + i]
            hit.query, hit.row, hit.score = query, rows[i], scores[i]
        reservoir.count = 0
    elif count > collector.k:  # ties, or infinite scores
        shell_sort(scores, rows, 0, count)
        count = reservoir.count = collector.k
        for i in range(count):
            collector.highs[query, i] = scores[i]
    return count
