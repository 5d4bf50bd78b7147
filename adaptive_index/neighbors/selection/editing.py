"""Wilson's editing, which removes noise: the rows that their neighbours outvote."""

from typing import Any

import numpy as np

from adaptive_index.neighbors import votes
from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.selection.base import VotingSelector
from adaptive_index.neighbors.selection.cases import Cases


@documented
class ENN(VotingSelector):
    """Edited nearest neighbour: drops the rows that their nearest other rows outvote.

    Args:
        n_neighbors: The number of rows that vote.
        mode: "plain" votes once, "repeated" goes on until no row is outvoted, and "all-k" holds a vote for every size
            up to `n_neighbors`, each on the full table.
        {metric arguments}
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        mode: str = "plain",
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_neighbors, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs)
        self.mode = mode

    def _select(self, cases: Cases) -> np.ndarray:
        if self.mode not in ("plain", "repeated", "all-k"):
            raise ValueError(f"mode must be 'plain', 'repeated' or 'all-k', not {self.mode!r}.")
        return edit(cases, int(self.n_neighbors), self.mode)


def edit(cases: Cases, k: int, mode: str = "plain") -> np.ndarray:
    """Return the rows that their k nearest others do not outvote."""
    asking, kept = np.arange(len(cases)), np.ones(len(cases), bool)
    neighbours = np.empty((len(cases), k), np.intp)
    while len(asking) and kept.sum() > k:
        neighbours[asking] = cases.nearest_others(asking, np.flatnonzero(kept), k)
        labels = cases.labels[neighbours[asking]]
        for size in range(1 if mode == "all-k" else k, k + 1):
            kept[asking] &= votes.winners(labels[:, :size], cases.n_classes) == cases.labels[asking]
        if mode != "repeated":
            break
        # A verdict can change only where a neighbour has gone.
        asking = np.flatnonzero(kept & ~kept[neighbours].all(axis=1))
    return np.flatnonzero(kept)
