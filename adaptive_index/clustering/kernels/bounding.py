"""Assigns rows to their nearest centroids, skipping the centroids that a bound rules out.

The rows are coded once, as offsets from the centres of their blocks, and lie in *panels* of 64 similar ones. With x and
y the offsets of a row and a centroid, and R what lies outside the coded columns H, |x - y|^2 is within 2 |x[R]| |y[R]|
of |x|^2 + |y|^2 - 2 x[H].y[H]. The least upper bound is the row's *radius*. If one centroid alone can lie within it,
the row itself is never read.

Each panel keeps a *margin* for each centroid: it lies at least that far beyond the radius of every row. A margin loses
the centroid's drift and the growth of the radii in each iteration. Only once it is used up is the centroid multiplied.
"""

from typing import Annotated

import numpy as np

from adaptive_index.engine.kernels.allowances import Allowances
from adaptive_index.engine.kernels.arguments import (
    Bools,
    DoubleMatrix,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    Longs,
    Struct,
    aligned_empty,
    aligned_zeros,
)
from adaptive_index.engine.kernels.coding import LONGEST_ROW_HALF, round_to_bytes
from adaptive_index.engine.kernels.distance import LONGEST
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
from adaptive_index.engine.kernels.segments import WORD
from adaptive_index.engine.kernels.selecting import MASK_BITS, list_bits, low_bits, mark_up_to, mask_count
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
BLOCK = 32 * PANEL
# What is kept of each row. `error` is its distance from its codes, and `length` is theirs. `moved` is how far rounding
# may have moved it before that, and infinite if the basis cannot hold it.
STEP, ERROR, LENGTH, SQUARE, REMAINDER, MOVED, RADIUS = range(ROW_NUMBERS := 7)
# Of each centroid, in the block in hand.
_BY_PRODUCT, _BY_ERROR, _BY_LENGTH, _BY_REMAINDER, _TERM, _TERM_ERROR = range(_FACTORS := 6)
MULTIPLIED, VERIFIED, _TAKEN = range(COUNTERS := 3)
_SAFE_SHARE = 0.99  # of a margin, so that float32 may round each time that something is taken from it


class CodedRows(Struct):
    """A *slot* is a row's place in the panels."""

    members: Longs  # of each slot
    width: int
    allow: Allowances
    centres: FloatMatrix  # of the blocks
    rotated_centres: FloatMatrix
    codes: IntMatrix  # slice after slice
    numbers: Annotated[np.ndarray, np.float32, 3]  # (panels, ROW_NUMBERS, PANEL)
    margins: FloatMatrix  # (panels, centroids padded to a mask)


class Centroids(Struct):
    wide: DoubleMatrix  # as the scorer takes them
    centred: FloatMatrix
    points: FloatMatrix  # rotated too
    lengths: Floats  # of the centred ones. NaN if the basis cannot hold one
    drifts: Floats  # (padded to a mask,): how far each has moved in the basis since the last assignment
    spread: float  # under inner product, how much farther than the nearest the best can be, in squared distance


class BoundingScratch(Struct):
    coded: CodedQueries  # the centroids, as offsets in the block in hand
    factors: FloatMatrix
    is_coded: Bools
    group: CodedQueries  # those that are multiplied next
    offset: Floats
    masks: Longs
    opened: Ints  # the centroids that are multiplied with the panel in hand
    lows: FloatMatrix  # for each of those, less each row's own square
    within: Longs  # and the rows whose radius it may be within


def new_bounding_scratch(centroids: int, width: int) -> BoundingScratch:
    return BoundingScratch(
        coded=new_coded_queries(centroids, width),
        factors=np.empty((centroids, _FACTORS), np.float32),
        is_coded=np.empty(centroids, np.bool_),
        group=new_coded_queries(GROUP, width),
        offset=aligned_zeros(padded(width), np.float32),
        masks=np.zeros(mask_count(centroids), np.int64),
        opened=np.empty(centroids, np.int32),
        lows=aligned_empty((centroids + GROUP, PANEL), np.float32),
        within=np.empty(centroids, np.int64),
    )


