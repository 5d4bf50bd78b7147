"""The pass behind DROP3, which drops a row unless that harms the rows that have it as a neighbour."""

import numpy as np

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.cases import Cases

# Each list of neighbours holds this many more than it needs, so that most drops call for no new search.
SPARE = 32


class Dropper:
    def __init__(self, cases: Cases, survivors: np.ndarray, k: int) -> None:
        self._cases, self._k = cases, k
        # The extra entry is the id that pads short lists: it is never dropped, and has a class of its own.
        self._kept = np.isin(np.arange(len(cases) + 1), [*survivors, len(cases)])
        self._labels = np.append(cases.labels, cases.n_classes)
        self._lists = cases.nearest_others(np.arange(len(cases)), survivors, k + 1 + SPARE)
        self._associates: list[list[int]] = [[] for _ in self._kept]
        for neighbours in self._lists[:, :k].T:
            self._associate(np.arange(len(cases)), neighbours)

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(self._kept[:-1])

    def drop_if_harmless(self, row: int) -> None:
        associates = np.array(self._associates[row], np.intp)
        nearest = self._nearest_kept(associates)
        with_row, without_row = nearest[:, :-1], nearest[nearest != row].reshape(-1, self._k)
        if self._correct(associates, without_row) >= self._correct(associates, with_row):
            self._kept[row] = False
            self._associates[row] = []
            self._associate(associates, nearest[:, -1])

    def _associate(self, rows: np.ndarray, neighbours: np.ndarray) -> None:
        for row, neighbour in zip(rows.tolist(), neighbours.tolist(), strict=True):
            self._associates[neighbour].append(row)

    def _nearest_kept(self, rows: np.ndarray) -> np.ndarray:
        """Return the k + 1 nearest kept rows for each of these."""
        lists = self._lists[rows]
        kept = self._kept[lists]
        places = kept.cumsum(axis=1)
        if (places[:, -1] <= self._k).any():
            self._refill()
            return self._nearest_kept(rows)
        return lists[kept & (places <= self._k + 1)].reshape(-1, self._k + 1)

    def _refill(self) -> None:
        """Search anew for every list that is running low, since one large search costs less than many small ones."""
        low = np.flatnonzero(self._kept[self._lists].sum(axis=1) <= self._k + SPARE // 2)
        old, padding, width = self._lists[low], len(self._cases), self._lists.shape[1]
        new = self._cases.nearest_others(low, self.survivors, width)
        # What is left of a list stays in front, since scikit-learn's search may break a tie differently this time.
        offsets = np.arange(len(low))[:, None] * (padding + 1)
        unlisted = (new == padding) | ~np.isin(new + offsets, old + offsets)
        wanted = np.hstack([self._kept[old] & (old != padding), unlisted])
        self._lists[low] = np.hstack([old, new])[wanted & (wanted.cumsum(axis=1) <= width)].reshape(-1, width)

    def _correct(self, rows: np.ndarray, neighbours: np.ndarray) -> int:
        labels = self._labels[neighbours]
        real = labels < self._cases.n_classes
        totals = votes.tally(labels, self._cases.n_classes + 1, real)
        return int((real[:, 0] & (totals.argmax(axis=1) == self._labels[rows])).sum())
