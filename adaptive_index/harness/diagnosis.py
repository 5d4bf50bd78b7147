"""What decides how much of a set of vectors a search has to read, and the gain to expect."""

import math
from dataclasses import dataclass

import numpy as np

from adaptive_index.flat import AdaptiveFlatIndex
from adaptive_index.harness.blas import faiss_blas
from adaptive_index.harness.comparison import line_up
from adaptive_index.harness.racing import Contender, announcing, race
from adaptive_index.harness.report import aligned
from adaptive_index.harness.workload import Workload

_SAMPLE_ROWS = 20_000
_SAMPLE_QUERIES = 200
_NEIGHBOURHOOD = 20
_COLUMNS_AT_ONCE = 256
_REPEATS = 3
_NOTICEABLE = 1.2  # a smaller ratio of times, either way, is within the noise of so short a race


@dataclass(frozen=True)
class Gain:
    """faiss's time over ours, and the number of queries whose savings repay preparing."""

    speedup: float
    pays_after: float

    def __str__(self) -> str:
        if self.speedup >= _NOTICEABLE:
            repaid = f"repays preparing after about {_rough(self.pays_after)} queries"
            return f"{_rough(self.speedup)} times faiss's speed, which {repaid}"
        return "no gain" + f" ({_rough(self.speedup)} times faiss's speed)" * (self.speedup <= 1 / _NOTICEABLE)


def _rough(number: float) -> str:
    """Two significant digits are all that a short race can give."""
    return f"{float(f'{number:.2g}'):,.10g}"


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
    single: Gain
    batch: Gain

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
        path = f"The search took the {self.path} path: {self.reason}."
        method = f"Timed against faiss's flat index on one thread. faiss's BLAS is {faiss_blas()}."
        verdict = f"Verdict: one query at a time, expect {self.single}; in batches, expect {self.batch}."
        return "\n".join([*explained, "", path, method, "", verdict])


def diagnose(workload: Workload, k: int, progress: bool = False) -> Diagnosis:
    ours, baseline = line_up(["adaptive"], {}, "auto", workload)
    with announcing(2, _REPEATS, progress) as announce:
        race([ours, baseline], workload, min(k, len(workload.base)), 1, _REPEATS, sweep=False, announce=announce)
        baseline.index = None  # the statistics need room for another copy of the rows
        announce("computing the statistics")
        return _diagnosis(workload, k, ours)


def _diagnosis(workload: Workload, k: int, ours: Contender) -> Diagnosis:
    base, queries = workload.base, workload.queries[:_SAMPLE_QUERIES]
    picked = np.random.default_rng(0).choice(len(base), min(len(base), _SAMPLE_ROWS), replace=False)
    sample = base[picked].astype(np.float64)
    sample = sample[:, np.ptp(sample, axis=0) > 0]  # a constant column has no correlation and no variance
    sample -= sample.mean(axis=0)
    # Both products have the same eigenvalues, apart from zeros, so the smaller one will do.
    spectrum = np.linalg.eigvalsh(sample.T @ sample if len(sample) >= sample.shape[1] else sample @ sample.T)[::-1]

    work, record = ours.index.explain(queries, k), ours.results[0].record
    return Diagnosis(
        correlation=_mean_absolute_correlation(sample),
        participation_ratio=float(spectrum.sum() ** 2 / (spectrum**2).sum()) if len(spectrum) else math.nan,
        components_95=int(np.argmax(spectrum.cumsum() >= 0.95 * spectrum.sum())) + 1 if len(spectrum) else 0,
        intrinsic_dimension=_intrinsic_dimension(base, queries),
        fraction_read=work.fraction_read,
        path=work.path,
        reason=work.reason,
        single=Gain(record["single_speedup"], record["single_pays_after"]),
        batch=Gain(record["batch_speedup"], record["batch_pays_after"]),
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
