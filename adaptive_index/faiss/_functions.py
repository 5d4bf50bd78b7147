"""The replaced faiss functions that exist only in the swap."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.flat import swig
from adaptive_index.flat.adoption import adopted
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import answered_in_kind, as_integer, as_vectors
from adaptive_index.flat.openmp import with_safe_openmp
from adaptive_index.flat.scans import engine_for
from adaptive_index.flat.settings import Settings


def index_factory(d: int, description: str, *arguments: Any) -> Any:
    """Build what `faiss.index_factory` builds: ours if it is flat, with or without transforms and an id map.

    Args:
        d: The length of a vector.
        description: A faiss factory string, such as "Flat" or "IDMap,L2norm,Flat".
        *arguments: faiss's further arguments, of which the first is the metric.

    Raises:
        RuntimeError: faiss cannot parse the description.
    """
    return adopted(swig.real.index_factory(as_integer(d, "d", 0), description, *arguments), Settings())


def knn(
    xq: ArrayLike, xb: ArrayLike, k: int, metric: int = faiss.METRIC_L2, metric_arg: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Search a plain array exactly, without copying it into an index.

    Args:
        xq: The queries, of shape (n, d).
        xb: The rows to search, of shape (m, d).
        k: How many neighbours to return for each query, at least 1.
        metric: A faiss metric number.
        metric_arg: The exponent of `METRIC_Lp`.

    Returns:
        D and I, of shape (n, k), as `AdaptiveFlatIndex.search` returns them.

    Raises:
        InputError: An argument has the wrong shape, type or value.
    """
    queries, rows, k = as_vectors(xq, None, "xq"), as_vectors(xb, None, "xb"), as_integer(k, "k", 1)
    if queries.shape[1] != rows.shape[1]:
        raise InputError(f"xq has {queries.shape[1]} columns, but xb has {rows.shape[1]}")
    engine = engine_for(rows.shape[1], metric, float(np.float32(metric_arg)), Settings())
    if engine is None:
        return answered_in_kind(xq, with_safe_openmp(swig.real.knn, queries, rows, k, metric, metric_arg))
    return answered_in_kind(xq, engine.search(rows, queries, k, faiss.omp_get_max_threads(), rounded=True))
