"""Which columns of a table are the vector, whatever its format: the one column of lists, or else all columns of numbers
but ids and labels. Where that leaves a doubt the table is refused, with the option that settles it."""

import re
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from shlex import quote
from typing import Any

import numpy as np

from adaptive_index.datafiles.cells import Holds, holds, items_of, most_hold, text_of, whole_numbers
from adaptive_index.datafiles.contents import listed

# pandas leaves its index unnamed, or calls it "Unnamed: 0" or "__index_level_0__". The last form is that of movieId.
LABEL = re.compile(
    r"(?i:(.*[_ .])?(idx?|index|label|class|target)|unnamed: \d+|__index.*|)|.*[a-z](I[dD]|Index|Label|Class)"
)
FEWEST_IN_A_PATTERN = 8  # so many values are no coincidence
_EMBEDDING = re.compile(r"((?i:(?<![a-z])(emb|embed|embedding|vec|vector))|Embedding|Vector)s?[_ ]?\d*(\.|$)")
_PRINTED_NUMBERS = re.compile(r"[\[{]\s*-?\d|\d\.\d[\de+-]*[,;|\s]+-?\d+\.\d")
_ENCODED = re.compile(r"b['\"].{130,}|[\w+/\\=-]{130,}")  # bytes, base64 or hex, and longer than a checksum
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")
_WIDE = 16  # a shorter list may well be a span, a box or a place


class Column:
    """A column as its first cells show it. In a file without a header, its name is its number from 1."""

    def __init__(self, position: int, name: str, cells: Iterable[Any]) -> None:
        self.position, self.name, self.sample = position, name, [cell for cell in cells if cell is not None]
        self.holds = most_hold(self.sample)
        self.example = next((cell for cell in self.sample if holds(cell) == self.holds), None)
        self.width, self.is_called_embedding = len(items_of(self.example)), bool(_EMBEDDING.search(name))

    def may_hide_vectors(self) -> bool:
        """Whether its name or its cells suggest vectors, in a form that the rule cannot read."""
        if self.holds in (Holds.NUMBERS, Holds.LISTS):
            return False
        is_encoded = _ENCODED.fullmatch(text := text_of(self.example)) and len(set(map(len, self.sample))) == 1
        return bool(
            self.is_called_embedding or is_encoded or (self.holds != Holds.TEXT and _PRINTED_NUMBERS.search(text))
        )


def named(columns: Sequence[Column], given: str) -> list[Column]:
    """Return the columns that names, patterns and ranges between commas pick, or none if one of them picks nothing."""
    columns, names = [c for c in columns if c.name], [c.name for c in columns if c.name]

    def picked(part: str) -> Sequence[Column]:
        first, _, last = part.partition(":")
        if part not in names and first in names and last in names:
            return columns[names.index(first) : names.index(last) + 1]
        return [c for c in columns if c.name == part or (fnmatchcase(c.name, part) and c.holds != Holds.NOTHING)]

    picks = [picked(given)] if given in names else [picked(part.strip()) for part in given.split(",")]
    return sorted(set().union(*picks), key=lambda column: column.position) if all(picks) else []


def spans(columns: Sequence[Column]) -> str:
    """Name the columns as --array takes them, such as "x,emb_0:emb_7"."""
    runs = groupby(enumerate(columns), lambda pair: pair[1].position - pair[0])
    names = [[column.name for _, column in run] for _, run in runs]
    return ",".join(f"{run[0]}:{run[-1]}" if len(run) > 2 else ",".join(run) for run in names)


