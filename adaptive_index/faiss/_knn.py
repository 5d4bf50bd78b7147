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

_NEIGHBOURS_FOR_A_TILE = 2**17


def knn(xq: ArrayLike, xb: ArrayLike, k: int, metric: int = faiss.METRIC_L2, metric_arg: float = 0.0) -> Answer:
    """Search a plain array exactly, without copying it into an index.

    Args:
        xq: The queries, of shape (n, d).
        xb: The rows to search, of shape (m, d). Any array that can be sliced will do, such as a memmap or an h5py data
            set. It is read where it lies, or a tile at a time, and never copied whole.
        k: How many neighbours to return for each query, at least 1.
        metric: A faiss metric number.
        metric_arg: The exponent of `METRIC_Lp`.

    Returns:
        D and I, of shape (n, k), as `AdaptiveFlatIndex.search` returns them.

    Raises:
        InputError: An argument has the wrong shape, type or value.
    """
    queries, table, k = as_vectors(xq, None, "xq"), _sliceable(xb), as_integer(k, "k", 1)
    d = table.shape[1]
    if queries.shape[1] != d:
        raise InputError(f"xq has {queries.shape[1]} columns, but xb has {d}")

    def search(rows: np.ndarray, rounded: bool) -> Answer:
        engine = engine_for(d, metric, float(np.float32(metric_arg)), Settings())
        if engine is None:
            return with_safe_openmp(swig.real.knn, queries, rows, k, metric, metric_arg)
        return engine.search(rows, queries, k, faiss.omp_get_max_threads(), rounded=rounded)

    # Each tile's answer must be merged, so a large answer takes larger tiles.
    step = next(tiles(table), slice(0)).stop * max(1, len(queries) * k // _NEIGHBOURS_FOR_A_TILE)
    # The engine could read float64 in place too, but an index rounds such rows to float32.
    if metric in KINDS and (rows := readable_in_place(table)) is not None and rows.itemsize < 4:
        found = search(rows, rounded=True)
    elif _needs_no_copy(table) or not 0 < step < table.shape[0]:
        found = search(as_vectors(table[:], d, "xb"), rounded=True)
    else:
        found = _search_in_tiles(lambda rows: search(rows, rounded=False), table, step, (len(queries), k), metric)
    return answered_in_kind(xq, found)


def _sliceable(xb: Any) -> Any:
    """Check the rows. Asked for an array, a data set on disk would load itself whole, so it is only ever sliced."""
    shape = getattr(xb, "shape", ())
    is_array = hasattr(xb, "dtype") and hasattr(xb, "__getitem__") and not hasattr(xb, "nnz")  # which sparse ones have
    if isinstance(xb, np.ndarray) or not is_array or len(shape) != 2 or not all(isinstance(n, int) for n in shape):
        return as_table(xb, None, "xb")
    as_vectors(xb[:0], None, "xb")
    return xb


def _needs_no_copy(table: Any) -> bool:
    if isinstance(table, np.ndarray):
        return table.dtype == np.float32 and table.flags.c_contiguous
    return str(table.dtype) == "torch.float32" and table.is_contiguous()


def _search_in_tiles(
    search: Callable[[np.ndarray], Answer], table: Any, step: int, shape: tuple[int, int], metric: int
) -> Answer:
    """For rows that the engine cannot read where they lie, such as float64 or some columns of a matrix."""
    from adaptive_index.datafiles import parts  # here, since it loads every file reader

    direction = Kind.INNER_PRODUCT if swig.real.is_similarity_metric(metric) else Kind.L2
    best = parts.nothing_yet(*shape, direction)
    for start in range(0, table.shape[0], step):
        scores, ids = search(as_vectors(table[start : start + step], None, "xb"))
        best = parts.merge(best, parts.Nearest(scores, np.where(ids < 0, -1, ids + start)), direction)
    return parts.rounded(best)
