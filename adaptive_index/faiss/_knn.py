"""The swap's `knn`: an exact search of a plain array."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Kind
from adaptive_index.flat import swig
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import answered_in_kind, as_integer, as_table, as_vectors, readable_in_place, tiles
from adaptive_index.flat.openmp import with_safe_openmp
from adaptive_index.flat.scans import KINDS, engine_for
from adaptive_index.flat.settings import Settings

Answer = tuple[np.ndarray, np.ndarray]


def knn(xq: ArrayLike, xb: ArrayLike, k: int, metric: int = faiss.METRIC_L2, metric_arg: float = 0.0) -> Answer:
    """Search a plain array exactly, without copying it into an index.

    Args:
        xq: The queries, of shape (n, d).
        xb: The rows to search, of shape (m, d). Rows of 8 or 16 bits, as in a memmap of float16 or bytes, are read a
            tile at a time and never converted whole.
        k: How many neighbours to return for each query, at least 1.
        metric: A faiss metric number.
        metric_arg: The exponent of `METRIC_Lp`.

    Returns:
        D and I, of shape (n, k), as `AdaptiveFlatIndex.search` returns them.

    Raises:
        InputError: An argument has the wrong shape, type or value.
    """
    queries, table, k = as_vectors(xq, None, "xq"), as_table(xb, None, "xb"), as_integer(k, "k", 1)
    d = table.shape[1]
    if queries.shape[1] != d:
        raise InputError(f"xq has {queries.shape[1]} columns, but xb has {d}")

    def search(rows: np.ndarray, rounded: bool) -> Answer:
        engine = engine_for(d, metric, float(np.float32(metric_arg)), Settings())
        if engine is None:
            return with_safe_openmp(swig.real.knn, queries, rows, k, metric, metric_arg)
        return engine.search(rows, queries, k, faiss.omp_get_max_threads(), rounded=rounded)

    if table.itemsize > 2 or 0 in table.shape:
        found = search(as_vectors(table, d, "xb"), rounded=True)
    elif metric in KINDS and (rows := readable_in_place(table)) is not None:
        found = search(rows, rounded=True)
    else:
        found = _search_in_tiles(lambda rows: search(rows, rounded=False), table, (len(queries), k), metric)
    return answered_in_kind(xq, found)


def _search_in_tiles(search: Callable[[np.ndarray], Answer], table: Any, shape: tuple[int, int], metric: int) -> Answer:
    """For rows that the engine cannot read where they lie, such as the columns of a mapped bvecs file."""
    from adaptive_index.datafiles import parts  # here, since it loads every file reader

    direction = Kind.INNER_PRODUCT if swig.real.is_similarity_metric(metric) else Kind.L2
    best = parts.nothing_yet(*shape, direction)
    for tile in tiles(table):
        scores, ids = search(as_vectors(table[tile], None, "xb"))
        best = parts.merge(best, parts.Nearest(scores, np.where(ids < 0, -1, ids + tile.start)), direction)
    return parts.rounded(best)
