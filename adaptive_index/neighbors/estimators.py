"""The twins of scikit-learn's estimators. Pickles name this module, so the classes must stay in it."""

import warnings
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.base import NeighborsBase, check_graph_mode
from adaptive_index.neighbors.measures import as_table
from adaptive_index.neighbors.search import Pairs, within_each

# Far more than the rounding of a power and its root, so that no row on the boundary is missed.
RADIUS_MARGIN = 1 + 1e-9


class NearestNeighbors(NeighborsBase):
    """Exact k-nearest and radius queries, with the arguments of `sklearn.neighbors.NearestNeighbors`.

    `metric` also takes "spearman", "mixed", "chi2", "kl", "jeffrey", "dtw" and "emd". `algorithm` and `leaf_size`
    matter only for input that goes to scikit-learn: sparse rows, a callable, or a metric that only it has.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs)
        self.radius = radius

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows of X. y is ignored."""
        if self.radius is not None:
            _checked_radius(self.radius, 1)
        self._fit_rows(X, as_table(X, self.metric))
        return self

    def radius_neighbors(
        self, X: Any = None, radius: ArrayLike | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Return, for each query, arrays of the distances and ids of the rows no farther than the radius.

        The radius is one number, or one for each query. Rows come by id, or by distance with `sort_results`.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        distances, ids, limits = self._within(X, radius, sort_results)
        return (_split(distances, limits), _split(ids, limits)) if return_distance else _split(ids, limits)

    def radius_neighbors_graph(
        self, X: Any = None, radius: ArrayLike | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of ones (mode="connectivity") or distances (mode="distance")."""
        check_graph_mode(mode)
        return self._graph(*self._within(X, radius, sort_results), mode)

    def _within(self, X: Any, radius: Any, sort_results: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        queries, measure = self._queries(X), self._measure
        radii = _checked_radius(self.radius if radius is None else radius, queries.shape[0])
        bounds = np.nextafter(measure.scores(radii * RADIUS_MARGIN), np.inf)
        if (bounds == bounds[0]).all():
            found = self._search.within(queries, float(bounds[0]), self.n_jobs)
        else:
            found = Pairs.join(list(within_each(self._search, self.n_samples_fit_, queries, bounds, self.n_jobs)))
            found = found.take(np.argsort(found.queries, kind="stable"))
        # Either test alone loses rows on the boundary: sqrt(3) ** 2 < 3, and (5 ** 5) ** (1 / 5) > 5.
        inside = measure.distances(found.scores) <= radii[found.queries]
        inside |= found.scores <= measure.scores(radii)[found.queries]
        if X is None:
            inside &= found.ids != found.queries
        found = found.take(inside)
        if sort_results:
            found = found.take(np.lexsort((found.ids, found.scores, found.queries)))
        return measure.distances(found.scores), found.ids, np.searchsorted(found.queries, np.arange(len(radii) + 1))


class Voting(NeighborsBase):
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
        super().__init__(n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs)
        self.weights = weights
        self.distance_power = distance_power

    def _check_data(self, X: Any, y: Any, dtype: str | None) -> tuple[Any, np.ndarray]:
        votes.check_weights(self.weights, self.distance_power)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = as_table(X, self.metric)
        y = check_array(y, ensure_2d=False, dtype=dtype, copy=True, input_name="y")
        check_consistent_length(table, y)
        return table, y

    def _voters(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        distances, ids = self.kneighbors(X)
        return ids, votes.weigh(distances, self.weights, self.distance_power)


class KNeighborsClassifier(ClassifierMixin, Voting):
    """Classification by a vote of the nearest rows, with the arguments of `sklearn.neighbors.KNeighborsClassifier`.

    A neighbour at distance d counts 1 (weights="uniform"), 1 / d ** distance_power ("distance") or exp(-d)
    ("exponential"). A tied vote goes to the lowest class. `metric` is as for `NearestNeighbors`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows of X and their labels y, which may have one column for each of several outputs."""
        table, y = self._check_data(X, y, dtype=None)
        check_classification_targets(y)
        if y.shape[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
                DataConversionWarning,
                stacklevel=2,
            )
        outputs = [np.unique(column, return_inverse=True) for column in y.reshape(len(y), -1).T]
        self._fit_rows(X, table)
        self.outputs_2d_ = len(outputs) > 1
        self.classes_: Any = [classes for classes, _ in outputs] if self.outputs_2d_ else outputs[0][0]
        self._labels = [labels for _, labels in outputs]
        return self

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, Voting):
    """The weighted mean of the nearest rows' targets, with the arguments of `sklearn.neighbors.KNeighborsRegressor`.

    `weights` and `distance_power` are as for `KNeighborsClassifier`, and `metric` as for `NearestNeighbors`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows of X and their targets y, which may have one column for each of several outputs."""
        table, y = self._check_data(X, y, dtype="numeric")
        self._fit_rows(X, table)
        self._targets = y
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the estimate for each row of X. With X=None, each fitted row is estimated from the others."""
        ids, weights = self._voters(X)
        if weights is None:
            return self._targets[ids].mean(axis=1)
        return np.einsum("qk,qk...->q...", weights / weights.sum(axis=1, keepdims=True), self._targets[ids])


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into a sparse graph of neighbours, with the arguments of `sklearn.neighbors.KNeighborsTransformer`.

    `metric` is as for `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs)
        self.mode = mode

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows of X. y is ignored."""
        check_graph_mode(self.mode)
        self._fit_rows(X, as_table(X, self.metric))
        return self

    def transform(self, X: Any) -> Any:
        """Return the graph from X to the fitted rows. A graph of distances has one more entry, for the row itself."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    @property
    def _n_features_out(self) -> int:
        """What ClassNamePrefixFeaturesOutMixin asks of its subclasses."""
        return self.n_samples_fit_


def _checked_radius(radius: Any, n_queries: int) -> np.ndarray:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (n_queries,)) or not (radii >= 0).all():
        raise ValueError(f"radius must be a number of at least 0, or one such for each query, not {radius!r}.")
    return np.full(n_queries, radii, np.float64)


def _split(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.fromiter((values[start:stop] for start, stop in pairwise(limits.tolist())), object, len(limits) - 1)
