"""From what a user names (a built-in set, files or arrays) to the rows, queries and metric to measure on."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.datafiles import FileOptions, Rows, VectorFile, open_vectors
from adaptive_index.datafiles.contents import FileName
from adaptive_index.datafiles.joining import name_of, require_same_order
from adaptive_index.datafiles.metrics import chosen_metric, unit_length
from adaptive_index.datafiles.opening import NO_OPTIONS, divided, files_of
from adaptive_index.flat.inputs import as_integer, as_vectors
from adaptive_index.harness import datasets
from adaptive_index.harness.finite import rows_not_finite

Source = FileName | Sequence[FileName] | ArrayLike

USUAL_QUERIES = 1000


@dataclass(frozen=True)
class Workload:
    """Finite float32 vectors. Under "cosine" they have unit length and are ranked by inner product.

    `files_read` has a line for each array that came from a file.
    """

    name: str
    base: np.ndarray
    queries: np.ndarray
    metric: str
    files_read: tuple[str, ...] = ()

    @property
    def faiss_metric(self) -> int:
        return faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT

    def conditions(self) -> dict[str, Any]:
        return {"data": self.name, "rows": len(self.base), "d": self.base.shape[1], "metric": self.metric}

    def __str__(self) -> str:
        n, d = self.base.shape
        return f"{self.name}: {n:,} rows of {d} dimensions, {len(self.queries):,} queries, {self.metric}"


def load_workload(
    data: Source, queries: Source | int | None = None, metric: str | None = None, options: FileOptions = NO_OPTIONS
) -> Workload:
    """Gather a workload. `queries` is their source or their number; data that brings none has some rows held out."""
    count = as_integer(queries, "the number of queries", 1) if isinstance(queries, numbers.Integral) else None
    paths = _paths(data)
    name = name_of(paths) if paths else "vectors"
    given: Any = None if count else queries
    query_file: Rows | None = None
    if isinstance(queries, str | os.PathLike):
        options, query_options = divided(options, paths, queries)
        given, query_file = _queries(queries, query_options, None)
    base, own_queries, file = _gather(paths, count, options) if paths else (data, None, None)
    if file and given is None and (query_name := options.query_array or file.query_name):
        first = files_of(paths[0], options.format)[0]
        stored = _queries(first, replace(options, query_array=query_name), count or USUAL_QUERIES)
        own_queries, query_file = stored if len(stored[0]) else (None, None)
    if file and query_file is not None:
        require_same_order(query_file, file.base)
    metric = chosen_metric(metric, file.metric if file else None)
    base = _checked(base, name, metric)
    if given is not None:
        probes = _checked(np.reshape(given, (1, -1)) if np.ndim(given) == 1 else given, "the queries", metric)
        probes = file.as_searched(probes) if file else probes
    elif own_queries is not None:
        probes = _checked(own_queries, f"the queries of {name}", metric)
    else:
        base, probes = _hold_out(base, count or min(USUAL_QUERIES, max(1, len(base) // 10)))
    require_same_width(base.shape[1], probes.shape[1])
    arrays = (file.base if file else None, query_file)
    return Workload(name, base, probes, metric, tuple(str(rows) for rows in arrays if rows is not None))


def require_same_width(of_base: int, of_queries: int) -> None:
    if of_base != of_queries:
        raise ValueError(f"the queries have {of_queries} dimensions, but the base has {of_base}")


def _paths(data: Any) -> list[FileName]:
    """Return the names in `data`, or none if it is an array."""
    items = data if isinstance(data, list | tuple) else [data]
    return list(items) if all(isinstance(item, str | os.PathLike) for item in items) else []


def _gather(
    paths: list[FileName], count: int | None, options: FileOptions
) -> tuple[np.ndarray, np.ndarray | None, VectorFile | None]:
    """Return the rows, a built-in set's queries, and the closed file that the rows came from."""
    if len(paths) == 1:
        if isinstance(paths[0], str) and paths[0] in datasets.NAMES:
            return *datasets.load(paths[0], queries=count), None
        if not Path(paths[0]).exists():
            raise FileNotFoundError(f"{paths[0]}: no such file, nor a built-in set ({', '.join(datasets.NAMES)})")
    with open_vectors(paths, options) as file:
        return file.base.floats(), None, file


def _queries(path: FileName, options: FileOptions, most: int | None) -> tuple[np.ndarray, Rows]:
    with open_vectors([path], options, for_queries=True) as file:
        return file.base.floats(0, most), file.base


def _checked(vectors: Any, name: str, metric: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        rows = as_vectors(vectors, None, name)
    if not rows.size:
        raise ValueError(f"{name}: expected at least one vector, but the shape is {rows.shape}")
    if len(bad := rows_not_finite(rows)):
        raise ValueError(f"{name}: row {bad[0]} holds NaN or a value beyond float32 ({len(bad)} such rows in all)")
    return unit_length(rows).astype(np.float32) if metric == "cosine" else rows


def _hold_out(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    if count >= len(rows):
        raise ValueError(f"cannot hold out {count} queries from {len(rows)} rows")
    picked = np.random.default_rng(0).choice(len(rows), count, replace=False)
    return np.delete(rows, picked, axis=0), rows[picked]
