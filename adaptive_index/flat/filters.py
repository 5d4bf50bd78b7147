"""Turns a search's `exclude`, `among` and `groups` into what the engine takes, or says what is wrong with them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adaptive_index.engine import Filters, Lists, runs
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.ids import as_ids
from adaptive_index.flat.inputs import converted
from adaptive_index.flat.selectors import Keys

# For each query some ids: a sequence of arrays or lists, a matrix padded with -1, or a scipy sparse matrix.
IdLists = Any
_FORMS = "an array or list of ids for each query, a matrix padded with -1, or a sparse matrix of queries by ids"


def as_filters(keys: Keys, queries: int, exclude: IdLists, among: IdLists, groups: Any) -> Filters:
    filters = Filters()
    if exclude is not None:
        filters = filters._replace(exclude=_as_lists(exclude, "exclude", queries))
        filters = filters if keys.ids is None else filters._replace(row_ids=keys.ids)
    if among is not None:
        filters = filters._replace(among=_as_positions(_as_lists(among, "among", queries), keys))
    if groups is not None:
        numbers = as_ids(groups, "groups")
        if len(numbers) != keys.count:
            raise InputError(f"groups must have one integer for each of the {keys.count} rows, but has {len(numbers)}")
        filters = filters._replace(groups=numbers)
    return filters


def _as_lists(given: IdLists, name: str, queries: int) -> Lists:
    if hasattr(given, "tocsr"):
        lists = _of_sparse_matrix(given, name)
    elif isinstance(given, str | bytes | set | frozenset | Mapping) or not hasattr(given, "__len__"):
        raise InputError(f"{name} must be {_FORMS}, not a {type(given).__name__}")
    elif isinstance(given, Sequence):
        lists = _of_sequence(list(given), name)
    else:
        array = converted(given, None, name)
        if array.ndim != 2 and (array.ndim, array.dtype) != (1, object):
            raise InputError(f"{name} must be {_FORMS}, but its shape is {array.shape}")
        lists = _of_matrix(array, name) if array.ndim == 2 else _of_sequence(list(array), name)
    if len(lists.numbers) != queries:
        raise InputError(
            f"{name} must have ids for each of the {queries} queries, but has them for {len(lists.numbers)}"
        )
    return _only(lists, lists.ids != -1)


def _of_sparse_matrix(given: Any, name: str) -> Lists:
    if len(given.shape) != 2:
        raise InputError(f"{name} must be {_FORMS}, but its shape is {given.shape}")
    matrix = given.tocsr()
    starts, size = matrix.indptr.astype(np.int64), matrix.indptr[-1]
    lists = Lists(np.arange(matrix.shape[0]), starts, matrix.indices[:size].astype(np.int64))
    return _only(lists, matrix.data[:size] != 0)


def _of_matrix(matrix: np.ndarray, name: str) -> Lists:
    numbers = np.arange(len(matrix))
    if matrix.strides[0] == 0:  # as from `np.broadcast_to`
        matrix, numbers = matrix[:1], 0 * numbers
    return Lists(numbers, np.arange(len(matrix) + 1) * matrix.shape[1], as_ids(matrix.reshape(-1), name))


def _of_sequence(items: list[Any], name: str) -> Lists:
    """Queries that are given the same object share one list."""
    numbers: dict[int, int] = {}
    arrays = [np.empty(0, np.int64)]
    for query, item in enumerate(items):
        if id(item) not in numbers:
            if isinstance(item, str | bytes) or not hasattr(item, "__len__"):
                raise InputError(f"{name} must be {_FORMS}, but {name}[{query}] is {item!r}")
            numbers[id(item)] = len(numbers)
            arrays.append(as_ids(item, f"{name}[{query}]", ordered=False))
    own = np.array([numbers[id(item)] for item in items], np.int64)
    return Lists(own, np.cumsum(list(map(len, arrays))), np.concatenate(arrays))


def _only(lists: Lists, is_kept: np.ndarray) -> Lists:
    if is_kept.all():
        return lists
    places = np.flatnonzero(is_kept)
    return Lists(lists.numbers, places.searchsorted(lists.starts), lists.ids[places])


def _as_positions(lists: Lists, keys: Keys) -> Lists:
    """An id may be that of several rows, or of none."""
    if keys.ids is None:
        return lists
    positions, starts, stops = keys.rows_of(lists.ids)
    if (stops - starts > 1).any():  # an id that a list repeats would repeat all its rows
        owners = np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))
        order = np.lexsort((lists.ids, owners))
        repeats = order[1:][(np.diff(owners) == 0) & (np.diff(lists.ids[order]) == 0)]
        stops[repeats] = starts[repeats]
    ends = np.append(0, np.cumsum(stops - starts))
    return Lists(lists.numbers, ends[lists.starts], positions[runs(starts, stops - starts)])
