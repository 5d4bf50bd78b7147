"""Collecting: candidates in, thresholds out. It alone knows what answer is wanted, and which rows a query may have.

A candidate is a row with a least and a greatest score. The two are equal once it is verified, and only then. Each query
keeps its candidates in a reservoir, in no order. The k-th lowest of their greatest scores is a threshold, so verifying
can wait until the end, when few candidates are still within it. With groups, only each group's lowest counts.
"""

from typing import Annotated, NamedTuple

import numpy as np

from ..arguments import DoubleMatrix, Doubles, LongMatrix, Longs, Struct, aligned_empty
from ..language import HAS_SHORT_SUMS, LANES, atomics, inlined, padded, subroutine
from ..selecting import cutoff, pad
from .conditions import Conditions, Grouping, keep_leaders, may_have
from .sorting import HIT, ROW_BITS, HitArray, shell_sort

# The counters. Of a range: its hits, and how many of the first queries it still answers. Of the work: coordinates read,
# rows refined on their 8-bit codes, and rows scored in float64.
HITS, ANSWERED, _HITS_LOCK, READ, REFINED, VERIFIED = range(_COUNTERS := 6)
MOST_CANDIDATES = 1024  # that a stage hands over at once
ALL_ROWS = 2**40
_LARGEST_SCORE = float(np.finfo(np.float64).max)
_RANGE_CAPACITY = 256
_CANDIDATES_PER_NEIGHBOUR = 6 if HAS_SHORT_SUMS else 4  # short sums need coarser codes, whose bounds admit more rows

RESERVOIR = np.dtype(
    [
        ("number", np.int64),  # of its query in the call
        ("count", np.int64),
        ("next_tightening", np.int64),  # the count at which the threshold is worked out again
        ("chosen", np.int64),  # how many of the first candidates are to be verified next
    ]
)


class Wanted(NamedTuple):
    """All rows within a range, or else the k best."""

    is_range: bool
    k: int

    @property
    def capacity(self) -> int:
        """Of a reservoir."""
        return _RANGE_CAPACITY if self.is_range else padded(_CANDIDATES_PER_NEIGHBOUR * self.k + 64)


class Candidates(Struct):
    """What one stage hands to the next for one query."""

    lows: Doubles
    highs: Doubles
    rows: Longs


def new_candidates() -> Candidates:
    size = MOST_CANDIDATES + LANES
    return Candidates(np.empty(size), np.empty(size), np.empty(size, np.int64))


class Findings(Struct):
    """Those of a chunk of queries. Threads share them, and hold a query's lock while they change its reservoir."""

    is_range: bool
    k: int
    thresholds: Doubles  # (queries,): no row with a higher score can be in the answer
    reservoirs: Annotated[np.ndarray, RESERVOIR, 1]
    locks: Longs
    lows: DoubleMatrix  # (queries, capacity and one spare vector)
    highs: DoubleMatrix
    rows: LongMatrix
    hits: HitArray  # with room for all of one query's
    counters: Longs


def new_findings(queries: int, wanted: Wanted, hits: int) -> Findings:
    shape = queries, wanted.capacity + LANES
    return Findings(
        is_range=wanted.is_range,
        k=wanted.k,
        thresholds=np.empty(queries),
        reservoirs=np.empty(queries, RESERVOIR),
        locks=np.zeros(queries, np.int64),
        lows=aligned_empty(shape, np.float64),
        highs=aligned_empty(shape, np.float64),
        rows=aligned_empty(shape, np.int64),
        hits=np.empty(hits, HIT),
        counters=np.zeros(_COUNTERS, np.int64),
    )


class Collector(NamedTuple):
    """One thread's way to the findings."""

    found: Findings
    conditions: Conditions
    grouping: Grouping


# What the other stages ask


@inlined
def threshold_of(collector: Collector, query: int) -> float:
    return collector.found.thresholds[query]


@inlined
def thresholds_are_final(collector: Collector) -> bool:
    """If so, nothing is gained by reading the likeliest rows first."""
    return collector.found.is_range


