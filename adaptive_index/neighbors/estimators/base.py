"""What all the estimators share: fitting and pickling.

Each estimator inherits from its namesake in scikit-learn, whose `fit` calls `_fit` and whose other methods call
`kneighbors` or `radius_neighbors`. Replacing those three gives scikit-learn's own code our search.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils.validation import check_is_fitted, validate_data

from adaptive_index.neighbors.estimators.fitted_rows import FittedRows
from adaptive_index.neighbors.measures.recipes import as_table, build_measure, write_recipe


class NeighborsBase(BaseEstimator):
    # What scikit-learn's code reads from a fitted estimator that it is given in place of rows.
    _fit_method = "brute"
    _tree = None
    _magnitudes: np.ndarray | None = None  # see `FittedRows`

    @property
    def _fit_X(self) -> Any:
        check_is_fitted(self)
        return self._rows if self._measure.keeps_values else self._fitted_rows()

    def _fitted_rows(self) -> FittedRows:
        return FittedRows(self._rows, self._recipe, self._magnitudes)

    def _fit(self, X: Any, y: Any = None) -> Self:
        """No attribute changes unless all is well."""
        if isinstance(X, KDTree | BallTree):
            X = np.asarray(X.data)
        elif isinstance(X, BaseEstimator):
            check_is_fitted(X)
            X = X._fit_X
        fitted = self._encoded(X)
        learned = self._learn_targets(fitted, y)
        recipe, measure = fitted.recipe, build_measure(fitted.recipe)
        search = measure.index(fitted.encoded)
        validate_data(self, X, skip_check_array=True)
        self._recipe, self._rows, self._measure, self._search = recipe, search.rows, measure, search
        self._magnitudes = fitted.magnitudes
        self.effective_metric_, self.effective_metric_params_ = recipe["metric"], dict(recipe["params"])
        self.n_samples_fit_ = len(fitted)
        self.__dict__.update(learned)
        return self

    def _encoded(self, X: Any) -> FittedRows:
        if isinstance(X, FittedRows):
            if X.is_encoded_for(self.metric, self.p, self.metric_params):
                return X
            X = X.decoded()
        table = as_table(X, self.metric)
        recipe = write_recipe(
            table, self.metric, self.p, self.metric_params, algorithm=self.algorithm, leaf_size=self.leaf_size
        )
        return FittedRows.of(table, recipe)

    def _learn_targets(self, table: Any, y: Any) -> dict[str, Any]:
        """Check y, and return the attributes that `fit` makes of it."""
        return {}

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        """For the methods of scikit-learn that can still fail after `_fit`."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_measure", "_search")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_recipe" in state:
            self._measure = build_measure(self._recipe)
            self._search = self._measure.index(self._rows)
            self._rows = self._search.rows


def constraints(namesake: Any, *unchecked: str) -> dict[str, Any]:
    """Return scikit-learn's checks of the arguments, less those for which we take more values and check them later."""
    ours = {"metric", "p", *unchecked}
    return {name: allowed for name, allowed in namesake._parameter_constraints.items() if name not in ours}
