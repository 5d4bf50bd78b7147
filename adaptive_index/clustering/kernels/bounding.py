"""Assigns rows to their nearest centroids, skipping the centroids that a bound rules out.

The rows are coded once, as offsets from the centres of their blocks, and lie in *panels* of 64 similar ones. A row's
distance to its last centroid is its radius. With x and y the offsets of a row and a centroid, and R what lies outside
the coded columns H,

    |x - y|^2  >=  |x|^2 + |y|^2 - 2 x[H].y[H] - 2 |x[R]| |y[R]|

Each panel keeps a *margin* for each centroid: it lies at least that far beyond the radius of every row. A margin loses
the centroid's drift and the growth of the radii in each iteration. Only once it is used up is the centroid multiplied.
"""

from typing import Annotated

import numpy as np

from adaptive_index.engine.kernels.allowances import Allowances
from adaptive_index.engine.kernels.arguments import (
    Bools,
    DoubleMatrix,
    Doubles,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    Longs,
    Struct,
    aligned_zeros,
)
from adaptive_index.engine.kernels.coding import LONGEST_ROW_HALF, round_to_bytes
from adaptive_index.engine.kernels.distance import LONGEST
from adaptive_index.engine.kernels.format import WORD
from adaptive_index.engine.kernels.language import (
    HAS_SHORT_SUMS,
    LANES,
    SLICE,
    Lanes,
    atomics,
    inlined,
    kernel,
    padded,
    simd,
    subroutine,
    views,
)
from adaptive_index.engine.kernels.rows import Rows, Span, prefetch_row, row_at
from adaptive_index.engine.kernels.scoring import Scoring, score
from adaptive_index.engine.kernels.selecting import MASK_BITS, list_bits, mark_up_to, mask_count
from adaptive_index.engine.kernels.stages.panels import (
    CodedQueries,
    code_query,
    multiply_codes,
    new_coded_queries,
    row_step,
    store_codes,
)
from adaptive_index.engine.kernels.tuning import GROUP

PANEL = MASK_BITS  # rows
BLOCK = 16 * PANEL
# What is kept of each row. `moved` is how far rounding may have moved it, and infinite if the basis cannot hold it.
STEP, SQUARE, REMAINDER, MOVED, RADIUS = range(ROW_NUMBERS := 5)
# Of each panel, in its rows' steps: the greatest distance of a row from its codes, and the codes' greatest length.
_ERROR, _LENGTH = range(2)
# Of each centroid, in the block in hand.
_BY_PRODUCT, _BY_ERROR, _BY_LENGTH, _BY_REMAINDER, _TERM = range(_FACTORS := 5)
MULTIPLIED, VERIFIED, _TAKEN = range(COUNTERS := 3)
_LOWS, _GROUP_FACTORS = GROUP * PANEL, 3 * GROUP
_SAFE_SHARE = 0.99  # of a margin, so that float32 may round each time that something is taken from it


class CodedRows(Struct):
    """A *slot* is a row's place in the panels."""

    inverse_lengths: Doubles  # under inner product, 1 over each slot's length. Otherwise empty
    members: Longs  # of each slot
    scale: float
    width: int
    allow: Allowances
    centres: FloatMatrix  # of the blocks
    rotated_centres: FloatMatrix
    codes: IntMatrix  # slice after slice
    numbers: Annotated[np.ndarray, np.float32, 3]  # (panels, ROW_NUMBERS, PANEL)
    extremes: FloatMatrix  # (panels, 2)
    margins: FloatMatrix  # (panels, centroids padded to a mask)


class Centroids(Struct):
    wide: DoubleMatrix  # as the scorer takes them
    centred: FloatMatrix
    points: FloatMatrix  # rotated too
    lengths: Floats  # of the centred ones. NaN if the basis cannot hold one
    drifts: Floats  # (padded to a mask,): how far each has moved in the basis since the last assignment
    largest_square: float  # of their own lengths


class BoundingScratch(Struct):
    coded: CodedQueries  # the centroids, as offsets in the block in hand
    factors: FloatMatrix
    is_coded: Bools
    group: CodedQueries  # those that are multiplied next
    offset: Floats
    masks: Longs
    opened: Ints


