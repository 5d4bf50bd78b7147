"""The plain scan, which needs no layout. Each tile of rows is multiplied in bytes, or summed in float32, or both."""

import math
from typing import NamedTuple

import numpy as np

from ..allowances import Allowances
from ..arguments import Absent, Bools, FloatMatrix, Longs, Struct, aligned_zeros
from ..language import inlined, padded, subroutine
from ..rows import Span, row_at
from ..scoring import Problem, must_stop
from ..selecting import list_bits
from ..stages.bounded_tile import (
    LARGEST_TILE,
    BoundedTile,
    QueryScale,
    mark_likeliest,
    mark_within,
    new_bounded_tile,
    pick_marked,
    unmark_picked,
)
from ..stages.centring import CentredQueries, centre_queries, choose_centres, new_centred_queries
from ..stages.collecting import (
    READ,
    VERIFIED,
    Candidates,
    Collector,
    count_work,
    is_answered,
    new_candidates,
    rows_for_threshold,
    threshold_of,
    thresholds_are_final,
)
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
from ..stages.sums import QUERIES_AT_ONCE, ROWS_AT_ONCE, NarrowedQueries, bound_by_sums, sums_scale
from ..stages.verifying import verify
from ..tuning import GROUP
from .delivering import deliver
from .team import Team, next_task

_GOLDEN_SHARE = 0.618  # steps of this share of the way round spread most evenly
_SUMMED_BYTES = 2**18  # of rows, which stay in the second-level cache while all queries pass


class Product(Struct):
    """The queries of a scan in bytes, which its threads share."""

    centred: CentredQueries
    rounded: RoundedQueries
    need_sums: Bools  # for each member: bytes have proved too coarse, so its survivors are summed


class TileScratch(Struct):
    candidates: Candidates
    summed: BoundedTile
    widened: FloatMatrix
    # For a scan in bytes
    rounded: RoundedTile | Absent
    multiplied: BoundedTile | Absent
    survivors: Longs  # of one query
    unfiltered: Longs  # the queries for which most rows of the tile survive


class Tiling(NamedTuple):
    """How a span is cut into tasks. Task t has part `t * stride % tasks`, so that sorted rows do not come in order."""

    tasks: int
    rows: int
    stride: int


def new_product(queries: int, d: int) -> Product:
    return Product(new_centred_queries(queries, d), new_rounded_queries(queries, d), np.empty(queries, np.bool_))


def new_tile_scratch(queries: int, d: int, multiplies: bool) -> TileScratch:
    return TileScratch(
        candidates=new_candidates(),
        summed=new_bounded_tile(4),
        widened=aligned_zeros((ROWS_AT_ONCE, padded(d)), np.float32),
        rounded=new_rounded_tile(d) if multiplies else None,
        multiplied=new_bounded_tile(GROUP) if multiplies else None,
        survivors=np.empty(LARGEST_TILE, np.int64),
        unfiltered=np.empty(queries, np.int64),
    )


@subroutine
def begin_product(problem: Problem, members: np.ndarray, span: Span, allow: Allowances, product: Product) -> None:
    choose_centres(problem, members, span, product.centred)
    centre_queries(problem, members, allow, product.centred)
    round_queries(product.centred, len(members), problem.rows.d, product.rounded)
    for member in range(len(members)):
        product.need_sums[member] = False


