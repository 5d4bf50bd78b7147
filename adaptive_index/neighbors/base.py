"""What the four estimators share: fitting, pickling and the k-nearest queries."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from adaptive_index.neighbors.measures import as_table, build_measure, write_recipe
from adaptive_index.neighbors.search import Rows, without_self


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    def __init__(
        self,
        n_neighbors: int,
        algorithm: str,
        leaf_size: int,
        metric: Any,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Return the distances and ids of each query's nearest rows, by distance and then by lowest id.

        With X=None the queries are the fitted rows, and none is its own neighbour.
        """
        queries = self._queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        check_scalar(k, "n_neighbors", Integral, min_val=1)
        k = int(k)
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}, n_samples = {queries.shape[0]}"
            )
        scores, ids = self._search.nearest(queries, k + (X is None), self.n_jobs)
        if X is None:
            others = without_self(ids, np.arange(len(ids)))
            scores, ids = scores[others].reshape(-1, k), ids[others].reshape(-1, k)
        return (self._measure.distances(scores), ids) if return_distance else ids

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """Return `kneighbors` as a CSR matrix of ones (mode="connectivity") or distances (mode="distance")."""
        check_graph_mode(mode)
        distances, ids = self.kneighbors(X, n_neighbors)
        return self._graph(distances.ravel(), ids.ravel(), np.arange(0, ids.size + 1, ids.shape[1]), mode)

    def _fit_rows(self, X: Any, table: Any) -> None:
        """Take X, already checked as `table`. No attribute changes unless all is well."""
        self._check_arguments()
        recipe = write_recipe(
            table, self.metric, self.p, self.metric_params, algorithm=self.algorithm, leaf_size=self.leaf_size
        )
        measure = build_measure(recipe)
        rows = measure.encode(table)
        shared = rows is table or (isinstance(table, np.ndarray) and np.may_share_memory(rows, table))
        if shared and self.metric != "precomputed":
            # The engine's layout would go stale if the caller wrote to the array.
            rows = rows.copy()
        search = measure.index(rows)
        validate_data(self, X, skip_check_array=True)
        self._recipe, self._rows, self._measure, self._search = recipe, rows, measure, search
        self.effective_metric_, self.effective_metric_params_ = recipe["metric"], dict(recipe["params"])
        self.n_samples_fit_ = rows.shape[0]

    def _check_arguments(self) -> None:
        if self.n_neighbors is not None:
            check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        check_scalar(self.leaf_size, "leaf_size", Integral, min_val=1)
        if self.n_jobs is not None:
            check_scalar(self.n_jobs, "n_jobs", Integral)
        if self.algorithm not in ("auto", "ball_tree", "kd_tree", "brute"):
            raise ValueError(f"algorithm must be 'auto', 'ball_tree', 'kd_tree' or 'brute', not {self.algorithm!r}.")

    def _queries(self, X: Any) -> Rows:
        check_is_fitted(self)
        if X is None:
            return self._rows
        table = as_table(X, self.effective_metric_)
        validate_data(self, X, skip_check_array=True, reset=False)
        return self._measure.encode(table)

    def _graph(self, distances: np.ndarray, ids: np.ndarray, limits: np.ndarray, mode: str) -> Any:
        container = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        values = distances if mode == "distance" else np.ones(len(ids))
        return container((values, ids, limits), shape=(len(limits) - 1, self.n_samples_fit_))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_measure", "_search")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_recipe" in state:
            self._measure = build_measure(self._recipe)
            self._search = self._measure.index(self._rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def check_graph_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
