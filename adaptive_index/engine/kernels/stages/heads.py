"""The filter for a batch on a layout: a block's first 8-bit columns, its head, multiplied with six queries at a time.

Let x be a row as its codes give it and y the query, both as offsets, H the head's columns and R the rest. Then

    |x - y|^2  >=  |x|^2 + |y|^2 - 2 x[H].y[H] - 2 |x[R]| |y[R]|

Both sides are divided by the row's step, in whose units the errors of coding are the same for all rows of a block.
"""

import numpy as np

from .. import segments
from ..arguments import FloatMatrix, Floats, IntMatrix, LongMatrix, Longs, Struct, aligned_empty
from ..coding import longest_row_codes
from ..distance import Geometry, Visit, remainder_length
from ..language import LANES, SLICE, Lanes, inlined, padded, products, simd, subroutine, views
from ..segments import BAND, CHUNK, LARGEST_BLOCK, LAST_BAND, WORD, Segment
from ..selecting import MASK_BITS, mask_count
from ..tuning import GROUP
from .panels import CodedQueries, code_query, multiply_codes, new_coded_queries, new_panel, store_codes

MOST_ESTIMATED = 4 * GROUP  # queries at once
_LARGEST_TERM = 1e37
# What a query multiplies with a row's product, inverse step and remainder, and the limit on the sum of those.
_BY_PRODUCT, _BY_INVERSE, _BY_REMAINDER, _LIMIT = range(_FACTORS := 4)
# A constant, so that one register addresses a whole group. It is off a power of two, to spread over the cache.
_MASKS = mask_count(LARGEST_BLOCK) + 8


class Head(Struct):
    """The head of MASK_BITS rows, which is in cache while all visitors pass. Its numbers are divided by the steps."""

    panel: IntMatrix
    terms: Floats  # the part of the bound that is the same for every query
    inverse_steps: Floats
    remainders: FloatMatrix  # for each chunk of the head: the length of the columns after it


class HeadQueries(Struct):
    """The visitors in hand."""

    coded: CodedQueries
    factors: FloatMatrix
    widths: Longs  # for each group
    masks: LongMatrix  # the result: for each query, a bit for each slot that survives
    keys: FloatMatrix  # the result when seeding: for each query and each slot, its likely squared distance
    offset: Floats  # scratch


