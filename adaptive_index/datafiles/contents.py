"""What a reader is given and what it returns, whatever the format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from adaptive_index.engine import Kind
from adaptive_index.flat.errors import IndexFileError


@dataclass(frozen=True)
class Request:
    """A file to read. `handles` closes what the reader leaves open, and `array` is the name that the user gave."""

    path: Path
    handles: ExitStack
    array: str | None


@dataclass(frozen=True)
class StoredArray:
    """An array of any shape and type, not yet read. `fetch(start, stop)` reads one or more of its rows.

    `columns` are the names that a table's header gives to the coordinates.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[int, int], np.ndarray]
    columns: tuple[str, ...] = ()

    @classmethod
    def slicing(cls, array: Any) -> "StoredArray":
        return cls(array.shape, array.dtype, lambda start, stop: array[start:stop])


class SavedLayout(NamedTuple):
    """An index file that holds the engine's layout, for one kind of score. Its rows are numbered from `first` on."""

    path: Path
    kind: Kind
    first: int
    shape: tuple[int, int]


@dataclass(frozen=True)
class Contents:
    """A file's arrays by name, its own word for the metric, and the ids and the layout of its rows if it has any."""

    arrays: Mapping[str, StoredArray]
    metric: str | None = None
    ids: np.ndarray | None = None
    layouts: tuple[SavedLayout, ...] = ()


@dataclass(frozen=True)
class Rows:
    """A matrix in a file. A slice of it is a contiguous array: float32 where that loses nothing, else float64."""

    source: str
    stored: StoredArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if np.can_cast(self.stored.dtype, np.float32) else np.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        if start >= stop:
            return np.empty((0, self.shape[1]), self.dtype)
        with blaming(self.source):
            rows = self.stored.fetch(start, stop)
            if rows.shape != (stop - start, self.shape[1]):
                raise ValueError(f"the header promises shape {self.shape}, but rows {start}:{stop} are {rows.shape}")
        return np.ascontiguousarray(rows, self.dtype)


@dataclass(frozen=True)
class VectorFile:
    """The vectors to search, the queries stored beside them, and the other fields of the file's `Contents`."""

    base: Rows
    queries: Rows | None = None
    metric: str | None = None
    ids: np.ndarray | None = None
    layouts: tuple[SavedLayout, ...] = ()


class VectorFileError(ValueError):
    """A file cannot be read as vectors. The message is one line that names it."""


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Turn whatever a format's library raises for a damaged file into one line that names the file."""
    try:
        yield
    except (VectorFileError, ImportError, MemoryError):
        raise
    except IndexFileError as error:  # it names the file itself
        raise VectorFileError(" ".join(str(error).split())) from error
    except Exception as error:  # fed with damaged bytes, the libraries raise anything from KeyError to OverflowError
        cause = " ".join(str(error).split()) or "the file is cut short"
        raise VectorFileError(f"{source}: {cause}") from error


def require_size(found: int, needed: int, promise: str) -> None:
    """Refuse a file of another size than its header implies. A longer one would be read in part."""
    if found != needed:
        fault = "is cut short" if found < needed else "is too long"
        raise ValueError(f"the file {fault}: {promise} needs {needed} bytes, found {found}")


def require_same_order(
    columns: tuple[str, ...], source: str, reference: tuple[str, ...], reference_source: str
) -> None:
    """Coordinates are matched by position, so the same names in another order would give wrong neighbours."""
    if columns != reference and sorted(columns) == sorted(reference):
        raise ValueError(f"{source} has the columns of {reference_source} in another order; give them the same order")


def library(module: str, purpose: str) -> ModuleType:
    """Import the library of a format, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error
