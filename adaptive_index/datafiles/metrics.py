"""The metrics that a file can name, and the scaling that turns a cosine into an inner product."""

import numpy as np

from adaptive_index.engine import Kind

METRICS = ("l2", "ip", "cosine")
# The words of ann-benchmarks and VIBE. "normalized" is the cosine of vectors that are stored with unit length.
_SYNONYMS = {"euclidean": "l2", "dot": "ip", "angular": "cosine", "normalized": "cosine"}


def usual_name(word: str) -> str:
    return _SYNONYMS.get(word, word)


def chosen_metric(asked: str | None, of_file: str | None) -> str:
    """Return one of METRICS: the one asked for, or else the file's, or else "l2"."""
    word = asked or of_file or "l2"
    if (metric := usual_name(word)) not in METRICS:
        whose = "unknown metric" if asked else "cannot serve the file's metric"
        raise ValueError(f"{whose} {word!r}; give one of {', '.join(METRICS)} as the metric")
    return metric


def kind_of(metric: str) -> Kind:
    """A cosine is the inner product of rows of `unit_length`."""
    return Kind.L2 if metric == "l2" else Kind.INNER_PRODUCT


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Return the rows scaled to length 1, in float64. A zero row stays zero, so its cosine with everything is 0."""
    rows = np.array(rows, np.float64)
    with np.errstate(invalid="ignore"):  # a row with an infinite value becomes NaN
        # Dividing by the largest value avoids overflow and underflow, and gives exact multiples of a row the same bits.
        largest = np.abs(rows).max(axis=1, keepdims=True)
        np.divide(rows, largest, out=rows, where=largest != 0)
        return np.divide(rows, np.sqrt((rows * rows).sum(axis=1, keepdims=True)), out=rows, where=largest != 0)
