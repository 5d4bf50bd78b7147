"""The prepared form of the rows, as the pruned scan reads it. docs/scan.md has a picture.

A tile is 16 rows and a band is 16 columns. One tile's band is four cache lines of one-byte codes, each holding four
columns of all 16 rows. A block holds its tiles band by band. Each band of a block has its own step between codes,
unit * sqrt(weight), so that a weighted whole-number sum over bands measures squared distance in units.
"""

from typing import NamedTuple

import numpy as np

from .allowances import Allowances

ROW_CODES = 63  # a row's codes lie within +-this, and are stored plus ROW_BIAS
ROW_BIAS = 64  # simd.half_squares works for this value alone
QUERY_CODES = 127
TILE_WORDS = 64  # int32 words in one tile's band
LARGEST_SUM = 2**29  # of the weighted bands, and of a lift; any partial sum then fits in an int32

# A block's frame: one float32 per column in each of these rows. LOW and HIGH are measured from CENTRE.
CENTRE, LOW, HIGH = range(3)
# The map has these rows for each lead column, and one float32 per block in each.
MAP_MEAN, MAP_LOW, MAP_HIGH = range(3)
# The rows of the measures. A block's nearness is squared distance * SLOPE + BASE, which is never negative.
GAIN, SLOPE, BASE = range(3)

BLOCK = np.dtype(
    [
        ("first_tile", np.int64),
        ("first_lift", np.int64),
        ("rows", np.int64),
        ("tiles", np.int64),
        ("unit", np.float64),
        ("coding_error", np.float64),  # the furthest that a row, clipped to the codes' range, lies from its codes
        ("reach", np.float64),  # the furthest that a row lies from the block's anchor
        ("remoteness", np.float64),  # bounds the distances of anchor and centre from the origin
        ("gain", np.float64),  # the length that a unit query is given: no row is longer. 1 under L2
        ("identical", np.bool_),  # all its rows are copies of one
    ],
    align=True,
)
BAND = np.dtype([("step", np.float32), ("codes_per_length", np.float32), ("weight", np.int32)])


class Layout(NamedTuple):
    """All sums count half squared units, since |x - q|^2 / 2 = |x|^2 / 2 - x.q + |q|^2 / 2."""

    blocks: np.ndarray  # BLOCK records
    bands: np.ndarray  # (blocks, bands) BAND records
    frames: np.ndarray  # (blocks, 3, padded width)
    codes: np.ndarray  # int32 words, each packing four codes of one row
    half_squares: np.ndarray  # uint16 per band and slot: half the squared length of the row's codes, rounded down
    ids: np.ndarray  # per slot the row's id, or -1 for padding and removed rows
    lifts: np.ndarray  # per slot under inner product: gain^2 - |row|^2. Under L2 one block of zeros
    columns: np.ndarray  # the basis's columns in the order of the bands
    lead: np.ndarray  # the places of most variance, by which a query is routed to blocks
    map: np.ndarray  # (lead, 3, padded blocks)
    measures: np.ndarray  # (3, padded blocks)
    scale: float
    allow: Allowances
