"""The ways to search a fixed set of rows, behind one interface. All speak in scores, of which no root is taken."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import faiss
import numpy as np
import sklearn.neighbors
from joblib import cpu_count, effective_n_jobs
from scipy.sparse import eye_array, issparse

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.hooks import ordering_source
from adaptive_index.neighbors.batching import RowError, batches
from adaptive_index.neighbors.measures import self_join

Rows = Any  # a 2-D array or a CSR matrix; the second has no len()
PairwiseScores = Callable[[np.ndarray, np.ndarray], np.ndarray]

PROCESSORS = Path("/sys/devices/system/cpu")
RIGHT_ANGLE = 2.0  # the squared distance between rows of unit length whose cosine is 0


class Pairs(NamedTuple):
    """Matches of queries with rows, one entry a match."""

    queries: np.ndarray
    ids: np.ndarray
    scores: np.ndarray

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(self.queries[chosen], self.ids[chosen], self.scores[chosen])

    @staticmethod
    def join(parts: "list[Pairs]") -> "Pairs":
        return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


class Search(Protocol):
    rows: Rows

    def nearest(self, queries: Rows, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and ids of the k best rows, best first. There are at least k rows."""

    def within(self, queries: Rows, bound: float, n_jobs: int | None) -> Pairs:
        """Return the pairs whose score is at most the bound, query by query."""


