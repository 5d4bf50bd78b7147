"""The plain scan, which needs no preparation and reads every coordinate."""

import math

import numpy as np

from ..kernels.scans.by_product import (
    Patience,
    Tiling,
    begin_product,
    new_product_batch,
    new_product_scratch,
    scan_by_product,
)
from ..kernels.scans.by_sums import new_sums_scratch, scan_by_sums
from ..kernels.scans.delivering import Share
from ..kernels.stages.bounded_tile import Span
from ..kernels.stages.rounding import tile_rows
from .context import Chunk, Context, share_out
from .scratch import borrow, give_back, rounded_up

_GOLDEN_SHARE = 0.618  # steps of this share of the way round spread most evenly
_CLUSTER_SHARE = 1e-3  # of the usual squared distance between queries, within which they count as a cluster


def scan_plainly(context: Context, chunk: Chunk, members: np.ndarray, span: Span, may_multiply: bool) -> None:
    """Deliver each row of the span that can be in the answer of one of the members, which are queries of the chunk."""
    rows, planner = span.stop - span.start, context.planner
    if rows == 0 or len(members) == 0:
        return
    threads = 1 if chunk.threads == 1 else planner.threads(chunk.threads, planner.plain_cost(len(members), rows))
    if may_multiply and planner.uses_product(len(members), rows):
        _multiply(context, chunk, members, span, threads)
    elif threads == 1:
        _sum(context, chunk, members, span)
    else:
        share_out(lambda share: _sum(context, chunk, members, _part(span, share)), threads, chunk.problem.stop)


def _part(span: Span, share: Share) -> Span:
    start, stop = (span.start + (span.stop - span.start) * (share.thread + end) // share.threads for end in (0, 1))
    return Span(start, stop, span.ids)


def _sum(context: Context, chunk: Chunk, members: np.ndarray, span: Span) -> None:
    scratch = borrow(kind := (new_sums_scratch, chunk.problem.rows.d))
    scan_by_sums(chunk.problem, members, span, context.allow, chunk.collector, scratch)
    give_back(kind, scratch)


def _multiply(context: Context, chunk: Chunk, members: np.ndarray, span: Span, threads: int) -> None:
    planner, rows, count = context.planner, span.stop - span.start, len(members)
    size = min(tile_rows(chunk.problem.rows.d), -(-rows // (64 * threads)) * 64)
    tasks = -(-rows // size)
    # A range has no threshold to find, and its hits need no sorting if the rows come in order.
    least_stride = int(_GOLDEN_SHARE * tasks) if chunk.collector.k else 1
    stride = next(step for step in range(least_stride, tasks + 2) if math.gcd(step, tasks) == 1)
    takes_bytes = planner.takes_bytes(count, rows)

    def take_tasks(first: int, some: np.ndarray, patience: Patience) -> int:
        tiling = Tiling(first, tasks, size, stride)
        return _take_tasks(context, chunk, some, span, tiling, patience, takes_bytes, min(threads, tasks - first))

    done = take_tasks(0, members, planner.patience)
    if done < tasks and not chunk.problem.stop[0]:
        # Rounding errors grow with the distance from the centre, so each cluster of queries gets a centre of its own.
        for cluster in _clusters(chunk.problem.queries[members]):
            take_tasks(done, members[cluster], planner.patience._replace(with_floats=math.inf))


def _take_tasks(
    context: Context,
    chunk: Chunk,
    members: np.ndarray,
    span: Span,
    tiling: Tiling,
    patience: Patience,
    takes_bytes: bool,
    threads: int,
) -> int:
    """Return the first task that was left undone because even floats were too coarse."""
    problem, allow, d = chunk.problem, context.allow, chunk.problem.rows.d
    batch = borrow(batch_kind := (new_product_batch, rounded_up(len(members)), d))
    begin_product(problem, members, span, allow, not takes_bytes, batch)

    def scan(share: Share) -> None:
        scratch = borrow(kind := (new_product_scratch, d))
        scan_by_product(problem, members, span, allow, tiling, patience, batch, share, chunk.collector, scratch)
        give_back(kind, scratch)

    share_out(scan, threads, problem.stop)
    done = tiling.first_task + threads + int(batch.taken[0]) if batch.ends_early[0] else tiling.tasks
    if takes_bytes and done >= tiling.tasks:
        context.planner.record_bytes(len(members), failed=bool(batch.takes_floats[0]))
    give_back(batch_kind, batch)
    return done


@np.errstate(all="ignore")
def _clusters(queries: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each tight cluster, and then those of all other queries.

    A cluster of fewer than the root of their number would not repay another pass over the rows.
    """
    fewest, is_left, clusters = max(math.isqrt(len(queries)), 2), np.ones(len(queries), np.bool_), []
    for pivot in range(0, len(queries), fewest // 2):
        if is_left[pivot]:
            offsets = queries - queries[pivot]
            squares = np.einsum("ij,ij->i", offsets, offsets)
            usual = np.partition(squares, len(squares) // 2)[len(squares) // 2]
            if len(near := np.flatnonzero(is_left & (squares < _CLUSTER_SHARE * usual))) >= fewest:
                is_left[near] = False
                clusters.append(near)
    return [*clusters, np.flatnonzero(is_left)] if is_left.any() else clusters
