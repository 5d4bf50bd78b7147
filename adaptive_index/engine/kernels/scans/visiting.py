"""What the two pruned scans share: the queries in the basis, and what becomes of a visit's survivors."""

from typing import Annotated, NamedTuple

import numpy as np

from ..arguments import Bools, Doubles, FloatMatrix, Floats, Longs, Struct, aligned_empty, aligned_zeros
from ..building.projecting import Basis, RotatingScratch, centre_query, new_rotating_scratch, rotate_precisely
from ..distance import Geometry, Visit, box_limit, open_visit, set_radius
from ..language import LANES, inlined, padded, simd, subroutine
from ..scoring import Problem, score
from ..segments import Segment, prefetch_slot
from ..selecting import list_bits, mark_up_to, pad, rough_cutoff
from ..stages import collecting
from ..stages.collecting import MOST_CANDIDATES, REFINED, VERIFIED, Collector
from ..stages.conditions import Conditions, is_flagged
from ..stages.refining import RefiningScratch, code_for_refining, new_refining_scratch, refine, slots_ahead
from ..stages.routing import FINISHED, NOT_STARTED, Round, measure_nearness, new_round, route
from ..stages.widths import HeadWidths
from .delivering import deliver

_REFINED_AT_ONCE = 256  # before the radius is brought up to date


class PreparedRows(Struct):
    """A layout, as a search takes it."""

    basis: Basis
    geometry: Geometry
    segments: tuple[Segment, ...]
    first_rows: Longs  # of each segment
    first_slots: Longs
    covered: int  # rows
    unindexed: Longs  # the rows among those that no segment holds
    head_widths: HeadWidths  # what searches have learnt. It changes, and affects speed alone


class LayoutSizes(NamedTuple):
    """What scratch depends on. The first two are rounded up, so that layouts can share it."""

    blocks: int  # the most in a segment
    block_rows: int
    width: int
    columns: int


class Budget(Struct):
    """In nanoseconds. A query is given up once its survivors have cost more than the plain scan would."""

    first_credit: float
    credit: float  # for each row of a block that it visits
    reserve: float  # what all queries together may waste beyond that, since the plain scan of even one reads every row
    refining: float
    verifying: float


class PrunedQueries(Struct):
    """The queries in the basis, and how each has fared."""

    centred: FloatMatrix  # (queries, padded d): moved to the origin, and scaled
    points: FloatMatrix  # (queries, padded width): rotated too
    lengths: Doubles  # before scaling. NaN, with zero vectors, for a query that the basis cannot hold
    orders: Annotated[np.ndarray, np.uint16, 2]  # the 4-bit columns, as each query reads them
    first_slots: Longs
    credits: Doubles  # what each may still waste on survivors
    reserve: Doubles  # (1,)
    given_up: Bools  # the query is left to the plain scan
    round: Round


class VisitScratch(Struct):
    rotating: RotatingScratch
    refining: RefiningScratch
    nearness: Floats
    spare: Floats


class SegmentScan(NamedTuple):
    """One thread's part in the scan of one segment."""

    problem: Problem
    collector: Collector
    segment: Segment
    geometry: Geometry
    first_row: int
    first_slot: int
    queries: PrunedQueries
    budget: Budget
    scratch: VisitScratch


def new_pruned_queries(queries: int, d: int, sizes: LayoutSizes, threads: int) -> PrunedQueries:
    return PrunedQueries(
        centred=aligned_zeros((queries, padded(d)), np.float32),
        points=aligned_zeros((queries, padded(sizes.width)), np.float32),
        lengths=np.empty(queries),
        orders=np.empty((queries, sizes.columns), np.uint16),
        first_slots=np.empty(queries, np.int64),
        credits=np.empty(queries),
        reserve=np.empty(1),
        given_up=np.empty(queries, np.bool_),
        round=new_round(queries, sizes.blocks, threads),
    )


def new_visit_scratch(d: int, sizes: LayoutSizes) -> VisitScratch:
    nearness, spare = aligned_empty(padded(sizes.blocks), np.float32), aligned_empty(4 * MOST_CANDIDATES, np.float32)
    rotating, refining = new_rotating_scratch(d, sizes.width), new_refining_scratch(sizes.width)
    return VisitScratch(rotating, refining, nearness, spare)