def new_bounding_scratch(centroids: int, width: int) -> BoundingScratch:
    return BoundingScratch(
        coded=new_coded_queries(centroids, width),
        factors=np.empty((centroids, _FACTORS), np.float32),
        is_coded=np.empty(centroids, np.bool_),
        group=new_coded_queries(GROUP, width),
        offset=aligned_zeros(padded(width), np.float32),
        masks=np.zeros(mask_count(centroids), np.int64),
        opened=np.empty(centroids, np.int32),
    )


@kernel
def code_block(
    coded: CodedRows,
    block: int,
    points: FloatMatrix,
    squares: Floats,
    moved: Floats,
    spare: Annotated[np.ndarray, np.int8, 2],
) -> None:
    """Code a block's rotated offsets. `squares` are their lengths before that, and `spare` has room for 16 rows."""
    allow, width, words = coded.allow, spare.shape[1], spare.shape[1] // WORD
    centre_length = np.sqrt(_square(coded.centres[block], coded.centres.shape[1]))
    for first in range(0, len(points), LANES):
        panel = (block * BLOCK + first) // PANEL
        numbers, extremes = coded.numbers[panel], coded.extremes[panel]
        for row in range(first, min(first + LANES, len(points))):
            point, place, square = points[row], row % PANEL, np.float64(squares[row])
            if not square < LONGEST**2:
                numbers[MOVED, place] = np.inf
                continue
            largest = simd.repeat(np.float32(0))
            for j in range(0, width, LANES):
                largest = simd.larger(simd.magnitude(simd.load(point, j)), largest)
            step = np.float32(row_step(point, width, simd.largest(largest), LONGEST_ROW_HALF * HAS_SHORT_SUMS))
            error, length = round_to_bytes(point, width, step, spare[row - first])
            extremes[_ERROR] = max(extremes[_ERROR], np.sqrt(error))
            extremes[_LENGTH] = max(extremes[_LENGTH], np.sqrt(length))
            numbers[STEP, place], numbers[SQUARE, place] = step, square * (1 - allow.cancellation)
            numbers[REMAINDER, place] = np.sqrt(max(square - _square(point, width), 0.0) + allow.cancellation * square)
            rounding = allow.position * (centre_length + np.sqrt(square)) + allow.least_distance
            numbers[MOVED, place] = 1.001 * moved[row] + rounding
        for word in range(0, words, 4):
            four = simd.load_transposed(views.viewed_as(spare, np.int32), word, words)
            store_codes(coded.codes, block * BLOCK + first, word, four)


@inlined
def _square(values: np.ndarray, size: int) -> float:
    sums = simd.repeat(np.float32(0))
    for j in range(0, size, LANES):
        sums = simd.multiply_add(simd.load(values, j), simd.load(values, j), sums)
    return np.float64(simd.total(sums))


