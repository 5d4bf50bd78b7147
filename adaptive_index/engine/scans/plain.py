"""The plain scan, which needs no preparation and reads every coordinate."""

import math

import numpy as np

from ..kernels.scans.by_product import Tiling, begin_product, new_product_batch, new_product_scratch, scan_by_product
from ..kernels.scans.by_sums import new_sums_scratch, scan_by_sums
from ..kernels.scans.delivering import Share
from ..kernels.stages.bounded_tile import Span
from ..kernels.stages.rounding import tile_rows
from .context import Chunk, Context, share_out
from .scratch import borrow, give_back, rounded_up

_GOLDEN_SHARE = 0.618  # steps of this share of the way round spread most evenly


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
    problem, planner, allow = chunk.problem, context.planner, context.allow
    rows, d = span.stop - span.start, problem.rows.d
    size = min(tile_rows(d), -(-rows // (64 * threads)) * 64)
    tasks = -(-rows // size)
    stride = next(step for step in range(int(_GOLDEN_SHARE * tasks), tasks + 2) if math.gcd(step, tasks) == 1)
    tiling, takes_bytes = Tiling(tasks, size, stride, planner.affordable_waste), planner.takes_bytes(len(members), rows)
    batch = borrow(batch_kind := (new_product_batch, rounded_up(len(members)), d))
    begin_product(problem, members, span, allow, not takes_bytes, batch)

    def scan(share: Share) -> None:
        scratch = borrow(kind := (new_product_scratch, d))
        scan_by_product(problem, members, span, allow, tiling, batch, share, chunk.collector, scratch)
        give_back(kind, scratch)

    share_out(scan, min(threads, tasks), problem.stop)
    if takes_bytes:
        planner.record_bytes(len(members), failed=bool(batch.takes_floats[0]))
    give_back(batch_kind, batch)
