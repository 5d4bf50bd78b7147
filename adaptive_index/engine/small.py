"""Searches that are too small for an engine to pay: making one, or asking its planner, would take longer."""

import numpy as np

from .kernels.allowances import allowances
from .kernels.scans.direct import DirectSearch, new_direct_search, search_span
from .kernels.scoring import Kind
from .metric import Metric
from .runtime.arithmetic import with_subnormals
from .scans.scratch import borrow, give_back
from .tuning import TUNING

_FLOAT32, _INT64, _BYTE = map(np.dtype, ("f4", "i8", "u1"))
(_ROW, _COLUMN), (_NEIGHBOUR, _NEIGHBOUR_COLUMN) = TUNING.streaming, TUNING.verifying
_LONGEST, _LONGEST_NARROW, _NARROW_SHARE = TUNING.pruned_call, TUNING.shared_alone, TUNING.selected_share_alone


def search_if_small(
    rows: np.ndarray, span: range, kind: Kind, queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return what `Engine.search` would, rounded, for the rows in the span. Or return None.

    Nothing is checked. The rows are as an engine takes them, the queries are contiguous float32, and the metric has no
    parameter.
    """
    count, d = queries.shape
    cost = count * (len(span) * (_ROW + _COLUMN * d) + k * (_NEIGHBOUR + _NEIGHBOUR_COLUMN * d))
    is_narrow = count == 1 and len(span) <= _NARROW_SHARE * len(rows)  # an engine would scan it in the same way
    if not 0 < cost <= (_LONGEST_NARROW if is_narrow else _LONGEST):
        return None
    distances, ids = np.empty((count, k), _FLOAT32), np.empty((count, k), _INT64)
    search = borrow(shape := (_new_search, d, rows.dtype, kind, k))
    with_subnormals(search_span, rows.view(_BYTE), span.start, span.stop, queries, distances, ids, search)
    give_back(shape, search)
    return distances, ids


def _new_search(d: int, dtype: np.dtype, kind: Kind, k: int) -> DirectSearch:
    metric = Metric(kind)
    return new_direct_search(d, dtype, k, metric.sign, metric.scoring(d), allowances(d))
