"""The properties of a set of vectors that decide how much of it a search has to read."""

import math
from dataclasses import dataclass

import numpy as np

from adaptive_index.flat import AdaptiveFlatIndex
from adaptive_index.harness.report import aligned
from adaptive_index.harness.workload import Workload

_SAMPLE_ROWS = 20_000
_SAMPLE_QUERIES = 200
_NEIGHBOURHOOD = 20
_COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class Diagnosis:
    """A statistic that the data leaves undefined, such as the correlation of a single column, is NaN."""

    correlation: float
    participation_ratio: float
    components_95: int
    intrinsic_dimension: float
    fraction_read: float
    path: str
    reason: str

    def __str__(self) -> str:
        lines = [
            ("mean absolute correlation", self.correlation, ".3f", "between columns; higher prunes better"),
            ("participation ratio", self.participation_ratio, ".1f", "directions that share the variance"),
            ("components for 95% of the variance", self.components_95, "d", "fewer prune better"),
            ("local intrinsic dimension", self.intrinsic_dimension, ".1f", "near the queries; lower prunes better"),
            ("share of coordinates read", self.fraction_read, ".1%", "by a prepared index; a full scan reads 100%"),
        ]
        table = aligned([(name, "n/a" if math.isnan(value) else format(value, how)) for name, value, how, _ in lines])
        explained = [f"{line}   {meaning}" for line, (*_, meaning) in zip(table.splitlines(), lines, strict=True)]
        return "\n".join([*explained, "", f"The search took the {self.path} path: {self.reason}."])


def diagnose(workload: Workload, k: int) -> Diagnosis:
    base, queries = workload.base, workload.queries[:_SAMPLE_QUERIES]
    picked = np.random.default_rng(0).choice(len(base), min(len(base), _SAMPLE_ROWS), replace=False)
    sample = base[picked].astype(np.float64)
    sample = sample[:, np.ptp(sample, axis=0) > 0]  # a constant column has no correlation and no variance
    sample -= sample.mean(axis=0)
    # Both products have the same eigenvalues, apart from zeros, so the smaller one will do.
    spectrum = np.linalg.eigvalsh(sample.T @ sample if len(sample) >= sample.shape[1] else sample @ sample.T)[::-1]

    index = AdaptiveFlatIndex(base.shape[1], workload.faiss_metric)
    index.add(base)
    index.prepare()
    work = index.explain(queries, k)
    return Diagnosis(
        correlation=_mean_absolute_correlation(sample),
        participation_ratio=float(spectrum.sum() ** 2 / (spectrum**2).sum()) if len(spectrum) else math.nan,
        components_95=int(np.argmax(spectrum.cumsum() >= 0.95 * spectrum.sum())) + 1 if len(spectrum) else 0,
        intrinsic_dimension=_intrinsic_dimension(base, queries),
        fraction_read=work.fraction_read,
        path=work.path,
        reason=work.reason,
    )


def _mean_absolute_correlation(centred: np.ndarray) -> float:
    if (d := centred.shape[1]) < 2:
        return math.nan
    columns = (centred / np.linalg.norm(centred, axis=0)).T
    blocks = np.array_split(columns, math.ceil(d / _COLUMNS_AT_ONCE))
    return float((sum(np.abs(block @ columns.T).sum() for block in blocks) - d) / (d * (d - 1)))


def _intrinsic_dimension(base: np.ndarray, queries: np.ndarray) -> float:
    """The maximum-likelihood estimate from how fast Euclidean neighbour distances grow, pooled over the queries."""
    index = AdaptiveFlatIndex(base.shape[1])
    index.add(base)
    ids = index.search(queries, min(_NEIGHBOURHOOD, len(base)))[1]
    pairs = zip(ids, queries.astype(np.float64), strict=True)
    radii = np.array([np.linalg.norm(base[nearest] - query, axis=1) for nearest, query in pairs])
    apart = radii[:, :-1] > 0  # a copy of the query says nothing of the space around it
    growth = np.log(np.broadcast_to(radii[:, -1:], apart.shape)[apart] / radii[:, :-1][apart])
    return float(1 / growth.mean()) if growth.any() else math.nan
