"""Wilson and Martinez's DROP family: visit the rows, and drop each unless its associates are then classified worse."""

from typing import Literal

import numpy as np

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.selection.associates import Associates
from adaptive_index.neighbors.selection.base import VotingSelector
from adaptive_index.neighbors.selection.cases import Cases
from adaptive_index.neighbors.selection.editing import edit

# The rows to visit, in their order; or all kept rows, by the distance to their nearest kept row of another class.
Order = np.ndarray | Literal["farthest first", "nearest first"]


@documented
class DROP1(VotingSelector):
    """Visits the rows in their given order, and drops each unless the kept rows are then classified worse.

    Rows that were dropped no longer count, so it keeps few rows and is the least accurate of the family.

    Args:
        n_neighbors: The number of rows that vote.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        rows = np.arange(len(cases))
        return _drop_pass(cases, rows, rows, self.n_neighbors, dropped_rows_count=False)


@documented
class DROP2(VotingSelector):
    """Drops each row unless the training rows, kept or not, are then classified worse.

    It visits first the rows that are farthest from any row of another class. Here and in the later DROP methods,
    each pass measures that among the rows that are kept when it starts.

    Args:
        n_neighbors: The number of rows that vote.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        return _drop_pass(cases, np.arange(len(cases)), "farthest first", self.n_neighbors)


@documented
class DROP3(VotingSelector):
    """Removes noise with `ENN`, and then drops rows as `DROP2` does. The noisy rows still count as training rows.

    Args:
        n_neighbors: The number of rows that vote.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        return _drop_pass(cases, edit(cases, int(self.n_neighbors)), "farthest first", self.n_neighbors)


@documented
class DROP4(VotingSelector):
    """Like `DROP3`, but a row that `ENN` would remove stays if the training rows are classified worse without it.

    Args:
        n_neighbors: The number of rows that vote.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        rows = np.arange(len(cases))
        outvoted = np.setdiff1d(rows, edit(cases, int(self.n_neighbors)))
        return _drop_pass(
            cases, _drop_pass(cases, rows, outvoted, self.n_neighbors), "farthest first", self.n_neighbors
        )


@documented
class DROP5(VotingSelector):
    """Like `DROP2`, but first visits the rows from the nearest to another class outwards, which removes noise.

    It then repeats the pass of `DROP2` until no row is dropped.

    Args:
        n_neighbors: The number of rows that vote.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        kept = _drop_pass(cases, np.arange(len(cases)), "nearest first", self.n_neighbors)
        while len(fewer := _drop_pass(cases, kept, "farthest first", self.n_neighbors)) < len(kept):
            kept = fewer
        return kept


def _drop_pass(cases: Cases, kept: np.ndarray, order: Order, k: int, *, dropped_rows_count: bool = True) -> np.ndarray:
    """Visit rows once, and return what is left of `kept`. Only kept rows can vote."""
    k, enemy_scores = int(k), cases.enemy_scores(kept)
    if isinstance(order, str):
        order = kept[np.argsort(enemy_scores[kept] * (1 if order == "nearest first" else -1), kind="stable")]
    labels = np.append(cases.labels, cases.n_classes)  # the padding of short lists has a class of its own

    def correct(rows: np.ndarray, neighbours: np.ndarray) -> int:
        real = neighbours < len(cases)
        totals = votes.tally(labels[neighbours], cases.n_classes + 1, real)
        return int((real[:, 0] & (totals.argmax(axis=1) == labels[rows])).sum())

    def harmless(rows: np.ndarray, with_row: np.ndarray, without_row: np.ndarray) -> bool:
        return correct(rows, without_row) >= correct(rows, with_row)

    associates, safe_until = Associates(cases, kept, k, include_self=False), _safe_until(cases, order, enemy_scores, k)
    turns = set(safe_until.tolist())
    for turn, row in enumerate(order):
        if turn in turns:
            associates.watch(np.flatnonzero((safe_until == turn) & (dropped_rows_count | associates.kept[:-1])))
        if associates.drop_if(row, harmless) and not dropped_rows_count:
            associates.forget(row)
    return associates.survivors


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
