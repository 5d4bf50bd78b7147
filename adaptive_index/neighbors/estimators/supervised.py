"""Classification and regression from a query's neighbours."""

import warnings
from typing import Any, Self

import numpy as np
import sklearn.neighbors
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.estimators.base import NeighborsBase, constraints
from adaptive_index.neighbors.estimators.queries import KNearestQueries, RadiusQueries


class Supervised(NeighborsBase):
    def _checked_targets(self, table: Any, y: Any, dtype: str | None) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = check_array(y, accept_sparse="csc", ensure_2d=False, dtype=dtype, copy=True, input_name="y")
        check_consistent_length(table, y)
        return y


class Classifying(Supervised):
    @property
    def _y(self) -> np.ndarray:
        """The class numbers as scikit-learn keeps them. Its own code and other libraries read this."""
        numbers = np.stack(self._labels, axis=1, dtype=np.intp)
        return numbers if self.outputs_2d_ else numbers.ravel()

    def _learn_targets(self, table: Any, y: Any) -> dict[str, Any]:
        y = self._checked_targets(table, y, dtype=None)
        check_classification_targets(y)
        if y.shape[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
                DataConversionWarning,
                stacklevel=2,
            )
        y = y.reshape(y.shape[0], -1)
        classes, labels = [], []
        for output in range(y.shape[1]):
            column = y[:, [output]].toarray().ravel() if issparse(y) else y[:, output]
            values, codes = np.unique(column, return_inverse=True)
            classes.append(values)
            labels.append(codes.astype(np.min_scalar_type(len(values))))  # there may be thousands of outputs
        return {"outputs_2d_": len(classes) > 1, "classes_": classes if classes[1:] else classes[0], "_labels": labels}


class Regressing(Supervised):
    @property
    def _y(self) -> np.ndarray:
        """The targets under scikit-learn's name, which other libraries read."""
        return self._targets

    def _learn_targets(self, table: Any, y: Any) -> dict[str, Any]:
        y = self._checked_targets(table, y, dtype="numeric")
        return {"_targets": y.toarray() if issparse(y) else y}


class Voting(KNearestQueries):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        distance_power: float = 1,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            weights=weights,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            metric=metric,
            metric_params=metric_params,
            n_jobs=n_jobs,
        )
        self.distance_power = distance_power

    def _fit(self, X: Any, y: Any = None) -> Self:
        votes.check_weights(self.weights, self.distance_power)
        return super()._fit(X, y)

    def _voters(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        distances, ids = self.kneighbors(X)
        return ids, votes.weigh(distances, self.weights, self.distance_power)


@documented
class KNeighborsClassifier(Voting, Classifying, sklearn.neighbors.KNeighborsClassifier):
    """Classification by a vote of the nearest rows. A tied vote goes to the lowest class.

    `fit(X, y)` takes rows of shape (n, d), and labels of shape (n,) or (n, n_outputs). Both may be sparse.

    Args:
        n_neighbors: The number of rows that vote.
        weights: What a neighbour at distance d counts: 1 ("uniform"), 1 / d ** distance_power ("distance"), exp(-d)
            ("exponential"), or what a callable returns for the array of distances.
        distance_power: The exponent for weights="distance", above 0.
        {metric arguments}
        {tree arguments}

    Attributes:
        classes_: The sorted labels; for several outputs, a list of such arrays.
    """

    _parameter_constraints = constraints(sklearn.neighbors.KNeighborsClassifier, "weights")

    def predict(self, X: Any) -> np.ndarray:
        """Return the winning class for each row of X. With X=None, each fitted row is judged by the others."""
        ids, weights = self._voters(X)
        found = [classes[votes.winners(labels[ids], len(classes), weights)] for classes, labels in self._outputs()]
        return np.stack(found, axis=1) if self.outputs_2d_ else found[0]

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, in the order of `classes_`; for several outputs, a list of those."""
        ids, weights = self._voters(X)
        totals = [votes.tally(labels[ids], len(classes), weights) for classes, labels in self._outputs()]
        shares = [total / total.sum(axis=1, keepdims=True) for total in totals]
        return shares if self.outputs_2d_ else shares[0]

    def _voters(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        ids, weights = super()._voters(X)
        if weights is not None and not (voted := weights.any(axis=1)).all():
            raise ValueError(f"All neighbors of row {voted.argmin()} of X get zero weights, so no class can win.")
        return ids, weights

    def _outputs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(zip(self.classes_ if self.outputs_2d_ else [self.classes_], self._labels, strict=True))


@documented
class KNeighborsRegressor(Voting, Regressing, sklearn.neighbors.KNeighborsRegressor):
    """Regression by the weighted mean of the nearest rows' targets.

    `fit(X, y)` takes rows of shape (n, d), and targets of shape (n,) or (n, n_outputs). Both may be sparse.

    Args:
        n_neighbors: The number of rows in the mean.
        weights: As for `KNeighborsClassifier`: "uniform", "distance", "exponential" or a callable.
        distance_power: The exponent for weights="distance", above 0.
        {metric arguments}
        {tree arguments}
    """

    _parameter_constraints = constraints(sklearn.neighbors.KNeighborsRegressor, "weights")

    def predict(self, X: Any) -> np.ndarray:
        """Return the estimate for each row of X. With X=None, each fitted row is estimated from the others."""
        ids, weights = self._voters(X)
        if weights is None:
            return self._targets[ids].mean(axis=1)
        return np.einsum("qk,qk...->q...", weights / weights.sum(axis=1, keepdims=True), self._targets[ids])


@documented
class RadiusNeighborsClassifier(RadiusQueries, Classifying, sklearn.neighbors.RadiusNeighborsClassifier):
    """Classification by a vote of the rows within a radius. A tied vote goes to the lowest class.

    Args:
        radius: The greatest distance of a row that votes.
        weights: "uniform", "distance" for 1 / d, or a callable that gets an array of arrays of distances.
        outlier_label: The prediction for a query with no row in its radius: a label, one label for each output, or
            "most_frequent". With None, such a query is a `ValueError`.
        {metric arguments}
        {tree arguments}

    Attributes:
        classes_: The sorted labels; for several outputs, a list of such arrays.
        outlier_label_: The label of outliers for each output, or None.
    """

    _parameter_constraints = constraints(sklearn.neighbors.RadiusNeighborsClassifier)
    _fit_method = "engine"  # with "brute", scikit-learn's `predict_proba` would search by itself

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows of X, of shape (n, d), and their labels y, of shape (n,) or (n, n_outputs)."""
        with self._unchanged_on_error():
            return super().fit(X, y)


@documented
class RadiusNeighborsRegressor(RadiusQueries, Regressing, sklearn.neighbors.RadiusNeighborsRegressor):
    """Regression by the weighted mean of the targets within a radius. With no row there, it warns and gives NaN.

    `fit(X, y)` takes rows of shape (n, d), and targets of shape (n,) or (n, n_outputs). Both may be sparse.

    Args:
        radius: The greatest distance of a row in the mean.
        weights: "uniform", "distance" for 1 / d, or a callable that gets an array of arrays of distances.
        {metric arguments}
        {tree arguments}
    """

    _parameter_constraints = constraints(sklearn.neighbors.RadiusNeighborsRegressor)

    @property
    def _y(self) -> np.ndarray:
        # scikit-learn casts its NaN to the targets' type, which makes a huge negative number of it for integers.
        return self._targets if self._targets.dtype.kind == "f" else self._targets.astype(np.float64)
