"""Searches the fitted rows against themselves. The engine scores each pair once, and both rows get it from here."""

from collections.abc import Iterator

import numpy as np

from adaptive_index.engine import Engine, Kind
from adaptive_index.neighbors.batching import batches

# Under these, a row's score against itself is 0, none is lower, and a pair has the same bits in either order.
SYMMETRIC_KINDS = (Kind.L2, Kind.L1, Kind.LINF, Kind.LP, Kind.MIXED)


def nearest_with_self(engine: Engine, rows: np.ndarray, k: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return what a search for the rows themselves returns. Each comes behind its copies that have lower ids."""
    scores, ids = engine.search_self(rows, k, threads)
    own_ids = np.arange(len(rows))
    own_places = np.count_nonzero((scores == 0) & (ids < own_ids[:, None]), axis=1)
    for batch in batches(len(rows), k):
        moves_right = np.arange(k - 1) >= own_places[batch, None]
        for values in (scores[batch], ids[batch]):
            values[:, 1:] = np.where(moves_right, values[:, :-1], values[:, 1:])
    listed = np.flatnonzero(own_places < k)
    scores[listed, own_places[listed]], ids[listed, own_places[listed]] = 0, listed
    return scores, ids


def within_radius(
    engine: Engine, rows: np.ndarray, radius: float, threads: int, most: int
) -> Iterator[tuple[slice, tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """Yield batches of at most so many rows, with what a range search finds: places in the batch, ids and scores."""
    lower, higher, scores = engine.pairs(rows, radius, threads)
    by_higher = np.argsort(higher, kind="stable")
    for batch in batches(len(rows), 1, most):
        ends = batch.start, batch.stop
        earlier = by_higher[slice(*higher.searchsorted(ends, sorter=by_higher))]
        later, own_ids = slice(*lower.searchsorted(ends)), np.arange(*ends)
        asking = np.concatenate([higher[earlier], own_ids, lower[later]])
        ids = np.concatenate([lower[earlier], own_ids, higher[later]])
        found_scores = np.concatenate([scores[earlier], np.zeros(len(own_ids)), scores[later]])
        order = np.argsort(asking, kind="stable")  # which leaves each row's ids ascending
        yield batch, (asking[order] - batch.start, ids[order], found_scores[order])