@subroutine
def project_queries(
    basis: Basis, wide: np.ndarray, some: range, queries: PrunedQueries, scratch: RotatingScratch
) -> None:
    for query in some:
        queries.lengths[query] = centre_query(basis, wide[query], queries.centred[query])
    rotate_precisely(basis, queries.centred[some.start : some.stop], queries.points[some.start : some.stop], scratch)


@inlined
def start_pruning(queries: PrunedQueries, query: int, number: int, conditions: Conditions, budget: Budget) -> None:
    queries.first_slots[query] = conditions.first_slots[number] if len(conditions.first_slots) else 0
    queries.credits[query], queries.reserve[0] = budget.first_credit, budget.reserve
    queries.given_up[query] = np.isnan(queries.lengths[query])


@inlined
def first_slot_of(scan: SegmentScan, query: int) -> int:
    return max(scan.queries.first_slots[query] - scan.first_slot, 0)


@inlined
def route_query(scan: SegmentScan, query: int, is_first_round: bool, quota: int) -> None:
    queries, threshold = scan.queries, collecting.threshold_of(scan.collector, query)
    near = scan.scratch.nearness[: len(scan.segment.query_lengths)]
    if queries.given_up[query] or is_first_round:
        queries.round.reached[query] = FINISHED if queries.given_up[query] else NOT_STARTED
    if queries.round.reached[query] != FINISHED:
        limit = box_limit(scan.geometry, queries.lengths[query], threshold)
        measure_nearness(scan.segment, scan.geometry, queries.points[query], limit, first_slot_of(scan, query), near)
    route(near, quota, queries.round, query)


@subroutine
def begin_visit(scan: SegmentScan, number: int, query: int, visit: np.record) -> bool:
    """Describe a query's visit to a block. Return False if the block is out of its reach."""
    segment, queries, squares = scan.segment, scan.queries, simd.repeat(np.float32(0))
    length, centre = segment.query_lengths[number], segment.centres[number]
    for j in range(0, len(centre), LANES):
        offset = simd.load(queries.centred[query], j) * length - simd.load(centre, j)
        squares = simd.multiply_add(offset, offset, squares)
    visit.query = query
    square = np.float64(simd.total(squares))
    open_visit(scan.geometry, segment.blocks[number], np.float64(length), queries.lengths[query], square, visit)
    return update_radius(scan, visit) and not queries.given_up[query]


@inlined
def visit_of(scan: SegmentScan, number: int, state: np.record) -> Visit:
    return Visit(scan.segment, scan.geometry, number, scan.queries.points[state.query], state)


@inlined
def update_radius(scan: SegmentScan, visit: np.record) -> bool:
    return set_radius(scan.geometry, collecting.threshold_of(scan.collector, visit.query), visit)


@subroutine
def list_survivors(scan: SegmentScan, number: int, query: int, masks: np.ndarray, survivors: np.ndarray) -> int:
    """List the marked slots of a block, but for those that are not worth refining. The masks are used up."""
    block, conditions = scan.segment.blocks[number], scan.collector.conditions
    count, first = list_bits(masks, block.rows, survivors), first_slot_of(scan, query) - block.first_slot
    if len(conditions.flags) == 0 and first <= 0:
        return count
    kept = 0
    for i in range(count):
        slot = survivors[kept] = survivors[i]
        position = scan.segment.ids[block.first_slot + slot]
        kept += (slot >= first) & (position >= 0 and is_flagged(conditions, scan.first_row + position))
    return kept


@inlined
def prefetch_survivors(segment: Segment, number: int, survivors: np.ndarray) -> None:
    """Fetch what refining reads before it can prefetch for itself."""
    for i in range(min(slots_ahead(segment), len(survivors))):
        prefetch_slot(segment, segment.blocks[number].first_slot + survivors[i])


