"""What a reader is given and what it returns, whatever the format."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import faiss
import numpy as np

from adaptive_index.datafiles.cells import is_number
from adaptive_index.engine import BFLOAT16, STORED_TYPES, Kind, widened
from adaptive_index.flat.errors import IndexFileError

Stamp = tuple[int, int]


def stamp(path: str | os.PathLike[str]) -> Stamp:
    """Return what shows that a file has changed: its size and its time of modification."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Request:
    """A file to read. `handles` closes what the reader leaves open, and the rest is what the user gave."""

    path: Path
    handles: ExitStack
    array: str | None
    header: bool | None
    decimal: str | None


@dataclass(frozen=True)
class StoredArray:
    """An array of any shape and type, not yet read. `fetch(start, stop)` reads one or more of its rows.

    Attributes:
        columns: The names that a table's header gives to the coordinates.
        verify: Called once the array is chosen. It raises for a fault that fetching could miss, such as a bad checksum.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[int, int], np.ndarray]
    columns: tuple[str, ...] = ()
    verify: Callable[[], None] | None = None

    @classmethod
    def slicing(cls, array: Any) -> "StoredArray":
        return cls(array.shape, array.dtype, lambda start, stop: array[start:stop])

    @property
    def holds_real_numbers(self) -> bool:
        return self.dtype.kind in "biuf" or self.dtype in STORED_TYPES


class SavedLayout(NamedTuple):
    """An index file that holds the engine's layout, for one kind of score. Its rows are numbered from `first` on."""

    path: Path
    stamp: Stamp
    kind: Kind
    first: int
    shape: tuple[int, int]


@dataclass(frozen=True)
class Contents:
    """A file's arrays by name, and what else it says.

    Attributes:
        metric: Its own word for the metric.
        ids: One for each row, in place of its number.
        names: The name of the file that each row came from.
        normalises_queries: Whether its index scales each query to length 1, as it has scaled the rows.
    """

    arrays: Mapping[str, StoredArray]
    metric: str | None = None
    ids: np.ndarray | None = None
    layouts: tuple[SavedLayout, ...] = ()
    names: np.ndarray | None = None
    normalises_queries: bool = False


@dataclass(frozen=True)
class Rows:
    """A matrix in a file. A slice of it is a contiguous array of `dtype`. `origin` says where in the file it lies."""

    source: str
    stored: StoredArray
    origin: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype:
        """The file's own type if the engine takes it, else float32 where that loses nothing, else float64."""
        if (native := self.stored.dtype.newbyteorder("=")) in STORED_TYPES:
            return native
        return np.dtype(np.float32 if np.can_cast(native, np.float32) else np.float64)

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

    def floats(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return a slice as float32, or as float64 if it is that."""
        return widened(self[start:stop])

    def __str__(self) -> str:
        dtype = self.stored.dtype
        type_name = "bfloat16" if dtype == BFLOAT16 else "int8" if dtype.names else dtype.name
        size = f"{len(self):,} rows x {self.shape[1]:,} columns of {type_name}"
        return f"Read {self.source}: {size}" + f", from {self.origin}" * bool(self.origin)


@dataclass(frozen=True)
class VectorFile:
    """The vectors to search, the queries stored beside them, and the other fields of the file's `Contents`."""

    base: Rows
    queries: Rows | None = None
    metric: str | None = None
    ids: np.ndarray | None = None
    layouts: tuple[SavedLayout, ...] = ()
    names: np.ndarray | None = None
    normalises_queries: bool = False

    def as_searched(self, queries: np.ndarray) -> np.ndarray:
        """Return the queries as the file's own index would search for them."""
        if self.normalises_queries:
            queries = np.array(queries, np.float32, order="C")
            faiss.normalize_L2(queries)
        return queries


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


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quote names for a message. Of many, only the first and the last are shown."""
    shown = [repr(name[:40]) for name in names]
    if len(shown) > most:
        shown[most - 3 : -3] = [f"{len(shown) - most} more"]
    return ", ".join(shown) or "nothing"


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
    if columns and reference and columns != reference and (_are_values(columns) or _are_values(reference)):
        raise ValueError(f"the first lines of {source} and {reference_source} differ, so one may be no header")


def _are_values(names: tuple[str, ...]) -> bool:
    """--header holds for every table of a command, and would cost one that has none its first vector."""
    counts = [tuple(map(str, range(start, start + len(names)))) for start in (0, 1)]
    return names not in counts and all(map(is_number, names))


def library(module: str, purpose: str) -> ModuleType:
    """Import the library of a format, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error
