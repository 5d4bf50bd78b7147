"""Refining: survivors in, candidates out. All of a row's 8-bit codes bound its score from both sides.

If the codes lie e from the row and at distance t from the query, the true distance is between t - e and t + e. The
query is rounded to 16 bits, so that t costs one whole-number product.
"""

from typing import NamedTuple

import numpy as np

from ..arguments import Floats, Ints, Struct, aligned_zeros
from ..coding import LEAST_STEP, longest_row_codes
from ..distance import Visit, as_distance, as_sum, remainder_length, score_range
from ..language import LANES, Lanes, inlined, padded, products, simd, subroutine
from ..metrics import is_euclidean
from ..segments import BAND, LAST_BAND, Segment, all_codes, band_width, code_place, from_upper_half, prefetch_slot
from .collecting import Candidates, new_candidates

_PAIRS = 2 * LANES  # columns that are multiplied at once
_LARGEST_CODE, _LARGEST_PRODUCT = 32_000, 2e9  # with room for rounding, within an int16 and an int32


class RefiningScratch(Struct):
    offset: Floats
    words: Ints  # the offset times the columns' scales, in pairs of 16-bit codes
    candidates: Candidates  # the result


class RefiningQuery(NamedTuple):
    step: float
    error: float  # the most by which a product with its codes is off, in the row's steps
    remainder: float  # its length outside the basis


def new_refining_scratch(width: int) -> RefiningScratch:
    offset, words = aligned_zeros(padded(width), np.float32), aligned_zeros(padded(width, _PAIRS) // 2, np.int32)
    return RefiningScratch(offset, words, new_candidates())


@subroutine
def code_for_refining(given: Visit, scratch: RefiningScratch) -> RefiningQuery:
    segment, geometry, number, point, visit = given
    centre, scales = segment.rotated_centres[number], segment.scales[number]
    largest = squares = simd.repeat(np.float32(0))
    for j in range(0, geometry.width, LANES):
        offset = simd.load(point, j) * visit.block_length - simd.load(centre, j)
        simd.store(scratch.offset, j, offset)
        largest, squares = simd.larger(simd.magnitude(offset), largest), simd.multiply_add(offset, offset, squares)
    square, longest = np.float64(simd.total(squares)), longest_row_codes(geometry.width)
    step = max(simd.largest(largest) / _LARGEST_CODE, np.sqrt(square) * longest / _LARGEST_PRODUCT, LEAST_STEP)
    for j in range(0, geometry.width, LANES):
        codes = simd.nearest_whole(simd.load(scratch.offset, j) * (1 / step) * simd.load(scales, j))
        simd.store(scratch.words, j // 2, simd.reinterpret(simd.convert(codes, np.int16), np.int32))
    if len(scales) % _PAIRS:
        simd.store(scratch.words, len(scales) // 2, simd.repeat(np.int32(0), 8))
    error = 0.51 * step * np.sqrt(geometry.width) * longest
    allow = geometry.allow
    return RefiningQuery(step, allow.query_coding * error, allow.remainder * remainder_length(visit, square))


@inlined
def slots_ahead(segment: Segment) -> int:
    """Return how many survivors before its use one is prefetched."""
    return 2 + 4096 // (segment.codes.shape[1] + 128)


@inlined
def _product(segment: Segment, slot: int, words: np.ndarray) -> int:
    """The query's step keeps this within _LARGEST_PRODUCT. Its rounding adds about a million at WIDEST columns."""
    zeros = simd.repeat(np.int32(0))
    sums = _add_band(segment, slot, 0, words, (zeros, zeros))
    sums = _add_band(segment, slot, BAND, words, sums)
    sums = _add_band(segment, slot, LAST_BAND, words, sums)
    return simd.total(sums[0] + sums[1])


@inlined
def _add_band(segment: Segment, slot: int, start: int, words: np.ndarray, sums: tuple) -> tuple:
    """The two sums take turns, so that neither waits for its last addition."""
    codes, place, left = all_codes(segment), code_place(segment, slot, start), band_width(segment, start)
    (first, second), word = sums, start // 2
    while left > _PAIRS:
        first = _add_pairs(first, simd.load(codes, place, _PAIRS), simd.load(words, word))
        second = _add_pairs(second, simd.load(codes, place + _PAIRS, _PAIRS), simd.load(words, word + LANES))
        place, word, left = place + 2 * _PAIRS, word + _PAIRS, left - 2 * _PAIRS
    if left > 0:
        first = _add_pairs(first, simd.load(codes, place, _PAIRS), simd.load(words, word))
    return first, second


@inlined
def _add_pairs(sums: Lanes, codes: Lanes, words: Lanes) -> Lanes:
    return products.pair_products(sums, simd.reinterpret(simd.convert(codes, np.int16), np.int32), words)


@inlined
def _sum_of_gaps(segment: Segment, slot: int, scales: np.ndarray, step: float, offset: np.ndarray) -> float:
    sums = simd.repeat(np.float32(0))
    for j in range(0, len(scales), LANES):
        codes = simd.load(all_codes(segment), code_place(segment, slot, j))
        coded = simd.convert(codes, np.float32) * simd.load(scales, j)
        sums = sums + simd.magnitude(simd.multiply_add(coded, -step, simd.load(offset, j)))
    return simd.total(sums)


@subroutine
def refine(
    given: Visit, query: RefiningQuery, survivors: np.ndarray, count: int, first_row: int, scratch: RefiningScratch
) -> int:
    """Make candidates of the first `count` survivors, unless their codes rule them out. Return how many.

    The survivors are slots of the block. Those after `count` are refined next, and are only prefetched here.
    """
    (segment, geometry, number, _, visit), candidates = given, scratch.candidates
    block, allow, kind, ahead = segment.blocks[number], geometry.allow, geometry.kind, slots_ahead(segment)
    first_slot, radius, found = block.first_slot, visit.radius * (1 + allow.relative), 0
    square, square_error, error_per_step = visit.square, visit.square_error, allow.row_coding * block.error_per_step
    for i in range(count):
        if i + ahead < len(survivors):
            prefetch_slot(segment, first_slot + survivors[i + ahead])
        slot = first_slot + survivors[i]
        summary = segment.summaries[slot]
        step = from_upper_half(summary.step)
        if is_euclidean(kind):
            summed = summary.square + square - 2 * query.step * step * _product(segment, slot, scratch.words)
            slack = 2 * (query.error * step + query.remainder * from_upper_half(summary.remainder))
            slack += allow.cancellation * summary.square + square_error
        else:
            summed, slack = np.float64(_sum_of_gaps(segment, slot, segment.scales[number], step, scratch.offset)), 0.0
        error, lift = error_per_step * step, segment.lifts[slot] if len(segment.lifts) else 0.0
        if summed - slack + lift * block.has_lifts <= as_sum(kind, radius + error) and segment.ids[slot] >= 0:
            near, far = as_distance(kind, max(summed - slack, 0.0)), as_distance(kind, summed + slack)
            low, high = score_range(geometry, visit, near * (1 - allow.relative) - error, far + error, lift)
            candidates.lows[found], candidates.highs[found] = low, high
            candidates.rows[found] = first_row + segment.ids[slot]
            found += 1
    return found
