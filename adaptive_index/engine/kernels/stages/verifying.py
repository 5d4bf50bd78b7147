"""Verifying: gives chosen candidates their float64 scores."""

import numpy as np

from ..language import inlined, subroutine
from ..rows import prefetch_bytes, prefetch_row, rows_ahead
from ..scoring import Problem, score
from .collecting import Findings


@inlined
def _exact_bounds(problem: Problem, query: int, row: int) -> tuple[float, float]:
    """A row whose score is NaN is within no threshold, and must not help to set one."""
    exact = score(problem.rows, problem.scoring, problem.queries[query], row)
    return exact, np.inf if np.isnan(exact) else exact


@subroutine
def verify(problem: Problem, query: int, rows: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> None:
    """Set both bounds of each row to its score."""
    ahead = min(rows_ahead(problem.rows), len(rows))
    for i in range(ahead):
        prefetch_row(problem.rows, rows[i])
    for i in range(len(rows)):
        if i + ahead < len(rows):
            prefetch_row(problem.rows, rows[i + ahead])
        lows[i], highs[i] = _exact_bounds(problem, query, rows[i])


@subroutine
def verify_in_row_order(problem: Problem, found: Findings, cursors: np.ndarray, start: int, stop: int) -> None:
    """Verify the rows from `start` to `stop` for all queries, so that each comes from memory once.

    The chosen candidates are sorted into such windows, and none before `cursors[query]` lies in this one.
    """
    row_bytes, queries = problem.rows.data.shape[1], len(problem.queries)
    rows, lows, highs = found.rows, found.lows, found.highs
    share = (stop - start) * row_bytes // queries + 1
    for query in range(queries):
        prefetch_bytes(problem.rows.data, stop * row_bytes + query * share, share)  # of the next window
        i = cursors[query]
        while i < found.reservoirs[query].chosen and rows[query, i] < stop:
            if rows[query, i] >= start:
                lows[query, i], highs[query, i] = _exact_bounds(problem, query, rows[query, i])
            i += 1
        cursors[query] = i
