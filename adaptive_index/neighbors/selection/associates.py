"""Keeps track of each row's nearest neighbours while rows are dropped one by one."""

from collections.abc import Callable

import numpy as np

from adaptive_index.neighbors.selection.cases import Cases

# Each list of neighbours holds this many more than it needs, so that most drops call for no new search.
SPARE = 32

# Given a row's associates, and their k nearest kept rows with that row and without it, says whether it may go.
Harmless = Callable[[np.ndarray, np.ndarray, np.ndarray], bool]


class Associates:
    """A row's associates are the watched rows that have it among their k nearest kept rows.

    A list of neighbours that is too short is padded with len(cases).
    """

    def __init__(self, cases: Cases, survivors: np.ndarray, k: int, *, include_self: bool) -> None:
        self._cases, self._k = cases, k
        self._search = cases.nearest_padded if include_self else cases.nearest_others
        self.kept = np.isin(np.arange(len(cases) + 1), [*survivors, len(cases)])  # the padding is never dropped
        self._watched = np.zeros(len(cases), bool)
        self._lists = np.full((len(cases), k + 1 + SPARE), len(cases))
        self._associates: list[list[int]] = [[] for _ in self.kept]

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(self.kept[:-1])

    def watch(self, rows: np.ndarray) -> None:
        """From now on, count the harm that a drop does to these rows."""
        self._watched[rows] = True
        self._lists[rows] = self._search(rows, self.survivors, self._lists.shape[1])
        for neighbours in self._lists[rows, : self._k].T:
            self._associate(rows, neighbours)

    def forget(self, row: int) -> None:
        """From now on, ignore the harm that a drop does to this row."""
        self._watched[row], self._lists[row] = False, len(self._cases)

    def drop_if(self, row: int, harmless: Harmless) -> bool:
        """Drop the row if that is harmless, and return whether it was."""
        associates = np.array(self._associates[row], np.intp)
        associates = associates[self._watched[associates]]
        nearest = self._nearest_kept(associates)
        if not harmless(associates, nearest[:, :-1], nearest[nearest != row].reshape(-1, self._k)):
            return False
        self.kept[row], self._associates[row] = False, []
        self._associate(associates, nearest[:, -1])
        return True

    def _associate(self, rows: np.ndarray, neighbours: np.ndarray) -> None:
        for row, neighbour in zip(rows.tolist(), neighbours.tolist(), strict=True):
            self._associates[neighbour].append(row)

    def _nearest_kept(self, rows: np.ndarray) -> np.ndarray:
        """Return the k + 1 nearest kept rows for each of these."""
        lists = self._lists[rows]
        kept = self.kept[lists]
        places = kept.cumsum(axis=1)
        if (places[:, -1] <= self._k).any():
            self._refill()
            return self._nearest_kept(rows)
        return lists[kept & (places <= self._k + 1)].reshape(-1, self._k + 1)

    def _refill(self) -> None:
        """Search anew for every list that is running low, since one large search costs less than many small ones."""
        low = np.flatnonzero(self.kept[self._lists].sum(axis=1) <= self._k + SPARE // 2)
        old, padding, width = self._lists[low], len(self._cases), self._lists.shape[1]
        new = self._search(low, self.survivors, width)
        # What is left of a list stays in front, since scikit-learn's search may break a tie differently this time.
        unlisted = np.ones(new.shape, bool)
        for listed in old.T:
            unlisted &= new != listed[:, None]
        unlisted |= new == padding
        wanted = np.hstack([self.kept[old] & (old != padding), unlisted])
        self._lists[low] = np.hstack([old, new])[wanted & (wanted.cumsum(axis=1) <= width)].reshape(-1, width)
