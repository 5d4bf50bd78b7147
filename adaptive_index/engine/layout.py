"""The prepared form of the rows, as the pruned scan reads it. docs/scan.md has a picture.

A tile is 16 rows and a quad is 4 columns. One tile's quad, 64 one-byte codes, is a line: one cache line and one
vector. A block holds its lines quad by quad. Each pair of a block's columns has its own step between codes,
unit * sqrt(weight), so that whole-number sums of weighted squares measure distance in units.
"""

from typing import NamedTuple

import numpy as np

from .allowances import Allowances

TOP_CODE = 63
QUAD = 4
LARGEST_SUM = 2**30  # of the weighted squares, and of a lift; together they fit in an int32

# A block's frame: one float32 per column in each of these rows. LOW and HIGH are measured from CENTRE.
CENTRE, LOW, HIGH, CODES_PER_LENGTH, WEIGHT = range(5)
# The map has these rows for each lead column, and one float32 per block in each.
MAP_MEAN, MAP_LOW, MAP_HIGH = range(3)
# The rows of the measures. A block's nearness is squared distance * SLOPE + BASE.
GAIN, SLOPE, BASE = range(3)

BLOCK = np.dtype(
    [
        ("first_tile", np.int64),
        ("tiles", np.int64),
        ("unit", np.float64),
        ("coding_error", np.float64),  # the furthest that a row, clipped to the codes' range, lies from its codes
        ("reach", np.float64),  # the furthest that a row lies from the block's anchor
        ("remoteness", np.float64),  # bounds the distances of anchor and centre from the origin
        ("gain", np.float64),  # the length that a unit query is given: no row is longer. 1 under L2
    ]
)


class Layout(NamedTuple):
    blocks: np.ndarray  # BLOCK records
    lines: np.ndarray  # int32, each packing one row's quad
    ids: np.ndarray  # per slot the row's id, or -1 for padding and removed rows
    lifts: np.ndarray  # per slot under inner product: gain^2 - |row|^2 in units. Under L2 one block of zeros
    frames: np.ndarray  # (blocks, 5, padded width)
    weights: np.ndarray  # (blocks, quads) int32, each packing a quad's two weights
    lead: np.ndarray  # the columns of most variance, by which a query is routed to blocks
    map: np.ndarray  # (lead, 3, padded blocks)
    measures: np.ndarray  # (3, padded blocks)
    width: int
    scale: float
    allow: Allowances
