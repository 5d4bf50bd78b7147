"""The selectors that reason about coverage.

A row covers each row of its class to which it is nearer than that row's nearest enemy, a row of another class.
"""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from adaptive_index.neighbors.docstrings import documented
from adaptive_index.neighbors.selection.base import Selector, VotingSelector
from adaptive_index.neighbors.selection.cases import Cases
from adaptive_index.neighbors.selection.condensing import Condenser
from adaptive_index.neighbors.selection.editing import edit

SNN_LARGEST_CLASS = 1000
SNN_SECONDS = 60


@documented
class CRR(Selector):
    """Conservative redundancy reduction: from the smallest coverage up, keeps each row that no kept row covers.

    A row covers the rows of its class to which it is nearer than any row of another class is.

    Args:
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        enemy_scores = cases.enemy_scores(np.arange(len(cases)))
        coverage, _ = cases.competence(enemy_scores)
        order = np.argsort(coverage, kind="stable")
        condenser = Condenser(cases, order, lambda rows, scores, _: scores >= enemy_scores[rows])
        condenser.sweep()
        return np.flatnonzero(condenser.kept)


@documented
class ICF(VotingSelector):
    """Iterative case filtering: after repeated `ENN`, keeps dropping the rows that more rows cover than they cover.

    A row covers the rows of its class to which it is nearer than any row of another class is.

    Args:
        n_neighbors: The number of rows that vote in `ENN`.
        {metric arguments}
    """

    def _select(self, cases: Cases) -> np.ndarray:
        kept = edit(cases, int(self.n_neighbors), "repeated")
        # In a single class every row covers every other, so none would go.
        while len(np.unique(cases.labels[kept])) > 1:
            survivors = cases.subset(kept)
            coverage, reachability = survivors.competence(survivors.enemy_scores(np.arange(len(kept))))
            if (reachability <= coverage).all():
                break
            kept = kept[reachability <= coverage]
        return kept


@documented
class SNN(Selector):
    """Selective nearest neighbour: keeps a smallest subset that covers every row.

    A row covers the rows of its class to which it is nearer than any row of another class is. Finding a smallest
    cover can take exponential time, so `fit` raises `ValueError` for a class of more than 1,000 rows, and
    `TimeoutError` if one class takes the solver more than 60 seconds. `CRR` finds a cover that may be larger. Among
    several smallest covers, SciPy's integer programming solver chooses.

    Args:
        {metric arguments}
    """

    def _check_size(self, class_sizes: np.ndarray) -> None:
        if class_sizes.max() > SNN_LARGEST_CLASS:
            raise ValueError(
                f"SNN takes at most {SNN_LARGEST_CLASS:,} rows in a class, but one has {class_sizes.max():,}. "
                "CRR also covers every row, and has no limit."
            )

    def _select(self, cases: Cases) -> np.ndarray:
        enemy_scores, kept = cases.enemy_scores(np.arange(len(cases))), np.zeros(len(cases), bool)
        for label in range(cases.n_classes):
            members = np.flatnonzero(cases.labels == label)
            covered_by = cases.scores(members, members) < enemy_scores[members, None]
            # Nothing covers a row that equals an enemy. It is kept, as CRR keeps it.
            uncovered = np.flatnonzero(~covered_by.any(axis=1))
            covered_by[uncovered, uncovered] = True
            kept[members] = _smallest_cover(covered_by)
        return np.flatnonzero(kept)


def _smallest_cover(covered_by: np.ndarray) -> np.ndarray:
    """Mark the fewest columns that have a true entry in every row."""
    ones = np.ones(len(covered_by))
    result = milp(
        ones,
        integrality=ones,
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(csr_array(covered_by), lb=1),
        options={"time_limit": SNN_SECONDS, "mip_rel_gap": 0},
    )
    if not result.success:
        raise TimeoutError(
            f"SNN found no smallest cover for a class of {len(ones):,} rows in {SNN_SECONDS} s. Use CRR, or fewer rows."
        )
    return result.x > 0.5
