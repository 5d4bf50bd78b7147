"""The measures that other libraries compute: dynamic time warping and the earth mover's distance."""

from importlib import import_module
from numbers import Integral
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from adaptive_index.neighbors.measures.search import PairwiseScores


def time_warping(band: int | None) -> PairwiseScores:
    if band is not None:
        check_scalar(band, "metric_params['band']", Integral, min_val=0)
    dtw = library("dtaidistance.dtw", "dtaidistance", "dtw")
    window = None if band is None else int(band) + 1  # dtaidistance counts the diagonal

    def score(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        series = np.concatenate([queries, rows], dtype=np.float64)
        # One call a query, since Ctrl-C has to wait for a call to return.
        blocks = (((query, query + 1), (len(queries), len(series))) for query in range(len(queries)))
        return np.array(
            [dtw.distance_matrix(series, block=block, compact=True, window=window, use_c=True) for block in blocks]
        )

    return score


def earth_movers(ground: ArrayLike | None, d: int) -> PairwiseScores:
    bins = np.arange(d, dtype=np.float64)
    costs = np.abs(bins[:, None] - bins) if ground is None else np.array(ground, np.float64, order="C")
    if costs.shape != (d, d) or not (np.isfinite(costs) & (costs >= 0)).all():
        raise ValueError(f"metric_params['ground'] must be a {d} x {d} matrix of finite costs, none negative.")
    ot = library("ot", "POT", "emd")

    def score(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # The solver needs masses that are equal to the last digits, and returns a poor plan if it is stopped early.
        queries, rows = (part / part.sum(axis=1, keepdims=True, dtype=np.float64) for part in (queries, rows))
        return np.array([[ot.emd2(query, row, costs, numItermax=2**31 - 1) for row in rows] for query in queries])

    return score


def library(module: str, package: str, metric: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"metric={metric!r} needs another package: pip install {package}") from error
