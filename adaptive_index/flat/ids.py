"""Turns what callers pass as ids into int64, and refuses whatever that would change or leave in doubt."""

from typing import Any

import numpy as np

from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import converted

_INT64 = np.dtype(np.int64)


def as_ids(given: Any, name: str, count: int | None = None, *, ordered: bool = True) -> np.ndarray:
    """Return a C-contiguous int64 vector, without a copy if `given` is one.

    Args:
        count: How many there must be.
        ordered: Whether their order matters, so that they cannot come in a set.
    """
    is_ready = type(given) is np.ndarray and given.dtype is _INT64 and given.ndim == 1 and given.flags.c_contiguous
    ids = given if is_ready else _unchanged(_as_vector(given, name, ordered), name)
    if count not in (None, len(ids)):
        raise InputError(f"{name} must be {count} ids, one per vector, but its shape is {np.shape(given)}")
    return ids


def as_id(given: Any, name: str) -> int:
    is_ready = type(given) in (int, np.int64) and -(2**63) <= given < 2**63
    return int(given if is_ready else as_ids(given, name, 1)[0])


def _as_vector(given: Any, name: str, ordered: bool) -> np.ndarray:
    """One id, one row and one column will do. A wider matrix might hold coordinates, or ids for each query."""
    if isinstance(given, set | frozenset):
        if ordered and len(given) > 1:
            raise InputError(f"{name} must be in order, which a set is not: pass a list")
        given = list(given)
    if isinstance(given, list | tuple):
        # numpy would take a mix of signed and unsigned ids through float64. `np.where` gives one array in a tuple.
        given = given[0] if len(given) == 1 and isinstance(given[0], np.ndarray) else _as_objects(given, name)
    array = converted(given, None, name)
    if array.size and array.size not in (1, *array.shape):
        raise InputError(f"{name} must be a flat sequence of ids, but its shape is {array.shape}")
    return array.reshape(-1)


def _as_objects(items: list[Any] | tuple[Any, ...], name: str) -> np.ndarray:
    try:
        return np.array(items, object)
    except ValueError as error:
        raise InputError(f"{name} must be a flat sequence of ids: {error}") from error


def _unchanged(vector: np.ndarray, name: str) -> np.ndarray:
    kinds = set(map(type, vector.tolist())) if vector.dtype == object else {vector.dtype.type}
    if bool in kinds or np.bool_ in kinds:  # faiss takes a mask for the ids 0 and 1
        raise InputError(
            f"{name} must be ids, not booleans; np.flatnonzero(mask) gives the positions that a mask marks"
        )
    if all(issubclass(kind, int | np.signedinteger | str) for kind in kinds):  # these convert exactly or not at all
        return converted(vector, _INT64, name)
    with np.errstate(invalid="ignore"):
        ids = converted(vector, _INT64, name)
    changed = vector[ids != vector]
    if len(changed):
        hint = "; view(np.int64) keeps the bits of unsigned ids" if vector.dtype.kind == "u" else ""
        raise InputError(f"{name} must be whole numbers that int64 holds, not {changed[0]}{hint}")
    for kind in kinds:
        if issubclass(kind, float | np.floating):
            _refuse_rounded(ids, np.finfo(kind), name)
    return ids


def _refuse_rounded(ids: np.ndarray, floats: np.finfo, name: str) -> None:
    limit = 2 ** (floats.nmant + 1)  # from here on, several whole numbers share one float
    large = ids[(ids >= limit) | (ids <= -limit)]
    if len(large):
        raise InputError(f"{name} must be integers, since {floats.dtype} may have rounded an id as large as {large[0]}")
