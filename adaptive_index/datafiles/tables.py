"""The one way from a table's cells to its vectors and ids. A format only has to supply the cells, as a `Table`."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, starmap
from typing import Any

import numpy as np

from adaptive_index.datafiles.cells import NUMBER, Holds, items_of, vector_of
from adaptive_index.datafiles.columns import Column, in_counting_order, named, spans, vector_columns
from adaptive_index.datafiles.contents import QUERIES_OF, Contents, Request, StoredArray, absent

# The number of its first row, a matrix of the chosen cells, and the ids if any were asked for. The matrix holds numbers
# if all its cells are numbers or lists of one length, and otherwise objects.
Batch = tuple[int, np.ndarray, Any]
# For each mark, a number in which it could stand between thousands.
_GROUPED = {",": r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ".": r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]  # none if there are no rows
    batches: Callable[..., Iterator[Batch]]  # of chosen columns, ids and decimal mark, and from a `group` on
    place: Callable[[int], str] = "row {}".format
    group_rows: Sequence[int] | None = None  # a table that tells them is streamed, and any other is loaded
    has_names: bool = True
    comma_is_usual: bool = False  # whether 1,250 alone is no cause for doubt


def read_table(table: Table, request: Request) -> Contents:
    if not table.columns:
        return Contents({"": StoredArray.slicing(np.empty((0, 0)))})
    ids = _id_column(table.columns, request)
    columns = [column for column in table.columns if column is not ids]
    lists = [column.name for column in columns if column.holds == Holds.LISTS]
    queries = request.query_array or next((each for each in QUERIES_OF.values() if each in lists), None)
    name = request.name_among([*lists, request.array] if request.array and named(columns, request.array) else lists)
    if not name or lists == [""]:  # bare lists go by any name
        others = [column for column in columns if column.name != queries or len(lists) == 1]
        name = spans(chosen := vector_columns(others, table.has_names, request.option))
    elif not (chosen := named(columns, name)):
        raise absent(name, [column.name for column in columns])
    stored, found = _read(table, chosen := in_counting_order(chosen), ids, request.decimal)
    names = tuple(column.name for column in chosen if table.has_names and len(chosen) > 1)
    arrays = {str(request.ids): StoredArray.slicing(np.concatenate(found))} if ids else {}
    return Contents(arrays | {name: replace(stored, columns=names)}, query_name=None if queries == name else queries)


def _id_column(columns: Sequence[Column], request: Request) -> Column | None:
    """Its name may be in another case. Queries need not have it, or may have a coordinate under its name."""
    taken = named(columns, request.query_array) if request.query_array and request.for_queries else []
    alike = [c for c in columns if request.ids and c.name.lower() == request.ids.lower() and c not in taken]
    if request.ids and not alike and not request.for_queries:
        raise absent(request.ids, [column.name for column in columns])
    return min(alike, key=lambda column: column.name != request.ids, default=None)


def _read(table: Table, chosen: list[Column], ids: Column | None, stated: str | None) -> tuple[StoredArray, Any]:
    """Return the vectors, and the ids of each batch."""
    is_list = len(chosen) == 1 and chosen[0].holds != Holds.NUMBERS
    is_bare, mark = chosen[0].holds != Holds.LISTS, stated or _likely_mark(chosen, table.comma_is_usual)
    d = len(items_of(chosen[0].example, is_bare)) if is_list else len(chosen)

    def vector(cells: Any, place: Callable[[], str]) -> np.ndarray:
        if cells.dtype.hasobject and is_list:
            cells = items_of(cells[0], is_bare)
        elif cells.dtype.hasobject:
            cells = [_with_point(cell, mark, bool(stated), place) if isinstance(cell, str) else cell for cell in cells]
        return vector_of(cells, d, place)

    def matrix(first: int, cells: np.ndarray, _: Any) -> np.ndarray:
        if not cells.dtype.hasobject and cells.shape[1] == d:
            return cells
        return np.array([vector(row, partial(table.place, number)) for number, row in enumerate(cells, first)])

    if table.group_rows is not None:
        stored = _streamed(table.group_rows, lambda at: starmap(matrix, table.batches(chosen, None, mark, at)))
        return stored, ids and [found for _, _, found in table.batches([], ids, mark, 0)]
    values, found = bytearray(), []  # it grows in place, where joining arrays would need twice the room
    for batch in table.batches(chosen, ids, mark):
        values += np.ascontiguousarray(matrix(*batch), np.float64).data
        found.append(batch[2])
    return StoredArray.slicing(np.frombuffer(values).reshape(-1, d), loaded_bytes=len(values)), found


def _likely_mark(chosen: list[Column], comma_is_usual: bool) -> str:
    """It is the comma if some number can have no other meaning."""
    texts = [cell.strip() for column in chosen for cell in column.sample if isinstance(cell, str) and "." not in cell]
    commas = [text for text in texts if "," in text and NUMBER.fullmatch(text)]
    return "," if any(comma_is_usual or not re.fullmatch(_GROUPED[","], text) for text in commas) else "."


def _with_point(cell: str, mark: str, is_stated: bool, place: Callable[[], str]) -> str:
    """The other mark may stand between thousands only if the user has stated this one."""
    other, text = "." if mark == "," else ",", cell.strip()
    if not NUMBER.fullmatch(text):
        return text
    if other in text and not (is_stated and re.fullmatch(_GROUPED[other], text)):
        cause = f"given as {mark!r}" if is_stated else "in doubt; give --decimal . or --decimal ,"
        raise ValueError(f"{place()} has {text!r}, but the decimal mark is {cause}")
    return text.replace(other, "").replace(",", ".")


def _streamed(group_rows: Sequence[int], matrices: Callable[[int], Iterator[np.ndarray]]) -> StoredArray:
    """Each read goes on from the last, since a table can be entered only at a group, which may hold gigabytes."""
    starts, following = list(accumulate(group_rows, initial=0)), matrices(0)
    first, matrix = 0, next(following)

    def fetch(start: int, stop: int) -> np.ndarray:
        nonlocal first, matrix, following
        group = bisect_right(starts, start) - 1
        if start < first or first + len(matrix) < starts[group]:
            first, matrix, following = starts[group], matrix[:0], matrices(group)
        rows = np.empty((stop - start, matrix.shape[1]), matrix.dtype)
        while True:
            if (low := max(start, first)) < (high := min(stop, first + len(matrix))):
                rows[low - start : high - start] = matrix[low - first : high - first]
            if high == stop:
                return rows
            first, matrix = first + len(matrix), next(following)

    return StoredArray((starts[-1], matrix.shape[1]), matrix.dtype, fetch)
