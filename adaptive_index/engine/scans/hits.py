"""The result of a range search, and how a collector's hits are put in its order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernels.stages.sorting import group_hits, sort_hits_by_digit

_DIGIT_BITS = 11


class Hits(NamedTuple):
    """The rows within a radius of some queries: query by query, and then by id."""

    counts: np.ndarray
    scores: np.ndarray
    ids: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Hits"]) -> "Hits":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


def sorted_hits(hits: np.ndarray, queries: int, rows: int, sign: float, dtype: type) -> Hits:
    """The array of hits is used up."""
    ends, scores, ids = np.zeros(queries, np.int64), np.empty(len(hits)), np.empty(len(hits), np.int64)
    if not group_hits(hits, sign, ends, scores, ids):
        spare, bits = np.empty_like(hits), min(_DIGIT_BITS, 4 + len(hits).bit_length() // 2)
        for shift in range(0, rows.bit_length(), bits):
            sort_hits_by_digit(hits, shift, np.zeros(2**bits, np.int64), spare)
            hits, spare = spare, hits
        ends[:] = 0
        group_hits(hits, sign, ends, scores, ids)
    ends[1:] -= ends[:-1].copy()
    with np.errstate(over="ignore", under="ignore"):
        return Hits(ends, scores.astype(dtype, copy=False), ids)
