"""The swap's versions of faiss's functions that write to the caller's array, which faiss does without looking."""

from typing import Any

import numpy as np

from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat import swig
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import FLOAT32, as_table, as_vectors, tiles
from adaptive_index.flat.openmp import with_safe_openmp


def normalize_L2(x: np.ndarray) -> None:
    """Scale each row to length 1, in place. A row of zeros stays as it is.

    Args:
        x: A matrix of floats of any width and layout. Float32 rows get the same bits as in faiss.

    Raises:
        InputError: `x` is not such a matrix, or is read-only.
    """
    _require_array(x, "x")
    as_table(x, None)
    if x.dtype.kind != "f" and x.dtype.name != "bfloat16":
        raise InputError(f"x must hold floats, not {x.dtype}: pass x.astype('float32'), and keep that array")
    is_as_faiss_takes_it = x.dtype == FLOAT32 and x.flags.c_contiguous
    _require_writable(x, "x", by_faiss=is_as_faiss_takes_it)
    if is_as_faiss_takes_it:
        with_safe_openmp(swig.real.normalize_L2, x)
    else:
        with_subnormals(_normalize_tiles, np.asarray(x))


def matrix_bucket_sort_inplace(tab: np.ndarray, nbucket: int | None = None, nt: int = 0) -> np.ndarray:
    """faiss's own `matrix_bucket_sort_inplace`.

    Raises:
        InputError: `tab` is not an array, or is read-only.
    """
    _require_array(tab, "tab")
    _require_writable(tab, "tab", by_faiss=True)
    return swig.real.matrix_bucket_sort_inplace(tab, nbucket, nt)


def _normalize_tiles(x: np.ndarray) -> None:
    for tile in tiles(x):
        if x.itemsize <= FLOAT32.itemsize:
            rows = as_vectors(x[tile], None)
            with_safe_openmp(swig.real.normalize_L2, rows)
            x[tile] = rows
        else:
            lengths = np.hypot.reduce(x[tile], axis=1, keepdims=True, initial=0)  # which cannot overflow on the way
            np.divide(x[tile], lengths, out=x[tile], where=lengths > 0)


def _require_array(given: Any, name: str) -> None:
    if not isinstance(given, np.ndarray):
        raise InputError(f"{name} must be a numpy array, since it is changed in place, not a {type(given).__name__}")


def _require_writable(array: np.ndarray, name: str, by_faiss: bool) -> None:
    owner: Any = array
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    # faiss ignores the flag, and programs rely on that for `np.frombuffer(blob)` and for pandas' read-only views.
    is_in_the_heap = isinstance(owner, bytes) or (isinstance(owner, np.ndarray) and owner.flags.writeable)
    if not (array.flags.writeable or (by_faiss and is_in_the_heap)):
        raise InputError(
            f"{name} is read-only, but is changed in place: pass np.array({name}) and keep that copy, "
            "or map its file with mode 'r+' or 'c'"
        )
