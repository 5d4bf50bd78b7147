"""Chooses what searches under each faiss metric, and puts the results in faiss's convention."""

from typing import Any

import faiss
import numpy as np

from adaptive_index.engine import Engine, Explanation, Kind, Metric
from adaptive_index.flat import swig
from adaptive_index.flat.forks import with_safe_openmp
from adaptive_index.flat.selectors import selector_for
from adaptive_index.flat.settings import Settings

PADDING = np.finfo(np.float32).max
KINDS = {
    faiss.METRIC_L2: Kind.L2,
    faiss.METRIC_INNER_PRODUCT: Kind.INNER_PRODUCT,
    faiss.METRIC_L1: Kind.L1,
    faiss.METRIC_Linf: Kind.LINF,
    faiss.METRIC_Lp: Kind.LP,
}


def engine_for(d: int, metric: int, metric_arg: float, settings: Settings, may_prepare: bool = True) -> Engine | None:
    """Return a new engine, or None where the search is left to faiss."""
    if metric not in KINDS or d < 1:
        return None
    return Engine(
        d,
        Metric(KINDS[metric], metric_arg),
        settings.source,
        rotation=settings.rotation,
        auto_prepare=settings.auto_prepare and may_prepare,
    )


def nearest(
    scan: "Engine | FaissScan", rows: np.ndarray, queries: np.ndarray, k: int, allowed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return faiss's D and I, with as many threads as faiss would use."""
    scores, positions = scan.search(rows, queries, k, faiss.omp_get_max_threads(), allowed)
    distances = rounded(scores)
    if len(positions) != 1 or positions.item(-1) < 0:
        missing = positions < 0
        distances[missing] = np.copysign(PADDING, distances[missing])
    return distances, positions


@np.errstate(over="ignore", under="ignore")
def rounded(scores: np.ndarray) -> np.ndarray:
    return scores.astype(np.float32)


class FaissScan:
    """Stands in for the engine under the metrics that it lacks, and searches with faiss's own code."""

    def __init__(self, flat: swig.Native) -> None:
        self._flat = flat

    def search(self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: np.ndarray | None) -> Any:
        return self._call("search", queries, k, allowed)

    def range_search(
        self, rows: np.ndarray, queries: np.ndarray, radius: float, threads: int, allowed: np.ndarray | None
    ) -> Any:
        return self._call("range_search", queries, radius, allowed)

    def explain(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: np.ndarray | None
    ) -> Explanation:
        share = 1.0 if allowed is None or not len(rows) else float(allowed.mean())
        return Explanation("faiss", f"metric {self._flat.metric_type} is left to faiss's own scan", share, 0)

    def prepare(self, rows: np.ndarray, threads: int) -> None:
        """There is no layout."""

    def remove(self, kept: np.ndarray) -> None:
        """There is no layout."""

    def _call(self, name: str, queries: np.ndarray, limit: float, allowed: np.ndarray | None) -> Any:
        # `faiss.contrib.torch_utils` puts in methods that take no `params`, and keeps the old ones under this name.
        method = getattr(self._flat, f"{name}_numpy", None) or getattr(self._flat, name)
        params = None if allowed is None else swig.real.SearchParameters(sel=selector_for(allowed))
        return with_safe_openmp(lambda: method(queries, limit, params=params))