@inlined
def _seeds_fit(scan: SegmentScan, number: int, query: int, count: int) -> bool:
    most = min(scan.segment.blocks[number].rows // 2, MOST_CANDIDATES)
    return count <= most and collecting.threshold_of(scan.collector, query) == np.inf


@inlined
def _first_seeds(scan: SegmentScan) -> int:
    """A filter's keys are rough, so more rows are refined than the collector needs."""
    return int(1.8 * collecting.rows_for_threshold(scan.collector) + 8 / scan.collector.conditions.flagged_share + 0.5)


@inlined
def needs_seeds(scan: SegmentScan, number: int, query: int) -> bool:
    return _seeds_fit(scan, number, query, _first_seeds(scan))


@subroutine
def seed(
    scan: SegmentScan, number: int, visit: np.record, keys: np.ndarray, masks: np.ndarray, survivors: np.ndarray
) -> None:
    """Give a query a threshold, from the rows with the lowest keys. The visit will find those rows again."""
    segment, given, scratch, query = scan.segment, visit_of(scan, number, visit), scan.scratch, visit.query
    rows, wanted = segment.blocks[number].rows, _first_seeds(scan)
    pad(keys, rows)
    while _seeds_fit(scan, number, query, wanted):
        mark_up_to(keys, rows, rough_cutoff(keys, rows, wanted, scratch.spare), masks)
        seeds = survivors[: min(list_survivors(scan, number, query, masks, survivors), MOST_CANDIDATES)]
        prefetch_survivors(segment, number, seeds)
        coded = code_for_refining(given, scratch.refining)
        count = refine(given, coded, seeds, len(seeds), scan.first_row, scratch.refining)
        collecting.offer(scan.collector, query, scratch.refining.candidates, count)
        collecting.count_work(scan.collector, REFINED, len(seeds))
        wanted *= 4
    update_radius(scan, visit)


@subroutine
def finish_visit(scan: SegmentScan, number: int, visit: np.record, survivors: np.ndarray, count: int) -> int:
    """Refine and deliver the first `count` survivors. Return how many of them were needless."""
    given, scratch, budget, query = visit_of(scan, number, visit), scan.scratch, scan.budget, visit.query
    rejected, wasted = count, 0
    if count:
        coded = code_for_refining(given, scratch.refining)
        for start in range(0, count, _REFINED_AT_ONCE):
            some, size = survivors[start:], min(count - start, _REFINED_AT_ONCE)
            found = refine(given, coded, some, size, scan.first_row, scratch.refining)
            if found:
                rejected -= found
                wasted += deliver(scan.problem, scan.collector, query, scratch.refining.candidates, found)
                if not update_radius(scan, visit):
                    break
        spent = rejected * budget.refining + wasted * budget.verifying
        _charge(scan.queries, query, spent - scan.segment.blocks[number].rows * budget.credit)
    return rejected


@inlined
def _charge(queries: PrunedQueries, query: int, cost: float) -> None:
    """It needs no lock, since a lost update only delays giving up."""
    left = queries.credits[query] - cost
    queries.credits[query] = max(left, 0.0)
    if left < 0:
        queries.reserve[0] += left
        if queries.reserve[0] < 0:
            queries.given_up[query] = True


@subroutine
def visit_copies(scan: SegmentScan, number: int, query: int) -> None:
    """Score a block of copies once. Its ids ascend, so only the first can win."""
    problem, collector, candidates = scan.problem, scan.collector, scan.scratch.refining.candidates
    block, shared, found, count = scan.segment.blocks[number], np.nan, 0, 0
    for slot in range(max(block.first_slot, first_slot_of(scan, query)), block.first_slot + block.rows):
        row = scan.first_row + scan.segment.ids[slot]
        if row < scan.first_row:  # it has been removed
            continue
        if np.isnan(shared):
            shared = score(problem.rows, problem.scoring, problem.queries[query], row)
            collecting.count_work(collector, VERIFIED, 1)
        if not shared <= collecting.threshold_of(collector, query) or found == collecting.copies_wanted(collector):
            break
        if collecting.admits(collector, query, row):
            candidates.lows[count], candidates.highs[count], candidates.rows[count] = shared, shared, row
            found, count = found + 1, count + 1
            if count == MOST_CANDIDATES:
                deliver(problem, collector, query, candidates, count)
                count = 0
    deliver(problem, collector, query, candidates, count)
