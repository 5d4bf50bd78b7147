"""The plain scan for a few queries, and for the metrics that no product serves."""

import numpy as np

from ..allowances import Allowances
from ..arguments import Floats, Longs, Struct, aligned_zeros
from ..language import atomics, inlined, kernel, padded, subroutine
from ..scoring import Problem
from ..stages.bounded_tile import LARGEST_TILE, BoundedTile, QueryScale, Span, new_bounded_tile, pick_candidates, row_at
from ..stages.collecting import READ, VERIFIED, Candidates, Collector, must_stop, new_candidates
from ..stages.sums import bound_by_sums, narrow_query
from ..stages.verifying import verify
from .delivering import deliver

_SHARED_TILE_BYTES = 2**15  # several queries read a tile while it is in the first-level cache


class SumsScratch(Struct):
    tile: BoundedTile
    candidates: Candidates
    narrowed: Floats
    widened: Floats


def new_sums_scratch(d: int) -> SumsScratch:
    narrowed, widened = aligned_zeros((2, padded(d)), np.float32)
    return SumsScratch(new_bounded_tile(1), new_candidates(), narrowed, widened)


@kernel
def scan_by_sums(
    problem: Problem, members: Longs, span: Span, allow: Allowances, collector: Collector, scratch: SumsScratch
) -> None:
    sum_span(problem, members, span, allow, collector, scratch)


@subroutine
def sum_span(
    problem: Problem, members: Longs, span: Span, allow: Allowances, collector: Collector, scratch: SumsScratch
) -> None:
    """Deliver each row of the span that can be in the answer of one of the members."""
    rows, kind, tile, candidates = problem.rows, problem.scoring.kind, scratch.tile, scratch.candidates
    size = LARGEST_TILE if len(members) == 1 else min(_SHARED_TILE_BYTES // rows.data.shape[1] + 64 & -64, LARGEST_TILE)
    for start in range(span.start, span.stop, size):
        some = Span(start, min(start + size, span.stop), span.ids)
        for member in range(len(members)):
            if must_stop(problem, collector):
                return
            query = members[member]
            length = narrow_query(rows, kind, problem.queries[query], scratch.narrowed)
            if np.isnan(length):
                count = _score_all(problem, query, some, candidates)
                atomics.fetch_add(collector.counters, VERIFIED, count)
            else:
                bound_by_sums(rows, kind, some, scratch.narrowed, length, allow, scratch.widened, tile)
                scale, threshold = QueryScale(1.0, 0.0, 0.0, 0.0), collector.thresholds[query]
                count = pick_candidates(tile, 0, some, scale, threshold, collector.k, candidates)
            if count:
                deliver(problem, collector, query, candidates, count)
    atomics.fetch_add(collector.counters, READ, len(members) * (span.stop - span.start) * rows.d)


@inlined
def _score_all(problem: Problem, query: int, span: Span, candidates: Candidates) -> int:
    count = span.stop - span.start
    for place in range(count):
        candidates.rows[place] = row_at(span, place)
    verify(problem, query, candidates.rows[:count], candidates.lows, candidates.highs)
    return count
