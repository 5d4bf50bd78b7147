"""The prepared form of the rows, and the only module that knows where a code lies. docs/scan.md has a picture.

A segment holds consecutive rows in blocks of similar ones, a row to each slot. Every row is stored twice, as its offset
from the block's centre in the basis: row by row in bands of 8-bit codes, and column by column in 4-bit codes. Nothing
here depends on the processor.
"""

from typing import Annotated

import numpy as np

from .arguments import CACHE_LINE, Bytes, FloatMatrix, Floats, Ints, Struct, UnsignedBytes, aligned_zeros
from .language import LANES, Lanes, inlined, padded, simd, views

STRIP = 128  # slots; one 4-bit column of a strip is a cache line
WORD = 4  # 8-bit codes that are multiplied at once
CHUNK = 16  # columns whose 8-bit codes share a scale
# The first two bands of 8-bit columns each lie apart, row after row, so that a short head is read in sequence. The
# other columns form one wide band, so that refining finds a row in three places at most.
BAND = CACHE_LINE
LAST_BAND = 2 * BAND
WIDEST = 2**14  # columns. They are numbered in 16 bits, and the sums of refining and rotating are sized for this many
LARGEST_SEGMENT = 2**30  # rows, which are numbered in 32 bits
LARGEST_BLOCK = 2**14  # rows, which are numbered in 16 bits
LARGEST_TERM = 255
_SPARE_SLOTS = 2 * STRIP  # after the last block, so that the kernels may read whole vectors

# What a 4-bit code stands for, in units of its column's spread: the Lloyd-Max levels of a normal variable. A value
# belongs to the cell of its nearest level.
_UPPER_LEVELS = np.array([0.128, 0.388, 0.657, 0.942, 1.256, 1.618, 2.069, 2.733])
LEVELS = np.r_[-_UPPER_LEVELS[::-1], _UPPER_LEVELS].astype(np.float32)
EDGES = np.r_[LEVELS[0], (LEVELS[1:] + LEVELS[:-1]) / 2, LEVELS[-1]]

# The rows of a routing table, for each routing column.
CENTRE, LOW, HIGH = range(3)

BLOCK = np.dtype(
    [
        ("first_slot", np.int64),
        ("first_strip", np.int64),
        ("rows", np.int64),
        ("is_copies", np.int64),  # all its rows are copies of one, in ascending order
        ("has_lifts", np.int64),  # its lifts are large enough for the filters to read
        ("centre_length", np.float64),
        ("mean_square", np.float64),  # of a typical row's offset
        ("error_per_step", np.float64),  # no row lies further from its 8-bit codes than this many of its steps
        # A row's two terms are bytes. Its squared offset is at least least_square + first * square_unit, and the
        # weighted squared error of its 4-bit codes at most (LARGEST_TERM - second) * error_unit.
        ("least_square", np.float64),
        ("square_unit", np.float64),
        ("error_unit", np.float64),
        ("mean_error", np.float64),  # of the 4-bit codes, weighted so as to suit the choice of a price
    ]
)
# One 4-bit column of one block. A value beyond the outer levels counts as having no error.
COLUMN = np.dtype([(name, np.float32) for name in ("centre", "spread", "least", "most", "weight")])
# What is known of a row beside its 8-bit codes. A code stands for itself times the step times its column's scale.
SUMMARY = np.dtype(
    [
        ("square", np.float32),  # of the coded offset and its remainder together
        ("step", np.uint16),  # the upper half of a float32
        ("remainder", np.uint16),  # likewise: at least the length that the offset has outside the basis
    ]
)


_SUMMARY_WORDS = 2 * LANES  # of 16 slots


