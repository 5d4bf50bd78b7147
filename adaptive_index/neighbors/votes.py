"""How much each neighbour counts, and which class wins."""

from numbers import Real
from typing import Any

import numpy as np

from adaptive_index.neighbors.batching import batches


def check_weights(weights: Any, distance_power: Any) -> None:
    named = isinstance(weights, str) and weights in ("uniform", "distance", "exponential")
    if not (named or weights is None or callable(weights)):
        raise ValueError(f"weights must be 'uniform', 'distance', 'exponential' or a callable, not {weights!r}.")
    if not (isinstance(distance_power, Real) and 0 < float(distance_power) < np.inf):
        raise ValueError(f"distance_power must be a finite number above 0, not {distance_power!r}.")


def weigh(distances: np.ndarray, weights: Any, distance_power: float) -> np.ndarray | None:
    """Return a weight for each neighbour, or None where all count alike. The nearest neighbour comes first."""
    check_weights(weights, distance_power)
    if callable(weights):
        given = np.asarray(weights(distances), np.float64)
        if given.shape != distances.shape:
            raise ValueError(f"weights returned shape {given.shape} for distances of shape {distances.shape}.")
        infinite = np.isposinf(given)
        return np.where(infinite.any(axis=1, keepdims=True), infinite, given)
    if weights in (None, "uniform"):
        return None
    # Only the ratios matter. Giving the nearest neighbour 1 rules out overflow, and a sum that underflows to zero.
    # Where it is an exact match all farther ones get 0, and where it is infinitely far all get 1.
    nearest = distances[:, :1]
    with np.errstate(invalid="ignore"):
        relative = (nearest / distances) ** distance_power if weights == "distance" else np.exp(nearest - distances)
    return np.where(distances == nearest, 1.0, relative)


def tally(labels: np.ndarray, n_classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Add up each query's votes by class."""
    cells = labels + n_classes * np.arange(len(labels))[:, None]
    totals = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), len(labels) * n_classes)
    return totals.reshape(-1, n_classes)


def winners(labels: np.ndarray, n_classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the class with the most votes for each query, the lowest on a tie."""
    found = np.empty(len(labels), np.intp)
    for batch in batches(len(labels), n_classes):
        found[batch] = tally(labels[batch], n_classes, None if weights is None else weights[batch]).argmax(axis=1)
    return found
