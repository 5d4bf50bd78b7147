"""Turn a user's table into the rows that a measure scores, refusing by number any row outside its domain."""

import numpy as np
from scipy.sparse import issparse
from scipy.stats import rankdata

from adaptive_index.neighbors.search import Rows

# Wide enough for histograms that were normalised in float32.
MASS_TOLERANCE = 1e-5


def refuse(bad_rows: np.ndarray | np.bool_, problem: str) -> None:
    if bad_rows.any():
        raise ValueError(f"Row {bad_rows.argmax()} of X {problem}")


def numbers(table: Rows) -> np.ndarray:
    """Return finite rows in float32 where the table's type fits into it exactly, and otherwise in float64."""
    if issparse(table):
        table = table.toarray()
    rows = np.ascontiguousarray(table, np.float32 if np.can_cast(table.dtype, np.float32) else np.float64)
    refuse(~np.isfinite(rows).all(axis=1), "contains NaN or infinity. Impute missing values, or drop the row.")
    return rows


def doubles(table: Rows) -> np.ndarray:
    return numbers(table).astype(np.float64, copy=False)


def scaled(factors: np.ndarray, table: Rows) -> np.ndarray:
    return numbers(numbers(table) * factors)


def directions(table: Rows) -> np.ndarray:
    rows = doubles(table)
    refuse(~rows.any(axis=1), "is all zeros, so it has no cosine with any row.")
    return _unit_length(rows)


def centred_directions(table: Rows) -> np.ndarray:
    rows = doubles(table)
    refuse((rows == rows[:, :1]).all(axis=1), "is constant, so it has no correlation with any row.")
    # A power of two changes no digit, and keeps the sum from overflowing.
    rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1])
    # Taking off the least value first spares the mean from the rounding of a large offset.
    rows -= rows.min(axis=1, keepdims=True)
    return _unit_length(rows - rows.mean(axis=1, keepdims=True))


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


def distances(table: Rows) -> Rows:
    if not issparse(table):
        table = numbers(table)
        negative = (table < 0).any(axis=1)
        if negative.any():
            raise ValueError(f"Negative values in data: row {negative.argmax()} of X cannot hold distances.")
    return table


def _unit_length(rows: np.ndarray) -> np.ndarray:
    # Dividing by the largest value avoids overflow and underflow, and gives exact multiples of a row the same bits.
    rows = rows / np.abs(rows).max(axis=1, keepdims=True)
    return rows / np.sqrt((rows * rows).sum(axis=1, keepdims=True))
