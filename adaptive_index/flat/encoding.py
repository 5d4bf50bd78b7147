"""Turns vectors into the rows that a flat index stores, and refuses a value that its type cannot hold.

faiss does the rounding, which differs between its builds. It would wrap or overflow such a value without a word.
"""

from typing import Any

import faiss
import numpy as np

from adaptive_index.engine import widened
from adaptive_index.flat import stored_types, swig
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import as_table, as_vectors, converted, readable_in_place, tiles
from adaptive_index.flat.openmp import between_forks


def encoded(flat: swig.Native, x: Any, name: str) -> np.ndarray:
    """Return a C-contiguous matrix of the stored type. A narrow type never needs a float32 copy of all of `x`."""
    stored = swig.stored_type(flat)
    if stored is stored_types.FULL:
        return as_vectors(x, flat.d, name)
    table = as_table(x, flat.d, name)
    rows = readable_in_place(table)
    if rows is not None and rows.dtype == stored.dtype:
        return rows
    rows = np.empty(table.shape, stored.dtype)
    for tile in tiles(table):
        with np.errstate(over="ignore", invalid="ignore"):  # such values are looked at below
            values = as_vectors(table[tile], flat.d, name)
            _encode(flat, values, rows[tile])
            if not (stored.lowest <= values.min() and values.max() <= stored.highest):
                _mend_nans(flat, values, rows[tile])
                _refuse_lost_values(converted(table[tile], np.float64, name), rows[tile], stored, name, tile.start)
    return rows


def rows_from_codes(flat: swig.Native, codes: Any) -> np.ndarray:
    """Return what `sa_encode` gave as a matrix of the stored type."""
    codes = np.asarray(codes)
    if codes.dtype != np.uint8 or codes.shape[1:] != (flat.code_size,):
        raise InputError(f"codes must be uint8 of shape (n, {flat.code_size}), not {codes.dtype} of {codes.shape}")
    return np.ascontiguousarray(codes).view(swig.stored_type(flat).dtype)


def _encode(flat: swig.Native, values: np.ndarray, rows: np.ndarray) -> None:
    between_forks(flat.sa_encode_c, len(values), faiss.swig_ptr(values), swig.bytes_pointer(rows))


def _mend_nans(flat: swig.Native, values: np.ndarray, rows: np.ndarray) -> None:
    """faiss's rounding to bfloat16 makes a number of some NaNs, such as CUDA's, but not of numpy's own."""
    is_lost = np.isnan(values) & ~np.isnan(widened(rows))
    if is_lost.any():
        _encode(flat, np.where(is_lost, np.float32(np.nan), values), rows)


def _refuse_lost_values(
    given: np.ndarray, rows: np.ndarray, stored: stored_types.StoredType, name: str, first_row: int
) -> None:
    kept = widened(rows)
    if rows.itemsize == 1:
        # A byte drops the fraction of the float32 value. Any larger change has wrapped.
        is_lost = ~(np.abs(kept - given.astype(np.float32)) < 1)
    else:
        is_lost = np.isfinite(given) & ~np.isfinite(kept)
    if is_lost.any():
        row, column = np.argwhere(is_lost)[0]
        raise InputError(
            f"row {first_row + row} of {name} has the value {given[row, column]:.9g} in column {column}, "
            f"but {stored.name} holds only {stored.lowest:g} to {stored.highest:g}"
        )
