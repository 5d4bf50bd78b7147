"""The sweep behind CNN and CRR, which keeps a row as soon as the rows kept so far fail it."""

from collections.abc import Callable

import numpy as np

from adaptive_index.neighbors.cases import Cases

BLOCK = 256

# Given rows, with the score and the id of the nearest kept row for each, marks those that have to be kept.
Failing = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Condenser:
    """Gives the result of visiting rows one by one, but searches for a block at a time, and scores no pair twice."""

    def __init__(self, cases: Cases, order: np.ndarray, failing: Failing) -> None:
        self._cases, self._failing = cases, failing
        self._blocks = [order[start : start + BLOCK] for start in range(0, len(order), BLOCK)]
        self._additions_seen = [0] * len(self._blocks)
        self._additions = [int(order[0])]
        self._scores, self._nearest = np.full(len(cases), np.inf), np.full(len(cases), len(cases))
        self.kept = np.arange(len(cases)) == order[0]

    def sweep(self) -> bool:
        """Visit every row that is not kept, and return whether any was added."""
        before = len(self._additions)
        for number, block in enumerate(self._blocks):
            waiting = block[~self.kept[block]]
            self._compare(waiting, self._additions[self._additions_seen[number] :])
            ahead = waiting
            while (failed := self._failing(ahead, self._scores[ahead], self._nearest[ahead])).any():
                row, ahead = ahead[failed.argmax()], ahead[failed.argmax() + 1 :]
                self.kept[row] = True
                self._additions.append(int(row))
                self._compare(waiting, [row])
            self._additions_seen[number] = len(self._additions)
        return len(self._additions) > before

    def _compare(self, rows: np.ndarray, additions: list[int]) -> None:
        if len(rows) and additions:
            scores, ids = (column[:, 0] for column in self._cases.nearest(rows, np.sort(additions), 1))
            better = (scores < self._scores[rows]) | ((scores == self._scores[rows]) & (ids < self._nearest[rows]))
            self._scores[rows[better]], self._nearest[rows[better]] = scores[better], ids[better]
