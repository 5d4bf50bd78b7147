"""CSV and TSV. A vector is a row's columns of numbers, or one cell that holds a list such as "[0.1, 0.2]"."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import dropwhile, islice
from typing import Literal

import numpy as np

from adaptive_index.datafiles.contents import Contents, Request
from adaptive_index.datafiles.text import SAMPLE_LINES, Line, is_integer, is_number, matrix, open_text

_DELIMITERS = "\t;, "  # the earlier ones first, since the later ones also occur inside cells
# Names of columns that describe a row and are no coordinates of it. pandas leaves its index unnamed.
_LABEL_NAME = re.compile(r"(.*[_ ])?(id|idx|index|label|class|target)|unnamed: \d+|", re.IGNORECASE)
_PREAMBLE = ("# ", "sep=")  # comments, such as numpy.savetxt's header, and Excel's hint at the delimiter
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_FEWEST_TO_COUNT = 8  # so many values that count up by one are names or ids, and no coincidence


_Kind = Literal["numbers", "lists", "text", "nothing"]


@dataclass(frozen=True, eq=False)
class _Column:
    position: int
    name: str  # in a file without a header, its number from 1
    holds: _Kind
    sample: Sequence[str]


def read_table(usual_delimiter: str, request: Request) -> Contents:
    delimiter = _delimiter(request, usual_delimiter)
    columns, has_header = _columns(list(islice(_lines(request, delimiter), SAMPLE_LINES)), request)
    named = _named(columns, request.array)
    chosen = named or _vector_columns(columns, has_header)
    values = _values_of(chosen)

    def vectors() -> Iterator[Line]:
        for number, cells in islice(_lines(request, delimiter), int(has_header), None):
            if len(cells) != len(columns):
                raise ValueError(f"line {number} has {len(cells)} cells, but the first line has {len(columns)}")
            yield number, values(number, cells)

    stored = matrix(vectors(), np.float64)
    if has_header:
        stored = replace(stored, columns=tuple(column.name for column in chosen))
    if request.array and named:
        return Contents({request.array: stored})
    if left_out := [column.name for column in columns if column.name and column not in chosen]:
        warnings.warn(f"{request.path}: left out the columns {left_out}; --array chooses others", stacklevel=2)
    return Contents({chosen[0].name + f" to {chosen[-1].name}" * (len(chosen) > 1): stored})


def _columns(sample: list[Line], request: Request) -> tuple[list[_Column], bool]:
    """Tell from the first lines what each column holds, and whether the first line is a header."""
    if not sample:
        raise ValueError("the file holds no vectors")
    first, body = sample[0][1], [cells for _, cells in sample[1:]]
    if not any(first[1:]) and not is_number(first[0]) and any(sum(map(bool, cells)) > 1 for cells in body):
        raise ValueError(f"line {sample[0][0]} holds only {first[0][:40]!r}; remove any title above the table")
    below = [[cells[i] for cells in body or [first] if i < len(cells)] for i in range(len(first))]
    kinds = list(map(_kind, below))
    has_header = bool(body) and _is_header(sample[0], below, kinds, request)
    columns = []
    for i, (cell, kind) in enumerate(zip(first, kinds, strict=True)):
        if has_header or (kind == "nothing" and not cell.strip()):
            name = cell.strip() or (str(i + 1) if i and kind != "nothing" else "")
            columns.append(_Column(i, name, kind, below[i]))
        else:
            columns.append(_Column(i, str(i + 1), "numbers" if kind == "nothing" else kind, [cell, *below[i]]))
    return columns, has_header


def _lines(request: Request, delimiter: str) -> Iterator[Line]:
    """Yield the lines that hold anything. Empty cells count as a row only if more rows follow."""
    empty: list[Line] = []
    with open_text(request) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for cells in dropwhile(lambda cells: not cells or cells[0].startswith(_PREAMBLE), reader):
            if delimiter in ";\t":  # where a comma is the decimal sign, spreadsheets separate cells with these
                cells = [_with_decimal_point(cell) if "," in cell else cell for cell in cells]
            if any(map(str.strip, cells)):
                yield from empty
                empty.clear()
                yield reader.line_num, cells
            elif len(cells) > 1 and delimiter != " ":
                empty.append((reader.line_num, cells))


def _with_decimal_point(cell: str) -> str:
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _delimiter(request: Request, usual: str) -> str:
    """Return the first delimiter that splits most of the first lines."""
    for delimiter in _DELIMITERS:
        splits = [len(cells) > 1 for _, cells in islice(_lines(request, delimiter), SAMPLE_LINES)]
        if sum(splits) > 0.75 * len(splits):
            return delimiter
    return usual


def _kind(cells: Sequence[str]) -> _Kind:
    """Judge by most cells, so that a bad cell among numbers is an error and does not cost the whole column."""
    filled = [cell for cell in map(str.strip, cells) if cell]
    if not filled:
        return "nothing"
    if 2 * sum(bool(re.match(r"\[\s*[-+.\d]", cell)) for cell in filled) >= len(filled):
        return "lists"
    words = sum(not is_number(cell) and any(map(str.isalpha, cell)) for cell in filled)
    return "text" if 2 * words > len(filled) else "numbers"


def _is_header(line: Line, below: Sequence[Sequence[str]], kinds: Sequence[_Kind], request: Request) -> bool:
    number, first = line
    if "lists" in kinds:
        return any(kind == "lists" and "[" not in cell for cell, kind in zip(first, kinds, strict=True))
    over_numbers = {i: cell.strip() for i, cell in enumerate(first) if kinds[i] == "numbers"}
    numbers = {i: cell for i, cell in over_numbers.items() if is_number(cell)}
    if not numbers:
        return any(over_numbers.values())
    # Columns are often named by their numbers, as pandas names them when it is given no names.
    start = _start_of_count(list(numbers.values()))
    if start is None:
        return False
    if any(map(_LABEL_NAME.fullmatch, over_numbers.values())):
        return True
    is_long = len(numbers) >= _FEWEST_TO_COUNT
    if start == 1 and not is_long:
        return False
    if any(is_integer(cell) for i in numbers for cell in below[i][:1]):
        raise ValueError(
            f"line {number} counts up from {start}, so it could be a header or a vector; "
            "give the file a header of names, such as x0,x1"
        )
    if not is_long:
        warnings.warn(f"{request.path}: took line {number}, which counts up from 0, for a header", stacklevel=2)
    return True


def _start_of_count(cells: Sequence[str]) -> int | None:
    """Return 0 or 1 if the cells count up from there."""
    starts = (start for start in (0, 1) if all(cell.strip() == str(n) for n, cell in enumerate(cells, start)))
    return next(starts, None)


def _named(columns: list[_Column], patterns: str | None) -> list[_Column]:
    """Return the columns that a name, or names and patterns between commas, pick, unless one picks nothing."""
    if exact := [column for column in columns if column.name == patterns]:
        return exact
    filled = [column for column in columns if column.holds != "nothing"]
    picks = [[c for c in filled if fnmatchcase(c.name, pattern.strip())] for pattern in (patterns or "").split(",")]
    positions = {column.position for pick in picks for column in pick} if patterns and all(picks) else set()
    return [column for column in columns if column.position in positions]


def _vector_columns(columns: list[_Column], has_header: bool) -> list[_Column]:
    lists = [column for column in columns if column.holds == "lists"]
    if len(lists) > 1:
        raise ValueError(f"{[column.name for column in lists]} could each hold the vectors; choose one with --array")
    if lists:
        return lists
    numbers = [column for column in columns if column.holds == "numbers" and not _LABEL_NAME.fullmatch(column.name)]
    if not numbers:
        raise ValueError("no column holds numbers; expected UTF-8 text with one vector a line")
    cells = numbers[0].sample
    if not has_header and len(numbers) > 1 and len(cells) >= _FEWEST_TO_COUNT and _start_of_count(cells) is not None:
        raise ValueError(
            f"column {numbers[0].name} counts the rows, so it could hold ids or coordinates; give the file a header "
            "that names it id, or keep it with --array '*'"
        )
    return numbers


def _values_of(chosen: list[_Column]) -> Callable[[int, Sequence[str]], Sequence[str]]:
    positions = [column.position for column in chosen]

    def listed(number: int, cells: Sequence[str]) -> Sequence[str]:
        cell = cells[positions[0]].strip()
        if not (cell.startswith("[") and cell.endswith("]")):
            raise ValueError(f"line {number} has no whole list in column {chosen[0].name!r}")
        return cell[1:-1].split("," if "," in cell else None)

    if len(chosen) == 1 and chosen[0].holds == "lists":
        return listed
    return lambda number, cells: [cells[position] for position in positions]
