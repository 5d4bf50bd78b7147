"""Sparse graphs of neighbours, as transformers for a pipeline and as functions."""

from typing import Any, Literal

import sklearn.neighbors
from sklearn.base import BaseEstimator

from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.estimators.base import constraints
from adaptive_index.neighbors.estimators.queries import KNearestQueries, RadiusQueries
from adaptive_index.neighbors.estimators.unsupervised import NearestNeighbors


@documented
class KNeighborsTransformer(KNearestQueries, sklearn.neighbors.KNeighborsTransformer):
    """Turns rows into a sparse graph of their nearest fitted rows.

    `transform(X)` returns a CSR matrix of shape (len(X), n_samples_fit_), each row of which is ordered by distance.

    Args:
        mode: "distance" stores distances, and "connectivity" stores ones.
        n_neighbors: The number of entries in a row of the graph. A graph of distances has one more, since each
            fitted row finds itself.
        {metric arguments}
        {tree arguments}
    """

    _parameter_constraints = constraints(sklearn.neighbors.KNeighborsTransformer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "n_samples_fit_" in state:
            self._n_features_out = self.n_samples_fit_  # pickles from release 0.1.0 lack it


@documented
class RadiusNeighborsTransformer(RadiusQueries, sklearn.neighbors.RadiusNeighborsTransformer):
    """Turns rows into a sparse graph of the fitted rows within a radius, such as DBSCAN needs.

    `transform(X)` returns a CSR matrix of shape (len(X), n_samples_fit_), each row of which is ordered by distance.

    Args:
        mode: "distance" stores distances, and "connectivity" stores ones.
        radius: The greatest distance of a neighbour.
        {metric arguments}
        {tree arguments}
    """

    _parameter_constraints = constraints(sklearn.neighbors.RadiusNeighborsTransformer)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | Literal["auto"] = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that links each row of X to its nearest rows of X.

    Args:
        X: The rows, of shape (n, d), or an estimator that was fitted on them with the same metric.
        n_neighbors: The number of entries in each row of the graph.
        mode: "connectivity" stores ones, and "distance" stores distances.
        metric: As for `NearestNeighbors`.
        p: As for `NearestNeighbors`.
        metric_params: As for `NearestNeighbors`.
        include_self: Whether a row may be its own neighbour. "auto" allows that with mode="connectivity".
        n_jobs: As for `NearestNeighbors`.

    Returns:
        A CSR matrix of shape (n, n).

    Raises:
        ValueError: X has too few rows, a row does not suit the metric, or the estimator has another metric.
    """
    with_self = _includes_self(include_self, mode)
    model = _fitted(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return model.kneighbors_graph(model._fit_X if with_self else None, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | Literal["auto"] = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that links each row of X to the rows of X that are no farther than `radius`.

    The other arguments are those of `kneighbors_graph`.

    Returns:
        A CSR matrix of shape (n, n).

    Raises:
        ValueError: The radius is negative, a row does not suit the metric, or the estimator has another metric.
    """
    with_self = _includes_self(include_self, mode)
    model = _fitted(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return model.radius_neighbors_graph(model._fit_X if with_self else None, radius, mode)


def _includes_self(include_self: Any, mode: str) -> bool:
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    return mode == "connectivity" if include_self == "auto" else bool(include_self)


def _fitted(X: Any, n_jobs: int | None, **measure: Any) -> Any:
    if not isinstance(X, BaseEstimator):
        return NearestNeighbors(n_jobs=n_jobs, **measure).fit(X)
    for name, value in measure.items():
        if value != getattr(X, name):
            raise ValueError(f"Got {value} for {name}, while the estimator has {getattr(X, name)}.")
    return X