def vector_columns(columns: Sequence[Column], has_names: bool, option: str) -> list[Column]:
    """Apply the rule. Raise ValueError if it leaves a doubt, and warn of what it passes over."""
    names = listed([column.name for column in columns])

    def doubt(cause: str, *choices: Sequence[Column]) -> ValueError:
        options = " or ".join(f"{option} {quote(spans(choice))}" for choice in choices if choice)
        return ValueError(f"{cause}. The columns are {names}; give {options}")

    unlabelled = [column for column in columns if not LABEL.fullmatch(column.name)]
    numbers, figures = ([c for c in unlabelled if c.holds == kind] for kind in (Holds.NUMBERS, Holds.FIGURES))
    lists, series = _rival_lists(columns), _series(unlabelled) if has_names else []
    chosen, hiding = lists or numbers, [c for c in unlabelled if c.may_hide_vectors() and c not in series]
    if len(lists) > 1:
        raise doubt("several columns hold lists", *([column] for column in lists))
    if lists and len(series) > lists[0].width:
        raise doubt(f"{lists[0].name!r} holds lists, but there are more numbered columns", lists, series)
    is_wide = lists and lists[0].width >= _WIDE and not any(column.is_called_embedding for column in hiding)
    is_sure = is_wide or any(column.is_called_embedding for column in chosen)
    if unread := next(iter(([] if lists else figures) + ([] if is_sure else hiding)), None):
        cause = f"column {unread.name!r} has {text_of(unread.example)[:40]!r}, which is neither a number nor a list"
        raise doubt(cause, [unread] if unread.holds == Holds.FIGURES or not chosen else [], chosen)
    if not chosen:
        raise ValueError(f"no column but ids and labels holds numbers or lists of them; found {names}")
    if not lists and series and series != numbers:
        raise doubt("the numbered columns are not all of those that hold numbers", series, numbers)
    if not lists and not series and (ids := _likely_ids(numbers, has_names, len(unlabelled) > len(numbers))):
        raise doubt(f"column {ids.name!r} could hold ids or counts", [c for c in numbers if c is not ids], numbers)
    rivals = [c for c in columns if c.holds in (Holds.LISTS, Holds.NOTHING) or c in hiding] if lists else columns
    if left_out := [column.name for column in rivals if column.name and column not in chosen]:
        warnings.warn(f"left out the columns [{listed(left_out)}]; --array chooses others", stacklevel=2)
    return chosen


def in_counting_order(chosen: list[Column]) -> list[Column]:
    """A writer that sorts names puts emb_10 before emb_2."""
    numbers = {int(parts[2]): column for column in _series(chosen) if (parts := _NUMBERED.fullmatch(column.name))}
    is_count = sorted(numbers) in (list(range(len(chosen))), list(range(1, len(chosen) + 1)))
    return [numbers[number] for number in sorted(numbers)] if is_count else chosen


def _rival_lists(columns: Sequence[Column]) -> list[Column]:
    """Beside one plain list of numbers, a shorter one that is nested or is text counts as metadata."""
    lists = [column for column in columns if column.holds == Holds.LISTS]
    plain = [column for column in lists if isinstance(column.example, np.ndarray) and "." not in column.name]
    return [c for c in lists if len(plain) != 1 or c.width >= plain[0].width or c.is_called_embedding]


def _likely_ids(numbers: Sequence[Column], has_names: bool, has_text: bool) -> Column | None:
    """Return the first or last column if its whole numbers rise, or stand beside fractions or only text."""
    for column in (numbers[0], numbers[-1]):
        values = whole_numbers(column.sample)
        fractions = [
            any("." in str(x) or "," in str(x) for x in c.sample) for c in numbers if values and c is not column
        ]
        is_long, distinct = len(values) >= FEWEST_IN_A_PATTERN, sorted(set(values))
        is_telling = is_long or (column is numbers[0] and len(values) > 1 + has_names)
        are_ids = is_telling and len(distinct) == len(values) and (any(fractions) or (is_long and values == distinct))
        are_labels = is_long and len(distinct) > 1 and all(fractions) and not has_names
        if (are_ids or are_labels) if len(numbers) > 1 else (values and has_text):
            return column
    return None


def _series(columns: Sequence[Column]) -> list[Column]:
    """Return the most columns whose names differ only in a number that counts, as in emb_0, emb_1."""
    by_stem: dict[str, dict[int, Column]] = {}
    for column in columns:
        if parts := _NUMBERED.fullmatch(column.name):
            by_stem.setdefault(parts[1].lower(), {})[int(parts[2])] = column
    counting = [list(each.values()) for each in by_stem.values() if any(number + 1 in each for number in each)]
    return max((each for each in counting if any(c.holds == Holds.NUMBERS for c in each)), key=len, default=[])
