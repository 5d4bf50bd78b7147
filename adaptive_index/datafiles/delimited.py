"""CSV and TSV, which pandas parses. This module finds the separator and the header, and refuses rows that are amiss."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from adaptive_index.datafiles.cells import SAMPLE_ROWS, Holds, holds, most_hold, text_of, whole_numbers
from adaptive_index.datafiles.columns import FEWEST_IN_A_PATTERN, LABEL, Column
from adaptive_index.datafiles.contents import Contents, Request, listed
from adaptive_index.datafiles.tables import Batch, Table, read_table

_SEPARATORS = "\t;, "  # the earlier ones first, since the later ones also occur inside cells
_PREAMBLE = re.compile(r"# |sep=|[\s,;]*$")  # comments, Excel's hint at the separator, and empty rows
_OPEN_QUOTE = re.compile(r'(^|\t)"(?!([^"\t]|"")*"(\t|$))')
_BATCH_VALUES, _MOST_BATCH_ROWS = 2**23, 10_000
_TOO_LONG = "{} has more cells than the first line; quote any text that holds a separator, and remove any title"


def read_delimited(usual_separator: str, request: Request) -> Contents:
    with request.text() as text:
        preamble, first = next(((i, line) for i, line in enumerate(text) if not _PREAMBLE.match(line)), (0, ""))
    if not first:
        raise ValueError("the file holds no vectors")
    files = (_File(request, mark, preamble) for mark in _SEPARATORS if mark in first or mark == "\t")
    file = next(filter(_File.shows_values, files), None) or _File(request, usual_separator, preamble)
    contents = read_table(file.table(), request)
    if file.last_row_says_total:
        [rows] = (each.fetch(0, each.shape[0]) for each in contents.arrays.values() if len(each.shape) == 2)
        if np.isclose(rows[-1], rows[:-1].sum(axis=0), rtol=1e-3).any():
            raise ValueError("the last line is a row of totals; delete it")
    return contents


class _File:
    """The file as it reads with one separator."""

    def __init__(self, request: Request, separator: str, preamble: int) -> None:
        self._request, self._separator, self._skipped, self.last_row_says_total = request, separator, preamble, False
        self._quoting = csv.QUOTE_NONE if separator == "\t" and _has_stray_quotes(request) else csv.QUOTE_MINIMAL

    def shows_values(self) -> bool:
        """Whether most of the first rows show a list, or a number beside another cell."""
        try:
            rows = self._sample(on_bad_lines="skip")
        except ValueError:
            return False
        values = (Holds.LISTS, Holds.NUMBERS) if rows.shape[1] > 1 else (Holds.LISTS,)
        return np.mean([any(holds(cell) in values for cell in row) for row in rows[int(len(rows) > 1) :]]).item() > 0.5

    def table(self) -> Table:
        rows, stated = self._sample(), self._request.header
        first, most = list(map(text_of, rows[0])), np.count_nonzero(rows, axis=1).max()
        # A spreadsheet pads a title with empty cells, so that it looks like a header with few names.
        if holds(first[0]) == Holds.TEXT and most > 1 and not any(first[max(1, most // 2) :]):
            raise ValueError(f"the first line holds only {listed(list(filter(None, first)))}; remove any title")
        has_header = _has_header(first, rows[1:]) if stated is None else stated
        self._skipped, self._rows, self._columns = self._skipped + has_header, rows[int(has_header) :], []
        for position, cells in enumerate(self._rows.T if len(self._rows) else ()):
            is_nameless = not any(cells) or (has_header and position == 0)  # it is blank, or pandas's index
            name = (has_header and first[position]) or ("" if is_nameless else str(position + 1))
            self._columns.append(Column(position, name, cells))
        return Table(self._columns, self._batches, self._place, None, has_header, self._separator == ";")

    def _frames(self, **options: Any) -> Iterator[Any]:
        import pandas as pd

        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):  # later ones always parse exactly
            options["float_precision"] = "round_trip"
        options |= {"sep": self._separator.replace(" ", r"\s+"), "quoting": self._quoting, "skipinitialspace": True}
        options |= {"header": None, "index_col": False, "keep_default_na": False, "na_values": [""]}
        try:
            with self._request.text() as text:
                yield from pd.read_csv(text, skiprows=self._skipped, low_memory=False, **options)
        except pd.errors.ParserError as error:
            line = re.search(r"(?<=fields in )line \d+", str(error))
            cause = f"a quote is never closed, or the file is cut short ({error})"
            raise ValueError(_TOO_LONG.format(line[0]) if line else cause) from error

    def _sample(self, **options: Any) -> np.ndarray:
        frame = next(self._frames(chunksize=SAMPLE_ROWS, dtype=object, **options))
        return frame.dropna(how="all").to_numpy(object, na_value=None)

    def _batches(self, chosen: list[Column], ids: Column | None, mark: str) -> Iterator[Batch]:
        width, numeric = len(self._columns), {c.position for c in chosen if c.holds == Holds.NUMBERS}
        texts, first, empty = dict.fromkeys(set(range(width)) - numeric, object), 0, False
        size = min(_MOST_BATCH_ROWS, 1 + _BATCH_VALUES // (width + sum(column.width for column in self._columns)))
        # With an id or a text beside it, a vector that is missing would not leave its line empty.
        is_alone = len(chosen) >= sum(column.holds != Holds.NOTHING for column in self._columns)
        # A spare column shows the lines that are too long, some of which pandas would cut without a word.
        for frame in self._frames(names=range(width + 1), chunksize=size, dtype=texts, decimal=mark):
            filled = frame.notna().to_numpy()
            if not (is_kept := filled.any(axis=1)).all() or empty:
                if is_alone and (is_kept & (empty | np.logical_or.accumulate(~is_kept))).any():
                    row = first if empty else first + is_kept.argmin()
                    raise ValueError(f"an empty row stands above {self._place(row)}; delete it or fill it")
                frame, filled, empty = frame[is_kept], filled[is_kept], True
            if len(frame):
                self._require_whole_rows(frame, filled, first, chosen)
                cells = frame[[column.position for column in chosen]]
                is_numeric = filled[:, cells.columns].all() and all(dtype.kind in "iuf" for dtype in cells.dtypes)
                cells = cells.to_numpy(float) if is_numeric else cells.astype(object).to_numpy(object, na_value=None)
                yield first, cells, ids and _ids(frame[ids.position].to_numpy(na_value=""))
                first, last_row = first + len(frame), frame[list(texts)].iloc[-1]
                self.last_row_says_total = any(re.fullmatch(r"(?i)(grand )?totals?|sum", str(x)) for x in last_row)

    def _require_whole_rows(self, frame: Any, filled: np.ndarray, first: int, chosen: list[Column]) -> None:
        """pandas fills up a short line, and joins the lines between two stray quotes."""
        if filled[:, -1].any():
            raise ValueError(_TOO_LONG.format(self._place(first + filled[:, -1].argmax())))
        if chosen[0].holds != Holds.NUMBERS:
            return
        for column in set(self._columns) - set(chosen):
            cells = frame[column.position].to_numpy(na_value="")
            lines = (line.split(self._separator) for cell in cells if "\n" in cell for line in cell.split("\n"))
            rows = (line for line in lines if len(line) == len(self._columns))
            if any(all(holds(row[each.position]) == Holds.NUMBERS for each in chosen) for row in rows):
                raise ValueError(f'a stray quote in column {column.name!r} joins rows; write " in a text as ""')
            is_short = column is self._columns[-1] and column.holds == Holds.NUMBERS and not all(cells)
            is_late = column.holds == Holds.NOTHING and holds(next(filter(None, cells), None)) == Holds.NUMBERS
            if (is_short or is_late) and not self._request.array and not self._request.query_array:
                place = self._place(first + (filled[:, column.position] == is_late).argmax())
                cause = f"{'the first' if is_late else 'no'} number in column {column.position + 1}"
                raise ValueError(f"{place} has {cause}; if that is right, give {self._request.option}")

    def _place(self, row: Any) -> str:
        """Rows can be told by their lines unless some take several."""
        if any("\n" in cell for cell in self._rows.flat if cell):
            return f"row {row}"
        with self._request.text() as text:
            lines = (n for n, line in enumerate(text, 1) if n > self._skipped and line.strip(' \t\n,;"'))
            return f"line {next(islice(lines, row, None), 'at the end')}"


def _ids(cells: np.ndarray) -> np.ndarray:
    """They are numbers only if that keeps their spelling, which it would not for 007."""
    if not re.fullmatch(r"(?:(?:0|-?[1-9][0-9]{0,19})\0)*", "\0".join(cells) + "\0"):
        return cells
    return np.fromiter(map(int, cells), np.int64 if max(map(len, cells)) < 19 else object)


def _has_stray_quotes(request: Request) -> bool:
    """Most writers of TSV quote nothing. So where every line has the same number of tabs, a quote is only a letter."""
    tabs, is_open = set(), False
    with request.text() as text:
        for line in (line for line in text if not _PREAMBLE.match(line)):
            tabs.add(line.count("\t"))
            if len(tabs) > 1 or 0 in tabs:
                return False
            is_open = is_open or ('"' in line and bool(_OPEN_QUOTE.search(line)))
    return is_open


def _has_header(first: list[str], below: np.ndarray) -> bool:
    """A header has names where the other lines have numbers or lists, or it numbers the columns as pandas does."""
    kinds, tops = list(map(most_hold, below.T if len(below) else zip(first))), list(map(holds, first))
    if Holds.LISTS in kinds:
        return tops[at := kinds.index(Holds.LISTS)] in (Holds.TEXT, Holds.NUMBERS) and "[" not in first[at]
    numeric = [at for at, kind in enumerate(kinds) if kind in (Holds.NUMBERS, Holds.FIGURES)]
    if not (numbered := [at for at in numeric if tops[at] == Holds.NUMBERS]):
        return not numeric or any(first[at] for at in numeric)
    numbers, count = whole_numbers(first[at] for at in numbered), len(numbered)
    is_count = numbers in (list(range(count)), list(range(1, count + 1)))
    are_years = len(set(numbers)) > 1 and all(1900 <= number < 2100 for number in numbers)
    has_index = not first[0] and (0 in numeric or not len(below))
    is_labelled = has_index or any(LABEL.fullmatch(cell) for cell in first if cell)
    if (is_count or are_years) and (is_labelled or (count > 1 and any(tops[at] == Holds.TEXT for at in numeric))):
        return True
    if not len(below) or (is_count and numbers[0] == 1 and count < FEWEST_IN_A_PATTERN):
        return is_count and count >= FEWEST_IN_A_PATTERN
    above_fractions = not any(whole_numbers([below[0, at]]) for at in numbered)
    if is_count and above_fractions:
        return True
    rises = above_fractions and len(numbers) > 2 and numbers == sorted(set(numbers))
    # A spreadsheet gives a header the format of its column, as in 0.00,1.00,2.00.
    is_formatted = count > 2 and whole_numbers(re.sub(r"[.,]0+$", "", first[i]) for i in numbered) == list(range(count))
    has_fractions = any(re.search(r"[.,]0*[1-9]", text_of(below[0, at])) for at in numbered)
    if is_count or are_years or rises or (is_formatted and has_fractions):
        raise ValueError(f"{listed(first)} could be a header or a vector; give --header or --no-header")
    return False
