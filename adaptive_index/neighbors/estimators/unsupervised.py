"""The estimators that take no targets: plain searches, and outlier detection."""

from typing import Any, Self

import numpy as np
import sklearn.neighbors
from sklearn.utils.metaestimators import available_if

from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.estimators.base import constraints
from adaptive_index.neighbors.estimators.queries import KNearestQueries, RadiusQueries


@documented
class NearestNeighbors(KNearestQueries, RadiusQueries, sklearn.neighbors.NearestNeighbors):
    """Exact k-nearest and radius queries on the rows that `fit(X)` stores, of shape (n, d).

    Args:
        n_neighbors: The default number of rows that `kneighbors` finds.
        radius: The default radius of `radius_neighbors`.
        {metric arguments}
        {tree arguments}

    Attributes:
        n_samples_fit_: The number of fitted rows.
        effective_metric_: The metric in use, such as "euclidean" for "minkowski" with p=2.
        effective_metric_params_: Its parameters.
    """

    _parameter_constraints = constraints(sklearn.neighbors.NearestNeighbors, "radius")


@documented
class LocalOutlierFactor(KNearestQueries, sklearn.neighbors.LocalOutlierFactor):
    """Finds outliers by comparing the density of rows around each row with the density around its neighbours.

    `fit_predict(X)` returns -1 for each outlier among the rows of X, and 1 for each other row.

    Args:
        n_neighbors: The number of neighbours that define a density. At most n - 1 are used.
        contamination: The share of the fitted rows that are outliers, up to 0.5, or "auto" for factors above 1.5.
        novelty: If true, `predict`, `decision_function` and `score_samples` judge new rows, and there is no
            `fit_predict`.
        {metric arguments}
        {tree arguments}

    Attributes:
        negative_outlier_factor_: A score for each fitted row, near -1 for an ordinary row and lower for an outlier.
        offset_: The score below which a row is an outlier.
        n_neighbors_: The number of neighbours in use.
    """

    _parameter_constraints = constraints(sklearn.neighbors.LocalOutlierFactor)

    @property
    def _fit_X(self) -> Any:
        rows = super()._fit_X
        # scikit-learn would round the distances to float32 for rows that are stored so, as small integers are here.
        return self._fitted_rows() if rows.dtype == np.float32 else rows

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store and score the rows of X, of shape (n, d) with n at least 2. y is ignored."""
        with self._unchanged_on_error():
            return super().fit(X, y)

    @available_if(sklearn.neighbors.LocalOutlierFactor._check_novelty_score_samples)
    def score_samples(self, X: Any) -> np.ndarray:
        """Return the negated outlier factor of each new row of X. It needs novelty=True."""
        # scikit-learn's version makes X an array of numbers first, which loses column names and refuses categories.
        distances, ids = self.kneighbors(X, getattr(self, "n_neighbors_", None))
        return -self._lrd[ids].mean(axis=1) / self._local_reachability_density(distances, ids)