class Segment(Struct):
    """Lengths are in the units of the basis. Only `ids` ever changes, and only by being replaced."""

    blocks: Annotated[np.ndarray, BLOCK, 1]
    centres: FloatMatrix  # (blocks, padded d): unrotated
    rotated_centres: FloatMatrix  # (blocks, padded width)
    scales: FloatMatrix  # (blocks, padded width): the same within each CHUNK, at most 1, and 0 after the width
    query_lengths: Floats  # (padded blocks,): under inner product queries are scaled to this, above each row's length
    routing: Annotated[np.ndarray, np.float32, 3]  # (routing columns, 3, padded blocks): each block's centre and box
    columns: Annotated[np.ndarray, COLUMN, 2]  # (blocks, 4-bit columns)
    nibbles: UnsignedBytes  # the 4-bit codes: for each block and column, a line for each strip
    terms: UnsignedBytes  # two for each slot of each strip
    codes: Annotated[np.ndarray, np.int8, 2]  # the size of (slots, width padded to a word), band after band
    summaries: Annotated[np.ndarray, SUMMARY, 1]  # (slots,)
    lifts: Floats  # (slots,) under inner product: the block's query length squared, less the row's
    ids: Ints  # (slots,): the row's position in the segment, or -1 for a removed row and the spare slots


SEGMENT_DTYPES = {name: np.dtype(hint.__metadata__[0]) for name, hint in Segment._fields.items()}
# The arrays with an entry for every slot or more, apart from the ids.
BULK_FIELDS = ("nibbles", "terms", "codes", "summaries", "lifts")


