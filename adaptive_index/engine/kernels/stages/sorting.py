"""Sorting: puts verified rows in the order of the answer."""

from typing import Annotated

import numpy as np

from ..arguments import Doubles, Floats, Longs
from ..language import LANES, inlined, kernel, subroutine, views
from ..selecting import count_up_to, pad

HIT = np.dtype([("key", np.int64), ("score", np.float64)])  # the key is the query times 2^ROW_BITS, plus the row
ROW_BITS = 48
HitArray = Annotated[np.ndarray, HIT, 1]
_MOST_BUCKETS = 4096
_FEWEST_FOR_GAPS = 24  # fewer are sorted by insertion alone


@inlined
def _insert_each(scores: np.ndarray, rows: np.ndarray, start: int, stop: int, gap: int) -> None:
    for i in range(start + gap, stop):
        score, row, place = scores[i], rows[i], i
        while place >= start + gap:
            other = scores[place - gap]
            if other < score or (other == score and rows[place - gap] < row):
                break
            scores[place], rows[place] = other, rows[place - gap]
            place -= gap
        scores[place], rows[place] = score, row


@subroutine
def shell_sort(scores: np.ndarray, rows: np.ndarray, start: int, stop: int) -> None:
    """Sort by score and then by row."""
    gap = stop - start if stop - start >= _FEWEST_FOR_GAPS else 2
    while gap > 1:
        gap = gap * 5 // 11 | 1
        _insert_each(scores, rows, start, stop, gap)


def room_to_sort(count: int) -> int:
    return 2 * (count + LANES)


@subroutine
def sort_answer(scores: np.ndarray, rows: np.ndarray, count: int) -> int:
    """Sort the first `count` by score and then by row, and return where they then start."""
    if count < _FEWEST_FOR_GAPS:  # each goes straight to its rank, unless some tie
        pad(scores, count)
        start, ranks = count + LANES, 0
        for i in range(count):
            rank = count_up_to(scores, count, scores[i]) - 1
            scores[start + rank], rows[start + rank], ranks = scores[i], rows[i], ranks + rank
        if 2 * ranks == count * (count - 1):
            return start
        shell_sort(scores, rows, 0, count)
        return 0
    least, greatest = np.inf, -np.inf
    for i in range(count):
        least, greatest = min(least, scores[i]), max(greatest, scores[i])
    buckets = min(2 * count, _MOST_BUCKETS)
    scale = (buckets - 1) / (greatest - least)
    if not 0 < scale < np.inf:
        shell_sort(scores, rows, 0, count)
        return 0
    ends = views.on_stack(_MOST_BUCKETS, np.int64)
    for bucket in range(buckets):
        ends[bucket] = 0
    for i in range(count):
        ends[int((scores[i] - least) * scale)] += 1
    counts_to_starts(ends[:buckets], count)
    for i in range(count):
        bucket = int((scores[i] - least) * scale)
        scores[ends[bucket]], rows[ends[bucket]] = scores[i], rows[i]
        ends[bucket] += 1
    start = count
    for bucket in range(buckets):
        if ends[bucket] - start >= _FEWEST_FOR_GAPS:
            shell_sort(scores, rows, start, ends[bucket])
        start = ends[bucket]
    _insert_each(scores, rows, count, 2 * count, 1)
    return count


@inlined
def counts_to_starts(counts: np.ndarray, start: int) -> None:
    for i in range(len(counts)):
        counts[i], start = start, start + counts[i]


@subroutine
def sort_into_windows(rows: np.ndarray, count: int, shift: int, starts: np.ndarray, spare: np.ndarray) -> None:
    """Sort the first `count` rows by `row >> shift`, which is below `len(starts)`."""
    for window in range(len(starts)):
        starts[window] = 0
    for i in range(count):
        spare[i] = rows[i]
        starts[rows[i] >> shift] += 1
    counts_to_starts(starts, 0)
    for i in range(count):
        rows[starts[spare[i] >> shift]] = spare[i]
        starts[spare[i] >> shift] += 1


@kernel
def rows_ascend(hits: HitArray, last_keys: Longs) -> bool:
    """Return whether the hits of each query come in the order of their rows. `last_keys` holds a zero for each."""
    for i in range(len(hits)):
        if hits[i].key < last_keys[hits[i].key >> ROW_BITS]:
            return False
        last_keys[hits[i].key >> ROW_BITS] = hits[i].key
    return True


@kernel
def group_hits(hits: HitArray, sign: float, ends: Longs, rounded: Floats, scores: Doubles, ids: Longs) -> None:
    """Write the hits query by query, and where each query's end. One of `rounded` and `scores` is empty."""
    for i in range(len(hits)):
        ends[hits[i].key >> ROW_BITS] += 1
    counts_to_starts(ends, 0)
    for i in range(len(hits)):
        query = hits[i].key >> ROW_BITS
        place, ends[query] = ends[query], ends[query] + 1
        ids[place] = hits[i].key - (query << ROW_BITS)
        if len(rounded):
            rounded[place] = sign * hits[i].score
        else:
            scores[place] = sign * hits[i].score


@kernel
def sort_hits_by_digit(hits: HitArray, shift: int, starts: Longs, target: HitArray) -> None:
    """One stable pass of a radix sort by row. `starts` holds zeros, as many as a digit has values."""
    mask = len(starts) - 1
    for i in range(len(hits)):
        starts[hits[i].key >> shift & mask] += 1
    counts_to_starts(starts, 0)
    for i in range(len(hits)):
        digit = hits[i].key >> shift & mask
        target[starts[digit]] = hits[i]
        starts[digit] += 1
