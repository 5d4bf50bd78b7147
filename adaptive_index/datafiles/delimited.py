"""CSV and TSV. `csv` makes the cells, and `columns` says which of them are the vector."""

import csv
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice, product

import numpy as np

from adaptive_index.datafiles.cells import DecimalMarks, Holds, holds, is_number, items_of, split_items
from adaptive_index.datafiles.columns import Column, columns_of, has_header, named, spans, vector_columns
from adaptive_index.datafiles.contents import Contents, Request, StoredArray, listed
from adaptive_index.datafiles.text import ONE_HEADER_LINE, SAMPLE_LINES, Line, matrix, open_text

_SEPARATORS = "\t;, "  # the earlier ones first, since the later ones also occur inside cells
_PREAMBLE = ("# ", "sep=")  # comments, such as numpy.savetxt's header, and Excel's hint at the separator
_LONGEST_CELL = 2**31 - 1


def read_table(usual_separator: str, request: Request) -> Contents:
    table = _Table(request, _separator(request, usual_separator))
    wanted = named(table.columns, request.array) if request.array else []
    chosen = wanted or vector_columns(table.columns, table.has_header)
    stored = replace(
        table.read(chosen, by_rule=not wanted),
        columns=tuple(column.name for column in chosen) if table.has_header else (),
    )
    if request.array and wanted:
        return Contents({request.array: stored})
    taken = set(chosen)
    if left_out := [column.name for column in table.columns if column.name and column not in taken]:
        warnings.warn(
            f"{request.path}: left out the columns [{listed(left_out)}]; --array chooses others", stacklevel=2
        )
    return Contents({spans(chosen): stored})


def _lines(request: Request, separator: str, has_quotes: bool = True) -> Iterator[Line]:
    """Yield the cells of each line below the preamble, but for blank lines."""
    csv.field_size_limit(_LONGEST_CELL)  # a document or a long vector passes the default
    with open_text(request) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, quotechar='"' if has_quotes else None)
        for cells in dropwhile(lambda cells: _is_empty(cells) or cells[0].startswith(_PREAMBLE), reader):
            if not _is_empty(cells) or (len(cells) > 1 and separator != " "):
                yield reader.line_num, cells if has_quotes else [cell.strip('"') for cell in cells]


def _is_empty(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def _separator(request: Request, usual: str) -> str:
    """Return the first separator under which most of the first lines show a list, or a number beside another cell."""

    def shows_values(cells: Sequence[str]) -> bool:
        return any(holds(cell) == Holds.LISTS or (len(cells) > 1 and is_number(cell)) for cell in cells)

    for separator, has_quotes in [("\t", False), *product(_SEPARATORS, [True])]:
        first, *others = [cells for _, cells in _sample(_lines(request, separator, has_quotes))] or [[]]
        shown = [len(cells) == len(first) and shows_values(cells) for cells in others or [first]]
        if 2 * sum(shown) > len(shown):
            return separator
    return usual


def _sample(lines: Iterator[Line]) -> list[Line]:
    return list(islice((line for line in lines if not _is_empty(line[1])), SAMPLE_LINES))


def _has_quotes(request: Request, separator: str) -> bool:
    """Most writers of TSV quote nothing. So where every line has the same number of tabs, a quote is only a letter."""
    if separator != "\t":
        return True
    widths = {len(cells) for _, cells in _lines(request, separator, has_quotes=False)}
    return len(widths) > 1 or widths == {1}


class _Table:
    """A table's columns, as its first lines show them."""

    def __init__(self, request: Request, separator: str) -> None:
        self._request, self._separator = request, separator
        self._has_quotes = _has_quotes(request, separator)
        sample = _sample(self._lines())
        if not sample:
            raise ValueError("the file holds no vectors")
        self._first_line, first = sample[0]
        self._width = len(first)
        self._require_no_title(sample)
        self.has_header = has_header(sample) if request.header is None else request.header
        if self.has_header and len(sample) == 1:
            raise ValueError("the file holds a header, but no vectors")
        self.columns = columns_of(first, sample[1:]) if self.has_header else columns_of(None, sample)

    def read(self, chosen: Sequence[Column], by_rule: bool) -> StoredArray:
        is_list = len(chosen) == 1 and chosen[0].holds in (Holds.LISTS, Holds.FIGURES)
        marks = DecimalMarks(self._request.decimal, comma_is_likely=self._separator == ";")
        judged = {column.position for column in self.columns if column.holds != Holds.NOTHING}
        blank_so_far = sorted(set(range(self._width)) - judged) if by_rule and not is_list else []
        last: Line = (0, ())

        def vectors() -> Iterator[Line]:
            nonlocal last
            for last in self._rows(chosen):
                line, cells = last
                if late := [position + 1 for position in blank_so_far if is_number(cells[position])]:
                    raise ValueError(
                        f"line {line} has the first number of column {late[0]}; choose columns with --array"
                    )
                values = [cells[column.position] for column in chosen]
                yield line, _items(line, values[0], chosen[0]) if is_list else marks.with_points(line, values)

        stored = matrix(vectors(), np.float64)
        marks.require_no_doubt()
        _require_no_total(last, stored.fetch(0, stored.shape[0]))
        return stored

    def _lines(self) -> Iterator[Line]:
        return _lines(self._request, self._separator, self._has_quotes)

    def _rows(self, chosen: Sequence[Column]) -> Iterator[Line]:
        empty_line, previous_line = 0, self._first_line
        for line, cells in islice(self._lines(), int(self.has_header), None):
            if _is_empty(cells):
                empty_line = empty_line or line
                continue
            # With an id or a text beside it, a vector that is missing would not leave its line empty.
            if empty_line and len(chosen) == len(self.columns):
                raise ValueError(f"line {empty_line} is an empty row or has missing values; delete it or fill it")
            if len(cells) != self._width:
                raise ValueError(f"line {line} has {len(cells)} cells, but the first line has {self._width}")
            if line != previous_line + 1 and self._holds_several_rows(cells, chosen):
                raise ValueError(f'the rows up to line {line} are joined by a stray quote; write " in a text as ""')
            previous_line = line
            yield line, cells

    def _holds_several_rows(self, cells: Sequence[str], chosen: Sequence[Column]) -> bool:
        parts = [text.split(self._separator) for text in self._separator.join(cells).split("\n")]
        whole = [part for part in parts if len(part) == self._width]
        return sum(all(holds(part[column.position]) == column.holds for column in chosen) for part in whole) > 1

    def _require_no_title(self, sample: Sequence[Line]) -> None:
        """A spreadsheet pads a title with empty cells, so that it looks like a header with few names."""
        (line, first), most = sample[0], max(sum(map(bool, cells)) for _, cells in sample)
        is_text = holds(first[0]) == Holds.TEXT
        if is_text and most > 1 and not any(first[max(1, most // 2) :]):
            raise ValueError(
                f"line {line} holds only {listed(list(filter(None, first)))}; remove any title above the table"
            )


def _items(line: int, cell: str, column: Column) -> list[str]:
    items = items_of(cell) if column.holds == Holds.LISTS else split_items(cell)
    if items is None:
        raise ValueError(f"line {line} has no whole list in column {column.name!r}" + ONE_HEADER_LINE * (line < 3))
    return items


def _require_no_total(last: Line, vectors: np.ndarray) -> None:
    line, cells = last
    is_named_so = any(cell.strip().lower() in ("total", "totals", "grand total", "sum") for cell in cells)
    if is_named_so and np.isclose(vectors[-1], vectors[:-1].sum(axis=0), rtol=1e-3).any():
        raise ValueError(f"line {line} is a row of totals; delete it")