class EngineSearch:
    """Searches the rows that `allowed` marks, by default all."""

    def __init__(self, metric: Metric, rows: np.ndarray, allowed: np.ndarray | None = None) -> None:
        self.rows, self._allowed, self._may_be_infinite = np.asarray(rows), allowed, metric.kind == Kind.KL
        self._engine = Engine(rows.shape[1], metric, ordering_source("adaptive"))
        self.can_join_itself = allowed is None and metric.kind in self_join.SYMMETRIC_KINDS

    def nearest(self, queries: np.ndarray, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        scores, ids = self._engine.search(self.rows, np.asarray(queries), k, _threads(n_jobs), self._allowed)
        return self._checked(scores, ids)

    def nearest_to_own_rows(self, k: int, with_self: bool, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return `nearest` for the rows themselves, or their k nearest others. It needs `can_join_itself`."""
        if with_self:
            return self._checked(*self_join.nearest_with_self(self._engine, self.rows, k, _threads(n_jobs)))
        return self._checked(*self._engine.search_self(self.rows, k, _threads(n_jobs)))

    def within_own_rows(self, bound: float, most: int, n_jobs: int | None) -> Iterator[tuple[slice, Pairs]]:
        """Yield `within` for at most so many of the rows at a time. It needs `can_join_itself`, and a finite bound."""
        radius = float(np.nextafter(bound, np.inf))
        for batch, found in self_join.within_radius(self._engine, self.rows, radius, _threads(n_jobs), most):
            yield batch, Pairs(*found)

    def _checked(self, scores: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        overflowed = ids[:, -1] < 0 if self._may_be_infinite else np.isinf(scores[:, -1])
        if overflowed.any():
            raise RowError("Distances from query", int(overflowed.argmax()), "overflow float64. Scale the data down.")
        return scores, ids

    def within(self, queries: np.ndarray, bound: float, n_jobs: int | None) -> Pairs:
        # The engine's test is strict, so it needs the next number up, and can never admit an infinite score.
        if bound == np.inf:
            scores, ids = self.nearest(queries, len(self.rows), n_jobs)
            np.put_along_axis(scores, ids, scores.copy(), axis=1)
            return _pairs_within(scores, bound)
        limits, scores, ids = self._engine.range_search(
            self.rows, np.asarray(queries), float(np.nextafter(bound, np.inf)), _threads(n_jobs), self._allowed
        )
        return Pairs(np.repeat(np.arange(len(queries)), np.diff(limits)), ids, scores)


class DirectionSearch:
    """Searches rows of unit length. A zero row or query is at a right angle to everything, as in scikit-learn."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, nonzero = rows, np.asarray(rows.any(axis=1))
        self._zero_ids = np.flatnonzero(~nonzero)
        self.nonzero_rows = EngineSearch(Metric(Kind.L2), rows, nonzero if len(self._zero_ids) else None)

    def nearest(self, queries: np.ndarray, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        asking = queries.any(axis=1)
        if asking.all() and not len(self._zero_ids):
            return self.nonzero_rows.nearest(queries, k, n_jobs)
        scores, ids = np.full((len(queries), k), RIGHT_ANGLE), np.tile(np.arange(k), (len(queries), 1))
        zero_ids = np.tile(self._zero_ids[:k], (asking.sum(), 1))
        candidates = [(np.full(zero_ids.shape, RIGHT_ANGLE), zero_ids)]
        if asking.any():
            if found := min(k, len(self.rows) - len(self._zero_ids)):
                candidates.append(self.nonzero_rows.nearest(queries[asking], found, n_jobs))
            all_scores, all_ids = map(np.hstack, zip(*candidates, strict=True))
            best = np.lexsort((all_ids, all_scores))[:, :k]
            scores[asking], ids[asking] = np.take_along_axis(all_scores, best, 1), np.take_along_axis(all_ids, best, 1)
        return scores, ids

    def within(self, queries: np.ndarray, bound: float, n_jobs: int | None) -> Pairs:
        nonzero = queries.any(axis=1)
        asking, zero_queries = np.flatnonzero(nonzero), np.flatnonzero(~nonzero)
        finite_bound = min(bound, 4 * RIGHT_ANGLE)  # no score comes near that
        found = self.nonzero_rows.within(queries[asking], finite_bound, n_jobs)
        found = found._replace(queries=asking[found.queries])
        if bound < RIGHT_ANGLE or not (len(zero_queries) or len(self._zero_ids)):
            return found
        found = Pairs.join(
            [found, _right_angles(asking, self._zero_ids), _right_angles(zero_queries, np.arange(len(self.rows)))]
        )
        return found.take(np.lexsort((found.ids, found.queries)))


class ScikitLearnSearch:
    def __init__(self, options: dict[str, Any], rows: Rows) -> None:
        self._model = sklearn.neighbors.NearestNeighbors(**options).fit(rows)
        # scikit-learn copies sparse rows, and one copy is enough.
        self.rows = self._model._fit_X if issparse(rows) else rows

    def nearest(self, queries: Rows, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        self._model.n_jobs = n_jobs
        return self._model.kneighbors(queries, k)

    def within(self, queries: Rows, bound: float, n_jobs: int | None) -> Pairs:
        self._model.n_jobs = n_jobs
        scores, ids = self._model.radius_neighbors(queries, bound)
        counts = [len(found) for found in ids]
        return Pairs(np.repeat(np.arange(len(ids)), counts), np.concatenate(ids), np.concatenate(scores))


class MatrixSearch:
    """Reads the answer off the matrix of all scores, which `score` gives for a few queries at a time."""

    def __init__(self, score: Callable[[np.ndarray], np.ndarray], rows: Rows) -> None:
        self._score, self.rows = score, rows

    def nearest(self, queries: np.ndarray, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        scores, ids = zip(*(_smallest(matrix, k) for _, matrix in self._matrices(queries)), strict=True)
        return np.concatenate(scores), np.concatenate(ids)

    def within(self, queries: np.ndarray, bound: float, n_jobs: int | None) -> Pairs:
        return Pairs.join([_pairs_within(matrix, bound, start) for start, matrix in self._matrices(queries)])

    def _matrices(self, queries: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        for batch in batches(len(queries), max(self.rows.shape)):
            yield batch.start, self._score(queries[batch])


def pairwise_search(score: PairwiseScores, rows: np.ndarray) -> Search:
    """Score every pair with a function, which is given the rows in parts since it may copy them."""
    parts = [rows[batch] for batch in batches(*rows.shape)]
    return MatrixSearch(lambda queries: np.hstack([score(queries, part) for part in parts]), rows)


class PrecomputedSearch:
    """The queries are their own scores. A sparse one is a graph of candidates, which scikit-learn reads."""

    def __init__(self, rows: Rows) -> None:
        # Of a dense matrix scikit-learn needs only the shape, and would copy one that is not in C order.
        graph = rows if issparse(rows) else eye_array(*rows.shape, format="csr")
        self._sparse = ScikitLearnSearch({"metric": "precomputed"}, graph)
        self.rows = self._sparse.rows if issparse(rows) else rows
        self._dense = MatrixSearch(lambda queries: queries.astype(float_type(queries), copy=False), self.rows)

    def nearest(self, queries: Rows, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        return (self._sparse if issparse(queries) else self._dense).nearest(queries, k, n_jobs)

    def within(self, queries: Rows, bound: float, n_jobs: int | None) -> Pairs:
        return (self._sparse if issparse(queries) else self._dense).within(queries, bound, n_jobs)


def self_joining(search: Search) -> EngineSearch | None:
    """Return the search that can answer for these rows as their own queries by scoring each pair once, if any."""
    engine_search = search.nonzero_rows if isinstance(search, DirectionSearch) else search
    return engine_search if isinstance(engine_search, EngineSearch) and engine_search.can_join_itself else None


def float_type(table: Rows) -> type:
    """Return float32 where the table's type fits into it exactly, and otherwise float64."""
    return np.float32 if np.can_cast(table.dtype, np.float32) else np.float64


def within_each(search: Search, size: int, queries: Rows, bounds: np.ndarray, n_jobs: int | None) -> Iterator[Pairs]:
    """Yield, in parts, the pairs within each query's own bound, among `size` rows.

    A search takes one bound, so queries with similar bounds go together under the largest.
    """
    order = np.argsort(bounds)
    for batch in batches(len(order), size, most=256):
        group = order[batch]
        found = search.within(queries[group], float(bounds[group[-1]]), n_jobs)
        found = found._replace(queries=group[found.queries])
        yield found.take(found.scores <= bounds[found.queries])


def without_self(ids: np.ndarray, own_ids: np.ndarray) -> np.ndarray:
    """Mark all but one entry of each list: leave out the query's own id or, where that is absent, the last."""
    others = ids != own_ids[:, None]
    others[others.all(axis=1), -1] = False
    return others


def _threads(n_jobs: int | None) -> int:
    if n_jobs is not None:
        return effective_n_jobs(n_jobs)
    # The rule of scikit-learn's brute force. OpenMP alone knows nothing of a container's CPU quota.
    limit = faiss.omp_get_max_threads()
    return limit if os.getenv("OMP_NUM_THREADS") else min(limit, _usable_cores())


@cache
def _usable_cores() -> int:
    # On Linux, joblib would start a process to count the physical cores.
    cores = {file.read_text() for file in PROCESSORS.glob("cpu*/topology/thread_siblings_list")}
    return min(len(cores), cpu_count()) if cores else cpu_count(only_physical_cores=True)


def _right_angles(queries: np.ndarray, ids: np.ndarray) -> Pairs:
    return Pairs(
        np.repeat(queries, len(ids)), np.tile(ids, len(queries)), np.full(len(queries) * len(ids), RIGHT_ANGLE)
    )


def _pairs_within(matrix: np.ndarray, bound: float, first_query: int = 0) -> Pairs:
    queries, ids = np.nonzero(matrix <= np.float64(bound))
    return Pairs(queries + first_query, ids, matrix[queries, ids])


def _smallest(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    last = np.partition(matrix, k - 1, axis=1)[:, k - 1, None]
    better, tied = matrix < last, matrix == last
    chosen = better | (tied & (tied.cumsum(axis=1) <= k - better.sum(axis=1, keepdims=True)))
    scores, ids = matrix[chosen].reshape(-1, k), np.nonzero(chosen)[1].reshape(-1, k)
    order = np.argsort(scores, axis=1, kind="stable")
    return np.take_along_axis(scores, order, axis=1), np.take_along_axis(ids, order, axis=1)
