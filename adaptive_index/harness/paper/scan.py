"""The paper's method, as a function and as a backend."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import faiss
import numpy as np

from adaptive_index.engine import Explanation
from adaptive_index.engine.ordering import FittedOrdering
from adaptive_index.flat.scans import PADDING
from adaptive_index.harness.paper.loop import fill_heaps
from adaptive_index.hooks import ordering_source

SAMPLE_SIZE = 100
SEED = 42


class Found(NamedTuple):
    distances: np.ndarray
    ids: np.ndarray
    counts: np.ndarray  # squared differences taken, per query


def draw(rows: np.ndarray, count: int, stream: np.random.RandomState | None = None) -> np.ndarray:
    """Pick rows without replacement, by default from a fresh stream with the paper's seed."""
    return rows[(stream or np.random.RandomState(SEED)).choice(len(rows), min(count, len(rows)), replace=False)]


def reading_orders(ordering: FittedOrdering, queries: np.ndarray) -> np.ndarray:
    """Return each query's columns from the highest score down."""
    return np.argsort(
        -np.broadcast_to(ordering.scores(queries.view()), queries.shape).astype(np.float32), axis=1, kind="stable"
    )


def scan(rows: np.ndarray, queries: np.ndarray, orders: np.ndarray, k: int, abandon: bool = True) -> Found:
    """Return the k nearest rows by float32 squared distance, nearest and then lowest id first, padded as in faiss.

    Without `abandon` it is the paper's baseline, which reads every row to the end.
    """
    if not (k >= 1 and rows.shape[1:] == queries.shape[1:] and orders.shape == queries.shape):
        raise ValueError(f"cannot find {k} neighbours of queries of shape {queries.shape} in shape {rows.shape}")
    distances = np.full((len(queries), k), np.inf, np.float32)
    ids = np.full((len(queries), k), -1, np.int64)
    counts = np.zeros(len(queries), np.int64)
    rows, queries = np.require(rows, np.float32, ["C", "A"]), np.asarray(queries, np.float32)
    ordered_queries = np.ascontiguousarray(np.take_along_axis(queries, orders, axis=1))
    fill_heaps(rows, ordered_queries, orders.astype(np.uint32, order="C"), abandon, distances, ids, counts)
    ranks = np.lexsort((ids, distances))
    distances[ids < 0] = PADDING
    return Found(np.take_along_axis(distances, ranks, axis=1), np.take_along_axis(ids, ranks, axis=1), counts)


class PaperScan:
    """The paper's method as a backend. It leaves out the min-max scaling, which would change the neighbours."""

    def __init__(self, d: int, metric: int = faiss.METRIC_L2) -> None:
        if metric != faiss.METRIC_L2:
            raise ValueError("paper-scan serves only the L2 metric")
        self._rows = np.empty((0, d), np.float32)
        self._ordering: FittedOrdering | None = None

    def train(self, x: np.ndarray) -> None:
        """Do nothing: the statistics come from the stored rows."""

    def add(self, x: np.ndarray) -> None:
        if len(x):
            self._rows = np.concatenate([self._rows, x], dtype=np.float32)
            self._ordering = FittedOrdering(ordering_source("adaptive"), draw(self._rows, SAMPLE_SIZE))

    def search(self, x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._find(x, k)[:2]

    def explain(self, x: np.ndarray, k: int) -> Explanation:
        read = self._find(x, k).counts.sum() / max(len(x) * self._rows.size, 1)
        return Explanation("pruned", "The paper's loop always abandons rows early.", float(read), rows_verified=0)

    def _find(self, x: np.ndarray, k: int) -> Found:
        def find(queries: np.ndarray) -> Found:
            orders = reading_orders(self._ordering, queries) if self._ordering else np.zeros(queries.shape, np.intp)
            return scan(self._rows, queries, orders, k)

        queries = np.asarray(x, np.float32)
        if queries.shape[1:] != self._rows.shape[1:]:
            raise ValueError(f"expected queries with {self._rows.shape[1]} columns, got shape {queries.shape}")
        threads = min(faiss.omp_get_max_threads(), len(queries))
        if threads <= 1:
            return find(queries)
        with ThreadPoolExecutor(threads) as pool:
            parts = list(pool.map(find, np.array_split(queries, threads)))
        return Found(*map(np.concatenate, zip(*parts, strict=True)))
