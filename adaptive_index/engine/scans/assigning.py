"""Finds the nearest of a few rows for each of many queries, with none of a general search's costs for each query."""

import numpy as np

from ..kernels.arguments import aligned_empty
from ..kernels.distance import LARGEST_SQUARE
from ..kernels.language import SLICE, padded
from ..kernels.rows import Rows, widened
from ..kernels.scans.assigning import Targets, assign
from ..kernels.scans.delivering import Answer
from ..kernels.stages.panels import GROUP, new_panel
from .context import Context


@np.errstate(all="ignore")
def targets_of(context: Context, rows: np.ndarray) -> Targets | None:
    """Return None for rows that a float32 product cannot bound."""
    values, allow, (count, d) = widened(rows), context.allow, rows.shape
    centre, factors = np.zeros(padded(d), np.float32), np.zeros((padded(count, GROUP), d), np.float32)
    if not context.metric.ignores_query_length:
        centre[:d] = values[:: 1 + count // 64].mean(axis=0)
    offsets = np.subtract(values, centre[:d], out=factors[:count], casting="same_kind")
    squares, terms = np.einsum("ij,ij->i", offsets, offsets), np.full(len(factors), np.inf, np.float32)
    if not (largest := float(squares.max())) < LARGEST_SQUARE:
        return None
    terms[:count] = 0 if context.metric.ignores_query_length else squares
    factors *= -2
    return Targets(factors, terms, centre, allow.product * largest + allow.underflow, allow.product)


def assign_queries(context: Context, rows: Rows, targets: Targets, queries: np.ndarray, answer: Answer) -> None:
    """Answer float32 queries, but for those whose id is left UNDECIDED."""
    if spare_columns := -rows.d % 4:
        queries = np.pad(queries, ((0, 0), (0, spare_columns)))
    panel, wide = new_panel(SLICE, rows.d, np.float32), aligned_empty((SLICE, padded(rows.d)), np.float64)
    assign(rows, context.scoring.kind, targets, np.ascontiguousarray(queries), panel, wide, answer)
