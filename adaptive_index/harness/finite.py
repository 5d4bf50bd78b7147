"""Rows that hold NaN or an infinity, whose scores mean nothing."""

import warnings

import numpy as np

from adaptive_index.datafiles import VectorFile
from adaptive_index.engine import widened
from adaptive_index.flat.inputs import tiles


def rows_not_finite(rows: np.ndarray) -> np.ndarray:
    """Return their numbers. The rows may be of any type that the engine stores."""
    if rows.itemsize == 1 or not rows.size:
        return np.empty(0, np.int64)
    return np.flatnonzero(np.concatenate([~np.isfinite(widened(rows[tile])).all(axis=1) for tile in tiles(rows)]))


def warn_of_rows_not_finite(file: VectorFile, numbers: np.ndarray, kind: str, outcome: str) -> None:
    if len(numbers):
        its_id = "" if file.ids is None else f", with id {file.ids[numbers[:1]].item()!r}"
        count = f"{len(numbers):,} of {len(file.base):,} {kind} hold NaN or an infinity, and {outcome}"
        warnings.warn(f"{file.base.source}: {count}; the first is row {numbers[0]}{its_id}", stacklevel=2)
