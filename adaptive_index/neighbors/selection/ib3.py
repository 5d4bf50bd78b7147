"""Aha, Kibler and Albert's IB3, with the confidence bounds that Wilson and Martinez give."""

import numpy as np
from sklearn.utils import check_random_state

from adaptive_index.neighbors.batching import batches
from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.selection.base import ShufflingSelector
from adaptive_index.neighbors.selection.cases import Cases

MOST_ROWS = 50_000
BLOCK = 256
# The half-widths of the confidence intervals, in standard deviations.
Z_TO_ACCEPT, Z_TO_DROP = 0.9, 0.7


@documented
class IB3(ShufflingSelector):
    """A single sweep like `IB2` that records how well each kept row classifies, and so leaves out noisy rows.

    A kept row is acceptable once its accuracy is significantly above the frequency of its class, and is dropped once
    it is significantly below. Only acceptable rows classify, and only they are returned. Every row is compared with
    every kept row, so `fit` raises `ValueError` for more than 50,000 rows.

    It compares Wilson score intervals, with z = 0.9 to accept a row and z = 0.7 to drop one. A row's record starts
    empty, and the class frequencies include the row being visited. On a small table it may accept few rows, or none.

    Args:
        random_state: The seed of the order in which the rows are visited.
        {metric arguments}
    """

    def _check_size(self, class_sizes: np.ndarray) -> None:
        if class_sizes.sum() > MOST_ROWS:
            raise ValueError(
                f"IB3 takes at most {MOST_ROWS:,} rows, but X has {class_sizes.sum():,}. "
                "DROP3 also leaves out noise, and has no limit."
            )

    def _select(self, cases: Cases) -> np.ndarray:
        random = check_random_state(self.random_state)
        order, records = random.permutation(len(cases)), _Records(cases, random)
        for batch in batches(len(order), len(order), BLOCK):
            block = order[batch]
            candidates = np.union1d(np.flatnonzero(records.kept), block)
            for row, scores in zip(block, cases.scores(block, candidates), strict=True):
                kept = records.kept[candidates]
                records.visit(row, candidates[kept], scores[kept])
        kept = np.flatnonzero(records.kept)
        return kept[records.acceptable(kept)]


class _Records:
    """The kept rows, and how often each has been right in its attempts to classify later rows."""

    def __init__(self, cases: Cases, random: np.random.RandomState) -> None:
        self._labels, self._random = cases.labels, random
        self.kept = np.zeros(len(cases), bool)
        self._hits, self._attempts = np.zeros(len(cases)), np.zeros(len(cases))
        self._least_accuracy = np.zeros(len(cases))
        self._class_counts = np.zeros(cases.n_classes)

    def visit(self, row: int, kept: np.ndarray, scores: np.ndarray) -> None:
        """Classify the row, given its scores to the kept rows."""
        label = self._labels[row]
        self._class_counts[label] += 1
        if not len(kept):
            self.kept[row] = True
            return
        acceptable = np.flatnonzero(self.acceptable(kept))
        judge = acceptable[scores[acceptable].argmin()] if len(acceptable) else self._random.randint(len(kept))
        self.kept[row] = self._labels[kept[judge]] != label
        tried = kept[scores <= scores[judge]]
        self._attempts[tried] += 1
        self._hits[tried] += self._labels[tried] == label
        hits, attempts = self._hits[tried], self._attempts[tried]
        self._least_accuracy[tried] = _wilson_bound(hits, attempts, -Z_TO_ACCEPT)
        poor = _wilson_bound(hits, attempts, Z_TO_DROP) < self._frequency_bound(tried, -Z_TO_DROP)
        self.kept[tried[poor]] = False

    def acceptable(self, rows: np.ndarray) -> np.ndarray:
        return self._least_accuracy[rows] > self._frequency_bound(rows, Z_TO_ACCEPT)

    def _frequency_bound(self, rows: np.ndarray, z: float) -> np.ndarray:
        return _wilson_bound(self._class_counts, self._class_counts.sum(), z)[self._labels[rows]]


def _wilson_bound(hits: np.ndarray, attempts: np.ndarray, z: float) -> np.ndarray:
    """Return an end of the Wilson score interval of a proportion: the upper for z above 0, and else the lower."""
    return (hits + z * z / 2 + z * np.sqrt(hits * (attempts - hits) / attempts + z * z / 4)) / (attempts + z * z)