@kernel
def assign_blocks(
    rows: Rows,
    scoring: Scoring,
    sample: Span,
    coded: CodedRows,
    centroids: Centroids,
    labels: Longs,
    scores: Doubles,
    counters: Longs,
    scratch: BoundingScratch,
    stop: Bools,
) -> None:
    """Take blocks until none is left. `labels` and `scores` have each member's last, and get its new ones."""
    slots = len(coded.members)
    while not atomics.is_raised(stop, 0):
        block = atomics.fetch_add(counters, _TAKEN, 1)
        if block * BLOCK >= slots:
            return
        for centroid in range(len(scratch.is_coded)):
            scratch.is_coded[centroid] = False
        for first in range(block * BLOCK, min((block + 1) * BLOCK, slots), PANEL):
            _assign_panel(rows, scoring, sample, coded, centroids, first // PANEL, labels, scores, counters, scratch)


@inlined
def _assign_panel(
    rows: Rows,
    scoring: Scoring,
    sample: Span,
    coded: CodedRows,
    centroids: Centroids,
    panel: int,
    labels: np.ndarray,
    scores: np.ndarray,
    counters: np.ndarray,
    scratch: BoundingScratch,
) -> None:
    members, following = (
        coded.members[panel * PANEL :][:PANEL],
        coded.members[min((panel + 1) * PANEL, len(coded.members)) :][:PANEL],
    )
    terms, lows = views.on_stack(PANEL, np.float32), views.on_stack(_LOWS, np.float32)
    own, margins, verified = views.on_stack(PANEL, np.int64), coded.margins[panel], 0
    for place in range(len(members)):
        member = members[place]
        own[place] = labels[member]
        if centroids.drifts[own[place]] != 0:
            scores[member] = score(rows, scoring, centroids.wide[own[place]], row_at(sample, member))
    growth, widest = _set_radii(coded, centroids, panel, members, scores, terms)
    for first in range(0, len(margins), LANES):
        simd.store(
            margins, first, simd.load(margins, first) - (simd.load(centroids.drifts, first) + np.float32(growth))
        )
    mark_up_to(margins, len(centroids.wide), 0, scratch.masks)
    opened = scratch.opened[: list_bits(scratch.masks, len(centroids.wide), scratch.opened)]
    fetched, groups = 0, (len(opened) + GROUP - 1) // GROUP
    for group in range(groups):
        while fetched * groups < (group + 1) * len(following):  # memory is idle while the products run
            prefetch_row(rows, row_at(sample, following[fetched]))
            fetched += 1
        some = opened[group * GROUP :][:GROUP]
        _bound_group(coded, centroids, panel, some, terms, lows, scratch)
        for i in range(len(some)):
            centroid, values, term = (
                np.int64(some[i]),
                simd.load(lows, i * PANEL, PANEL),
                scratch.factors[some[i], _TERM],
            )
            within = simd.not_above(values, -term)
            if within == 0:
                beyond = np.float64(simd.smallest(values)) + term
                margins[centroid] = _SAFE_SHARE * beyond / (np.sqrt(widest * widest + beyond) + widest)
                continue
            margins[centroid] = 0
            while within:
                place = simd.lowest_bit(within)
                within &= within - 1
                if place < len(members) and own[place] != centroid:
                    member, verified = members[place], verified + 1
                    exact = score(rows, scoring, centroids.wide[centroid], row_at(sample, member))
                    if exact < scores[member] or (exact == scores[member] and centroid < labels[member]):
                        scores[member], labels[member] = exact, centroid
    atomics.fetch_add(counters, MULTIPLIED, len(opened) * len(members))
    atomics.fetch_add(counters, VERIFIED, verified)


@inlined
def _set_radii(
    coded: CodedRows, centroids: Centroids, panel: int, members: np.ndarray, scores: np.ndarray, terms: np.ndarray
) -> tuple[float, float]:
    """Set each row's part of the bound, less its squared radius. Return the radii's greatest growth, and the widest."""
    numbers, allow, growth, widest = coded.numbers[panel], coded.allow, np.float32(0), np.float32(0)
    simd.store(terms, 0, simd.repeat(np.float32(np.inf), PANEL))
    for place in range(len(members)):
        square = scores[members[place]]
        if len(coded.inverse_lengths):  # of the row's direction: |x - c|^2 = 1 + |c|^2 - 2 x.c
            whole = (1 + centroids.largest_square) * (1 + 4 * allow.scoring)
            square = max(whole + 2 * square * coded.inverse_lengths[panel * PANEL + place], 0.0)
        radius = np.float32((np.sqrt(square) * coded.scale + numbers[MOVED, place]) * (1 + allow.relative))
        growth = max(growth, radius - numbers[RADIUS, place]) if radius < np.inf else np.float32(np.inf)
        numbers[RADIUS, place], widest = radius, max(widest, radius)
        terms[place] = numbers[SQUARE, place] - radius * radius
    return np.float64(growth), np.float64(widest)


@subroutine
def _bound_group(
    coded: CodedRows,
    centroids: Centroids,
    panel: int,
    some: np.ndarray,
    terms: np.ndarray,
    lows: np.ndarray,
    scratch: BoundingScratch,
) -> None:
    """For up to six centroids and each row, set the bound less the squared radius, but for the centroid's own term."""
    group, extremes, factors = scratch.group, coded.extremes[panel], views.on_stack(_GROUP_FACTORS, np.float32)
    for i in range(GROUP):
        centroid = some[min(i, len(some) - 1)]
        if not scratch.is_coded[centroid]:
            _code_centroid(coded, centroids, panel * PANEL // BLOCK, centroid, scratch)
        for word in range(0, group.words.shape[1], 4):
            simd.store(group.words[i], word, simd.load(scratch.coded.words[centroid], word, 4))
        for stretch in range(group.starts.shape[1]):
            group.starts[i, stretch] = scratch.coded.starts[centroid, stretch]
        own = scratch.factors[centroid]
        factors[3 * i], factors[3 * i + 2] = own[_BY_PRODUCT], own[_BY_REMAINDER]
        factors[3 * i + 1] = extremes[_ERROR] * own[_BY_ERROR] + extremes[_LENGTH] * own[_BY_LENGTH]
    numbers = coded.numbers[panel]
    for place in range(0, PANEL, SLICE):
        sums = multiply_codes(coded.codes[(panel * PANEL + place) // SLICE], group, 0, coded.width)
        _store_lows(numbers, terms, place, factors, 0, sums[0], lows)
        _store_lows(numbers, terms, place, factors, 1, sums[1], lows)
        _store_lows(numbers, terms, place, factors, 2, sums[2], lows)
        _store_lows(numbers, terms, place, factors, 3, sums[3], lows)
        _store_lows(numbers, terms, place, factors, 4, sums[4], lows)
        _store_lows(numbers, terms, place, factors, 5, sums[5], lows)


@inlined
def _store_lows(
    numbers: np.ndarray, terms: np.ndarray, place: int, factors: np.ndarray, i: int, sums: Lanes, lows: np.ndarray
) -> None:
    in_steps = simd.multiply_add(simd.convert(sums, np.float32), factors[3 * i], factors[3 * i + 1])
    values = simd.multiply_add(in_steps, simd.load(numbers[STEP], place, SLICE), simd.load(terms, place, SLICE))
    values = simd.multiply_add(simd.load(numbers[REMAINDER], place, SLICE), factors[3 * i + 2], values)
    simd.store(lows, i * PANEL + place, values)


@subroutine
def _code_centroid(coded: CodedRows, centroids: Centroids, block: int, centroid: int, scratch: BoundingScratch) -> None:
    allow, centre, factors = coded.allow, coded.centres[block], scratch.factors[centroid]
    squares = largest = simd.repeat(np.float32(0))
    for j in range(0, len(centre), LANES):
        offset = simd.load(centroids.centred[centroid], j) - simd.load(centre, j)
        squares = simd.multiply_add(offset, offset, squares)
    for j in range(0, coded.width, LANES):
        offset = simd.load(centroids.points[centroid], j) - simd.load(coded.rotated_centres[block], j)
        simd.store(scratch.offset, j, offset)
        largest = simd.larger(simd.magnitude(offset), largest)
    step, error = code_query(scratch.offset, coded.width, simd.largest(largest), scratch.coded, centroid)
    square, coded_square = np.float64(simd.total(squares)), _square(scratch.offset, coded.width)
    # The block's centre is no further from the origin than the centroid and its offset together.
    rounding = allow.position * (2 * centroids.lengths[centroid] + np.sqrt(square)) + allow.least_distance
    square_error = allow.cancellation * square + 4 * rounding * (np.sqrt(square) + rounding)
    factors[_BY_PRODUCT], factors[_TERM] = -2 * step, square - square_error
    factors[_BY_ERROR] = -2.002 * allow.row_coding * (np.sqrt(coded_square) + rounding)
    factors[_BY_LENGTH] = -2.002 * (allow.query_coding * error + rounding)
    factors[_BY_REMAINDER] = -2 * allow.remainder * np.sqrt(max(square - coded_square, 0.0) + square_error)
    scratch.is_coded[centroid] = True
