"""Labelled rows, and the questions that instance selection asks of them. Memory stays linear in their number."""

from dataclasses import dataclass, replace

import numpy as np

from adaptive_index.neighbors.measures.recipes import Measure
from adaptive_index.neighbors.measures.search import Rows, within_each, without_self


@dataclass(frozen=True)
class Cases:
    """Sets of rows are arrays of ids in ascending order, so that a tie goes to the lowest row."""

    rows: Rows
    labels: np.ndarray
    n_classes: int
    measure: Measure
    n_jobs: int | None

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, ids: np.ndarray) -> "Cases":
        return replace(self, rows=self.rows[ids], labels=self.labels[ids])

    def nearest(self, asking: np.ndarray, among: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        scores, places = self.measure.index(self.rows[among]).nearest(self.rows[asking], k, self.n_jobs)
        return scores, among[places]

    def scores(self, asking: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return the whole matrix of scores, so the two sets must be small."""
        # An infinite bound would make the engine sort the rows.
        found = self.measure.index(self.rows[among]).within(self.rows[asking], 1e300, self.n_jobs)
        matrix = np.full((len(asking), len(among)), np.inf)
        matrix[found.queries, found.ids] = found.scores
        return matrix

    def nearest_padded(self, asking: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
        """Return the ids of the k nearest rows. Where there are too few, len(self) pads the list."""
        ids = np.full((len(asking), k), len(self))
        if len(asking) and (found := min(k, len(among))):
            ids[:, :found] = self.nearest(asking, among, found)[1]
        return ids

    def nearest_others(self, asking: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
        """Return the padded ids of the k nearest rows but the asking one."""
        ids = self.nearest_padded(asking, among, k + 1)
        return ids[without_self(ids, asking)].reshape(-1, k)

    def enemy_scores(self, among: np.ndarray) -> np.ndarray:
        """Return each row's score to the nearest of `among` in another class, or infinity where there is none."""
        scores = np.full(len(self), np.inf)
        for label in np.unique(self.labels):
            members, enemies = np.flatnonzero(self.labels == label), among[self.labels[among] != label]
            if len(enemies):
                scores[members] = self.nearest(members, enemies, 1)[0][:, 0]
        return scores

    def competence(self, enemy_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how many rows each row covers, and how many cover it.

        A row covers those of its class to which it is nearer than their nearest enemy. Well-separated classes have
        about n * n such pairs, so they are counted as they are found and never stored.
        """
        coverage, reachability = np.zeros(len(self), np.int64), np.zeros(len(self), np.int64)
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            rows, bounds = self.rows[members], enemy_scores[members]
            for pairs in within_each(self.measure.index(rows), len(members), rows, bounds, self.n_jobs):
                nearer = pairs.scores < bounds[pairs.queries]
                coverage[members] += np.bincount(pairs.ids[nearer], minlength=len(members))
                reachability[members] += np.bincount(pairs.queries[nearer], minlength=len(members))
        return coverage, reachability
