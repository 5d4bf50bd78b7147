"""Tables that mix numbers with categories. A category is coded by its place in the list seen in `fit`."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.sparse import issparse
from sklearn.utils import check_array

from adaptive_index.neighbors.measures.encodings import numbers, refuse

Categories = dict[int, list[Any]]

# Numbers with separators or a sign such as $ or %, and dates: pandas reads both from a file as text.
WRITTEN_QUANTITY = r"\W*\d[\d\s.,']*\W*|\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([\sT].*)?"


def as_frame(X: Any) -> pd.DataFrame:
    if issparse(X):
        raise ValueError("metric='mixed' needs dense rows. Pass X.toarray().")
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    # Left to itself, numpy would make text of the numbers in a list that also holds text.
    table = check_array(X if isinstance(X, np.ndarray) else np.array(X, object), dtype=None, ensure_all_finite=False)
    return pd.DataFrame(table, columns=getattr(X, "columns", None)).infer_objects()


def learn(frame: pd.DataFrame, categorical: Any) -> Categories:
    """List the values of each categorical column. By default those are the columns that do not hold numbers."""
    if categorical is None:
        columns = [column for column, dtype in enumerate(frame.dtypes) if not is_numeric_dtype(dtype)]
        for column in columns:
            _refuse_numbers_with_text(frame.iloc[:, column])
    else:
        columns = _positions(frame, np.atleast_1d(categorical))
    return {column: frame.iloc[:, column].drop_duplicates().tolist() for column in columns}


def coded(categories: Categories, frame: pd.DataFrame) -> np.ndarray:
    """Return float64 rows. A category that `fit` never saw becomes -1, which differs from every stored code."""
    refuse(frame.isna().to_numpy().any(axis=1), "has a missing value (NaN). Impute it, or drop the row.")
    rows = np.empty(frame.shape)
    for column, (name, values) in enumerate(frame.items()):
        if column in categories:
            rows[:, column] = pd.Index(categories[column], dtype=object).get_indexer(values.astype(object))
        else:
            parsed = pd.to_numeric(values.astype(object) if not is_numeric_dtype(values) else values, errors="coerce")
            refuse(parsed.isna().to_numpy(), f"has no number in column {name!r}, which is not listed as categorical.")
            rows[:, column] = parsed
    return numbers(rows)


def _refuse_numbers_with_text(values: pd.Series) -> None:
    """One "?" in a file turns a column of numbers into text. Taking that for categories would be a silent mistake."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    texts = values.drop_duplicates().astype(str)
    quantities = pd.to_numeric(texts, errors="coerce").notna() | texts.str.fullmatch(WRITTEN_QUANTITY, na=False)
    if values.dtype.kind in "mM" or quantities.mean() > 0.5:
        raise ValueError(
            f"Column {values.name!r} has dtype {values.dtype} but seems to hold quantities. "
            "Convert it to numbers, or list the categorical columns in metric_params['categorical']."
        )


def _positions(frame: pd.DataFrame, chosen: np.ndarray) -> list[int]:
    try:
        if chosen.dtype.kind in "biu":
            return np.arange(frame.shape[1])[chosen].tolist()
        return [list(frame.columns).index(name) for name in chosen.tolist()]
    except (IndexError, ValueError) as error:
        raise ValueError(
            f"metric_params['categorical'] must be names, positions or a mask of X's {frame.shape[1]} columns: {error}"
        ) from error
