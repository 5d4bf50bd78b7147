"""Work on a few rows at a time, so that temporary arrays stay small and errors still name the right row."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.utils import gen_batches

CELLS_AT_ONCE = 1 << 21


class RowError(ValueError):
    """An error about one row. Its arguments are the text before the row's number, the number, and the text after it."""

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


def batches(count: int, width: int, most: int = CELLS_AT_ONCE) -> Iterator[slice]:
    """Cut `count` items into slices small enough that `width` numbers for each item take little memory."""
    return gen_batches(count, max(1, min(most, CELLS_AT_ONCE // width)))


@contextmanager
def numbered_from(start: int) -> Iterator[None]:
    """Make a `RowError` about a batch name the row of the whole table."""
    try:
        yield
    except RowError as error:
        before, row, after = error.args
        error.args = before, start + row, after
        raise
