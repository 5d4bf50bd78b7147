"""Turns what callers pass into what faiss and the engine take, or says what is wrong with it."""

import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from adaptive_index.engine import BFLOAT16, STORED_TYPES
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat.errors import InputError

FLOAT32 = np.dtype(np.float32)
TORCH_UTILS = "faiss.contrib.torch_utils"
INT32_MAX = 2**31 - 1
VALUES_IN_A_TILE = 1 << 22


def as_integer(value: Any, name: str, least: int, most: int = 2**63 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise InputError(f"{name} must be at most {most}, not {number}")
    return number


def as_vectors(x: Any, d: int | None, name: str = "x") -> np.ndarray:
    """Return `x` as a C-contiguous native float32 matrix with `d` columns, without a copy if it is one."""
    if type(x) is np.ndarray and x.dtype is FLOAT32 and x.flags.c_contiguous:
        vectors = x
    else:
        vectors = converted(x, FLOAT32, name)
    if vectors.ndim != 2:
        hint = f"; for one vector pass {name}.reshape(1, -1)" if vectors.ndim == 1 and vectors.size else ""
        raise InputError(f"{name} must have one vector per row, but its shape is {vectors.shape}{hint}")
    if vectors.shape[1] != d and d is not None:
        raise InputError(f"{name} has {vectors.shape[1]} columns, but the index has d = {d}")
    return vectors


def as_table(x: Any, d: int | None, name: str = "x") -> Any:
    """Check `x` as `as_vectors` does, but leave it in its own type and place, to be converted a tile at a time."""
    table = x if _is_tensor(x) else converted(x, None, name)
    as_vectors(table[:0] if table.ndim == 2 else table, d, name)
    return table


def tiles(table: Any) -> Iterator[slice]:
    count, d = table.shape
    size = max(1, VALUES_IN_A_TILE // max(d, 1))
    return (slice(start, start + size) for start in range(0, count if d else 0, size))


def readable_in_place(table: Any) -> np.ndarray | None:
    """Return the table as the engine takes it, or None if that needs a copy."""
    if not (isinstance(table, np.ndarray) and table.flags.c_contiguous):
        return None
    rows = table.view(BFLOAT16) if table.dtype.name == "bfloat16" else table  # the type of ml_dtypes
    return rows if rows.dtype in STORED_TYPES else None


def as_output(given: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an array on the memory of a caller's output argument."""
    array = np.asarray(given)
    if isinstance(given, list | tuple) or array.shape != shape or array.dtype != dtype or not array.flags.writeable:
        raise InputError(
            f"{name} must be a writable {np.dtype(dtype)} array of shape {shape}, "
            f"not a {'' if array.flags.writeable else 'read-only '}{type(given).__name__} "
            f"of {array.dtype} and shape {array.shape}"
        )
    return array


def output_for(given: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an array for faiss to fill: the caller's, or a new one. faiss would write even to a read-only mapping."""
    return np.empty(shape, dtype) if given is None else as_output(given, name, shape, dtype)


def filled(results: tuple[np.ndarray, ...], **outputs: Any) -> Any:
    """Copy each result into the caller's array for it, where one was given. All are checked before any is written."""
    named = dict(zip(outputs, results, strict=True))
    given = {name: output for name, output in outputs.items() if output is not None}
    sources = {name: np.asarray(named[name]) for name in given}
    targets = {name: as_output(given[name], name, source.shape, source.dtype) for name, source in sources.items()}
    for name, target in targets.items():
        target[...] = sources[name]
    return tuple((named | given).values())


def rounded_to_float16(x: Any) -> np.ndarray:
    return converted(x, np.float16, "x").astype(np.float32)


def answered_in_kind(x: Any, results: tuple[np.ndarray, ...]) -> Any:
    """Return tensors for a torch tensor once `faiss.contrib.torch_utils` is imported, as faiss then does."""
    if TORCH_UTILS not in sys.modules or not _is_tensor(x):
        return results
    signed = (result.astype(np.int64) if result.dtype == np.uint64 else result for result in results)
    return tuple(map(sys.modules["torch"].from_numpy, signed))


def as_reconstructed(rows: np.ndarray) -> Any:
    """Return a tensor once `faiss.contrib.torch_utils` is imported, as faiss's `reconstruct` then does."""
    return sys.modules["torch"].from_numpy(rows) if TORCH_UTILS in sys.modules else rows


def _is_tensor(given: Any) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


def _readable_by_numpy(tensor: Any) -> Any:
    # numpy has no bfloat16 or float8, and float32 holds each of their values exactly.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).detach()


def converted(given: Any, dtype: DTypeLike | None, name: str) -> np.ndarray:
    """Return a C-contiguous array of that type. With None, any array of real numbers is returned as it is."""
    try:
        return with_subnormals(_converted, given, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a dense array of real numbers: {error}") from error


def _converted(given: Any, dtype: DTypeLike | None) -> np.ndarray:
    array = np.asarray(_readable_by_numpy(given) if _is_tensor(given) else given)
    if array.dtype.kind in "cmM" or (array.dtype.kind == "O" and array.ndim == 0):
        raise TypeError(f"got a {type(given).__name__} of {array.dtype}")
    return array if dtype is None else np.asarray(array, dtype, order="C")
