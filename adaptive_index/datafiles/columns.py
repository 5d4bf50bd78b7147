"""Which columns of a table are the vector.

It is the one column of lists, or else all columns of numbers but ids and labels. Where that leaves a doubt the table is
refused, with the option that settles it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby, pairwise
from shlex import quote

from adaptive_index.datafiles.cells import Holds, holds, is_number, items_of, most_hold
from adaptive_index.datafiles.contents import listed
from adaptive_index.datafiles.text import Line, is_float, is_integer

# pandas leaves its index unnamed. The last form is that of movieId.
_LABEL = re.compile(r"(?i:(.*[_ ])?(id|idx|index|label|class|target)|unnamed: \d+|)|.*[a-z](Id|ID|Index|Label|Class)")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")
YEARS = range(1900, 2100)
_FEWEST_TO_COUNT = 8  # so many values that count up by one are names or ids, and no coincidence


@dataclass(frozen=True, eq=False)
class Column:
    position: int
    name: str  # in a file without a header, its number from 1
    holds: Holds
    sample: Sequence[str]


def has_header(sample: Sequence[Line]) -> bool:
    """A header has names where the other lines have numbers or lists, or it numbers the columns as pandas does."""
    line, first = sample[0][0], [cell.strip() for cell in sample[0][1]]
    below = [_cells_at(position, sample[1:]) for position in range(len(first))]
    kinds = list(map(most_hold, below))
    if Holds.LISTS in kinds:
        cell = first[kinds.index(Holds.LISTS)]
        return holds(cell) in (Holds.TEXT, Holds.NUMBERS) and "[" not in cell
    numeric = [position for position, kind in enumerate(kinds) if kind in (Holds.NUMBERS, Holds.FIGURES)]
    numbered = [position for position in numeric if is_number(first[position])]
    if not numbered:
        return any(first[position] for position in numeric)

    numbers = _whole_numbers([first[position] for position in numbered])
    is_labelled = any(_LABEL.fullmatch(cell) for cell in first if cell) or (0 in numeric and not first[0])
    has_names = len(numbers) > 1 and any(holds(first[position]) == Holds.TEXT for position in numeric)
    are_years = len(set(numbers)) > 1 and all(number in YEARS for number in numbers)
    is_count = _counts_up(numbers) and numbers[0] in (0, 1)
    if (is_count or are_years) and (is_labelled or has_names):
        return True
    if is_count and numbers[0] == 1 and len(numbers) < _FEWEST_TO_COUNT:
        return False
    above_fractions = not any(is_integer(below[position][0]) for position in numbered)
    if is_count and above_fractions:
        return True
    rises = len(numbers) > 2 and all(low < high for low, high in pairwise(numbers))
    # A spreadsheet gives a header the format of its column, as in 0.00,1.00,2.00.
    is_formatted_count = len(numbered) > 2 and _floats(first[p] for p in numbered) == list(range(len(numbered)))
    has_fractions = any(value % 1 for value in _floats(below[position][0] for position in numbered))
    if is_count or are_years or (rises and above_fractions) or (is_formatted_count and has_fractions):
        raise ValueError(f"line {line} ({listed(first)}) could be a header or a vector; give --header or --no-header")
    return False


def columns_of(header: Sequence[str] | None, rows: Sequence[Line]) -> list[Column]:
    """Tell from the first rows what each column holds. Spreadsheets save blank columns, which do not count."""
    columns = []
    for position, name in enumerate(map(str.strip, header or [""] * len(rows[0][1]))):
        cells = _cells_at(position, rows)
        if name or any(map(str.strip, cells)):
            is_pandas_index = header is not None and position == 0
            columns.append(
                Column(position, name or ("" if is_pandas_index else str(position + 1)), most_hold(cells), cells)
            )
    return columns


def named(columns: Sequence[Column], names: str) -> list[Column]:
    """Return the columns that names, patterns and ranges between commas pick, or none if one of them picks nothing."""
    if exact := [column for column in columns if column.name == names]:
        return exact
    picks = [_picked(columns, part.strip()) for part in names.split(",")]
    return sorted(set().union(*picks), key=lambda column: column.position) if all(picks) else []


def _picked(columns: Sequence[Column], part: str) -> Sequence[Column]:
    names, (first, _, last) = [column.name for column in columns], part.partition(":")
    if part not in names and first in names and last and last in names:
        return columns[names.index(first) : names.index(last) + 1]
    filled = [column for column in columns if column.holds != Holds.NOTHING]
    return [column for column in filled if column.name == part or fnmatchcase(column.name, part)]


def vector_columns(columns: Sequence[Column], has_names: bool) -> list[Column]:
    """Apply the rule, and raise ValueError if it leaves a doubt."""

    def doubt(cause: str, *choices: Sequence[Column]) -> ValueError:
        options = " or ".join(f"--array {quote(spans(choice))}" for choice in choices if choice)
        return ValueError(f"{cause}. The columns are {listed([column.name for column in columns])}; give {options}")

    def holding(kind: Holds) -> list[Column]:
        return [column for column in columns if column.holds == kind and not _LABEL.fullmatch(column.name)]

    lists = [column for column in columns if column.holds == Holds.LISTS]
    numbers, figures = holding(Holds.NUMBERS), holding(Holds.FIGURES)
    series = _series([c for c in columns if not _LABEL.fullmatch(c.name)]) if has_names else []
    if len(lists) > 1:
        raise doubt("several columns hold lists", *([column] for column in lists))
    if lists and len(series) > max(len(items_of(cell) or ()) for cell in lists[0].sample):
        raise doubt(f"{lists[0].name!r} holds lists, but there are more numbered columns", lists, series)
    if lists:
        return lists
    if figures:
        cell = next(cell for cell in figures[0].sample if holds(cell) == Holds.FIGURES)
        cause = f"column {figures[0].name!r} has {cell[:40]!r}, which is neither a number nor a list in brackets"
        raise doubt(cause, figures[:1], numbers)
    if not numbers:
        found = listed([column.name for column in columns])
        raise ValueError(f"no column but ids and labels holds numbers; found {found}, and expected one vector a line")
    if series and series != numbers:
        raise doubt("the numbered columns are not all of those that hold numbers", series, numbers)
    leading = _whole_numbers(numbers[0].sample)
    if len(numbers) > 1 and not series and len(leading) >= _FEWEST_TO_COUNT and _counts_up(leading):
        raise doubt(f"column {numbers[0].name!r} counts the rows, as ids do", numbers[1:], numbers)
    if len(numbers) == 1 and leading and holding(Holds.TEXT):
        raise doubt(f"only {numbers[0].name!r} holds numbers, and they could be counts or ids", numbers)
    return numbers


def spans(columns: Sequence[Column]) -> str:
    """Name the columns as --array takes them, such as "x,emb_0:emb_7"."""
    runs = groupby(enumerate(columns), lambda pair: pair[1].position - pair[0])
    names = [[column.name for _, column in run] for _, run in runs]
    return ",".join(f"{run[0]}:{run[-1]}" if len(run) > 2 else ",".join(run) for run in names)


def _series(columns: Sequence[Column]) -> list[Column]:
    """Return the longest set of columns of numbers whose names differ only in a number that counts, as in emb_0, emb_1.

    Any other column with such a name belongs to it, whatever it holds.
    """
    by_stem: dict[str, dict[Column, int]] = {}
    for column in columns:
        if parts := _NUMBERED.fullmatch(column.name):
            by_stem.setdefault(parts[1].lower(), {})[column] = int(parts[2])
    counting = [
        list(members)
        for members in by_stem.values()
        if any(_counts_up(pair) for pair in pairwise(sorted(members.values())))
        and any(column.holds == Holds.NUMBERS for column in members)
    ]
    return max(counting, key=len, default=[])


def _cells_at(position: int, rows: Sequence[Line]) -> list[str]:
    return [cells[position] for _, cells in rows if position < len(cells)]


def _whole_numbers(cells: Sequence[str]) -> list[int]:
    """Return nothing unless every cell is a whole number."""
    return list(map(int, cells)) if all(map(is_integer, cells)) else []


def _floats(cells: Iterable[str]) -> list[float]:
    return [float(text) for cell in cells if is_float(text := cell.replace(",", "."))]


def _counts_up(numbers: Sequence[int]) -> bool:
    return bool(numbers) and all(low + 1 == high for low, high in pairwise(numbers))
