"""The filter for a batch that bytes cannot serve, or whose rows are too short to gain by them: a float32 product."""

import numpy as np

from ..allowances import Allowances
from ..arguments import FloatMatrix, Floats, Struct, aligned_zeros
from ..language import LANES, SLICE, inlined, padded, simd, subroutine
from ..rows import Rows
from .bounded_tile import BoundedTile, QueryScale, Span, row_at
from .centring import CentredQueries, centre_row
from .panels import multiply_floats, new_panel, store_words
from .rounding import prefetch_ahead, tile_rows


class FloatTile(Struct):
    most_rows: int
    panel: FloatMatrix  # the offsets times -2
    least_terms: Floats  # each row's term, less its margin
    offsets: FloatMatrix  # scratch for 16 rows


def new_float_tile(d: int) -> FloatTile:
    rows, offsets = tile_rows(4 * d), aligned_zeros((LANES, padded(d)), np.float32)
    return FloatTile(rows, new_panel(rows, d, np.float32), aligned_zeros(rows, np.float32), offsets)


@subroutine
def pack_tile(
    rows: Rows, kind: int, span: Span, centred: CentredQueries, allow: Allowances, packed: FloatTile, tile: BoundedTile
) -> None:
    size = span.stop - span.start
    for first in range(0, size, LANES):
        for place in range(first, min(first + LANES, size)):
            prefetch_ahead(rows, span, place)
            term, margin, _ = centre_row(rows, kind, row_at(span, place), centred, allow, packed.offsets[place - first])
            packed.least_terms[place], tile.widths[place], tile.steps[place] = term - margin, 2 * margin, 0
        for j in range(0, rows.d, 4):
            a, b, c, d = simd.load_transposed(packed.offsets, j, packed.offsets.shape[1])
            store_words(packed.panel, first, j, (a * -2, b * -2, c * -2, d * -2))


@inlined
def float_scale(centred: CentredQueries, member: int) -> QueryScale:
    terms = centred.terms[member]
    return QueryScale(terms.slope, terms.intercept - terms.slope * terms.margin, 2 * terms.margin, 0.0)


@subroutine
def bound_by_floats(
    packed: FloatTile, size: int, centred: CentredQueries, first: int, d: int, tile: BoundedTile
) -> None:
    """Set the tile's lows for the group of queries from `first` on."""
    for start in range(0, size, SLICE):
        terms = simd.load(packed.least_terms, start, SLICE)
        starts = terms, terms, terms, terms, terms, terms
        lows = multiply_floats(packed.panel[start // SLICE], centred.offsets[first:], d, starts)
        simd.store(tile.lows[0], start, lows[0])
        simd.store(tile.lows[1], start, lows[1])
        simd.store(tile.lows[2], start, lows[2])
        simd.store(tile.lows[3], start, lows[3])
        simd.store(tile.lows[4], start, lows[4])
        simd.store(tile.lows[5], start, lows[5])
