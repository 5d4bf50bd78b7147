"""The results of searches: the nearest rows, which are made before the work, and the hits of a range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .kernels.scans.delivering import Answer
from .kernels.stages.sorting import group_hits, rows_ascend, sort_hits_by_digit

_NO_FLOATS, _NO_DOUBLES = np.empty((0, 0), np.float32), np.empty((0, 0))
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_DIGIT_BITS = 11
Found = tuple[np.ndarray, np.ndarray]  # scores and ids
NO_ANSWER = Answer(_NO_FLOATS, _NO_DOUBLES, np.empty((0, 0), np.int64))


def new_answer(queries: int, k: int, rounded: bool) -> Answer:
    shape = queries, k
    if rounded:
        return Answer(np.empty(shape, _FLOAT32), _NO_DOUBLES, np.empty(shape, _INT64))
    return Answer(_NO_FLOATS, np.empty(shape), np.empty(shape, _INT64))


def part_of(answer: Answer, part: slice) -> Answer:
    return Answer(answer.rounded[part], answer.scores[part], answer.ids[part])


class Hits(NamedTuple):
    """The rows within a radius of some queries: query by query, and then by id."""

    counts: np.ndarray
    scores: np.ndarray
    ids: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Hits"]) -> "Hits":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def of_queries(self, order: np.ndarray) -> "Hits":
        places = runs((np.cumsum(self.counts) - self.counts)[order], self.counts[order])
        return Hits(self.counts[order], self.scores[places], self.ids[places])


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return so many consecutive numbers from each start."""
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    places += np.arange(len(places))
    return places


def sorted_hits(hits: np.ndarray, queries: int, rows: int, sign: float, rounded: bool) -> Hits:
    """The array of hits is used up."""
    if not rows_ascend(hits, np.zeros(queries, np.int64)):
        _sort_by_row(hits, rows)
    ends, ids = np.zeros(queries, np.int64), np.empty(len(hits), np.int64)
    floats, doubles = np.empty(len(hits) * rounded, _FLOAT32), np.empty(len(hits) * (not rounded))
    group_hits(hits, sign, ends, floats, doubles, ids)
    ends[1:] -= ends[:-1].copy()
    return Hits(ends, floats if rounded else doubles, ids)


def _sort_by_row(hits: np.ndarray, rows: int) -> None:
    source, target, bits = hits, np.empty_like(hits), min(_DIGIT_BITS, 4 + len(hits).bit_length() // 2)
    for shift in range(0, rows.bit_length(), bits):
        sort_hits_by_digit(source, shift, np.zeros(2**bits, np.int64), target)
        source, target = target, source
    if source is not hits:
        hits.view(np.int64)[:] = source.view(np.int64)
