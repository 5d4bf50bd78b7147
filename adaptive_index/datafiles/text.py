"""What the text formats share: lines, numbers, and errors that name the line."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from adaptive_index.datafiles.contents import Request, StoredArray

Line = tuple[int, Sequence[str]]  # its number from 1, and its cells

SAMPLE_LINES = 100  # the lines from which the layout of a file is told
ONE_HEADER_LINE = "; only one line of names may stand above the vectors"


def open_text(request: Request) -> IO[str]:
    # Only numbers are kept, so a label in another encoding does no harm.
    return request.path.open(encoding="utf-8-sig", errors="replace")


def is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def is_integer(cell: str) -> bool:
    return cell.strip().removeprefix("-").isdecimal()


def matrix(lines: Iterable[Line], dtype: DTypeLike) -> StoredArray:
    """Read a vector from each line. All must be as long as the first."""
    lines = iter(lines)
    if (first := next(lines, None)) is None:
        raise ValueError("the file holds no vectors")
    if not (d := len(first[1])):
        raise ValueError(f"line {first[0]} holds no numbers")

    def vectors() -> Iterator[list[float]]:
        for number, cells in chain([first], lines):
            if len(cells) != d:
                raise ValueError(f"line {number} has {len(cells)} values, but line {first[0]} has {d}")
            try:
                yield list(map(float, cells))
            except ValueError:
                cell = next(cell for cell in cells if not is_float(cell))
                problem = f"{cell[:40]!r}, which is not a number" if cell.strip() else "a missing value"
                is_all_text = number == first[0] and not any(map(is_float, cells))
                raise ValueError(f"line {number} has {problem}" + ONE_HEADER_LINE * is_all_text) from None

    return StoredArray.slicing(np.fromiter(vectors(), np.dtype((dtype, (d,)))))