@inlined
def tiling_of(
    problem: Problem, collector: Collector, queries: int, rows: int, in_bytes: bool, threads: int, scratch: TileScratch
) -> Tiling:
    most = scratch.rounded.most_rows if in_bytes else _rows_summed(problem) if queries > 1 else LARGEST_TILE
    size = min(most, (rows + 64 * threads - 1) // (64 * threads) * 64)
    tasks = (rows + size - 1) // size
    # A few queries read faster in order, and the hits of a range then need no sorting.
    stride = max(int(_GOLDEN_SHARE * tasks), 1) if in_bytes and not thresholds_are_final(collector) else 1
    while math.gcd(stride, tasks) > 1:
        stride += 1
    return Tiling(tasks, size, stride)


@inlined
def _rows_summed(problem: Problem) -> int:
    return min(_SUMMED_BYTES // problem.rows.data.shape[1] + 64 & -64, LARGEST_TILE)


@subroutine
def scan_by_tiles(
    problem: Problem,
    collector: Collector,
    members: np.ndarray,
    span: Span,
    tiling: Tiling,
    in_bytes: bool,
    allow: Allowances,
    narrowed: NarrowedQueries,
    product: Product,
    team: Team,
    scratch: TileScratch,
) -> None:
    """Deliver each row of this thread's tasks that can be in the answer of one of the members, which ascend."""
    read = failures = 0
    while not must_stop(problem):
        task = next_task(team)
        if task >= tiling.tasks:
            break
        start = span.start + task * tiling.stride % tiling.tasks * tiling.rows
        stop, left = min(start + tiling.rows, span.stop), members
        if in_bytes and failures < 2:
            tile = Span(start, stop, span.ids)
            left = scratch.unfiltered[: _multiply(problem, collector, members, tile, allow, narrowed, product, scratch)]
            failures = failures + 1 if 4 * len(left) > 3 * len(members) else 0
        step = _rows_summed(problem) if len(left) > 1 else LARGEST_TILE
        for first in range(start, stop, step):
            _sum(problem, collector, left, Span(first, min(first + step, stop), span.ids), allow, narrowed, scratch)
        read += len(members) * (stop - start) * problem.rows.d
    count_work(collector, READ, read)


@inlined
def _multiply(
    problem: Problem,
    collector: Collector,
    members: np.ndarray,
    span: Span,
    allow: Allowances,
    narrowed: NarrowedQueries,
    product: Product,
    scratch: TileScratch,
) -> int:
    """Serve the members through bytes. List those for which most rows survive as unfiltered, and return how many."""
    rows, centred, tile, size = problem.rows, product.centred, scratch.multiplied, span.stop - span.start
    extremes, unfiltered = round_tile(rows, problem.scoring.kind, span, centred, allow, scratch.rounded, tile), 0
    for first in range(0, len(members), GROUP):
        if not is_answered(collector, members[first]):
            break
        count = min(GROUP, len(members) - first)
        bound_by_bytes(scratch.rounded, size, extremes, centred, product.rounded, first, count, rows.d, allow, tile)
        for member in range(first, first + count):
            query, scale = members[member], rounded_scale(centred, product.rounded, member, extremes, allow)
            marked = mark_within(tile, member - first, size, scale, threshold_of(collector, query))
            if marked == 0:
                continue
            if product.need_sums[member] and 3 * marked > size:
                scratch.unfiltered[unfiltered], unfiltered = query, unfiltered + 1
                continue
            if not product.need_sums[member]:
                marked = _deliver_likeliest(
                    problem, collector, query, tile, member - first, span, scale, marked, scratch
                )
                product.need_sums[member] = marked > 2 * rows_for_threshold(collector) + 32
            if product.need_sums[member]:
                survivors = scratch.survivors[: list_bits(tile.marked, size, scratch.survivors)]
                for i in range(len(survivors)):
                    survivors[i] = row_at(span, survivors[i])
                alone = members[member : member + 1]
                _sum(problem, collector, alone, Span(0, len(survivors), survivors), allow, narrowed, scratch)
            elif marked:
                picked = pick_marked(tile, member - first, span, scale, scratch.candidates)
                product.need_sums[member] = deliver(problem, collector, query, scratch.candidates, picked) > 0
    return unfiltered


@subroutine
def _sum(
    problem: Problem,
    collector: Collector,
    members: np.ndarray,
    span: Span,
    allow: Allowances,
    narrowed: NarrowedQueries,
    scratch: TileScratch,
) -> None:
    rows, kind, tile, candidates = problem.rows, problem.scoring.kind, scratch.summed, scratch.candidates
    size, is_first = span.stop - span.start, True
    for first in range(0, len(members), QUERIES_AT_ONCE):
        some, is_bounded = members[first : first + QUERIES_AT_ONCE], False
        if must_stop(problem) or not is_answered(collector, some[0]):
            return
        for i in range(len(some)):
            query = some[i]
            if np.isnan(narrowed.lengths[query]):
                _score_all(problem, collector, query, span, candidates)
                continue
            if not is_bounded:
                bound_by_sums(rows, kind, span, narrowed, some, is_first, allow, scratch.widened, tile)
                is_bounded, is_first = True, False
            scale = sums_scale(kind, rows.d, narrowed, query, allow)
            marked = mark_within(tile, i, size, scale, threshold_of(collector, query))
            if marked and _deliver_likeliest(problem, collector, query, tile, i, span, scale, marked, scratch):
                deliver(problem, collector, query, candidates, pick_marked(tile, i, span, scale, candidates))


@subroutine
def _deliver_likeliest(
    problem: Problem,
    collector: Collector,
    query: int,
    tile: BoundedTile,
    member: int,
    span: Span,
    scale: QueryScale,
    marked: int,
    scratch: TileScratch,
) -> int:
    """If many rows are marked, lower the threshold by the likeliest. Return how many stay marked."""
    size, wanted = span.stop - span.start, rows_for_threshold(collector)
    if marked <= 2 * wanted + 8:
        return marked
    for mask in range(len(tile.picked)):
        tile.picked[mask] = 0
    while True:
        mark_likeliest(tile, member, size, wanted)
        unmark_picked(tile, size)
        deliver(
            problem, collector, query, scratch.candidates, pick_marked(tile, member, span, scale, scratch.candidates)
        )
        mark_within(tile, member, size, scale, threshold_of(collector, query))
        marked, wanted = unmark_picked(tile, size), 4 * wanted
        if threshold_of(collector, query) < np.inf or marked <= wanted:
            return marked


@inlined
def _score_all(problem: Problem, collector: Collector, query: int, span: Span, candidates: Candidates) -> None:
    count = span.stop - span.start
    for place in range(count):
        candidates.rows[place] = row_at(span, place)
    verify(problem, query, candidates.rows[:count], candidates.lows, candidates.highs)
    count_work(collector, VERIFIED, count)
    deliver(problem, collector, query, candidates, count)
