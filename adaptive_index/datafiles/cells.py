"""What a table's cell holds, and the text of its numbers as `float` takes it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum


class Holds(Enum):
    NUMBERS = "numbers"
    LISTS = "lists"
    TEXT = "text"
    FIGURES = "figures"  # digits that make neither a number nor a list, such as "20%" or a date
    NOTHING = "nothing"


_NUMBER = re.compile(r"[-+]?(?:[.,]?\d(?:[\d.,]*)(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "<na>"}
# As Python, numpy, torch and SQL print a list: [1, 2], [[1 2]], (1, 2), {1,2} or tensor([1, 2], device='cpu').
_LIST = re.compile(r"(?:[\w.]+\()?[\[({]+([^\[\](){}]*)[\])}]+(?:,\s*\w+=[^\[\]]*\))?")
_TYPED_SCALAR = re.compile(r"\b(?:np\.\w+|tensor)\(([^\[\](),]*)\)")
_DECIMAL = re.compile(r"\d\.\d")


def is_number(cell: str) -> bool:
    """Whether it is a number with either decimal mark, and perhaps a mark between thousands."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def items_of(cell: str) -> list[str] | None:
    """Return the items of a list in brackets, or None if the cell holds no whole list."""
    whole = _LIST.fullmatch(_TYPED_SCALAR.sub(r"\1", cell).strip())
    return split_items(whole[1]) if whole else None


def split_items(text: str) -> list[str]:
    return text.split("," if "," in text else None)


def holds(cell: str) -> Holds:
    cell = cell.strip()
    if cell.lower() in _MISSING:
        return Holds.NOTHING
    if is_number(cell):
        return Holds.NUMBERS
    items = items_of(cell)
    # Accountants write -5 as (5).
    if items and is_number(items[0]) and (len(items) > 1 or "[" in cell):
        return Holds.LISTS
    has_letters = any(map(str.isalpha, cell))
    is_mostly_decimals = len(_DECIMAL.findall(cell)) > 1 and sum(map(str.isdigit, cell)) > sum(map(str.isalpha, cell))
    return Holds.TEXT if has_letters and not is_mostly_decimals else Holds.FIGURES


def most_hold(cells: Iterable[str]) -> Holds:
    """Judge by most cells, so that a bad cell among numbers is an error and does not cost the whole column."""
    counts = Counter(map(holds, cells))
    del counts[Holds.NOTHING]
    return max(Holds, key=counts.__getitem__) if counts else Holds.NOTHING


# For each mark, a number in which it could stand between thousands.
_GROUPED = {
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class DecimalMarks:
    """Rewrites the numbers of one file with a decimal point, and notices if 1,250 or 1.250 could mean 1250 in it.

    Args:
        stated: The file's decimal mark, if the user has given it. The other mark may then stand between thousands.
        comma_is_likely: Whether 1,250 alone is no cause for doubt.
    """

    def __init__(self, stated: str | None, comma_is_likely: bool) -> None:
        self._stated, self._comma_is_likely = stated, comma_is_likely
        self._proven: set[str] = set()  # the marks that some number can only have as its decimal mark
        self._doubtful: dict[str, str] = {}  # for each mark, the first place where it could be either

    def with_points(self, line: int, cells: Sequence[str]) -> Sequence[str]:
        if self._stated:
            return [self._as_stated(line, cell.strip()) for cell in cells]
        text = " ".join(cells)
        for mark in ".,":
            if mark in text and not (mark in self._proven and mark in self._doubtful):
                self._note(line, mark, cells)
        return [self._with_point(line, cell) for cell in cells] if "," in text else cells

    def require_no_doubt(self) -> None:
        has_commas = "," in self._proven or "," in self._doubtful
        comma_is_sure = "." not in self._proven and ("," in self._proven or self._comma_is_likely)
        for mark, is_sure in ((",", comma_is_sure), (".", not has_commas)):
            if mark in self._doubtful and not is_sure:
                raise _doubt(self._doubtful[mark])

    def _note(self, line: int, mark: str, cells: Sequence[str]) -> None:
        for cell in cells:
            # Looking for the mark before three last digits spares most cells the pattern.
            if cell.rstrip()[-4:-3] == mark and _GROUPED[mark].fullmatch(cell.strip()):
                self._doubtful.setdefault(mark, _place(line, cell))
            elif mark in cell:
                self._proven.add(mark)

    def _with_point(self, line: int, cell: str) -> str:
        if "," not in cell or not is_number(cell):
            return cell
        if "." in cell or cell.count(",") > 1:
            raise _doubt(_place(line, cell))
        return cell.replace(",", ".")

    def _as_stated(self, line: int, cell: str) -> str:
        other = "." if self._stated == "," else ","
        if other in cell and is_number(cell) and not _GROUPED[other].fullmatch(cell):
            raise ValueError(f"{_place(line, cell)}, but the decimal mark is given as {self._stated!r}")
        return cell.replace(other, "").replace(",", ".") if is_number(cell) else cell


def _place(line: int, cell: str) -> str:
    return f"line {line} has {cell.strip()[:40]!r}"


def _doubt(place: str) -> ValueError:
    return ValueError(f"{place}, where a mark could stand between thousands; give --decimal . or --decimal ,")
