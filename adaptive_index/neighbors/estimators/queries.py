"""The k-nearest and radius queries, and their graphs."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from adaptive_index.neighbors.batching import batches, numbered_from
from adaptive_index.neighbors.estimators.base import NeighborsBase
from adaptive_index.neighbors.estimators.fitted_rows import FittedRows
from adaptive_index.neighbors.measures.encodings import rows_of
from adaptive_index.neighbors.measures.recipes import as_table
from adaptive_index.neighbors.measures.search import EngineSearch, Pairs, Rows, self_joining, within_each, without_self

# Far more than the rounding of a power and its root, so that no row on the boundary is missed.
RADIUS_MARGIN = 1 + 1e-9
# A radius query's temporary arrays are several times the size of its answer, so it is answered in parts.
RADIUS_QUERIES_AT_ONCE = 1024
COMPARED_AT_ONCE = 1024


class Queries(NamedTuple):
    """A checked table of queries, which is encoded only a batch at a time."""

    table: Any
    encode: Callable[[Any], Rows]
    needs_no_copy: bool

    @property
    def size(self) -> int:
        return self.table.shape[0]

    def answer(self, search: Callable[[Rows, slice], Any], most: int | None = None) -> list[np.ndarray]:
        """Call `search` on each encoded batch with its place in the table, and join the arrays that it returns."""
        if self.needs_no_copy and (most is None or issparse(self.table)):
            # The engine should see at once whether preparing pays, and scikit-learn makes its own batches.
            return list(search(self.encode(self.table), slice(0, self.size)))
        parts = []
        for batch in batches(self.size, self.table.shape[1], most or self.size):
            with numbered_from(batch.start):
                parts.append(search(self.encode(rows_of(self.table, batch)), batch))
        return _joined(parts)

    def are(self, rows: np.ndarray) -> bool:
        """Whether they are these encoded rows. Other queries are told apart by their first few."""
        if self.table is rows or self.size != len(rows):
            return self.table is rows
        for batch in batches(self.size, self.table.shape[1], COMPARED_AT_ONCE):
            with numbered_from(batch.start):
                if not np.array_equal(self.encode(rows_of(self.table, batch)), rows[batch]):
                    return False
        return True


class QueryBase(NeighborsBase):
    def _queries(self, X: Any) -> Queries:
        check_is_fitted(self)
        if X is None or (X.encoded if isinstance(X, FittedRows) else X) is self._rows:
            return Queries(self._rows, lambda rows: rows, True)
        table = as_table(X, self.effective_metric_)
        validate_data(self, X, skip_check_array=True, reset=False)
        return Queries(table, self._measure.encode, self._measure.needs_no_copy(table))

    def _self_join_for(self, queries: Queries) -> EngineSearch | None:
        """A graph's queries are the fitted rows, even where they are passed again, as `fit_transform` does."""
        search = self_joining(self._search)
        return search if search and queries.are(self._rows) else None

    def _graph(self, distances: np.ndarray, ids: np.ndarray, limits: np.ndarray, mode: str) -> Any:
        container = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        values = distances if mode == "distance" else np.ones(len(ids))
        return container((values, ids, limits), shape=(len(limits) - 1, self.n_samples_fit_))


