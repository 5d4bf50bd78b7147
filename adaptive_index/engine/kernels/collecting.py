"""What becomes of scored rows: the best k of each query, or all those within a radius. The scans serve both."""

from typing import Annotated, NamedTuple

import numpy as np

from ..runtime.compiling import step
from .arrays import Bools, DoubleMatrix, Doubles, FloatMatrix, LongMatrix, Longs
from .groups import PLAIN_KERNELS

# The counters: hits, coordinates read, rows scored on their row codes, and rows scored in float64.
HITS, READ, REFINED, VERIFIED = range(4)
HIT = np.dtype([("query", np.int64), ("row", np.int64), ("score", np.float64)])
HitArray = Annotated[np.ndarray, HIT, 1]
NO_HITS = np.empty(0, HIT)
PADDING = float(np.finfo(np.float32).max)  # faiss's distance for a missing neighbour
_NO_ROW = np.iinfo(np.int64).max  # loses every tie, even at an infinite score


class Hits(NamedTuple):
    """The rows within a radius of some queries: query by query, and then by id."""

    counts: np.ndarray
    scores: np.ndarray
    ids: np.ndarray


class Collector(NamedTuple):
    """One thread's findings for a chunk of queries."""

    k: int  # 0 gathers hits in place of heaps
    scores: DoubleMatrix  # (queries, k): per query a heap, with the worst (score, id) first
    ids: LongMatrix
    filled: Longs  # (queries,): how many places at the back of the heap hold a row. Setting it to 0 empties the heap
    thresholds: Doubles  # (queries,): no row with a higher score can be in the answer
    counters: Longs
    hits: HitArray  # counted on past its capacity, where the scans may end early
    stop: Bools  # one flag, raised from another thread to end the scan early

    def sibling(self) -> "Collector":
        """Return a collector for other rows. It shares the thresholds, where any write that wins a race is a bound."""
        fresh = new_collector(len(self.filled), self.k, np.inf, self.stop, np.empty_like(self.hits))
        return fresh._replace(thresholds=self.thresholds)


def new_counters() -> np.ndarray:
    return np.zeros(4, np.int64)


def new_collector(queries: int, k: int, threshold: float, stop: np.ndarray, hits: np.ndarray = NO_HITS) -> Collector:
    thresholds = np.empty(queries)
    thresholds.fill(threshold)
    heaps = np.empty((queries, k)), np.empty((queries, k), np.int64), np.zeros(queries, np.int64)
    return Collector(k, *heaps, thresholds, new_counters(), hits, stop)


@step
def must_stop(collector: Collector) -> bool:
    return collector.stop[0] or collector.counters[HITS] > len(collector.hits)


@step
def offer(collector: Collector, query: int, score: float, row: int) -> bool:
    """Return whether the row was taken."""
    if not score <= collector.thresholds[query]:  # NaN leaves here too
        return False
    k = collector.k
    if k == 0:
        place = collector.counters[HITS]
        collector.counters[HITS] = place + 1
        if place < len(collector.hits):
            hit = collector.hits[place]
            hit.query, hit.row, hit.score = query, row, score
        return True
    scores, ids, filled = collector.scores[query], collector.ids[query], collector.filled[query]
    if filled == k and not _beats(score, row, scores[0], ids[0]):
        return False
    # A heap fills from the back, where a row sinks one level on average.
    filled = collector.filled[query] = min(filled + 1, k)
    _sink(scores, ids, k, k - filled, score, row)
    if filled == k:
        collector.thresholds[query] = min(collector.thresholds[query], scores[0])
    return True


@step
def _beats(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score if score != other_score else row < other_row


@step
def _sink(scores: np.ndarray, ids: np.ndarray, size: int, start: int, score: float, row: int) -> None:
    """Put a row at `start`, or below it as far as it beats what is there."""
    place = np.uint64(start)  # an unsigned index is not tested for being negative
    while 2 * np.int64(place) + 1 < size:
        left = np.uint64(2 * np.int64(place) + 1)
        right = left + np.uint64(np.int64(left) + 1 < size)
        child = left + np.uint64(scores[left] < scores[right])  # no branch to mispredict, but for the rare tie
        if scores[left] == scores[right]:
            child = right if ids[left] < ids[right] else left
        if not _beats(score, row, scores[child], ids[child]):
            break
        scores[place], ids[place] = scores[child], ids[child]
        place = child
    scores[place], ids[place] = score, row


@PLAIN_KERNELS.kernel
def absorb(collector: Collector, sibling: Collector) -> None:
    """Take over what a sibling found."""
    for query in range(len(sibling.filled)):
        for place in range(sibling.k - sibling.filled[query], sibling.k):
            offer(collector, query, sibling.scores[query, place], sibling.ids[query, place])
    first = collector.counters[HITS]
    for place in range(min(sibling.counters[HITS], len(sibling.hits), len(collector.hits) - first)):
        collector.hits[first + place] = sibling.hits[place]
    for counter in range(len(collector.counters)):
        collector.counters[counter] += sibling.counters[counter]


@PLAIN_KERNELS.kernel
def sort_heaps(collector: Collector, sign: float, rounded: FloatMatrix) -> None:
    """Turn each heap into an answer: best first, scores times `sign`, and the id -1 in unfilled places.

    `rounded`, unless it is empty, gets the scores in float32, with faiss's padding.
    """
    k = collector.k
    for query in range(len(collector.filled)):
        scores, ids = collector.scores[query], collector.ids[query]
        for place in range(k - collector.filled[query]):
            scores[place], ids[place] = np.inf, _NO_ROW
        for last in range(k - 1, -1, -1):
            score, row = scores[0], ids[0]
            _sink(scores, ids, last, 0, scores[last], ids[last])
            scores[last], ids[last] = sign * score, -1 if row == _NO_ROW else row
            if len(rounded):
                rounded[query, last] = sign * (PADDING if row == _NO_ROW else score)


@PLAIN_KERNELS.kernel
def group_hits(hits: HitArray, sign: float, ends: Longs, scores: Doubles, ids: Longs) -> bool:
    """Write the hits query by query, and where each query's end. Return whether the ids of every query ascend."""
    for hit in hits:
        ends[np.uint64(hit.query)] += 1
    start = 0
    for query in range(len(ends)):
        ends[query], start = start, start + ends[query]
    for hit in hits:
        place = np.uint64(ends[np.uint64(hit.query)])
        scores[place], ids[place] = sign * hit.score, hit.row
        ends[np.uint64(hit.query)] += 1
    descents = start = 0
    for end in ends:
        for i in range(start + 1, end):
            descents += ids[np.uint64(i)] < ids[np.uint64(i - 1)]
        start = end
    return descents == 0


@PLAIN_KERNELS.kernel
def sort_hits_by_digit(hits: HitArray, shift: int, starts: Longs, target: HitArray) -> None:
    """One stable pass of a radix sort by row. `starts` holds zeros, as many as a digit has values."""
    mask = len(starts) - 1
    for hit in hits:
        starts[np.uint64(hit.row >> shift & mask)] += 1
    start = 0
    for i in range(len(starts)):
        starts[i], start = start, start + starts[i]
    for hit in hits:
        digit = np.uint64(hit.row >> shift & mask)
        target[np.uint64(starts[digit])] = hit
        starts[digit] += 1
