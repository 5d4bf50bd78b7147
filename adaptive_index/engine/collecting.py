"""What becomes of scored rows: the best k of each query, or all those within a radius. The scans serve both."""

from typing import NamedTuple

import numpy as np

from .compiling import kernel, step

HITS, READ, VERIFIED = range(3)  # the counters
NO_HITS = np.empty((0, 3))
_NO_ROW = np.iinfo(np.int64).max  # loses every tie, even at an infinite score


class Collector(NamedTuple):
    """One thread's findings for a chunk of queries. With k = 0 it gathers hits in place of heaps."""

    scores: np.ndarray  # (queries, k): per query a heap, with the worst (score, id) first
    ids: np.ndarray
    unfilled: np.ndarray  # per query: how many places at the front hold nothing. Setting it to k empties the heap
    worst: np.ndarray  # per query: no row with a higher score can be in the answer
    counters: np.ndarray
    hits: np.ndarray  # (capacity, 3) float64: query, id, score; counted on past the capacity
    stop: np.ndarray  # one flag, raised from another thread to end the scan early

    def sibling(self) -> "Collector":
        """Return a collector for other rows. It shares `worst`, where any write that wins a race is still a bound."""
        scores, ids, unfilled, _, counters = _empty_heaps(*self.scores.shape)
        return Collector(scores, ids, unfilled, self.worst, counters, np.empty_like(self.hits), self.stop)


def new_collector(queries: int, k: int, stop: np.ndarray, hits: np.ndarray = NO_HITS) -> Collector:
    return Collector._make((*_empty_heaps(queries, k), hits, stop))


@kernel
def _empty_heaps(queries: int, k: int) -> tuple[np.ndarray, ...]:
    """One compiled call costs a small search less than five to numpy."""
    unfilled, worst, counters = np.empty(queries, np.int64), np.empty(queries), np.empty(3, np.int64)
    for query in range(queries):
        unfilled[query], worst[query] = k, np.inf
    counters[HITS] = counters[READ] = counters[VERIFIED] = 0
    return np.empty((queries, k)), np.empty((queries, k), np.int64), unfilled, worst, counters


@step
def offer(collector: Collector, query: int, score: float, row: int) -> None:
    if not score <= collector.worst[query]:  # NaN leaves here too
        return
    scores, ids, unfilled = collector.scores[query], collector.ids[query], collector.unfilled[query]
    if len(scores) == 0:
        place = collector.counters[HITS]
        collector.counters[HITS] = place + 1
        if place < len(collector.hits):
            collector.hits[place, 0], collector.hits[place, 1], collector.hits[place, 2] = query, row, score
    elif unfilled or _beats(score, row, scores[0], ids[0]):
        # A heap fills from the back, where a row sinks one level on average.
        place = collector.unfilled[query] = max(unfilled - 1, 0)
        _sink(scores, ids, len(scores), place, score, row)
        if place == 0:
            collector.worst[query] = min(collector.worst[query], scores[0])


@step
def _beats(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score if score != other_score else row < other_row


@step
def _sink(scores: np.ndarray, ids: np.ndarray, size: int, start: int, score: float, row: int) -> None:
    """Put a row at `start`, or below it as far as it beats what is there."""
    place = start
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        child = left + (scores[left] < scores[right])  # no branch to mispredict, but for the rare tie
        if scores[left] == scores[right]:
            child = right if ids[left] < ids[right] else left
        if not _beats(score, row, scores[child], ids[child]):
            break
        scores[place], ids[place] = scores[child], ids[child]
        place = child
    scores[place], ids[place] = score, row


@kernel
def absorb(collector: Collector, sibling: Collector) -> None:
    """Take over what a sibling found."""
    for query in range(len(sibling.scores)):
        for place in range(sibling.unfilled[query], sibling.scores.shape[1]):
            offer(collector, query, sibling.scores[query, place], sibling.ids[query, place])
    stored = min(sibling.counters[HITS], len(sibling.hits))
    for hit in sibling.hits[:stored]:
        offer(collector, np.int64(hit[0]), hit[2], np.int64(hit[1]))
    collector.counters[HITS] += sibling.counters[HITS] - stored
    collector.counters[READ] += sibling.counters[READ]
    collector.counters[VERIFIED] += sibling.counters[VERIFIED]


@kernel
def sort_heaps(all_scores: np.ndarray, all_ids: np.ndarray, unfilled: np.ndarray, sign: float) -> None:
    """Turn each heap into an answer: best first, scores times `sign`, and -1 in unfilled places."""
    for query in range(len(all_scores)):
        scores, ids = all_scores[query], all_ids[query]
        for place in range(unfilled[query]):
            scores[place], ids[place] = np.inf, _NO_ROW
        for last in range(len(scores) - 1, -1, -1):
            score, row = scores[0], ids[0]
            _sink(scores, ids, last, 0, scores[last], ids[last])
            scores[last], ids[last] = sign * score, -1 if row == _NO_ROW else row
