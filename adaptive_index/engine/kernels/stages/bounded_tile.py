"""Each filter for rows that are not prepared bounds a tile of rows. This picks the candidates from such a tile."""

from typing import NamedTuple

import numpy as np

from ..arguments import FloatMatrix, Floats, Longs, Struct, UnsignedShorts, aligned_zeros
from ..language import LANES, inlined, simd, subroutine
from ..selecting import list_bits, mark_up_to, mask_count, pad, rough_cutoff
from .collecting import MOST_CANDIDATES, Candidates

LARGEST_TILE = MOST_CANDIDATES  # rows
_TILE_STRIDE = LARGEST_TILE + 5 * LANES  # off a power of two, or a group's rows would share sets of the cache
NO_IDS = np.empty(0, np.int64)


class Span(NamedTuple):
    """Rows `ids[start:stop]`, or with no ids rows `start` to `stop`."""

    start: int
    stop: int
    ids: Longs = NO_IDS


@inlined
def row_at(span: Span, place: int) -> int:
    return span.ids[span.start + place] if len(span.ids) else span.start + place


class BoundedTile(Struct):
    """A row's value lies between its low and that plus its width. NaN in either stands for no bound."""

    lows: FloatMatrix  # (queries in hand, rows)
    widths: Floats  # the part of a width that is the same for all queries
    steps: Floats  # of the rows' codes, or zeros
    # Scratch
    highs: Floats
    spare: Floats
    masks: Longs
    places: UnsignedShorts


class QueryScale(NamedTuple):
    """How one query's values become scores: score = slope * value + intercept."""

    slope: float
    intercept: float  # NaN for a query that cannot be bounded
    width: float  # that every row has beside its own
    width_per_step: float


def new_bounded_tile(queries: int) -> BoundedTile:
    widths, steps, highs, spare = aligned_zeros((4, _TILE_STRIDE), np.float32)
    lows, masks = aligned_zeros((queries, _TILE_STRIDE), np.float32), np.zeros(mask_count(LARGEST_TILE), np.int64)
    return BoundedTile(lows, widths, steps, highs, spare, masks, np.empty(LARGEST_TILE, np.uint16))


@inlined
def pick_candidates(
    tile: BoundedTile, member: int, span: Span, scale: QueryScale, threshold: float, k: int, candidates: Candidates
) -> int:
    """Make candidates of the rows that can be within the threshold and among the best k. Return how many."""
    limit = (threshold - scale.intercept) / scale.slope
    count = mark_up_to(tile.lows[member], span.stop - span.start, limit, tile.masks)
    return _list_candidates(tile, member, span, scale, count, k, candidates) if count else 0


@subroutine
def _list_candidates(
    tile: BoundedTile, member: int, span: Span, scale: QueryScale, marked: int, k: int, candidates: Candidates
) -> int:
    lows, size = tile.lows[member], span.stop - span.start
    if k and marked > 3 * k + 12 and not np.isnan(scale.intercept):  # the tile alone gives a lower threshold
        for j in range(0, size, LANES):
            widths = simd.multiply_add(simd.load(tile.steps, j), scale.width_per_step, simd.load(tile.widths, j))
            simd.store(tile.highs, j, simd.load(lows, j) + widths)
        pad(tile.highs, size)
        mark_up_to(lows, size, rough_cutoff(tile.highs, size, k, tile.spare) + scale.width, tile.masks)
    count = list_bits(tile.masks, size, tile.places)
    for i in range(count):
        place = tile.places[i]
        low = scale.slope * lows[place] + scale.intercept
        high = low + scale.slope * (tile.widths[place] + tile.steps[place] * scale.width_per_step + scale.width)
        candidates.lows[i] = low if low > -np.inf else -np.inf
        candidates.highs[i] = high if high < np.inf else np.inf
        candidates.rows[i] = row_at(span, place)
    return count
