"""The interface of the methods that choose which training rows to keep."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import (
    _safe_indexing,
    check_array,
    check_consistent_length,
    check_scalar,
    column_or_1d,
    indexable,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from adaptive_index.neighbors.measures.recipes import as_table, build_measure, write_recipe
from adaptive_index.neighbors.selection.cases import Cases


class Selector(BaseEstimator, ABC):
    def __init__(
        self,
        *,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the rows to keep, and put their positions into `sample_indices_` in ascending order.

        Args:
            X: The rows, of shape (n, d).
            y: Their n labels, of at least two classes.

        Raises:
            ValueError: There is only one class, a row does not suit the metric, or the metric is "precomputed".
        """
        if self.metric == "precomputed":
            raise ValueError("Instance selection searches the rows themselves, so it cannot take metric='precomputed'.")
        table = as_table(X, self.metric)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        check_consistent_length(table, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("Instance selection needs at least two classes, but y has one class.")
        self._check_size(np.bincount(labels))
        measure = build_measure(write_recipe(table, self.metric, self.p, self.metric_params))
        kept = self._select(Cases(measure.encode(table), labels, len(classes), measure, self.n_jobs))
        validate_data(self, X, skip_check_array=True)
        self.sample_indices_ = kept
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the kept rows of X and of y, in their order and in the kind of container that they came in."""
        kept = self.fit(X, y).sample_indices_
        X, y = indexable(X, y)
        return _safe_indexing(X, kept), _safe_indexing(y, kept)

    def _check_size(self, class_sizes: np.ndarray) -> None:
        """Refuse a table that is too small or too large for the method."""

    @abstractmethod
    def _select(self, cases: Cases) -> np.ndarray: ...


class VotingSelector(Selector):
    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs)
        self.n_neighbors = n_neighbors

    def _check_size(self, class_sizes: np.ndarray) -> None:
        k = check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        if k >= class_sizes.sum():
            raise ValueError(f"n_neighbors = {k} needs more than {k} rows, but X has {class_sizes.sum()}.")


class ShufflingSelector(Selector):
    def __init__(
        self,
        *,
        random_state: Any = None,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs)
        self.random_state = random_state
