"""What the two pruned scans share: their rounds, and what becomes of a visit's survivors."""

from typing import NamedTuple

import numpy as np

from ..arguments import Bools, DoubleMatrix, Doubles, FloatMatrix, Floats, Longs, Struct, aligned_empty, aligned_zeros
from ..building.projecting import Basis, RotatingScratch, centre_query, rotate_precisely
from ..distance import Geometry, open_visit, set_radius
from ..format import Segment, prefetch_slot
from ..language import LANES, atomics, inlined, kernel, padded, simd, subroutine
from ..scoring import Problem, score
from ..selecting import cutoff, list_bits, mark_up_to, pad, rough_cutoff
from ..stages.collecting import (
    LARGEST_SCORE,
    MOST_CANDIDATES,
    REFINED,
    VERIFIED,
    Candidates,
    Collector,
    lower_threshold,
    new_candidates,
)
from ..stages.refining import (
    RefiningScratch,
    code_for_refining,
    new_refining_scratch,
    refine,
    slots_ahead,
)
from ..stages.routing import FINISHED, NOT_STARTED, Plan, list_tasks, route
from .delivering import Share, deliver, own_part

_REFINED_AT_ONCE = 256  # before the radius is brought up to date


class ProjectedQueries(Struct):
    """The queries in the basis, and how each has fared."""

    centred: FloatMatrix  # (queries, padded d): moved to the origin, and scaled
    points: FloatMatrix  # (queries, padded width): rotated too
    lengths: Doubles  # before scaling. NaN, with zero vectors, for a query that the basis cannot hold
    credits: Doubles  # nanoseconds that each may still waste on survivors
    reserve: Doubles  # (1,): what all together may waste beyond that, since the plain scan of even one reads every row
    given_up: Bools  # the query is left to the plain scan


class Target(NamedTuple):
    """The rows that a scan may return."""

    segment: Segment
    geometry: Geometry
    first_row: int  # the position of the segment's first row
    allowed: Bools  # a flag for each position, or empty if all are allowed
    allowed_share: float
    first_slots: Longs  # for each query, the first slot that it may return; or empty


class Budget(NamedTuple):
    """In nanoseconds. A query is given up once its survivors have cost more than the plain scan would."""

    credit: float  # for each row of a block that it visits
    refining: float
    verifying: float


class VisitScratch(Struct):
    refining: RefiningScratch
    candidates: Candidates
    nearness: Floats
    spare: Floats


def new_visit_scratch(blocks: int, width: int) -> VisitScratch:
    nearness, spare = aligned_empty(padded(blocks), np.float32), aligned_empty(4 * MOST_CANDIDATES, np.float32)
    return VisitScratch(new_refining_scratch(width), new_candidates(), nearness, spare)


def new_projected_queries(queries: int, d: int, width: int) -> ProjectedQueries:
    centred, points = (
        aligned_zeros((queries, padded(d)), np.float32),
        aligned_zeros((queries, padded(width)), np.float32),
    )
    return ProjectedQueries(
        centred, points, np.empty(queries), np.empty(queries), np.empty(1), np.empty(queries, np.bool_)
    )


@kernel
def project_queries(
    basis: Basis,
    queries: DoubleMatrix,
    credit: float,
    reserve: float,
    share: Share,
    projected: ProjectedQueries,
    known: FloatMatrix,
    scratch: RotatingScratch,
) -> None:
    """Take the queries into the basis. `known`, unless it is empty, gets their columns as the ordering knows them."""
    own = own_part(share, len(queries))
    for query in own:
        length = projected.lengths[query] = centre_query(basis, queries[query], projected.centred[query])
        projected.credits[query], projected.given_up[query] = credit, np.isnan(length)
    projected.reserve[0] = reserve
    rotate_precisely(basis, projected.centred[own.start : own.stop], projected.points[own.start : own.stop], scratch)
    for query in range(own.start, min(own.stop, len(known))):
        for column in range(len(basis.places)):
            known[query, column] = projected.points[query, basis.places[column]]


@inlined
def first_slot_of(target: Target, query: int) -> int:
    return max(target.first_slots[query], 0) if len(target.first_slots) else 0


@subroutine
def route_queries(
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    queries: int,
    is_first: bool,
    quota: int,
    share: Share,
    plan: Plan,
    scratch: VisitScratch,
) -> None:
    for query in own_part(share, queries):
        if projected.given_up[query] or is_first:
            plan.reached[query] = FINISHED if projected.given_up[query] else NOT_STARTED
        point, length, threshold = projected.points[query], projected.lengths[query], collector.thresholds[query]
        first = first_slot_of(target, query)
        route(target.segment, target.geometry, point, length, threshold, first, quota, scratch.nearness, plan, query)


@kernel
def route_round(
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    queries: int,
    is_first: bool,
    quota: int,
    share: Share,
    plan: Plan,
    scratch: VisitScratch,
) -> None:
    route_queries(target, projected, collector, queries, is_first, quota, share, plan, scratch)


@kernel
def list_round(plan: Plan, queries: int, blocks: int, threads: int) -> int:
    return list_tasks(plan, queries, blocks, threads)


@subroutine
def begin_visit(
    target: Target, projected: ProjectedQueries, collector: Collector, number: int, query: int, visit: np.record
) -> bool:
    """Describe a query's visit to a block. Return False if the block is out of its reach."""
    segment, squares = target.segment, simd.repeat(np.float32(0))
    length, centre = segment.query_lengths[number], segment.centres[number]
    for j in range(0, len(centre), LANES):
        offset = simd.load(projected.centred[query], j) * length - simd.load(centre, j)
        squares = simd.multiply_add(offset, offset, squares)
    visit.query = query
    square = np.float64(simd.total(squares))
    open_visit(target.geometry, segment.blocks[number], np.float64(length), projected.lengths[query], square, visit)
    return set_radius(target.geometry, collector.thresholds[query], visit) and not projected.given_up[query]


