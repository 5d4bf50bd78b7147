"""What a table's cell holds, and the numbers in it. A cell is None, a number, an array of numbers, or else text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any

import numpy as np

# FIGURES are digits that make neither a number nor a list, such as "20%" or a date.
Holds = Enum("Holds", ["NUMBERS", "LISTS", "TEXT", "FIGURES", "NOTHING"])

SAMPLE_ROWS = 100  # the rows from which the layout of a file is told
NUMBER = re.compile(r"[-+]?(?:[.,]?\d(?:[\d.,]*)(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "<na>", "[]"}
# As Python, numpy, torch and SQL print a list: [1, 2], [[1 2]], (1, 2), {1,2} or tensor([1, 2], device='cpu').
_LIST = re.compile(r"(?:[\w.]+\()?[\[({]+([^\[\](){}]*)[\])}]+(?:,\s*\w+=[^\[\]]*\))?")
_TYPED_SCALAR = re.compile(r"\b(?:np\.\w+|tensor|Decimal)\(([^\[\](),]*)\)")


def text_of(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def whole_numbers(cells: Iterable[Any]) -> list[int]:
    """Return nothing unless every cell is a whole number."""
    texts = list(map(text_of, cells))
    return list(map(int, texts)) if all(text.removeprefix("-").isdecimal() for text in texts) else []


def items_of(cell: Any, bare: bool = False) -> Any:
    """Return the items of a whole list, or nothing. A `bare` list needs no brackets."""
    if isinstance(cell, np.ndarray):
        return cell
    text = text_of(cell)
    if text.rfind("[") == 0 and text[-1] == "]" and "(" not in text:  # the usual form, which needs no pattern
        inside = text[1:-1]
    else:
        whole = _LIST.fullmatch(_TYPED_SCALAR.sub(r"\1", text))
        inside = whole[1] if whole else text if bare else ""
    inside = inside.replace("'", "").replace('"', "")
    return inside.split("," if "," in inside else None)


def holds(cell: Any) -> Holds:
    if isinstance(cell, np.ndarray):
        return Holds.LISTS
    if (text := text_of(cell)).lower() in _MISSING:
        return Holds.NOTHING
    if NUMBER.fullmatch(text):
        return Holds.NUMBERS
    # Accountants write -5 as (5).
    if (items := items_of(text)) and NUMBER.fullmatch(items[0].strip()) and (len(items) > 1 or "[" in text):
        return Holds.LISTS
    letters = sum(map(str.isalpha, text))
    is_mostly_decimals = len(re.findall(r"\d\.\d", text)) > 1 and sum(map(str.isdigit, text)) > letters
    return Holds.TEXT if letters and not is_mostly_decimals else Holds.FIGURES


def most_hold(cells: Iterable[Any]) -> Holds:
    """Judge by most cells, so that a bad cell among numbers is an error and does not cost the whole column."""
    counts = Counter(map(holds, cells))
    del counts[Holds.NOTHING]
    return max(Holds, key=counts.__getitem__) if counts else Holds.NOTHING


def vector_of(items: Sequence[Any], d: int, place: Callable[[], str]) -> Any:
    """Return the items as numbers, of which there must be `d`."""
    if not len(items):
        raise ValueError(f"{place()} has no vector, or one that is cut short")
    if len(items) != d:
        raise ValueError(f"{place()} has {len(items)} values, but the vectors have {d}")
    if isinstance(items, np.ndarray):
        return items
    rest = iter(items)
    try:
        return np.fromiter(map(float, rest), np.float64)
    except (TypeError, ValueError):
        text = text_of(items[d - 1 - len(list(rest))])  # the one before those that are left
        fault = "a missing value" if text in ("", "None") else f"{text[:40]!r}, which is not a number"
        raise ValueError(f"{place()} has {fault}") from None
