"""Exact search over rows that come in parts, be they the chunks of a file or the shards of a cluster."""

from typing import NamedTuple

import numpy as np

from adaptive_index.datafiles.contents import SavedLayout, blaming, stamp
from adaptive_index.datafiles.flat_index import mapped_index
from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat import read_index, scans
from adaptive_index.hooks import ordering_source


class Nearest(NamedTuple):
    """The engine's answer, with ids that count across all parts. Scores stay float64: rounding would invent ties."""

    scores: np.ndarray
    ids: np.ndarray


class Part(NamedTuple):
    """Some of the rows, with an engine of their own."""

    rows: np.ndarray
    engine: Engine
    owner: object = None  # of the rows' memory, where the array does not keep it alive

    @classmethod
    def of(cls, rows: np.ndarray, kind: Kind) -> "Part":
        return cls(rows, Engine(rows.shape[1], Metric(kind), ordering_source("adaptive")))

    @classmethod
    def saved(cls, layout: SavedLayout, mapped: bool) -> "Part":
        """Return all the rows of an index file, prepared as they were when it was written.

        Opening the file has verified its checksum, so it must not have changed since.
        """
        with blaming(str(layout.path)):
            store = (mapped_index(layout.path) if mapped else read_index(layout.path))._store
            if stamp(layout.path) != layout.stamp:
                raise ValueError("the file has changed since it was opened")
        return cls(store.rows(), store.engine(), store)

    def search(self, queries: np.ndarray, k: int, first_id: int, threads: int) -> Nearest:
        scores, ids = self.engine.search(self.rows, queries, min(k, max(1, len(self.rows))), threads)
        return Nearest(scores, np.where(ids < 0, -1, ids + first_id))


def nothing_yet(queries: int, k: int, kind: Kind) -> Nearest:
    """Return an answer that is all padding, which is the worst infinity and id -1, as in the engine."""
    return Nearest(np.full((queries, k), -np.inf if kind == Kind.INNER_PRODUCT else np.inf), np.full((queries, k), -1))


def merge(best: Nearest, more: Nearest, kind: Kind) -> Nearest:
    """Keep as many as `best` holds: by score, then lowest id, and padding last, even behind an infinite score."""
    scores, ids = np.hstack([best.scores, more.scores]), np.hstack([best.ids, more.ids])
    order = np.lexsort((ids, -scores if kind == Kind.INNER_PRODUCT else scores, ids < 0))[:, : best.ids.shape[1]]
    return Nearest(np.take_along_axis(scores, order, axis=1), np.take_along_axis(ids, order, axis=1))


def rounded(best: Nearest) -> tuple[np.ndarray, np.ndarray]:
    """Return faiss's `(D, I)`."""
    with np.errstate(over="ignore", under="ignore"):
        distances = with_subnormals(best.scores.astype, np.float32)
    return np.copysign(scans.PADDING, distances, out=distances, where=best.ids < 0), best.ids
