"""SAX and SFA, which shorten a time series to a word and bound the Euclidean distance from below.

A letter stands for an interval of one feature: a segment's mean for SAX, a Fourier coefficient for SFA. The score adds
up the squared gaps to those intervals, weighted so that the features' own squared differences would add up to no more
than the squared Euclidean distance.
"""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.utils import check_scalar

from adaptive_index.neighbors.measures.encodings import Encoding, doubles, encoded
from adaptive_index.neighbors.measures.libraries import library
from adaptive_index.neighbors.measures.search import PairwiseScores

WORD_LENGTH, ALPHABET_SIZE = 16, 8
LARGEST_ALPHABET = 26  # pyts spells words in Latin letters


def sax(params: dict[str, Any], d: int) -> tuple[Encoding, PairwiseScores]:
    """Rows and queries are both encoded as words, and compared by Lin and Keogh's MINDIST."""
    length, letters = _sizes(params, d)
    pyts = _pyts("sax")
    window, segments = -(-d // length), length if length > 1 else None  # pyts 0.13 refuses a count of one
    means = pyts.PiecewiseAggregateApproximation(None if segments else window, segments, overlapping=False)
    words = pyts.SymbolicAggregateApproximation(letters, strategy="normal", alphabet="ordinal")
    # Where the word's length does not divide the series', the segments differ in size.
    starts, stops, _ = library("pyts.utils", "pyts", "sax").segmentation(d, window, False, segments)
    edges = norm.ppf(np.linspace(0, 1, letters + 1))

    def score(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        asked = np.rint(queries).astype(np.intp)  # FCNN asks for the mean of some words
        return _squared_gaps(edges[asked], edges[asked + 1], rows, np.tile(edges, (length, 1)), stops - starts)

    return lambda table: words.transform(means.transform(doubles(table))).astype(np.uint8), score


def warn_unless_standardised(table: np.ndarray) -> None:
    """SAX's letters divide the standard normal distribution, so other data would get few letters and tie at 0."""
    sample = doubles(table[:100])
    if abs(sample.mean()) > 1 or not 1 / 3 < sample.std() < 3:
        warnings.warn(
            f"metric='sax' expects standardised series, but X begins with values of mean {sample.mean():.3g} and "
            f"standard deviation {sample.std():.3g}. sklearn.preprocessing.scale(X, axis=1) standardises each series.",
            stacklevel=2,
        )


def learn_sfa_edges(params: dict[str, Any], table: np.ndarray) -> np.ndarray:
    """Return for each coefficient the edges of intervals that hold equal shares of the rows."""
    length, letters = _sizes(params, table.shape[1])
    coefficients = encoded(_fourier(length), table)
    # pyts's own binning refuses a coefficient with equal quantiles, which repeated or centred series give.
    edges = np.quantile(coefficients, np.linspace(0, 1, letters + 1), axis=0).T
    edges[:, 0], edges[:, -1] = -np.inf, np.inf
    return edges


def sfa(edges: np.ndarray, d: int) -> tuple[Encoding, PairwiseScores]:
    """As Schäfer and Högqvist define it, a query's coefficients are compared with a stored row's word."""
    # By Parseval's theorem. Each coefficient also stands for its conjugate, but for the first and the Nyquist one.
    weights = np.full(d, 2 / d)
    weights[[0, -1] if d % 2 == 0 else [0]] = 1 / d

    def score(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        words = np.stack([np.searchsorted(own[1:-1], values) for own, values in zip(edges, rows.T, strict=True)], 1)
        return _squared_gaps(queries, queries, words, edges, weights)

    return _fourier(len(edges)), score


def _fourier(length: int) -> Encoding:
    transform = _pyts("sfa").DiscreteFourierTransform(n_coefs=length)
    # With a set number of coefficients, fitting learns nothing from the data.
    return lambda table: transform.fit_transform(doubles(table))


def _squared_gaps(
    low: np.ndarray, high: np.ndarray, words: np.ndarray, edges: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Score the queries' intervals, from `low` to `high`, against the words. `edges` has a row for each place."""
    scores = np.zeros((len(low), len(words)))
    for place, own in enumerate(edges):
        gaps = np.maximum(own[:-1] - high[:, place, None], low[:, place, None] - own[1:]).clip(min=0)
        scores += (weights[place] * gaps**2)[:, words[:, place]]
    return scores


def _sizes(params: dict[str, Any], d: int) -> tuple[int, int]:
    length, letters = params.get("word_length", min(WORD_LENGTH, d)), params.get("alphabet_size", ALPHABET_SIZE)
    check_scalar(length, "metric_params['word_length']", Integral, min_val=1, max_val=d)
    check_scalar(letters, "metric_params['alphabet_size']", Integral, min_val=2, max_val=LARGEST_ALPHABET)
    return int(length), int(letters)


def _pyts(metric: str) -> Any:
    return library("pyts.approximation", "pyts", metric)