@kernel
def code_panels(
    coded: CodedRows,
    start: int,
    points: FloatMatrix,
    squares: Floats,
    moved: Floats,
    spare: Annotated[np.ndarray, np.int8, 2],
) -> None:
    """Code rotated offsets of one block, for the slots from `start` on. `spare` has room for 16 rows."""
    allow, width, words = coded.allow, spare.shape[1], spare.shape[1] // WORD
    centre_length = np.sqrt(_square(coded.centres[start // BLOCK], coded.centres.shape[1]))
    for first in range(0, len(points), LANES):
        panel = (start + first) // PANEL
        numbers = coded.numbers[panel]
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
            numbers[ERROR, place], numbers[LENGTH, place] = step * np.sqrt(error), step * np.sqrt(length)
            numbers[STEP, place], numbers[SQUARE, place] = step, square * (1 - allow.cancellation)
            numbers[REMAINDER, place] = np.sqrt(max(square - _square(point, width), 0.0) + allow.cancellation * square)
            rounding = allow.position * (centre_length + np.sqrt(square)) + allow.least_distance
            numbers[MOVED, place] = 1.001 * moved[row] + rounding
        for word in range(0, words, 4):
            four = simd.load_transposed(views.viewed_as(spare, np.int32), word, words)
            store_codes(coded.codes, start + first, word, four)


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
    counters: Longs,
    scratch: BoundingScratch,
    stop: Bools,
) -> None:
    """Take blocks until none is left, and label their members. One that has no nearest centroid gets -1."""
    slots = len(coded.members)
    while not atomics.is_raised(stop, 0):
        block = atomics.fetch_add(counters, _TAKEN, 1)
        if block * BLOCK >= slots:
            return
        for centroid in range(len(scratch.is_coded)):
            scratch.is_coded[centroid] = False
        for first in range(block * BLOCK, min((block + 1) * BLOCK, slots), PANEL):
            members = coded.members[first : first + PANEL]
            multiplied, near = _find_near(coded, centroids, first // PANEL, scratch)
            verified = _choose(rows, scoring, sample, centroids, members, near, labels, scratch)
            atomics.fetch_add(counters, MULTIPLIED, multiplied * len(members))
            atomics.fetch_add(counters, VERIFIED, verified)


@inlined
def _find_near(coded: CodedRows, centroids: Centroids, panel: int, scratch: BoundingScratch) -> tuple[int, int]:
    """Move to the front of `opened` those within some row's radius. Return how many were opened, and how many moved."""
    numbers, margins, highs = coded.numbers[panel], coded.margins[panel], views.on_stack(PANEL, np.float32)
    for first in range(0, len(margins), LANES):
        simd.store(margins, first, simd.load(margins, first) - simd.load(centroids.drifts, first))
    simd.store(highs, 0, simd.repeat(np.float32(np.inf), PANEL))
    count = _open(coded, centroids, panel, 0, highs, scratch)  # the last labels are among these

    squares, allow = simd.load(numbers[SQUARE], 0, PANEL), coded.allow
    highest = simd.load(highs, 0, PANEL) + squares * (1 + 3 * allow.cancellation) + centroids.spread
    radii = (simd.root(simd.magnitude(highest)) + simd.load(numbers[MOVED], 0, PANEL) * 2) * (1 + allow.relative)
    widest, growth = np.float64(simd.largest(radii)), simd.largest(radii - simd.load(numbers[RADIUS], 0, PANEL))
    simd.store(numbers[RADIUS], 0, radii)
    if growth > 0 or not widest < np.inf:
        for first in range(0, len(margins), LANES):
            simd.store(margins, first, simd.load(margins, first) - (growth if widest < np.inf else np.float32(np.inf)))
        count = _open(coded, centroids, panel, count, highs, scratch)

    terms, near = squares - radii * radii, 0
    for i in range(count):
        centroid, values = scratch.opened[i], simd.load(scratch.lows[i], 0, PANEL) + terms
        within, beyond = simd.not_above(values, 0), np.float64(simd.smallest(values))
        margins[centroid] = 0 if within else _SAFE_SHARE * beyond / (np.sqrt(widest * widest + beyond) + widest)
        scratch.opened[near], scratch.within[near] = centroid, within
        near += within != 0
    return count, near


@subroutine
def _open(
    coded: CodedRows, centroids: Centroids, panel: int, start: int, highs: np.ndarray, scratch: BoundingScratch
) -> int:
    """Multiply the centroids whose margins are used up, after `start` others. Return how many there are now."""
    margins, total, group = coded.margins[panel], len(centroids.wide), scratch.group
    mark_up_to(margins, total, 0, scratch.masks)
    for i in range(start):
        scratch.masks[scratch.opened[i] // MASK_BITS] &= ~(1 << scratch.opened[i] % MASK_BITS)
    stop = start + list_bits(scratch.masks, total, scratch.opened[start:])
    for first in range(start, stop, GROUP):
        some = scratch.opened[first : min(first + GROUP, stop)]
        for i in range(GROUP):
            centroid = some[min(i, len(some) - 1)]
            if not scratch.is_coded[centroid]:
                _code_centroid(coded, centroids, panel * PANEL // BLOCK, centroid, scratch)
            for word in range(0, group.words.shape[1], 4):
                simd.store(group.words[i], word, simd.load(scratch.coded.words[centroid], word, 4))
            for stretch in range(group.starts.shape[1]):
                group.starts[i, stretch] = scratch.coded.starts[centroid, stretch]
        for place in range(0, PANEL, SLICE):
            sums = multiply_codes(coded.codes[(panel * PANEL + place) // SLICE], group, 0, coded.width)
            least = _bound(coded, panel, place, some, first, 0, sums[0], simd.load(highs, place, SLICE), scratch)
            least = _bound(coded, panel, place, some, first, 1, sums[1], least, scratch)
            least = _bound(coded, panel, place, some, first, 2, sums[2], least, scratch)
            least = _bound(coded, panel, place, some, first, 3, sums[3], least, scratch)
            least = _bound(coded, panel, place, some, first, 4, sums[4], least, scratch)
            simd.store(highs, place, _bound(coded, panel, place, some, first, 5, sums[5], least, scratch))
    return stop


@inlined
def _bound(
    coded: CodedRows,
    panel: int,
    place: int,
    some: np.ndarray,
    first: int,
    i: int,
    sums: Lanes,
    highs: Lanes,
    scratch: BoundingScratch,
) -> Lanes:
    """Store the lows of one centroid of a group. Return the lesser of its highs and those given."""
    numbers, own = coded.numbers[panel], scratch.factors[some[min(i, len(some) - 1)]]
    errors = simd.multiply_add(simd.load(numbers[REMAINDER], place, SLICE), own[_BY_REMAINDER], own[_TERM_ERROR])
    errors = simd.multiply_add(simd.load(numbers[ERROR], place, SLICE), own[_BY_ERROR], errors)
    errors = simd.multiply_add(simd.load(numbers[LENGTH], place, SLICE), own[_BY_LENGTH], errors)
    middles = simd.convert(sums, np.float32) * own[_BY_PRODUCT]
    middles = simd.multiply_add(middles, simd.load(numbers[STEP], place, SLICE), own[_TERM])
    simd.store(scratch.lows[first + i], place, middles - errors)
    return simd.smaller(middles + errors, highs)


@inlined
def _choose(
    rows: Rows,
    scoring: Scoring,
    sample: Span,
    centroids: Centroids,
    members: np.ndarray,
    near: int,
    labels: np.ndarray,
    scratch: BoundingScratch,
) -> int:
    """Score the rows that have several near centroids, and return how many scores that took."""
    bests, once, twice, verified, present = views.on_stack(PANEL, np.float64), 0, 0, 0, low_bits(len(members))
    for i in range(near):
        once, twice = once | scratch.within[i], twice | once & scratch.within[i]
    waiting = twice = twice & present
    while waiting:
        place, waiting = simd.lowest_bit(waiting), waiting & waiting - 1
        prefetch_row(rows, row_at(sample, members[place]))
        bests[place], labels[members[place]] = np.inf, -1
    for i in range(near):
        waiting = scratch.within[i] & present & ~twice
        while waiting:
            labels[members[simd.lowest_bit(waiting)]], waiting = scratch.opened[i], waiting & waiting - 1
    for i in range(near):
        centroid, waiting = np.int64(scratch.opened[i]), scratch.within[i] & twice
        while waiting:
            place, waiting, verified = simd.lowest_bit(waiting), waiting & waiting - 1, verified + 1
            member = members[place]
            exact = score(rows, scoring, centroids.wide[centroid], row_at(sample, member))
            if exact < bests[place] or (exact == bests[place] and not 0 <= labels[member] < centroid):
                bests[place], labels[member] = exact, centroid
    return verified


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
    factors[_BY_PRODUCT], factors[_TERM], factors[_TERM_ERROR] = -2 * step, square, square_error
    factors[_BY_ERROR] = 2.002 * allow.row_coding * (np.sqrt(coded_square) + rounding)
    factors[_BY_LENGTH] = 2.002 * (allow.query_coding * error + rounding)
    factors[_BY_REMAINDER] = 2 * allow.remainder * np.sqrt(max(square - coded_square, 0.0) + square_error)
    scratch.is_coded[centroid] = True
