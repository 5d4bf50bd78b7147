"""The types in which rows may be stored, and how the kernels read each. An array's dtype is its tag."""

from typing import Annotated, NamedTuple

import numpy as np

from .arguments import CACHE_LINE, Longs
from .language import LANES, Lanes, inlined, simd, subroutine, views

# numpy has neither of these, so each is a record with one field.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # the upper half of a float32
OFFSET_INT8 = np.dtype([("offset_int8", np.uint8)])  # a signed byte plus 128, as faiss stores one

STORED_TYPES = (*map(np.dtype, ("f4", "f8", "f2")), BFLOAT16, np.dtype("u1"), np.dtype("i1"), OFFSET_INT8)
FLOAT32_TAG, _FLOAT64, _FLOAT16, _BFLOAT16, _UINT8, _INT8, _OFFSET_INT8 = range(len(STORED_TYPES))
_TAGS = {dtype: tag for tag, dtype in enumerate(STORED_TYPES)}


StoredBytes = Annotated[np.ndarray, np.uint8, 2]  # of each row


class Rows(NamedTuple):
    """A matrix of any stored type. It need not be aligned."""

    data: StoredBytes
    d: int
    tag: int


class Span(NamedTuple):
    """Rows `ids[start:stop]`, or with no ids rows `start` to `stop`."""

    start: int
    stop: int
    ids: Longs = np.empty(0, np.int64)


@inlined
def row_at(span: Span, place: int) -> int:
    return span.ids[span.start + place] if len(span.ids) else span.start + place


def positions_in(span: Span) -> np.ndarray:
    return span.ids[span.start : span.stop] if len(span.ids) else np.arange(span.start, span.stop)


def require_rows(matrix: np.ndarray, d: int) -> None:
    """The kernels check nothing, and would misread any other matrix."""
    if matrix.dtype not in _TAGS:
        raise TypeError(f"rows cannot be stored as {matrix.dtype}")
    if matrix.ndim != 2 or matrix.shape[1] != d or not matrix.flags.c_contiguous:
        raise ValueError(f"the rows must be a C-contiguous matrix of {d} columns")


def as_rows(matrix: np.ndarray) -> Rows:
    return Rows(matrix.view(np.uint8), matrix.shape[1], _TAGS[matrix.dtype])


def widened(rows: np.ndarray) -> np.ndarray:
    """Return the values as float32, or as float64 if they are that. Nothing is rounded, or copied needlessly."""
    if rows.dtype == BFLOAT16:
        return np.left_shift(rows["bfloat16"], 16, dtype=np.uint32).view(np.float32)
    if rows.dtype == OFFSET_INT8:
        return np.subtract(rows["offset_int8"], 128, dtype=np.float32)
    return rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)


def take_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return some rows, widened. They are taken as bytes, since numpy would first copy all of an unaligned matrix."""
    return widened(rows.view(np.uint8).take(positions, axis=0).view(rows.dtype))


@inlined
def _load_floats(row: np.ndarray, tag: int, start: int, count: int) -> Lanes:
    """Return 16 values as float32. Those after the first `count` are not read, and may be any number."""
    if tag == _FLOAT64:
        return simd.convert(load_some(views.viewed_as(row, np.float64), start, count), np.float32)
    if tag in (_FLOAT16, _BFLOAT16):
        halves = load_some(views.viewed_as(row, np.uint16), start, count)
        if tag == _FLOAT16:
            return simd.from_float16(halves)
        return simd.reinterpret(simd.convert(halves, np.int32) << 16, np.float32)
    values = load_some(row, start, count)
    if tag == _INT8:
        return simd.convert(simd.reinterpret(values, np.int8), np.float32)
    return simd.convert(values, np.float32) - 128 * (tag == _OFFSET_INT8)


@inlined
def load_some(values: np.ndarray, start: int, count: int) -> Lanes:
    """Load a vector, or only `count` elements and zeros if that is less."""
    return simd.load(values, start) if count >= LANES else simd.load_first(values, start, count)


@subroutine
def _convert(row: np.ndarray, tag: int, start: int, count: int, target: np.ndarray) -> None:
    whole = count & -LANES
    for j in range(0, whole, LANES):
        simd.store(target, j, _load_floats(row, tag, start + j, LANES))
    if whole < count:
        simd.store(target, whole, _load_floats(row, tag, start + whole, count - whole))


@inlined
def holds_doubles(rows: Rows) -> bool:
    return rows.tag == _FLOAT64


@inlined
def doubles_of(rows: Rows, row: int) -> np.ndarray:
    return views.viewed_as(rows.data[row], np.float64)


@inlined
def floats_of(rows: Rows, row: int, start: int, spare: np.ndarray) -> np.ndarray:
    """Return a row from column `start` on. One of another type is converted, as far as `spare` goes."""
    if rows.tag == FLOAT32_TAG:
        return views.viewed_as(rows.data[row], np.float32)[start:]
    count = min(rows.d - start, len(spare))
    _convert(rows.data[row], rows.tag, start, count, spare)
    return spare[:count]


@inlined
def load_doubles(rows: Rows, row: int, start: int) -> Lanes:
    """Return 16 values of a row of any type, with zeros after its end."""
    if holds_doubles(rows):
        return load_some(doubles_of(rows, row), start, rows.d - start)
    values = floats_of(rows, row, start, views.on_stack(LANES, np.float32))
    return simd.convert(load_some(values, 0, rows.d - start), np.float64)


@inlined
def rows_ahead(rows: Rows) -> int:
    """Return how many rows before its use a row is prefetched."""
    return min(2 + 6144 // rows.data.shape[1], 24)


@inlined
def prefetch_row(rows: Rows, row: int) -> None:
    prefetch_bytes(rows.data, row * rows.data.shape[1], rows.data.shape[1])


@inlined
def prefetch_bytes(data: np.ndarray, start: int, count: int) -> None:
    for offset in range(start, start + count, CACHE_LINE):
        simd.prefetch(data, offset)
    simd.prefetch(data, start + count - 1)


@inlined
def prefetch_floats(values: np.ndarray, count: int) -> None:
    for j in range(0, count, LANES):
        simd.prefetch(values, j)
