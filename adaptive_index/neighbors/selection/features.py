"""Scores of single features, for `sklearn.feature_selection.SelectKBest`. Sparse input stays sparse."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.special import xlogy
from sklearn.utils import check_X_y
from sklearn.utils.multiclass import check_classification_targets


def information_gain(X: Any, y: Any) -> np.ndarray:
    """Return the bits of the class's entropy that each feature removes.

    Args:
        X: A dense or sparse table of shape (n, d). Each whole number in a column is a category.
        y: The n class labels.

    Returns:
        d scores, none negative.

    Raises:
        ValueError: X holds a value that is no whole number.
    """
    entries, classes, labels = _entries(X, y)
    _refuse(entries, entries.data % 1 != 0, "is no whole number. Bin it first, as KBinsDiscretizer or Binarizer do.")
    values, value_codes = np.unique(entries.data, return_inverse=True)
    # A group is the rows that have one non-zero value in one column. A column's zeros are what its groups leave.
    groups, group_codes = np.unique(entries.col.astype(np.int64) * len(values) + value_codes, return_inverse=True)
    in_groups = _count(group_codes, labels[entries.row], len(groups), len(classes))
    class_sizes = np.bincount(labels)
    in_zeros = class_sizes - _count(entries.col, labels[entries.row], entries.shape[1], len(classes))
    left = _total_entropy(in_zeros) + np.bincount(groups // len(values), _total_entropy(in_groups), entries.shape[1])
    return np.maximum(_total_entropy(class_sizes) - left, 0) / (len(labels) * np.log(2))


def odds_ratio(X: Any, y: Any, *, target: Any = None, smoothing: float = 0.5) -> np.ndarray:
    """Return the odds that each feature is present (above 0) in class `target`, over its odds in all other rows.

    Args:
        X: A dense or sparse table of shape (n, d), with counts or marks of presence.
        y: The n class labels.
        target: One of the classes. With None, a feature gets its largest ratio over the classes.
        smoothing: A number above 0 that is added to all four counts, so that no ratio divides by zero.

    Returns:
        d ratios.

    Raises:
        ValueError: X holds a negative value, or `target` is no class of y.
    """
    if not 0 < smoothing < np.inf:
        raise ValueError(f"smoothing must be a finite number above 0, not {smoothing!r}.")
    entries, classes, labels = _entries(X, y)
    _refuse(entries, entries.data < 0, "is negative, but odds_ratio takes counts or marks of presence.")
    if target is not None and target not in classes.tolist():
        raise ValueError(f"target must be one of the classes {classes.tolist()}, not {target!r}.")
    class_sizes = np.bincount(labels)
    inside = _count(entries.col, labels[entries.row], entries.shape[1], len(classes))
    outside = inside.sum(axis=1, keepdims=True) - inside
    odds_inside = (inside + smoothing) / (class_sizes - inside + smoothing)
    odds_outside = (outside + smoothing) / (len(labels) - class_sizes - outside + smoothing)
    ratios = odds_inside / odds_outside
    return ratios.max(axis=1) if target is None else ratios[:, classes.tolist().index(target)]


def _entries(X: Any, y: Any) -> tuple[coo_array, np.ndarray, np.ndarray]:
    X, y = check_X_y(X, y, accept_sparse="csr", dtype=[np.float64, np.float32, np.int64])
    check_classification_targets(y)
    entries = coo_array(X, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    classes, labels = np.unique(y, return_inverse=True)
    return entries, classes, labels


def _refuse(entries: coo_array, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        first = bad.argmax()
        raise ValueError(f"{entries.data[first]} in row {entries.row[first]}, column {entries.col[first]} {problem}")


def _count(groups: np.ndarray, labels: np.ndarray, n_groups: int, n_classes: int) -> np.ndarray:
    cells = groups.astype(np.int64) * n_classes + labels
    return np.bincount(cells, minlength=n_groups * n_classes).reshape(n_groups, n_classes)


def _total_entropy(class_counts: np.ndarray) -> np.ndarray:
    """The entropy of each group in nats, times the group's size."""
    sizes = class_counts.sum(axis=-1)
    return xlogy(sizes, sizes) - xlogy(class_counts, class_counts).sum(axis=-1)