class KNearestQueries(QueryBase):
    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest rows, ordered by distance and then by lowest row number.

        Args:
            X: The queries, of shape (n_queries, d). None means the fitted rows, of which none is its own neighbour.
            n_neighbors: How many rows to find, by default the estimator's `n_neighbors`.
            return_distance: Whether to return the distances too.

        Returns:
            The distances and the row numbers, each of shape (n_queries, n_neighbors), or the row numbers alone.

        Raises:
            ValueError: There are too few fitted rows, or a query does not suit the metric.
        """
        queries = self._queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        check_scalar(k, "n_neighbors", Integral, min_val=1)
        k = int(k)
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}, n_samples = {queries.size}"
            )
        scores, ids = self._nearest(queries, k, with_self=X is not None)
        return (self._measure.distances(scores), ids) if return_distance else ids

    def _nearest(self, queries: Queries, k: int, with_self: bool) -> tuple[np.ndarray, np.ndarray]:
        if search := self._self_join_for(queries):
            return search.nearest_to_own_rows(k, with_self, self.n_jobs)
        scores, ids = queries.answer(lambda rows, _: self._search.nearest(rows, k + (not with_self), self.n_jobs))
        if with_self:
            return scores, ids
        others = without_self(ids, np.arange(len(ids)))
        return scores[others].reshape(-1, k), ids[others].reshape(-1, k)

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """Return the answer of `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit_).

        Its entries are ones with mode="connectivity", and distances with mode="distance".
        """
        _check_mode(mode)
        distances, ids = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), ids.ravel(), np.arange(0, ids.size + 1, ids.shape[1]), mode)


class RadiusQueries(QueryBase):
    def radius_neighbors(
        self, X: Any = None, radius: ArrayLike | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find for each query the rows that are no farther than the radius.

        Args:
            X: The queries, of shape (n_queries, d). None means the fitted rows, of which none is its own neighbour.
            radius: One number, or one for each query. The default is the estimator's `radius`.
            return_distance: Whether to return the distances too.
            sort_results: Whether rows are ordered by distance, and not by row number. It needs `return_distance`.

        Returns:
            The distances and the row numbers, or the row numbers alone. Each is an array of n_queries arrays.

        Raises:
            ValueError: The radius is negative, or a query does not suit the metric.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        distances, ids, limits = self._within(X, radius, sort_results)
        return (_split(distances, limits), _split(ids, limits)) if return_distance else _split(ids, limits)

    def radius_neighbors_graph(
        self, X: Any = None, radius: ArrayLike | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """Return the answer of `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit_).

        Its entries are ones with mode="connectivity", and distances with mode="distance".
        """
        _check_mode(mode)
        return self._graph(*self._within(X, radius, sort_results), mode)

    def _fit(self, X: Any, y: Any = None) -> Any:
        if self.radius is not None:
            _checked_radius(self.radius, 1)
        return super()._fit(X, y)

    def _within(self, X: Any, radius: Any, sort_results: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        queries = self._queries(X)
        radii = _checked_radius(self.radius if radius is None else radius, queries.size)
        bounds = np.nextafter(self._measure.scores(radii * RADIUS_MARGIN), np.inf)

        def answer(batch: slice, candidates: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            found = self._inside(candidates, radii[batch])
            if X is None:
                found = found.take(found.ids != batch.start + found.queries)
            if sort_results:
                found = found.take(np.lexsort((found.ids, found.scores, found.queries)))
            counts = np.bincount(found.queries, minlength=batch.stop - batch.start)
            return self._measure.distances(found.scores), found.ids, counts

        has_one_finite_bound = bounds[0] < np.inf and (bounds == bounds[0]).all()
        if has_one_finite_bound and (search := self._self_join_for(queries)):
            parts = search.within_own_rows(float(bounds[0]), RADIUS_QUERIES_AT_ONCE, self.n_jobs)
            distances, ids, counts = _joined(answer(*part) for part in parts)
        else:
            distances, ids, counts = queries.answer(
                lambda rows, batch: answer(batch, self._candidates(rows, bounds[batch])), RADIUS_QUERIES_AT_ONCE
            )
        return distances, ids, np.append(0, counts.cumsum())

    def _candidates(self, queries: Rows, bounds: np.ndarray) -> Pairs:
        if (bounds == bounds[0]).all():
            return self._search.within(queries, float(bounds[0]), self.n_jobs)
        found = Pairs.join(list(within_each(self._search, self.n_samples_fit_, queries, bounds, self.n_jobs)))
        return found.take(np.argsort(found.queries, kind="stable"))

    def _inside(self, found: Pairs, radii: np.ndarray) -> Pairs:
        measure = self._measure
        # Either test alone loses rows on the boundary: sqrt(3) ** 2 < 3, and (5 ** 5) ** (1 / 5) > 5.
        inside = measure.distances(found.scores) <= radii[found.queries]
        inside |= found.scores <= measure.scores(radii)[found.queries]
        return found.take(inside)


def _joined(parts: Iterable[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")


def _checked_radius(radius: Any, n_queries: int) -> np.ndarray:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (n_queries,)) or not (radii >= 0).all():
        raise ValueError(f"radius must be a number of at least 0, or one such for each query, not {radius!r}.")
    return np.full(n_queries, radii, np.float64)


def _split(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.fromiter((values[start:stop] for start, stop in pairwise(limits.tolist())), object, len(limits) - 1)
