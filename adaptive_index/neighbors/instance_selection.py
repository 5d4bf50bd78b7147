"""Methods that choose which training rows to keep. Pickles name this module, so the classes must stay in it."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import (
    _safe_indexing,
    check_array,
    check_consistent_length,
    check_random_state,
    check_scalar,
    column_or_1d,
    indexable,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.cases import Cases
from adaptive_index.neighbors.condensing import Condenser
from adaptive_index.neighbors.dropping import drop_harmless
from adaptive_index.neighbors.measures import as_table, build_measure, write_recipe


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
        """Choose the rows to keep, and put their positions into `sample_indices_` in ascending order."""
        if self.metric == "precomputed":
            raise ValueError("Instance selection searches the rows themselves, so it cannot take metric='precomputed'.")
        table = as_table(X, self.metric)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        check_consistent_length(table, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("Instance selection needs at least two classes, but y has one class.")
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

    def _edit(self, cases: Cases, mode: str = "plain") -> np.ndarray:
        """Return the rows that their neighbours do not outvote."""
        k = check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        if k >= len(cases):
            raise ValueError(f"n_neighbors = {k} needs more than {k} rows, but X has {len(cases)}.")
        asking, kept = np.arange(len(cases)), np.ones(len(cases), bool)
        neighbours = np.empty((len(cases), k), np.intp)
        while len(asking) and kept.sum() > k:
            neighbours[asking] = cases.nearest_others(asking, np.flatnonzero(kept), int(k))
            labels = cases.labels[neighbours[asking]]
            for size in range(1 if mode == "all-k" else k, k + 1):
                kept[asking] &= votes.winners(labels[:, :size], cases.n_classes) == cases.labels[asking]
            if mode != "repeated":
                break
            # A verdict can change only where a neighbour has gone.
            asking = np.flatnonzero(kept & ~kept[neighbours].all(axis=1))
        return np.flatnonzero(kept)


class CNN(Selector):
    """Condensed nearest neighbour: sweeps the rows in a random order, keeping each that 1-NN on the kept ones gets
    wrong, until a sweep adds none."""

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

    def _select(self, cases: Cases) -> np.ndarray:
        order = check_random_state(self.random_state).permutation(len(cases))
        condenser = Condenser(cases, order, lambda rows, _, nearest: cases.labels[rows] != cases.labels[nearest])
        while condenser.sweep():
            pass
        return np.flatnonzero(condenser.kept)


class CRR(Selector):
    """Conservative redundancy reduction: from the smallest coverage up, keeps each row that no kept row covers."""

    def _select(self, cases: Cases) -> np.ndarray:
        enemy_scores = cases.enemy_scores(np.arange(len(cases)))
        coverage, _ = cases.competence(enemy_scores)
        order = np.argsort(coverage, kind="stable")
        condenser = Condenser(cases, order, lambda rows, scores, _: scores >= enemy_scores[rows])
        condenser.sweep()
        return np.flatnonzero(condenser.kept)


class ENN(VotingSelector):
    """Edited nearest neighbour: drops the rows that their `n_neighbors` nearest others outvote.

    mode="repeated" goes on until none is outvoted, and mode="all-k" holds a vote for every size up to `n_neighbors`.
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        mode: str = "plain",
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_neighbors, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs)
        self.mode = mode

    def _select(self, cases: Cases) -> np.ndarray:
        if self.mode not in ("plain", "repeated", "all-k"):
            raise ValueError(f"mode must be 'plain', 'repeated' or 'all-k', not {self.mode!r}.")
        return self._edit(cases, self.mode)


class ICF(VotingSelector):
    """Iterative case filtering: after ENN, drops the rows that are covered by more rows than they cover, until none
    is."""

    def _select(self, cases: Cases) -> np.ndarray:
        kept = self._edit(cases)
        # In a single class every row covers every other, so none would go.
        while len(np.unique(cases.labels[kept])) > 1:
            survivors = cases.subset(kept)
            coverage, reachability = survivors.competence(survivors.enemy_scores(np.arange(len(kept))))
            if (reachability <= coverage).all():
                break
            kept = kept[reachability <= coverage]
        return kept


class DROP3(VotingSelector):
    """After ENN, visits the rows from the farthest from an enemy to the nearest, and drops each unless the training
    rows that have it among their `n_neighbors` are then classified worse."""

    def _select(self, cases: Cases) -> np.ndarray:
        edited = self._edit(cases)
        enemy_scores = cases.enemy_scores(edited)
        order = edited[np.argsort(-enemy_scores[edited], kind="stable")]
        return drop_harmless(cases, order, enemy_scores, int(self.n_neighbors))
