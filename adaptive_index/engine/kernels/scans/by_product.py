"""The plain scan for a batch under L2 or inner product: tiles of rows multiplied in bytes, or else in float32."""

from typing import NamedTuple

import numpy as np

from ..allowances import Allowances
from ..arguments import Bools, Longs, Struct
from ..coding import WIDEST_PRODUCT
from ..language import atomics, inlined, kernel
from ..scoring import Problem
from ..stages.bounded_tile import BoundedTile, Span, new_bounded_tile, pick_candidates
from ..stages.centring import CentredQueries, centre_queries, choose_centres, new_centred_queries
from ..stages.collecting import READ, Candidates, Collector, must_stop, new_candidates
from ..stages.floats import FloatTile, bound_by_floats, float_scale, new_float_tile, pack_tile
from ..stages.panels import GROUP
from ..stages.rounding import (
    RoundedQueries,
    RoundedTile,
    bound_by_bytes,
    new_rounded_queries,
    new_rounded_tile,
    round_queries,
    round_tile,
    rounded_scale,
)
from .delivering import Share, deliver, next_task


class ProductBatch(Struct):
    """What the threads of one scan share."""

    centred: CentredQueries
    rounded: RoundedQueries
    taken: Longs  # how many tasks threads have taken after their first
    takes_floats: Bools  # raised once bytes have proved too coarse for this data
    ends_early: Bools  # raised once floats have too; the tasks in hand are finished, and no others are taken


class ProductScratch(Struct):
    rounded: RoundedTile
    packed: FloatTile
    tile: BoundedTile
    candidates: Candidates


class Tiling(NamedTuple):
    """How a span is cut into tasks. Task t has part `t * stride % tasks`, so that sorted rows do not come in order."""

    first_task: int
    tasks: int
    rows: int
    stride: int


class Patience(NamedTuple):
    """A product is given up once more than this share of the pairs has been verified in vain."""

    with_bytes: float
    with_floats: float


def new_product_batch(queries: int, d: int) -> ProductBatch:
    centred, rounded = new_centred_queries(queries, d), new_rounded_queries(queries, d)
    return ProductBatch(centred, rounded, np.zeros(1, np.int64), np.zeros(1, np.bool_), np.zeros(1, np.bool_))


def new_product_scratch(d: int) -> ProductScratch:
    return ProductScratch(new_rounded_tile(d), new_float_tile(d), new_bounded_tile(GROUP), new_candidates())


@kernel
def begin_product(
    problem: Problem, members: Longs, span: Span, allow: Allowances, takes_floats: bool, batch: ProductBatch
) -> None:
    takes_floats = takes_floats or problem.rows.d > WIDEST_PRODUCT
    choose_centres(problem, members, span, batch.centred)
    centre_queries(problem, members, allow, batch.centred)
    if not takes_floats:
        round_queries(batch.centred, len(members), problem.rows.d, batch.rounded)
    batch.taken[0], batch.takes_floats[0], batch.ends_early[0] = 0, takes_floats, False


@kernel
def scan_by_product(
    problem: Problem,
    members: Longs,
    span: Span,
    allow: Allowances,
    tiling: Tiling,
    patience: Patience,
    batch: ProductBatch,
    share: Share,
    collector: Collector,
    scratch: ProductScratch,
) -> None:
    """Deliver each row of this thread's tasks that can be in the answer of one of the members."""
    task, pairs, wasted_by_bytes, wasted_by_floats = tiling.first_task + share.thread, 0, 0, 0
    while task < tiling.tasks:
        start = span.start + task * tiling.stride % tiling.tasks * tiling.rows
        stop = min(start + tiling.rows, span.stop)
        while start < stop:
            if must_stop(problem, collector):
                return
            by_bytes = not atomics.is_raised(batch.takes_floats, 0)
            size = min(scratch.rounded.most_rows if by_bytes else scratch.packed.most_rows, stop - start)
            tile = Span(start, start + size, span.ids)
            wasted = _scan_tile(problem, members, tile, allow, by_bytes, batch, collector, scratch)
            start, pairs = start + size, pairs + size * len(members)
            if not by_bytes:
                wasted_by_floats += wasted
            elif (wasted_by_bytes := wasted_by_bytes + wasted) > patience.with_bytes * pairs:
                batch.takes_floats[0] = True
        if wasted_by_floats > patience.with_floats * pairs:
            batch.ends_early[0] = True
        if atomics.is_raised(batch.ends_early, 0):
            break
        task = tiling.first_task + next_task(share, batch.taken, 0)
    atomics.fetch_add(collector.counters, READ, pairs * problem.rows.d)


@inlined
def _scan_tile(
    problem: Problem,
    members: np.ndarray,
    span: Span,
    allow: Allowances,
    by_bytes: bool,
    batch: ProductBatch,
    collector: Collector,
    scratch: ProductScratch,
) -> int:
    """Return how many rows were verified in vain."""
    rows, kind, centred, tile = problem.rows, problem.scoring.kind, batch.centred, scratch.tile
    size, extremes, wasted = span.stop - span.start, (0.0, 0.0), 0
    if by_bytes:
        extremes = round_tile(rows, kind, span, centred, allow, scratch.rounded, tile)
    else:
        pack_tile(rows, kind, span, centred, allow, scratch.packed, tile)
    for first in range(0, len(members), GROUP):
        count = min(GROUP, len(members) - first)
        if by_bytes:
            bound_by_bytes(scratch.rounded, size, extremes, centred, batch.rounded, first, count, rows.d, allow, tile)
        else:
            bound_by_floats(scratch.packed, size, centred, first, rows.d, tile)
        for i in range(count):
            query, member = members[first + i], first + i
            scale = (
                rounded_scale(centred, batch.rounded, member, extremes, allow)
                if by_bytes
                else float_scale(centred, member)
            )
            found = pick_candidates(tile, i, span, scale, collector.thresholds[query], collector.k, scratch.candidates)
            if found:
                wasted += deliver(problem, collector, query, scratch.candidates, found)
    return wasted
