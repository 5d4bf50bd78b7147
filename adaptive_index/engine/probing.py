"""Turns queries into what the pruned scan takes: points in the basis, and an order of reading for each."""

from typing import NamedTuple

import numpy as np

from . import simd
from .basis import project
from .compiling import kernel
from .preparing import Prepared
from .selecting import count_up_to
from .simd import LANES

PLACE_STRIDE = 2**12  # above four times the most bands, so that a party's places can be added up
_ALL_ALLOWED = np.empty(0, np.bool_)


class Probes(NamedTuple):
    points: np.ndarray  # in the basis, their columns in the order of the bands
    lengths: np.ndarray  # see `project`
    orders: np.ndarray  # (queries, bands): the order of reading
    places: np.ndarray  # per band: its place in that order * PLACE_STRIDE + the band
    allowed: np.ndarray  # a flag per row, or empty if all are allowed


def probes_for(prepared: Prepared, queries: np.ndarray, allowed: np.ndarray | None) -> Probes:
    points, lengths = project(prepared.basis, queries)
    scores = prepared.ordering.scores(points[:, : prepared.basis.width])
    points, orders, places = _arrange(prepared.layout.columns, points, scores)
    return Probes(points, lengths, orders, places, _ALL_ALLOWED if allowed is None else allowed)


@kernel
def _arrange(columns: np.ndarray, points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points, orders and places of `Probes`. A query reads its bands by falling mean score.

    An order is a permutation whatever the scores hold.
    """
    bands = points.shape[1] // LANES
    arranged, orders = np.empty_like(points), np.empty((len(points), bands), np.int32)
    places = np.empty_like(orders)
    keys, taken = np.empty(bands + LANES, np.float32), np.empty(bands, np.int64)
    simd.store(keys, bands, simd.repeat(np.float32(np.inf)))
    for query in range(len(points)):
        for band in range(bands):
            simd.store(arranged[query], band * LANES, simd.repeat(np.float32(0)))
            members = columns[band * LANES : (band + 1) * LANES]
            summed = 0.0
            for i in range(len(members)):
                arranged[query, band * LANES + i] = points[query, members[i]]
                summed += scores[query, members[i]]
            keys[band], taken[band] = -summed / len(members) if summed > -1e38 else 1e38, 0
        for band in range(bands - 1, -1, -1):
            last = count_up_to(keys, bands, keys[band]) - 1
            place = last - taken[last]
            orders[query, place], places[query, band] = band, place * PLACE_STRIDE + band
            taken[last] += 1
    return arranged, orders, places
