"""The `learned` ordering: a small network corrects the adaptive scores.

The adaptive score of a column is its squared gap from the query, averaged over all rows. But far rows are abandoned
at once under any order, and the work goes on the nearer ones. The network learns, with sample rows standing in for
queries, how the gaps to the nearer half of the rows differ from that average.
"""

from collections.abc import Callable, Mapping

import numpy as np

from adaptive_index import hookimpl

MOST_ROWS = 2048
TRAINING_STEPS = 600
BATCH = 64
FLOOR = 0.01  # of the average variance; keeps the ratio finite in a constant column


class Learned:
    def fit(self, sample: np.ndarray) -> None:
        # Imported here, since merely listing the orderings loads this module.
        from sklearn.metrics.pairwise import euclidean_distances
        from sklearn.neural_network import MLPRegressor

        self.mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        variance = sample.var(axis=0, dtype=np.float64)
        self.scale = float(np.sqrt(variance.mean())) or 1.0
        self.variance = (variance / self.scale**2).astype(np.float32)

        rows = (sample[:MOST_ROWS] - self.mean) / self.scale
        distances = euclidean_distances(rows, squared=True)
        nearer = (distances <= np.median(distances, axis=1, keepdims=True)).astype(np.float32)
        nearer /= nearer.sum(axis=1, keepdims=True)
        gaps = np.maximum(nearer @ rows**2 - 2 * rows * (nearer @ rows) + rows**2, 0)
        corrections = np.log((gaps + FLOOR) / (self.variance + rows**2 + FLOOR))

        self.network = MLPRegressor(hidden_layer_sizes=(32,), alpha=1.0, learning_rate_init=3e-3, random_state=0)
        for picked in np.random.default_rng(0).integers(len(rows), size=(TRAINING_STEPS, BATCH)):
            self.network.partial_fit(rows[picked], corrections[picked].squeeze())

    def scores(self, queries: np.ndarray) -> np.ndarray:
        # Clipped, because a query far from the rows would overflow, and the network knows nothing of it anyway.
        centred = np.clip((queries - self.mean) / self.scale, -1e6, 1e6)
        corrections = self.network.predict(centred).reshape(queries.shape)
        return (self.variance + centred**2) * np.exp(np.clip(corrections, -2, 2))


@hookimpl
def adaptive_index_orderings() -> Mapping[str, Callable[[], Learned]]:
    return {"learned": Learned}
