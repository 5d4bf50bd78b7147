"""Each filter for rows that are not prepared bounds a tile of rows. This picks the candidates from such a tile."""

from typing import NamedTuple

import numpy as np

from ..arguments import FloatMatrix, Floats, Longs, Struct, UnsignedShorts, aligned_zeros
from ..distance import LARGEST_SQUARE
from ..language import LANES, inlined, padded, simd, subroutine
from ..rows import Span, row_at
from ..selecting import MASK_BITS, list_bits, mark_up_to, mask_count, pad, rough_cutoff
from .collecting import MOST_CANDIDATES, Candidates

LARGEST_TILE = MOST_CANDIDATES  # rows
TILE_STRIDE = LARGEST_TILE + 5 * LANES  # off a power of two, or a group's rows would share sets of the cache


class BoundedTile(Struct):
    """A row's value lies between its low and that plus its width. NaN in either stands for no bound."""

    lows: FloatMatrix  # (queries in hand, rows)
    widths: Floats  # the part of a width that is the same for all queries
    steps: Floats  # what the rest is in proportion to: the step of a row's codes, or its length
    marked: Longs  # a bit for each row that is to be picked next
    picked: Longs  # likewise, for those that the query in hand has had
    # Scratch
    spare: Floats
    places: UnsignedShorts
    widened: FloatMatrix  # a few rows as float32


class QueryScale(NamedTuple):
    """How one query's values become scores: score = slope * value + intercept."""

    slope: float
    intercept: float  # NaN for a query that cannot be bounded
    # What a width has beside the row's own.
    width_per_low: float
    width: float
    width_per_step: float


def new_bounded_tile(queries: int, d: int) -> BoundedTile:
    (widths, steps, spare), places = aligned_zeros((3, TILE_STRIDE), np.float32), np.empty(LARGEST_TILE, np.uint16)
    lows, masks = aligned_zeros((queries, TILE_STRIDE), np.float32), np.zeros((2, mask_count(LARGEST_TILE)), np.int64)
    return BoundedTile(lows, widths, steps, masks[0], masks[1], spare, places, aligned_zeros((4, padded(d)), "f"))


@inlined
def mark_within(tile: BoundedTile, member: int, size: int, scale: QueryScale, threshold: float) -> int:
    """Mark the rows that can be within the threshold, and return how many."""
    return mark_up_to(tile.lows[member], size, (threshold - scale.intercept) / scale.slope, tile.marked)


@inlined
def mark_likeliest(tile: BoundedTile, member: int, size: int, count: int) -> None:
    pad(tile.lows[member], size)
    mark_up_to(tile.lows[member], size, rough_cutoff(tile.lows[member], size, count, tile.spare), tile.marked)


@inlined
def unmark_picked(tile: BoundedTile, size: int) -> int:
    """Return how many marks are left."""
    count = 0
    for mask in range((size + MASK_BITS - 1) // MASK_BITS):
        tile.marked[mask] &= ~tile.picked[mask]
        count += simd.bit_count(tile.marked[mask])
    return count


@subroutine
def pick_marked(tile: BoundedTile, member: int, span: Span, scale: QueryScale, candidates: Candidates) -> int:
    """Make candidates of the marked rows, and return how many."""
    size = span.stop - span.start
    for mask in range((size + MASK_BITS - 1) // MASK_BITS):
        tile.picked[mask] |= tile.marked[mask]
    count = list_bits(tile.marked, size, tile.places)
    for i in range(count):
        place = tile.places[i]
        value = tile.lows[member, place]
        width = tile.widths[place] + value * scale.width_per_low + scale.width
        width += tile.steps[place] * scale.width_per_step if scale.width_per_step else 0.0
        low = scale.slope * value + scale.intercept
        high = low + scale.slope * width
        candidates.lows[i] = low if low > -np.inf else -np.inf
        candidates.highs[i] = high if high < np.inf and value < LARGEST_SQUARE else np.inf  # a sum may have overflowed
        candidates.rows[i] = row_at(span, place)
    return count
