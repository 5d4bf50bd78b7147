"""What becomes of scored rows: the best k of each query, or all those within a radius. The scans serve both."""

from typing import NamedTuple

import numpy as np

from .compiling import kernel, step

EMPTY = np.iinfo(np.int64).max  # the id of an unfilled place: it loses every tie, even at an infinite score
HITS, READ, VERIFIED = range(3)  # the counters


class Collector(NamedTuple):
    """One thread's findings for a chunk of queries. With k = 0 it gathers hits in place of heaps."""

    scores: np.ndarray  # (queries, k): per query a heap, with the worst (score, id) first
    ids: np.ndarray
    worst: np.ndarray  # per query: no row with a higher score can be in the answer
    hits: np.ndarray  # (capacity, 3) float64: query, id, score; counted on past the capacity
    counters: np.ndarray
    stop: np.ndarray  # one flag, raised from another thread to end the scan early

    def sibling(self) -> "Collector":
        """Return a collector for other rows. It shares `worst`, where any write that wins a race is still a bound."""
        scores, ids, _, counters = empty_heaps(*self.scores.shape)
        return Collector(scores, ids, self.worst, np.empty_like(self.hits), counters, self.stop)


@kernel
def empty_heaps(queries: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return fresh scores, ids, worst and counters. One compiled call costs less than four to numpy."""
    scores, ids = np.empty((queries, k)), np.empty((queries, k), np.int64)
    worst, counters = np.empty(queries), np.empty(3, np.int64)
    for query in range(queries):
        worst[query] = np.inf
        for place in range(k):
            scores[query, place], ids[query, place] = np.inf, EMPTY
    counters[HITS] = counters[READ] = counters[VERIFIED] = 0
    return scores, ids, worst, counters


@step
def offer(collector: Collector, query: int, score: float, row: int) -> None:
    if not score <= collector.worst[query]:  # NaN leaves here too
        return
    scores, ids = collector.scores[query], collector.ids[query]
    if len(scores) == 0:
        place = collector.counters[HITS]
        collector.counters[HITS] = place + 1
        if place < len(collector.hits):
            collector.hits[place, 0], collector.hits[place, 1], collector.hits[place, 2] = query, row, score
    elif _beats(score, row, scores[0], ids[0]):
        _replace_worst(scores, ids, len(scores), score, row)
        collector.worst[query] = min(collector.worst[query], scores[0])


@step
def _beats(score: float, row: int, other_score: float, other_row: int) -> bool:
    return (score < other_score) | ((score == other_score) & (row < other_row))


@step
def _replace_worst(scores: np.ndarray, ids: np.ndarray, size: int, score: float, row: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        right = min(child + 1, size - 1)
        child += _beats(scores[child], ids[child], scores[right], ids[right])
        if not _beats(score, row, scores[child], ids[child]):
            break
        scores[place], ids[place] = scores[child], ids[child]
        place = child
    scores[place], ids[place] = score, row


@kernel
def absorb(collector: Collector, sibling: Collector) -> None:
    """Take over what a sibling found."""
    for query in range(len(sibling.scores)):
        for place in range(sibling.scores.shape[1]):
            offer(collector, query, sibling.scores[query, place], sibling.ids[query, place])
    stored = min(sibling.counters[HITS], len(sibling.hits))
    for hit in sibling.hits[:stored]:
        offer(collector, np.int64(hit[0]), hit[2], np.int64(hit[1]))
    collector.counters[HITS] += sibling.counters[HITS] - stored
    collector.counters[READ] += sibling.counters[READ]
    collector.counters[VERIFIED] += sibling.counters[VERIFIED]


@kernel
def sort_heaps(all_scores: np.ndarray, all_ids: np.ndarray, sign: float) -> None:
    """Turn each heap into an answer: best first, scores times `sign`, and -1 in unfilled places."""
    for query in range(len(all_scores)):
        scores, ids = all_scores[query], all_ids[query]
        for last in range(len(scores) - 1, -1, -1):
            score, row = scores[0], ids[0]
            _replace_worst(scores, ids, last, scores[last], ids[last])
            scores[last], ids[last] = sign * score, -1 if row == EMPTY else row