@inlined
def rows_for_threshold(collector: Collector) -> int:
    """Return how many of a query's likeliest rows should give it a threshold. If they do not, it needs more."""
    k, conditions = collector.found.k, collector.conditions
    if collector.found.is_range:
        return ALL_ROWS
    may_lose_some = bool(conditions.excluded) or len(conditions.groups) > 0
    return int((k + k // 8 + conditions.skips_self) * (1 + may_lose_some) / conditions.flagged_share)


@inlined
def copies_wanted(collector: Collector) -> int:
    """Return how many of a row's copies can be in one answer."""
    return ALL_ROWS if collector.found.is_range or len(collector.conditions.groups) else collector.found.k


@inlined
def admits(collector: Collector, query: int, row: int) -> bool:
    return may_have(collector.conditions, collector.found.reservoirs[query].number, row)


@inlined
def is_answered(collector: Collector, query: int) -> bool:
    """A range leaves its later queries to another chunk once their hits find no room."""
    return query < collector.found.counters[ANSWERED]


@inlined
def count_work(collector: Collector, counter: int, amount: int) -> None:
    atomics.fetch_add(collector.found.counters, counter, amount)


@subroutine
def offer(collector: Collector, query: int, candidates: Candidates, count: int) -> None:
    """Take a threshold from some candidates without keeping them. They are used up."""
    count = keep_admitted(collector, query, candidates, count)
    _lower_to_kth(collector, query, candidates.lows, candidates.highs, candidates.rows, count, 0)


# Starting


@inlined
def start_chunk(collector: Collector, queries: int) -> None:
    for counter in range(_COUNTERS):
        collector.found.counters[counter] = queries if counter == ANSWERED else 0


@inlined
def start_query(collector: Collector, query: int, number: int, threshold: float) -> None:
    guesses = collector.conditions.guesses
    collector.found.thresholds[query] = guesses[number] if len(guesses) else threshold
    collector.found.reservoirs[query].number = number
    _empty(collector.found, query)


@subroutine
def forget(collector: Collector, flags: np.ndarray) -> None:
    """Drop what the flagged queries have found, so that no row enters twice. Their thresholds still hold."""
    found, kept = collector.found, 0
    for query in range(len(flags)):
        if flags[query]:
            _empty(found, query)
    for i in range(found.counters[HITS]):
        found.hits[kept] = found.hits[i]
        kept += not flags[found.hits[i].key >> ROW_BITS]
    found.counters[HITS] = kept


@inlined
def _empty(found: Findings, query: int) -> None:
    reservoir = found.reservoirs[query]
    reservoir.count, reservoir.next_tightening = 0, _capacity(found) if found.is_range else found.k + found.k // 8


@inlined
def _capacity(found: Findings) -> int:
    return found.lows.shape[1] - LANES


# The reservoirs


@inlined
def lock(locks: np.ndarray, index: int) -> None:
    while not atomics.try_lock(locks, index):
        atomics.yield_processor()


@inlined
def keep_admitted(collector: Collector, query: int, candidates: Candidates, count: int) -> int:
    """Drop the candidates that the query may not have, and return how many are left. Only those may be collected."""
    conditions = collector.conditions
    if not (len(conditions.flags) > 0 or conditions.skips_self or bool(conditions.excluded)):
        return count
    kept, lows, highs, rows = 0, candidates.lows, candidates.highs, candidates.rows
    for i in range(count):
        lows[kept], highs[kept], rows[kept] = lows[i], highs[i], rows[i]
        kept += admits(collector, query, rows[i])
    return kept


@subroutine
def collect(collector: Collector, query: int, candidates: Candidates, start: int, stop: int) -> int:
    """Take the candidates from `start` on that are within the threshold, until the reservoir is crowded.

    Return where that left off.
    """
    found, reservoir = collector.found, collector.found.reservoirs[query]
    lows, highs, rows = found.lows[query], found.highs[query], found.rows[query]
    while start < stop:
        count, threshold = reservoir.count, found.thresholds[query]
        room = min(reservoir.next_tightening + LANES, _capacity(found))  # a few more may spare a second tightening
        while start < stop and count < room:
            low = lows[count] = candidates.lows[start]
            highs[count], rows[count] = candidates.highs[start], candidates.rows[start]
            count += low <= threshold
            start += 1
        reservoir.count = count
        if count >= reservoir.next_tightening:
            tighten(collector, query, found.k // 16)
            if is_crowded(collector, query):
                break
    return start


@inlined
def is_crowded(collector: Collector, query: int) -> bool:
    """Whether so many candidates are within the threshold that they must be verified to make room."""
    capacity = _capacity(collector.found)
    return collector.found.reservoirs[query].count >= capacity - capacity // 8


@subroutine
def _lower_to_kth(
    collector: Collector, query: int, lows: np.ndarray, highs: np.ndarray, rows: np.ndarray, count: int, tolerance: int
) -> int:
    """Lower the threshold, and return how many candidates are left. Only groups drop any.

    It needs no lock, since whichever write wins a race is a threshold.
    """
    thresholds, k, size = collector.found.thresholds, collector.found.k, count
    if len(collector.conditions.groups):
        count, size = keep_leaders(collector.conditions.groups, lows, highs, rows, count, collector.grouping)
        highs = collector.grouping.bests
    if size >= k:
        pad(highs, size)
        kth = cutoff(highs, size, min(thresholds[query], _LARGEST_SCORE), k, k + tolerance)
        if kth < thresholds[query]:
            thresholds[query] = kth
    return count


@subroutine
def tighten(collector: Collector, query: int, tolerance: int) -> None:
    """Lower the threshold to the k-th greatest score, or one up to `tolerance` places later. Drop what is beyond it."""
    found, reservoir = collector.found, collector.found.reservoirs[query]
    lows, highs, rows, held = found.lows[query], found.highs[query], found.rows[query], reservoir.count
    if not found.is_range:
        held = _lower_to_kth(collector, query, lows, highs, rows, held, tolerance)
    count, threshold = 0, found.thresholds[query]
    for i in range(held):
        low = lows[count] = lows[i]
        highs[count], rows[count] = highs[i], rows[i]
        count += low <= threshold  # a NaN score leaves here too
    reservoir.count = count
    if not found.is_range:
        reservoir.next_tightening = min(max(count + count // 3 + 2, found.k), _capacity(found))


@subroutine
def choose(collector: Collector, query: int, limit: float) -> int:
    """Move to the front the candidates that are not verified, and whose least score is within the limit."""
    found, reservoir, chosen = collector.found, collector.found.reservoirs[query], 0
    lows, highs, rows = found.lows[query], found.highs[query], found.rows[query]
    for i in range(reservoir.count):
        low, high, row = lows[i], highs[i], rows[i]
        is_chosen = (low <= limit) & (low != high)
        other = chosen if is_chosen else i  # a swap with itself, so that there is no branch to mispredict
        lows[i], highs[i], rows[i] = lows[other], highs[other], rows[other]
        lows[other], highs[other], rows[other] = low, high, row
        chosen += is_chosen
    reservoir.chosen = chosen
    return chosen


@subroutine
def choose_likeliest(collector: Collector, query: int) -> int:
    """Choose those that nearly always settle the threshold, which spares most of the others.

    Real errors are far below their bounds, so a score lies near the middle of its range.
    """
    found, reservoir = collector.found, collector.found.reservoirs[query]
    if found.is_range or reservoir.count <= found.k + 1:
        return choose(collector, query, np.inf)
    tighten(collector, query, found.k // 64)
    lows, highs, widths, count = found.lows[query], found.highs[query], 0.0, 0
    for i in range(reservoir.count):
        if highs[i] - lows[i] < np.inf:
            widths, count = widths + (highs[i] - lows[i]), count + 1
    likely = found.thresholds[query] - 0.45 * widths / max(count, 1)
    return choose(collector, query, likely if likely > -np.inf else found.thresholds[query])


@subroutine
def settle(collector: Collector, query: int) -> int:
    """Once all candidates are verified, keep only the answer. A range moves it to the hits. Return its size."""
    tighten(collector, query, 0)
    if len(collector.conditions.groups):  # a row that has just left for its NaN may have led its group
        tighten(collector, query, 0)
    found, reservoir = collector.found, collector.found.reservoirs[query]
    count = reservoir.count
    if found.is_range:
        _add_hits(found, query, count)
        reservoir.count = 0
    elif count > found.k:  # ties, or infinite scores
        shell_sort(found.lows[query], found.rows[query], 0, count)
        count = reservoir.count = found.k
        for i in range(count):
            found.highs[query, i] = found.lows[query, i]
    return count


@inlined
def _add_hits(found: Findings, query: int, count: int) -> None:
    counters, hits = found.counters, found.hits
    lock(counters, _HITS_LOCK)
    while query < counters[ANSWERED] and counters[HITS] + count > len(hits):
        answered, kept = counters[ANSWERED] // 2, 0
        for later in range(answered, counters[ANSWERED]):
            found.thresholds[later] = -np.inf
        for i in range(counters[HITS]):
            hits[kept] = hits[i]
            kept += hits[i].key >> ROW_BITS < answered
        counters[ANSWERED], counters[HITS] = answered, kept
    if query < counters[ANSWERED]:
        for i in range(count):
            hit = hits[counters[HITS] + i]
            hit.key, hit.score = (query << ROW_BITS) + found.rows[query, i], found.lows[query, i]
        counters[HITS] += count
    atomics.unlock(counters, _HITS_LOCK)
