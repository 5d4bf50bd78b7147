"""Three ways to search a fixed set of rows, behind one interface. All speak in scores, of which no root is taken."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import faiss
import numpy as np
import sklearn.neighbors
from joblib import effective_n_jobs
from scipy.sparse import issparse
from sklearn.utils import gen_batches

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.hooks import ordering_source

Rows = Any  # a 2-D array or a CSR matrix; the second has no len()
PairwiseScores = Callable[[np.ndarray, np.ndarray], np.ndarray]

CELLS_AT_ONCE = 1 << 21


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
    def nearest(self, queries: Rows, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and ids of the k best rows, best first. There are at least k rows."""

    def within(self, queries: Rows, bound: float, n_jobs: int | None) -> Pairs:
        """Return the pairs whose score is at most the bound, query by query."""


class EngineSearch:
    def __init__(self, metric: Metric, rows: np.ndarray) -> None:
        self._rows, self._may_be_infinite = np.asarray(rows), metric.kind == Kind.KL
        self._engine = Engine(rows.shape[1], metric, ordering_source("adaptive"))

    def nearest(self, queries: np.ndarray, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        scores, ids = self._engine.search(self._rows, np.asarray(queries), k, _threads(n_jobs))
        overflowed = ids[:, -1] < 0 if self._may_be_infinite else np.isinf(scores[:, -1])
        if overflowed.any():
            raise ValueError(f"Distances from query {overflowed.argmax()} overflow float64. Scale the data down.")
        return scores, ids

    def within(self, queries: np.ndarray, bound: float, n_jobs: int | None) -> Pairs:
        # The engine's test is strict, so it needs the next number up, and can never admit an infinite score.
        if bound == np.inf:
            scores, ids = self.nearest(queries, len(self._rows), n_jobs)
            np.put_along_axis(scores, ids, scores.copy(), axis=1)
            return _pairs_within(scores, bound)
        limits, scores, ids = self._engine.range_search(
            self._rows, np.asarray(queries), float(np.nextafter(bound, np.inf)), _threads(n_jobs)
        )
        return Pairs(np.repeat(np.arange(len(queries)), np.diff(limits)), ids, scores)


class ScikitLearnSearch:
    def __init__(self, options: dict[str, Any], rows: Rows) -> None:
        self._model = sklearn.neighbors.NearestNeighbors(**options).fit(rows)

    def nearest(self, queries: Rows, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        self._model.n_jobs = n_jobs
        return self._model.kneighbors(queries, k)

    def within(self, queries: Rows, bound: float, n_jobs: int | None) -> Pairs:
        self._model.n_jobs = n_jobs
        scores, ids = self._model.radius_neighbors(queries, bound)
        counts = [len(found) for found in ids]
        return Pairs(np.repeat(np.arange(len(ids)), counts), np.concatenate(ids), np.concatenate(scores))


class PairwiseSearch:
    """Scores every pair with a function, a few queries at a time."""

    def __init__(self, score: PairwiseScores, rows: np.ndarray) -> None:
        self._score, self._rows = score, rows

    def nearest(self, queries: np.ndarray, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        scores, ids = zip(*(_smallest(matrix, k) for _, matrix in self._matrices(queries)), strict=True)
        return np.concatenate(scores), np.concatenate(ids)

    def within(self, queries: np.ndarray, bound: float, n_jobs: int | None) -> Pairs:
        return Pairs.join([_pairs_within(matrix, bound, start) for start, matrix in self._matrices(queries)])

    def _matrices(self, queries: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        for batch in batches(len(queries), len(self._rows)):
            yield batch.start, self._score(queries[batch], self._rows)


class PrecomputedSearch:
    """The queries are their own scores. A sparse one is a graph of candidates, which scikit-learn reads."""

    def __init__(self, rows: Rows) -> None:
        self._dense = PairwiseSearch(lambda queries, _: queries, np.empty((rows.shape[0], 0)))
        self._sparse = ScikitLearnSearch({"metric": "precomputed"}, rows)

    def nearest(self, queries: Rows, k: int, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        return (self._sparse if issparse(queries) else self._dense).nearest(queries, k, n_jobs)

    def within(self, queries: Rows, bound: float, n_jobs: int | None) -> Pairs:
        return (self._sparse if issparse(queries) else self._dense).within(queries, bound, n_jobs)


def batches(count: int, width: int, most: int = CELLS_AT_ONCE) -> Iterator[slice]:
    """Cut `count` items into slices small enough that `width` numbers for each item take little memory."""
    return gen_batches(count, max(1, min(most, CELLS_AT_ONCE // width)))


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
    # scikit-learn's brute force takes every OpenMP thread by default, and so must its replacement.
    return faiss.omp_get_max_threads() if n_jobs is None else effective_n_jobs(n_jobs)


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
