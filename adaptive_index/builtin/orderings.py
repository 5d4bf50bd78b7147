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


class Covariance(Adaptive):
    """`Adaptive`, with each column's variance cut by what the columns read before it have already explained."""

    def fit(self, sample: np.ndarray) -> None:
        from scipy.linalg.lapack import dpstrf  # slow to import, and no other ordering needs it

        super().fit(sample)
        centred = (sample - self.mean).astype(np.float64)
        covariance = centred.T @ centred / len(sample)
        # A row that is still alive is near the query in the columns read so far, not equal to it, so each counts as
        # read with noise. That also keeps the matrix positive definite for constant columns and tiny samples.
        noise = covariance.diagonal().mean() or 1.0
        # Pivoted Cholesky takes the column with the most unexplained variance next; its diagonal holds the roots.
        factor, pivots, _, _ = dpstrf(covariance + noise * np.eye(len(covariance)))
        self.variance[pivots - 1] = factor.diagonal() ** 2 - noise


class StableSample(Adaptive):
    """`Adaptive`, with statistics from only as many rows as it takes: the sample doubles until the order settles."""

    FIRST_SIZE = 32
    SETTLED = 0.02  # how far a doubling may move the average column, as a share of the width

    def fit(self, sample: np.ndarray) -> None:
        probes = sample[-self.FIRST_SIZE :]

        def ranks_from(size: int) -> np.ndarray:
            Adaptive.fit(self, sample[:size])
            self.rows_used = min(size, len(sample))
            return self.scores(probes).argsort(kind="stable").argsort()

        ranks = ranks_from(self.FIRST_SIZE)
        while self.rows_used < len(sample):
            before, ranks = ranks, ranks_from(2 * self.rows_used)
            if np.abs(ranks - before).mean() <= self.SETTLED * sample.shape[1]:
                break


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
    return {
        "adaptive": Adaptive,
        "covariance": Covariance,
        "stable-sample": StableSample,
        "variance": Variance,
        "natural": Natural,
        "random": Random,
    }
