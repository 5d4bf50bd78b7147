"""Turns vectors into the rows that a flat index stores, and refuses what their type cannot hold.

faiss does the rounding, which differs between its builds. It would wrap, overflow or wipe out values without a word.
"""

from contextlib import suppress
from typing import Any

import faiss
import numpy as np

from adaptive_index.engine import widened
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat import stored_types, swig
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import FLOAT32, as_table, as_vectors, converted, readable_in_place, tiles
from adaptive_index.flat.openmp import between_forks
from adaptive_index.flat.stored_types import StoredType

_BELOW_ONE = float(np.nextafter(np.float32(1), np.float32(0)))


def encoded(flat: swig.Native, x: Any, name: str) -> np.ndarray:
    """Return a C-contiguous matrix of the stored type. A narrow type never needs a float32 copy of all of `x`."""
    stored = swig.stored_type(flat)
    if stored is stored_types.FULL:
        return as_float32_rows(x, flat.d, name)
    return with_subnormals(_checked_rows, flat, stored, as_table(x, flat.d, name), name)


def as_float32_rows(x: Any, d: int, name: str = "x") -> np.ndarray:
    """`as_vectors`, for rows that are to be stored."""
    if type(x) is np.ndarray and x.dtype is FLOAT32:
        return as_vectors(x, d, name)
    array = converted(x, None, name)
    if array.dtype.kind in "biuf":
        # numpy reports any number that overflows or underflows, so the usual case needs no second pass.
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            return as_vectors(array, d, name)
    return with_subnormals(_checked_rows, None, stored_types.FULL, as_table(array, d, name), name)


def rows_from_codes(flat: swig.Native, codes: Any) -> np.ndarray:
    """Return what `sa_encode` gave as a matrix of the stored type."""
    codes = np.asarray(codes)
    if codes.dtype != np.uint8 or codes.shape[1:] != (flat.code_size,):
        raise InputError(f"codes must be uint8 of shape (n, {flat.code_size}), not {codes.dtype} of {codes.shape}")
    return np.ascontiguousarray(codes).view(swig.stored_type(flat).dtype)


def wiped_out(given: Any, kept: np.ndarray, least: float = 0) -> np.ndarray:
    """Return the positions of the rows that were not all zeros, but of which no kept value is larger than `least`."""
    # The first column clears nearly every row of most data, so the others are read in ever wider strips.
    suspects, start = np.flatnonzero(np.abs(widened(kept[:, :1])) <= least), 1
    while len(suspects) and start < kept.shape[1]:
        strip = widened(kept[suspects, start : 8 * start])
        suspects, start = suspects[(np.abs(strip) <= least).all(axis=1)], 8 * start
    return suspects[converted(given[suspects], np.float64, "x").any(axis=1)] if len(suspects) else suspects


def _checked_rows(flat: swig.Native, stored: StoredType, table: Any, name: str) -> np.ndarray:
    """Convert a tile at a time, and look at what each has lost."""
    rows = readable_in_place(table)
    if rows is not None and rows.dtype == stored.dtype:
        return rows
    rows = np.empty(table.shape, stored.dtype)
    for tile in tiles(table):
        given, kept = table[tile], rows[tile]
        with np.errstate(all="ignore"):  # such values are looked at here
            values = as_vectors(given, None, name)
            _encode(flat, values, kept)
            if not (stored.lowest <= values.min() and values.max() <= stored.highest):
                _mend_nans(flat, values, kept)
                _refuse_lost_values(converted(given, np.float64, name), kept, stored, name, tile.start)
            # A signed byte rounds down, and so keeps nothing but the signs of a row of fractions.
            lost = wiped_out(given, values, _BELOW_ONE) if kept.itemsize == 1 else wiped_out(given, kept)
        if len(lost):
            raise InputError(
                f"row {tile.start + lost[0]} of {name} would be wiped out, since all its values are too small for "
                f"{stored.name}: scale the rows up, or store a wider type"
            )
    return rows


def _encode(flat: swig.Native, values: np.ndarray, rows: np.ndarray) -> None:
    if rows.dtype == values.dtype:
        rows[...] = values
    else:
        between_forks(flat.sa_encode_c, len(values), faiss.swig_ptr(values), swig.bytes_pointer(rows))


def _mend_nans(flat: swig.Native, values: np.ndarray, rows: np.ndarray) -> None:
    """faiss's rounding to bfloat16 makes a number of some NaNs, such as CUDA's, but not of numpy's own."""
    is_lost = np.isnan(values) & ~np.isnan(widened(rows))
    if is_lost.any():
        _encode(flat, np.where(is_lost, np.float32(np.nan), values), rows)


def _refuse_lost_values(given: np.ndarray, rows: np.ndarray, stored: StoredType, name: str, first_row: int) -> None:
    kept = widened(rows)
    if rows.itemsize == 1:
        # A byte rounds the float32 value down. Any larger change has wrapped.
        values = given.astype(np.float32)
        is_lost = (values < stored.lowest) | ~(np.abs(kept - values) < 1)
    else:
        is_lost = np.isfinite(given) & ~np.isfinite(kept)
    if is_lost.any():
        row, column = np.argwhere(is_lost)[0]
        raise InputError(
            f"row {first_row + row} of {name} has the value {given[row, column]:.9g} in column {column}, "
            f"but {stored.name} holds only {stored.lowest:g} to {stored.highest:g}"
        )
