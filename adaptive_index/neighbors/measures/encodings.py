"""Turn a user's table into the rows that a measure scores, refusing by number any row outside its domain."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.stats import rankdata

from adaptive_index.datafiles.metrics import unit_length
from adaptive_index.neighbors.batching import RowError, batches, numbered_from
from adaptive_index.neighbors.measures.search import Rows, float_type

Encoding = Callable[[Any], np.ndarray]  # treats each row on its own

# An encoding holds up to about this many float64 arrays of its input's size at once.
TEMPORARIES = 8
# Wide enough for histograms that were normalised in float32.
MASS_TOLERANCE = 1e-5


def encoded(encoding: Encoding, table: Any) -> np.ndarray:
    """Apply the encoding a few rows at a time. A table that needs no change is returned as it is."""
    rows = None
    for batch, part in _parts(table):
        with numbered_from(batch.start):
            block = encoding(part)
        if block is part and table.flags.c_contiguous:
            continue
        if rows is None:
            rows = np.empty((table.shape[0], block.shape[1]), block.dtype)
        rows[batch] = block
    return table if rows is None else rows


def rows_of(table: Any, batch: slice) -> Any:
    return getattr(table, "iloc", table)[batch]


def _parts(table: Any) -> Iterator[tuple[slice, Any]]:
    return ((batch, rows_of(table, batch)) for batch in batches(table.shape[0], TEMPORARIES * table.shape[1]))


def refuse(bad_rows: np.ndarray | np.bool_, problem: str) -> None:
    if bad_rows.any():
        raise RowError("Row", int(bad_rows.argmax()), f"of X {problem}")


def numbers(table: Rows) -> np.ndarray:
    """Return finite rows that the engine can read: the table itself, where it is such rows already."""
    if issparse(table):
        table = table.toarray()
    dtype = float_type(table)
    rows = table if table.dtype == dtype and table.flags.c_contiguous else np.ascontiguousarray(table, dtype)
    refuse(~np.isfinite(rows).all(axis=1), "contains NaN or infinity. Impute missing values, or drop the row.")
    return rows


def doubles(table: Rows) -> np.ndarray:
    return numbers(table).astype(np.float64, copy=False)


def scaled(factors: np.ndarray, table: Rows) -> np.ndarray:
    return numbers(numbers(table) * factors)


def directions(table: Rows) -> np.ndarray:
    return unit_length(doubles(table))


def magnitudes(table: Rows) -> np.ndarray:
    """Return a column with the largest magnitude in each row. Unlike a length, it cannot overflow."""
    return np.abs(numbers(table)).max(axis=1, keepdims=True)


def from_directions(unit_rows: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """Undo `directions`: exactly if float32 held the rows' values, and otherwise but for their last bits."""
    own_largest = np.abs(unit_rows).max(axis=1, keepdims=True)
    rows = unit_rows / np.where(own_largest > 0, own_largest, 1) * largest
    with np.errstate(over="ignore"):
        rounded = rows.astype(np.float32)
    keeps_magnitudes = np.array_equal(np.abs(rounded).max(axis=1, keepdims=True), largest)
    return rounded if keeps_magnitudes and np.array_equal(directions(rounded), unit_rows) else rows


def centred_directions(table: Rows) -> np.ndarray:
    rows = doubles(table)
    # A power of two changes no digit, and keeps the sum from overflowing.
    rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1])
    # Taking off the least value first spares the mean from the rounding of a large offset, and makes a constant row
    # exactly zero.
    rows -= rows.min(axis=1, keepdims=True)
    return unit_length(rows - rows.mean(axis=1, keepdims=True))


def rank_directions(table: Rows) -> np.ndarray:
    return centred_directions(rankdata(doubles(table), axis=1))


def counts(table: Rows) -> np.ndarray:
    rows = numbers(table)
    refuse((rows < 0).any(axis=1), "has a negative value, but this metric compares histograms.")
    return rows


def distributions(table: Rows) -> np.ndarray:
    rows = counts(table)
    refuse(
        np.abs(rows.sum(axis=1, dtype=np.float64) - 1) > MASS_TOLERANCE,
        "does not sum to 1, as this metric requires. sklearn.preprocessing.Normalizer(norm='l1') scales rows so.",
    )
    return rows


def check_distances(table: Rows) -> None:
    """scikit-learn checks a sparse graph as it reads it."""
    if issparse(table):
        return
    for batch, part in _parts(table):
        with numbered_from(batch.start):
            if (negative := (numbers(part) < 0).any(axis=1)).any():
                raise RowError("Negative values in data: row", int(negative.argmax()), "of X cannot hold distances.")
