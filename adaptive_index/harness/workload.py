"""From what a user names (a built-in set, files or arrays) to the rows, queries and metric to measure on."""

import numbers
import os
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.flat.inputs import as_integer, as_vectors
from adaptive_index.harness import datasets
from adaptive_index.harness.vector_files import open_vectors

Source = str | os.PathLike[str] | ArrayLike

METRICS = ("l2", "ip", "cosine")
USUAL_QUERIES = 1000
_SYNONYMS = {"euclidean": "l2", "dot": "ip", "angular": "cosine"}  # the words of ann-benchmarks


@dataclass(frozen=True)
class Workload:
    """Finite float32 vectors. Under "cosine" they have unit length and are ranked by inner product."""

    name: str
    base: np.ndarray
    queries: np.ndarray
    metric: str

    @property
    def faiss_metric(self) -> int:
        return faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT

    def __str__(self) -> str:
        n, d = self.base.shape
        return f"{self.name}: {n:,} rows of {d} dimensions, {len(self.queries):,} queries, {self.metric}"


def load_workload(data: Source, queries: Source | int | None = None, metric: str | None = None) -> Workload:
    """Gather a workload. `queries` is their source or their number; data that brings none has some rows held out."""
    count = as_integer(queries, "the number of queries", 1) if isinstance(queries, numbers.Integral) else None
    name = str(data) if isinstance(data, str | os.PathLike) else "vectors"
    base, own_queries, own_metric = _gather(data, count)
    metric = chosen_metric(metric, own_metric)
    base = _checked(base, name, metric)
    if queries is not None and count is None:
        probes = read_queries(queries) if isinstance(queries, str | os.PathLike) else queries
        probes = _checked(probes, "the queries", metric)
    elif own_queries is not None:
        probes = _checked(own_queries, f"the queries of {name}", metric)
    else:
        base, probes = _hold_out(base, count or min(USUAL_QUERIES, max(1, len(base) // 10)))
    require_same_width(base.shape[1], probes.shape[1])
    return Workload(name, base, probes, metric)


def read_queries(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a file's queries if it sets some apart, and else all its vectors."""
    with open_vectors(path) as file:
        return (file.base if file.queries is None else file.queries)[:]


def chosen_metric(asked: str | None, of_file: str | None) -> str:
    word = asked or of_file or "l2"
    if (metric := _SYNONYMS.get(word, word)) not in METRICS:
        whose = "unknown metric" if asked else "cannot serve the file's metric"
        raise ValueError(f"{whose} {word!r}; give one of {', '.join(METRICS)} as the metric")
    return metric


def require_same_width(of_base: int, of_queries: int) -> None:
    if of_base != of_queries:
        raise ValueError(f"the queries have {of_queries} dimensions, but the base has {of_base}")


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Scale rows to length 1, in float64. A zero row stays zero, so its cosine with everything is 0."""
    rows = np.array(rows, np.float64)
    # A power of two changes no digit, and keeps the squares from overflowing or vanishing.
    np.ldexp(rows, -np.frexp(np.maximum(rows.max(axis=1), -rows.min(axis=1)))[1][:, None], out=rows)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    with np.errstate(invalid="ignore"):
        return np.divide(rows, lengths, out=rows, where=lengths != 0)


def _gather(data: Source, count: int | None) -> tuple[ArrayLike, np.ndarray | None, str | None]:
    if not isinstance(data, str | os.PathLike):
        return data, None, None
    if isinstance(data, str) and data in datasets.NAMES:
        return *datasets.load(data, queries=count), None
    if not Path(data).exists():
        raise FileNotFoundError(f"{data}: no such file, nor a built-in set ({', '.join(datasets.NAMES)})")
    with open_vectors(data) as file:
        return file.base[:], file.queries[: count or USUAL_QUERIES] if file.queries else None, file.metric


def _checked(vectors: ArrayLike, name: str, metric: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        rows = as_vectors(vectors, None, name)
    if not rows.size:
        raise ValueError(f"{name}: expected at least one vector, but the shape is {rows.shape}")
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise ValueError(f"{name}: row {bad[0]} holds NaN or a value beyond float32 ({len(bad)} such rows in all)")
    return unit_length(rows).astype(np.float32) if metric == "cosine" else rows


def _hold_out(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    if count >= len(rows):
        raise ValueError(f"cannot hold out {count} queries from {len(rows)} rows")
    picked = np.random.default_rng(0).choice(len(rows), count, replace=False)
    return np.delete(rows, picked, axis=0), rows[picked]