def new_head(width: int) -> Head:
    terms, inverse_steps = aligned_empty((2, MASK_BITS), np.float32)
    remainders = aligned_empty((padded(width) // CHUNK, MASK_BITS), np.float32)
    return Head(new_panel(MASK_BITS, padded(width) // WORD, np.int32), terms, inverse_steps, remainders)


def new_head_queries(queries: int, rows: int, width: int) -> HeadQueries:
    count = padded(queries, GROUP)
    return HeadQueries(
        coded=new_coded_queries(count, width),
        factors=np.zeros((count, _FACTORS), np.float32),
        widths=np.zeros(count // GROUP, np.int64),
        masks=np.empty((count, _MASKS), np.int64),
        keys=aligned_empty((MOST_ESTIMATED, padded(rows, MASK_BITS) + LANES), np.float32),
        offset=aligned_empty(padded(width), np.float32),
    )


@subroutine
def _pack_rows(segment: Segment, geometry: Geometry, number: int, first: int, width: int, head: Head) -> None:
    """Fill the head with the block's rows from `first` on, and prefetch those that follow."""
    block, allow, words = segment.blocks[number], geometry.allow, views.viewed_as(segment.codes, np.int32)
    for row in range(0, MASK_BITS, LANES):
        slot = block.first_slot + first + row
        squares, steps, remainders = segments.load_summaries(segment, slot, MASK_BITS)
        inverses = simd.repeat(np.float32(1)) / steps
        left, errors = squares * (1 + allow.cancellation), steps * (allow.row_coding * block.error_per_step)
        if block.has_lifts:
            squares = squares + simd.load(segment.lifts, slot)
        terms = (squares * (1 - allow.cancellation) - errors * errors) * inverses
        simd.store(head.terms, row, simd.smaller(terms, _LARGEST_TERM))
        simd.store(head.inverse_steps, row, inverses)
        for column in range(0, width, CHUNK):
            if column % BAND == 0:  # a few lines at a time, since a burst of prefetches is dropped
                segments.prefetch_column(segment, slot + MASK_BITS, LANES, column)
            if column + CHUNK >= width > LAST_BAND:  # there a row starts anywhere in a line
                segments.prefetch_column(segment, slot + MASK_BITS, LANES, width - 1)
            four = simd.load_transposed(
                words, segments.code_place(segment, slot, column) >> 2, segments.band_width(segment, column) >> 2
            )
            store_codes(head.panel, row, column // WORD, four)
            # These sums cover one chunk, and so stay below 2^18.
            add, zeros = products.byte_squares, simd.repeat(np.int32(0))
            sums = add(add(zeros, four[0]), four[1]) + add(add(zeros, four[2]), four[3])
            units = steps * segment.scales[number, column]
            left = simd.multiply_add(simd.convert(sums, np.float32) * units, units * -1, left)
            # The last chunk may reach into the next row, and all that follows it is the remainder.
            lengths = simd.root(simd.larger(left, 0)) if column + CHUNK < geometry.width else remainders
            simd.store(head.remainders[column // CHUNK], row, lengths * inverses)


@subroutine
def code_visitor(given: Visit, member: int, queries: HeadQueries) -> None:
    """Code a query for its group's width."""
    segment, geometry, number, point, visit = given
    block, allow, width = segment.blocks[number], geometry.allow, queries.widths[member // GROUP]
    largest = squares = simd.repeat(np.float32(0))
    for j in range(0, width, LANES):
        offset = simd.load(point, j) * visit.block_length - simd.load(segment.rotated_centres[number], j)
        scaled = offset * simd.load(segment.scales[number], j)
        simd.store(queries.offset, j, scaled)
        largest, squares = simd.larger(simd.magnitude(scaled), largest), simd.multiply_add(offset, offset, squares)
    step, error = code_query(queries.offset, width, simd.largest(largest), queries.coded, member)
    factors = queries.factors[member]
    factors[_BY_PRODUCT] = -2 * step
    factors[_BY_INVERSE] = visit.square - 2 * visit.square_error - visit.radius**2 * (1 + allow.relative)
    factors[_BY_REMAINDER] = -2 * allow.remainder * remainder_length(visit, simd.total(squares))
    by_row = allow.row_coding * block.error_per_step * visit.radius
    factors[_LIMIT] = 2.002 * (by_row + allow.query_coding * error * longest_row_codes(width))


@subroutine
def filter_by_head(
    segment: Segment, geometry: Geometry, number: int, first_row: int, members: int, head: Head, queries: HeadQueries
) -> None:
    """Set the members' masks. Those wholly before `first_row` are empty."""
    block, groups, widest = segment.blocks[number], (members + GROUP - 1) // GROUP, 0
    for group in range(groups):
        widest = max(widest, queries.widths[group])
    for member in range(members):
        for mask in range(first_row // MASK_BITS):
            queries.masks[member, mask] = 0
    for first in range(first_row & -MASK_BITS, block.rows, MASK_BITS):
        _pack_rows(segment, geometry, number, first, widest, head)
        for group in range(groups):
            for place in range(0, MASK_BITS, SLICE):
                _test_slice(head, first + place, place, queries, group * GROUP, queries.widths[group])


@inlined
def _test_slice(head: Head, row: int, place: int, queries: HeadQueries, first: int, width: int) -> None:
    """The rows' numbers are loaded anew until two tests have freed enough registers to hold them."""
    sums = multiply_codes(head.panel[place // SLICE], queries.coded, first, width)
    _test(_row_numbers(head, place, width), row, queries, first, sums[0])
    _test(_row_numbers(head, place, width), row, queries, first + 1, sums[1])
    rows = _row_numbers(head, place, width)
    _test(rows, row, queries, first + 2, sums[2])
    _test(rows, row, queries, first + 3, sums[3])
    _test(rows, row, queries, first + 4, sums[4])
    _test(rows, row, queries, first + 5, sums[5])


@inlined
def _row_numbers(head: Head, place: int, width: int) -> tuple[Lanes, Lanes, Lanes]:
    remainders = simd.load(head.remainders[(width - 1) // CHUNK], place, SLICE)
    return simd.load(head.terms, place, SLICE), remainders, simd.load(head.inverse_steps, place, SLICE)


@inlined
def _test(rows: tuple[Lanes, Lanes, Lanes], row: int, queries: HeadQueries, member: int, sums: Lanes) -> None:
    """Only the product with the inverse step can overflow, and then it outweighs the others."""
    terms, remainders, inverse_steps = rows
    factors = views.viewed_as(queries.factors, np.float32)[_FACTORS * member :]
    bounds = simd.multiply_add(simd.convert(sums, np.float32), factors[_BY_PRODUCT], terms)
    bounds = simd.multiply_add(remainders, factors[_BY_REMAINDER], bounds)
    bounds = simd.multiply_add(inverse_steps, factors[_BY_INVERSE], bounds)
    masks = views.viewed_as(queries.masks, np.uint8)
    simd.store_not_above(masks, member * 8 * _MASKS + (row >> 3), bounds, factors[_LIMIT])


@subroutine
def estimate_by_head(
    segment: Segment, geometry: Geometry, number: int, members: int, head: Head, queries: HeadQueries
) -> None:
    """Set the keys of up to MOST_ESTIMATED members, which have one width."""
    width = queries.widths[0]
    for first in range(0, segment.blocks[number].rows, MASK_BITS):
        _pack_rows(segment, geometry, number, first, width, head)
        for place in range(0, MASK_BITS, SLICE):
            for start in range(0, members, GROUP):
                group = multiply_codes(head.panel[place // SLICE], queries.coded, start, width)
                terms = simd.load(head.terms, place, SLICE)
                steps = simd.repeat(np.float32(1), SLICE) / simd.load(head.inverse_steps, place, SLICE)
                for i, sums in enumerate(group):
                    factor = queries.factors[start + i, _BY_PRODUCT]
                    keys = simd.multiply_add(simd.convert(sums, np.float32), factor, terms)
                    simd.store(queries.keys[start + i], first + place, keys * steps)
