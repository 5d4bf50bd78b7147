"""The built-in orderings, offered through the same hook as any plugin's."""

from collections.abc import Callable, Mapping

import numpy as np

from adaptive_index.engine.ordering import Ordering
from adaptive_index.hooks import hookimpl


class Adaptive:
    """A column's expected share of the squared distance from the query to a row: variance + (query - mean)^2."""

    def fit(self, sample: np.ndarray) -> None:
        self.mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.variance = sample.var(axis=0, dtype=np.float64).astype(np.float32)

    def scores(self, queries: np.ndarray) -> np.ndarray:
        # In place, since a search for one query pays for every temporary array.
        scores = queries - self.mean
        scores *= scores
        scores += self.variance
        return scores


class Variance:
    """One order for all queries: the column that varies most comes first."""

    def fit(self, sample: np.ndarray) -> None:
        self.variance = sample.var(axis=0, dtype=np.float64).astype(np.float32)

    def scores(self, queries: np.ndarray) -> np.ndarray:
        return self.variance


class Natural:
    """The columns as they stand, first to last."""

    def fit(self, sample: np.ndarray) -> None:
        self.countdown = np.arange(sample.shape[1], 0, -1, dtype=np.float32)

    def scores(self, queries: np.ndarray) -> np.ndarray:
        return self.countdown


class Random:
    """A new order for each query: what abandoning early gives with no knowledge of the data."""

    def fit(self, sample: np.ndarray) -> None:
        self.generator = np.random.default_rng(0)

    def scores(self, queries: np.ndarray) -> np.ndarray:
        return self.generator.random(queries.shape, dtype=np.float32)


@hookimpl
def adaptive_index_orderings() -> Mapping[str, Callable[[], Ordering]]:
    return {"adaptive": Adaptive, "variance": Variance, "natural": Natural, "random": Random}
