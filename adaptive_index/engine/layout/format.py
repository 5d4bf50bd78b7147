"""The prepared form of the rows, as the pruned scan reads it. docs/scan.md defines the terms and has a picture.

A segment holds a run of rows, in blocks of similar ones. A block's rows fill slots, and 64 slots are a strip. Every
row is stored twice, as 8-bit offsets from its block's centre: column by column in the rotated basis, and row by row
as it stands. Nothing here depends on the processor.
"""

from typing import Annotated, NamedTuple

import numpy as np

from ..kernels.arrays import Bytes, FloatMatrix, Floats, Ints, aligned_zeros
from ..kernels.simd import LANES, padded

STRIP = 64  # slots; one column of a strip is a cache line
WORD = 4  # columns that are multiplied at once
LARGEST_CODE = 127
WIDEST = 2**14  # beyond this many columns the whole-number sums could overflow
LARGEST_SEGMENT = 2**31 - 1  # rows
LARGEST_BLOCK = 2**14  # rows
# Row codes of fewer columns would be read no faster than the rows themselves.
FEWEST_COLUMNS_FOR_ROW_CODES = 64
ROW_TRAILER = 8  # bytes after a row's codes: its step and its coding error, as float32

# The rows of a routing table, for each lead column.
CENTRE, LOW, HIGH = range(3)

BLOCK = np.dtype(
    [
        ("first_strip", np.int64),
        ("strips", np.int64),
        ("rows", np.int64),
        ("centre_length", np.float64),
        ("mean_square", np.float64),  # of a typical row's distance from the centre
        ("is_copies", np.int64),  # all its rows are copies of one, in ascending order
        ("has_lifts", np.int64),  # its lifts are large enough to be worth reading in the first stage
    ]
)
# A block's strips come in a few runs, by falling step. The strips of a run have the same scales.
STRIP_SCALES = np.dtype(
    [
        ("step", np.float32),  # between column codes
        ("error", np.float32),  # the furthest that a row lies from its column codes
        ("reach", np.float32),  # the furthest that a coded row lies from the block's centre
    ]
)


class Segment(NamedTuple):
    """Lengths are in the units of the basis. Only `ids` ever changes, and only by being replaced."""

    blocks: Annotated[np.ndarray, BLOCK, 1]
    strips: Annotated[np.ndarray, STRIP_SCALES, 1]
    centres: FloatMatrix  # (blocks, padded d)
    rotated_centres: FloatMatrix  # (blocks, padded width)
    gains: Floats  # (padded blocks,): the length that a unit query is given, above every row's. 1 but for inner product
    routing: Annotated[np.ndarray, np.float32, 3]  # (lead columns, 3, padded blocks): each block's centre and box
    columns: Bytes  # per block (stored width, its slots), each strip's 64 bytes in the order of INTERLEAVED_BYTES
    squares: Floats  # per slot: the coded row's squared distance from the centre
    lifts: Floats  # per slot under inner product: gain^2 - |row|^2
    row_codes: Bytes  # per slot d codes and a trailer, and then one spare vector; empty if d is small
    ids: Ints  # per slot: the row's position in the segment, or -1 for padding and removed rows


def segment_shapes(blocks: int, strips: int, d: int, width: int, lead: int, has_lifts: bool) -> dict[str, tuple]:
    slots = strips * STRIP
    return {
        "blocks": (blocks,),
        "strips": (strips,),
        "centres": (blocks, padded(d)),
        "rotated_centres": (blocks, padded(width)),
        "gains": (padded(blocks),),
        "routing": (lead, 3, padded(blocks)),
        "columns": (slots * padded(width, WORD),),
        "squares": (slots,),
        "lifts": (slots * has_lifts,),
        "row_codes": ((slots * (d + ROW_TRAILER) + LANES) * (d >= FEWEST_COLUMNS_FOR_ROW_CODES),),
        "ids": (slots,),
    }


SEGMENT_DTYPES = {name: np.dtype(hint.__metadata__[0]) for name, hint in Segment.__annotations__.items()}


def empty_segment(block_rows: list[int], d: int, width: int, lead: int, has_lifts: bool) -> Segment:
    strips = -(-np.array(block_rows, np.int64) // STRIP)
    shapes = segment_shapes(len(strips), int(strips.sum()), d, width, lead, has_lifts)
    segment = Segment(**{name: aligned_zeros(shape, SEGMENT_DTYPES[name]) for name, shape in shapes.items()})
    segment.blocks["rows"], segment.blocks["strips"] = block_rows, strips
    segment.blocks["first_strip"] = np.cumsum(strips) - strips
    return segment