@inlined
def _is_allowed(target: Target, slot: int) -> bool:
    position = target.segment.ids[slot]
    return position >= 0 and (len(target.allowed) == 0 or target.allowed[target.first_row + position])


@subroutine
def list_survivors(target: Target, number: int, query: int, masks: np.ndarray, survivors: np.ndarray) -> int:
    """List the marked slots of a block that the query may return. The masks are used up."""
    block = target.segment.blocks[number]
    count, first = list_bits(masks, block.rows, survivors), first_slot_of(target, query) - block.first_slot
    if len(target.allowed) == 0 and first <= 0:
        return count
    kept = 0
    for i in range(count):
        slot = survivors[kept] = survivors[i]
        kept += (slot >= first) & (len(target.allowed) == 0 or _is_allowed(target, block.first_slot + slot))
    return kept


@inlined
def prefetch_survivors(target: Target, number: int, survivors: np.ndarray) -> None:
    """Fetch what refining reads before it can prefetch for itself."""
    for i in range(min(slots_ahead(target.segment), len(survivors))):
        prefetch_slot(target.segment, target.segment.blocks[number].first_slot + survivors[i])


@inlined
def seeds_wanted(target: Target, collector: Collector, number: int, query: int) -> int:
    """Return how many of a block's likeliest rows to refine for a first threshold, or 0 if that would not help."""
    count = int((2 * collector.k + 8) / target.allowed_share)
    helps = collector.k > 0 and count <= min(target.segment.blocks[number].rows // 2, MOST_CANDIDATES)
    return count if helps and collector.thresholds[query] == np.inf else 0


@subroutine
def seed(
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    number: int,
    visit: np.record,
    keys: np.ndarray,
    masks: np.ndarray,
    survivors: np.ndarray,
    scratch: VisitScratch,
) -> None:
    """Give a query a threshold, from the rows with the lowest keys. The visit will find those rows again."""
    segment, geometry, query, candidates = target.segment, target.geometry, visit.query, scratch.candidates
    rows, wanted = segment.blocks[number].rows, seeds_wanted(target, collector, number, query)
    if wanted:  # or else another thread has been quicker
        pad(keys, rows)
        mark_up_to(keys, rows, rough_cutoff(keys, rows, wanted, scratch.spare), masks)
        seeds = survivors[: min(list_survivors(target, number, query, masks, survivors), MOST_CANDIDATES)]
        prefetch_survivors(target, number, seeds)
        coded = code_for_refining(segment, geometry, number, visit, projected.points[query], scratch.refining)
        count = refine(segment, geometry, number, visit, coded, seeds, len(seeds), 0, scratch.refining, candidates)
        pad(candidates.highs, count)
        lower_threshold(collector, query, cutoff(candidates.highs, count, LARGEST_SCORE, collector.k, collector.k))
        atomics.fetch_add(collector.counters, REFINED, len(seeds))
    set_radius(geometry, collector.thresholds[query], visit)


@subroutine
def finish_visit(
    problem: Problem,
    target: Target,
    projected: ProjectedQueries,
    collector: Collector,
    budget: Budget,
    number: int,
    visit: np.record,
    survivors: np.ndarray,
    count: int,
    scratch: VisitScratch,
) -> int:
    """Refine and deliver the first `count` survivors. Return how many of them were needless."""
    segment, geometry, query, candidates = target.segment, target.geometry, visit.query, scratch.candidates
    rejected, verified = count, 0
    if count:
        coded = code_for_refining(segment, geometry, number, visit, projected.points[query], scratch.refining)
        for start in range(0, count, _REFINED_AT_ONCE):
            some, size = survivors[start:], min(count - start, _REFINED_AT_ONCE)
            found = refine(
                segment, geometry, number, visit, coded, some, size, target.first_row, scratch.refining, candidates
            )
            if found:
                rejected -= found
                verified += deliver(problem, collector, query, candidates, found)
                if not set_radius(geometry, collector.thresholds[query], visit):
                    break
        spent = rejected * budget.refining + verified * budget.verifying
        _charge(projected, query, spent - segment.blocks[number].rows * budget.credit)
    return rejected


@inlined
def _charge(projected: ProjectedQueries, query: int, cost: float) -> None:
    """It needs no lock, since a lost update only delays giving up."""
    left = projected.credits[query] - cost
    projected.credits[query] = max(left, 0.0)
    if left < 0:
        projected.reserve[0] += left
        if projected.reserve[0] < 0:
            projected.given_up[query] = True


@subroutine
def visit_copies(
    problem: Problem, target: Target, collector: Collector, number: int, query: int, candidates: Candidates
) -> None:
    """Score a block of copies once. Its ids ascend, so only the first k can win."""
    block, shared, found, count = target.segment.blocks[number], np.nan, 0, 0
    for slot in range(max(block.first_slot, first_slot_of(target, query)), block.first_slot + block.rows):
        if _is_allowed(target, slot):
            row = target.first_row + target.segment.ids[slot]
            if found == 0:
                shared = score(problem.rows, problem.scoring, problem.queries[query], row)
                atomics.fetch_add(collector.counters, VERIFIED, 1)
            if not shared <= collector.thresholds[query] or 0 < collector.k <= found:
                break
            candidates.lows[count], candidates.highs[count], candidates.rows[count] = shared, shared, row
            found, count = found + 1, count + 1
            if count == MOST_CANDIDATES:
                deliver(problem, collector, query, candidates, count)
                count = 0
    deliver(problem, collector, query, candidates, count)
