"""The pass behind DROP3, which drops a row unless that harms the rows that have it as a neighbour."""

import numpy as np

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.cases import Cases

# Each list of neighbours holds this many more than it needs, so that most drops call for no new search.
SPARE = 32


def drop_harmless(cases: Cases, order: np.ndarray, enemy_scores: np.ndarray, k: int) -> np.ndarray:
    """Visit the rows of `order`, which are the only ones that can vote, and return those that are left."""
    dropper, safe_until = _Dropper(cases, order, k), _safe_until(cases, order, enemy_scores, k)
    turns = set(safe_until.tolist())
    for turn, row in enumerate(order):
        if turn in turns:
            dropper.watch(np.flatnonzero(safe_until == turn))
        dropper.drop_if_harmless(row)
    return dropper.survivors


def _safe_until(cases: Cases, order: np.ndarray, enemy_scores: np.ndarray, k: int) -> np.ndarray:
    """Return for each row a turn before which no drop can change its verdict.

    While k rows that are nearer than its enemy still await their visit, a row is classified correctly whatever goes.
    Leaving it alone until then matters where classes lie far apart: the dropped rows all have the same few neighbours
    there, which are the next to go, so following them would take time in the square of their number.
    """
    safe_until = np.zeros(len(cases), np.intp)
    for label in np.unique(cases.labels[order]):
        safe, turns = np.flatnonzero(cases.labels == label), np.flatnonzero(cases.labels[order] == label)
        while len(turns := turns[len(turns) // 2 :]) > k and len(safe):
            scores, _ = cases.nearest(safe, np.sort(order[turns]), k + 1)  # one of them may be the row itself
            safe = safe[scores[:, -1] < enemy_scores[safe]]
            safe_until[safe] = turns[0]
    return safe_until


class _Dropper:
    def __init__(self, cases: Cases, survivors: np.ndarray, k: int) -> None:
        self._cases, self._k = cases, k
        # The extra entry is the id that pads short lists: it is never dropped, and has a class of its own.
        self._kept = np.isin(np.arange(len(cases) + 1), [*survivors, len(cases)])
        self._labels = np.append(cases.labels, cases.n_classes)
        self._lists = np.full((len(cases), k + 1 + SPARE), len(cases))
        self._associates: list[list[int]] = [[] for _ in self._kept]

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(self._kept[:-1])

    def watch(self, rows: np.ndarray) -> None:
        """From now on, count the harm that a drop does to these rows."""
        self._lists[rows] = self._cases.nearest_others(rows, self.survivors, self._lists.shape[1])
        for neighbours in self._lists[rows, : self._k].T:
            self._associate(rows, neighbours)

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
        unlisted = np.ones(new.shape, bool)
        for listed in old.T:
            unlisted &= new != listed[:, None]
        unlisted |= new == padding
        wanted = np.hstack([self._kept[old] & (old != padding), unlisted])
        self._lists[low] = np.hstack([old, new])[wanted & (wanted.cumsum(axis=1) <= width)].reshape(-1, width)

    def _correct(self, rows: np.ndarray, neighbours: np.ndarray) -> int:
        labels = self._labels[neighbours]
        real = labels < self._cases.n_classes
        totals = votes.tally(labels, self._cases.n_classes + 1, real)
        return int((real[:, 0] & (totals.argmax(axis=1) == self._labels[rows])).sum())