def place_blocks(block_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the fields that say where blocks of these sizes lie."""
    strips = -(-block_rows // STRIP)
    starts = {"first_slot": np.cumsum(block_rows) - block_rows, "first_strip": np.cumsum(strips) - strips}
    return starts | {"rows": block_rows}


def segment_shapes(
    block_rows: np.ndarray, d: int, width: int, columns: int, routing_columns: int, has_lifts: bool
) -> dict[str, tuple[int, ...]]:
    blocks, strips, slots = len(block_rows), int((-(-block_rows // STRIP)).sum()), int(block_rows.sum()) + _SPARE_SLOTS
    return {
        "blocks": (blocks,),
        "centres": (blocks, padded(d)),
        "rotated_centres": (blocks, padded(width)),
        "scales": (blocks, padded(width)),
        "query_lengths": (padded(blocks),),
        "routing": (routing_columns, 3, padded(blocks)),
        "columns": (blocks, columns),
        "nibbles": (strips * columns * CACHE_LINE,),
        "terms": (strips * 2 * STRIP,),
        "codes": (slots, padded(width, WORD)),
        "summaries": (slots,),
        "lifts": (slots * has_lifts,),
        "ids": (slots,),
    }


def empty_segment(block_rows: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> Segment:
    segment = Segment(**{name: aligned_zeros(shape, SEGMENT_DTYPES[name]) for name, shape in shapes.items()})
    for name, values in place_blocks(block_rows).items():
        segment.blocks[name] = values
    segment.ids[:] = -1
    return segment


def block_terms(segment: Segment, number: int) -> np.ndarray:
    """Return a block's terms as a matrix with a row for each slot, those that fill its last strip included."""
    block = segment.blocks[number]
    return segment.terms.reshape(-1, 2)[block["first_strip"] * STRIP :][: padded(int(block["rows"]), STRIP)]


def decode(segment: Segment, slots: np.ndarray, width: int) -> np.ndarray:
    """Return the first columns of some rows in the basis, as their 8-bit codes give them."""
    numbers = np.searchsorted(segment.blocks["first_slot"], slots, "right") - 1
    steps = np.left_shift(segment.summaries["step"][slots], 16, dtype=np.uint32).view(np.float32)
    count, stored = segment.codes.shape
    bands = np.split(segment.codes.reshape(-1), count * np.arange(BAND, min(stored, LAST_BAND + 1), BAND))
    codes = np.hstack([band.reshape(count, -1)[slots, :width] for band in bands])
    points = segment.scales[numbers, :width] * codes[:, :width]
    points *= steps[:, None]
    points += segment.rotated_centres[numbers, :width]
    return points


@inlined
def strips_of(block: np.record) -> int:
    return (block.rows + STRIP - 1) // STRIP


@inlined
def column_start(segment: Segment, block: np.record, column: int) -> int:
    """Return where a column's first line lies in `nibbles`. Those of the other strips follow it."""
    return (block.first_strip * segment.columns.shape[1] + column * strips_of(block)) * CACHE_LINE


@inlined
def terms_start(block: np.record, strip: int) -> int:
    return (block.first_strip + strip) * 2 * STRIP


@inlined
def nibble_place(slot: int) -> tuple[int, int]:
    """Return the byte of a line that holds a strip's slot, and the shift within it.

    The low halves of the even bytes come first, and then those of the odd bytes, and then the high halves likewise.
    Sums that are widened in that order need no shuffle.
    """
    quarter, place = divmod(slot, STRIP // 4)
    return 2 * place + quarter % 2, 4 * (quarter // 2)


@inlined
def _band_start(column: int) -> int:
    return min(column & -BAND, LAST_BAND)


@inlined
def band_width(segment: Segment, column: int) -> int:
    """Return how many codes a slot has in the band of this column."""
    left = segment.codes.shape[1] - _band_start(column)
    return min(BAND, left) if column < LAST_BAND else left


@inlined
def code_place(segment: Segment, slot: int, column: int) -> int:
    """Return where an 8-bit code lies in `all_codes`. The rest of its band follows, and then the next slots' band."""
    return _band_start(column) * (len(segment.codes) - 1) + slot * band_width(segment, column) + column


@inlined
def all_codes(segment: Segment) -> Bytes:
    return views.viewed_as(segment.codes, np.int8)


@inlined
def prefetch_column(segment: Segment, slot: int, count: int, column: int) -> None:
    """Prefetch the lines that hold one 8-bit column of `count` slots."""
    place, stride = code_place(segment, slot, column), band_width(segment, column)
    for row in range(count):
        simd.prefetch(segment.codes, place + row * stride)


@inlined
def _prefetch_band(segment: Segment, slot: int, column: int) -> None:
    place = code_place(segment, slot, column)
    line, stop = place & -CACHE_LINE, place + band_width(segment, column)
    while line < stop:
        simd.prefetch(segment.codes, line)
        line += CACHE_LINE


@inlined
def prefetch_slot(segment: Segment, slot: int) -> None:
    """Prefetch a slot's 8-bit codes and its summary."""
    simd.prefetch(segment.summaries, slot)
    if segment.codes.shape[1] >= LAST_BAND:  # each of the first two bands is then exactly a line
        simd.prefetch(segment.codes, code_place(segment, slot, 0))
        simd.prefetch(segment.codes, code_place(segment, slot, BAND))
        _prefetch_band(segment, slot, LAST_BAND)
    else:
        _prefetch_band(segment, slot, 0)
        _prefetch_band(segment, slot, BAND)


@inlined
def from_upper_half(bits: int) -> np.float32:
    return np.uint32(np.int64(bits) << 16).view(np.float32)


@inlined
def upper_half_rounded_up(value: float) -> np.int64:
    return (np.int64(np.float32(value).view(np.uint32)) + 0xFFFF) >> 16


@inlined
def load_summaries(segment: Segment, slot: int, ahead: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the squares, steps and remainders of 16 slots, and prefetch those that lie `ahead` of them."""
    simd.prefetch(segment.summaries, slot + ahead)
    simd.prefetch(segment.summaries, slot + ahead + LANES // 2)
    squares, halves = simd.alternate(simd.load(views.viewed_as(segment.summaries, np.int32), 2 * slot, _SUMMARY_WORDS))
    steps, remainders = simd.reinterpret(halves << 16, np.float32), simd.reinterpret(halves & -(2**16), np.float32)
    return simd.reinterpret(squares, np.float32), steps, remainders
