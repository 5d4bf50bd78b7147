"""Hart's condensed nearest neighbour and its relatives, which keep a row where 1-NN on the kept rows fails it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.selection.associates import Associates
from adaptive_index.neighbors.selection.base import Selector, ShufflingSelector
from adaptive_index.neighbors.selection.cases import Cases

BLOCK = 256

# Given rows, with the score and the id of the nearest kept row for each, marks those that have to be kept.
Failing = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@documented
class CNN(ShufflingSelector):
    """Condensed nearest neighbour: keeps each row that 1-NN on the rows kept so far gets wrong.

    It sweeps the rows in a random order until a sweep adds none.

    Args:
        random_state: The seed of the order.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        return np.sort(_condensed(cases, self.random_state))


@documented
class IB2(ShufflingSelector):
    """A single sweep of `CNN`. It keeps fewer rows, but 1-NN on them may get some training rows wrong.

    Args:
        random_state: The seed of the order in which the rows are visited.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        return np.sort(_condensed(cases, self.random_state, repeat=False))


@documented
class RNN(ShufflingSelector):
    """Reduced nearest neighbour: after `CNN`, drops each kept row unless 1-NN then gets another training row wrong.

    It tries the rows once, in the order in which `CNN` kept them.

    Args:
        random_state: The seed of the order in which `CNN` visits the rows.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        condensed, labels = _condensed(cases, self.random_state), np.append(cases.labels, cases.n_classes)

        def harmless(rows: np.ndarray, with_row: np.ndarray, without_row: np.ndarray) -> bool:
            right_before, right_after = (labels[nearest[:, 0]] == labels[rows] for nearest in (with_row, without_row))
            return not (right_before & ~right_after).any()

        associates = Associates(cases, np.array(condensed), 1, include_self=True)
        associates.watch(np.arange(len(cases)))
        for row in condensed:
            associates.drop_if(row, harmless)
        return associates.survivors


@documented
class FCNN(Selector):
    """Angiulli's fast condensed nearest neighbour, which needs no random order.

    It starts with the row nearest to each class's mean. In each round, every kept row adds the nearest of the rows
    that it misclassifies, until there is none.

    Args:
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        nearest, kept = NearestKept(cases), np.zeros(len(cases), bool)
        additions = np.array([_nearest_to_mean(cases, label) for label in range(cases.n_classes)])
        while len(additions):
            kept[additions] = True
            waiting = np.flatnonzero(~kept)
            nearest.update(waiting, additions.tolist())
            wrong = waiting[cases.labels[waiting] != cases.labels[nearest.ids[waiting]]]
            wrong = wrong[np.argsort(nearest.scores[wrong], kind="stable")]
            additions = wrong[np.unique(nearest.ids[wrong], return_index=True)[1]]
        return np.flatnonzero(kept)


class NearestKept:
    """The score and the id of each row's nearest kept row, among those that it has been compared with."""

    def __init__(self, cases: Cases) -> None:
        self._cases = cases
        self.scores, self.ids = np.full(len(cases), np.inf), np.full(len(cases), len(cases))

    def update(self, rows: np.ndarray, additions: list[int]) -> None:
        if len(rows) and additions:
            scores, ids = (column[:, 0] for column in self._cases.nearest(rows, np.sort(additions), 1))
            better = (scores < self.scores[rows]) | ((scores == self.scores[rows]) & (ids < self.ids[rows]))
            self.scores[rows[better]], self.ids[rows[better]] = scores[better], ids[better]


class Condenser:
    """Gives the result of visiting rows one by one, but searches for a block at a time, and scores no pair twice."""

    def __init__(self, cases: Cases, order: np.ndarray, failing: Failing) -> None:
        self._nearest, self._failing = NearestKept(cases), failing
        self._blocks = [order[start : start + BLOCK] for start in range(0, len(order), BLOCK)]
        self._additions_seen = [0] * len(self._blocks)
        self.additions = [int(order[0])]
        self.kept = np.arange(len(cases)) == order[0]

    def sweep(self) -> bool:
        """Visit every row that is not kept, and return whether any was added."""
        before, nearest = len(self.additions), self._nearest
        for number, block in enumerate(self._blocks):
            waiting = block[~self.kept[block]]
            nearest.update(waiting, self.additions[self._additions_seen[number] :])
            ahead = waiting
            while (failed := self._failing(ahead, nearest.scores[ahead], nearest.ids[ahead])).any():
                row, ahead = ahead[failed.argmax()], ahead[failed.argmax() + 1 :]
                self.kept[row] = True
                self.additions.append(int(row))
                nearest.update(waiting, [row])
            self._additions_seen[number] = len(self.additions)
        return len(self.additions) > before


def _condensed(cases: Cases, random_state: Any, *, repeat: bool = True) -> list[int]:
    """Return the rows that CNN keeps, in the order in which it keeps them."""
    order = check_random_state(random_state).permutation(len(cases))
    condenser = Condenser(cases, order, lambda rows, _, nearest: cases.labels[rows] != cases.labels[nearest])
    while condenser.sweep() and repeat:
        pass
    return condenser.additions


def _nearest_to_mean(cases: Cases, label: int) -> int:
    members = np.flatnonzero(cases.labels == label)
    rows = cases.rows[members]
    mean = np.asarray(rows.mean(axis=0, dtype=np.float64)).reshape(1, -1)
    return members[cases.measure.index(rows).nearest(mean, 1, cases.n_jobs)[1].item()]
