"""Which rows a search may return."""

import numpy as np

from .kernels.stages.bounded_tile import Span

# All rows, a flag for each, or a run of positions.
Allowed = None | np.ndarray | range

_NO_FLAGS = np.empty(0, np.bool_)


def count_allowed(allowed: Allowed, rows: int) -> int:
    if allowed is None:
        return rows
    return len(allowed) if isinstance(allowed, range) else int(np.count_nonzero(allowed))


def allowed_flags(allowed: Allowed, rows: int) -> np.ndarray:
    """Return a flag for each row, or none if all are allowed."""
    if not isinstance(allowed, range):
        return _NO_FLAGS if allowed is None else np.ascontiguousarray(allowed, np.bool_)
    flags = np.zeros(rows, np.bool_)
    flags[allowed.start : allowed.stop] = True
    return flags


def allowed_part(allowed: Allowed, span: Span) -> Span:
    if allowed is None:
        return span
    if len(span.ids):
        ids = span.ids[span.start : span.stop]
        ids = ids[(ids >= allowed.start) & (ids < allowed.stop) if isinstance(allowed, range) else allowed[ids]]
    elif isinstance(allowed, range):
        start = max(span.start, allowed.start)
        return Span(start, max(start, min(span.stop, allowed.stop)))
    else:
        ids = np.flatnonzero(allowed[span.start : span.stop])
        ids += span.start
    return Span(0, len(ids), ids)
