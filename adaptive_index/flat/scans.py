"""Chooses what searches under each faiss metric, and puts the results in faiss's convention."""

from typing import Any

import faiss
import numpy as np

from adaptive_index.engine import Allowed, Engine, Explanation, Kind, LendRows, Metric
from adaptive_index.engine.selection import allowed_flags, count_allowed
from adaptive_index.flat import swig
from adaptive_index.flat.openmp import with_safe_openmp
from adaptive_index.flat.selectors import selector_for
from adaptive_index.flat.settings import Settings

PADDING = np.finfo(np.float32).max
# The metrics that the engine serves.
KINDS = {
    faiss.METRIC_L2: Kind.L2,
    faiss.METRIC_INNER_PRODUCT: Kind.INNER_PRODUCT,
    faiss.METRIC_L1: Kind.L1,
    faiss.METRIC_Linf: Kind.LINF,
    faiss.METRIC_Lp: Kind.LP,
}


def engine_for(
    d: int, metric: int, metric_arg: float, settings: Settings, lend: LendRows | None = None, may_prepare: bool = True
) -> Engine | None:
    """Return a new engine, or None where the search is left to faiss."""
    if metric not in KINDS or d < 1:
        return None
    return Engine(
        d,
        Metric(KINDS[metric], metric_arg),
        settings.source,
        rotation=settings.rotation,
        auto_prepare=settings.auto_prepare and may_prepare,
        lend=lend,
    )


class FaissScan:
    """Stands in for the engine under the metrics that it lacks, and searches with faiss's own code."""

    def __init__(self, flat: swig.Native) -> None:
        self._flat = flat

    def search(self, rows: np.ndarray, *arguments: Any) -> Any:
        return self._call("search", *arguments)

    def range_search(self, rows: np.ndarray, *arguments: Any) -> Any:
        return self._call("range_search", *arguments)

    def explain(
        self, rows: np.ndarray, queries: np.ndarray, k: int, threads: int, allowed: Allowed, *_: Any
    ) -> Explanation:
        share = 1.0 if not len(rows) else count_allowed(allowed, len(rows)) / len(rows)
        return Explanation("faiss", f"metric {self._flat.metric_type} is left to faiss's own scan", share, 0)

    def _call(
        self, name: str, queries: np.ndarray, limit: float, threads: int, allowed: Allowed, rounded: bool, filters: Any
    ) -> Any:
        if filters:
            raise RuntimeError(
                "exclude, among and groups need L2, inner product, L1, Linf or Lp and at least one column, "
                f"but the index has metric_type = {self._flat.metric_type} and d = {self._flat.d}"
            )
        # `faiss.contrib.torch_utils` puts in methods that take no `params`, and keeps the old ones under this name.
        method = getattr(self._flat, f"{name}_numpy", None) or getattr(self._flat, name)
        params = (
            None
            if allowed is None
            else swig.real.SearchParameters(sel=selector_for(allowed_flags(allowed, self._flat.ntotal)))
        )
        return with_safe_openmp(lambda: method(queries, limit, params=params))
