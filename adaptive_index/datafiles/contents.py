"""What a reader is given and what it returns, whatever the format."""

import gzip
import io
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

import faiss
import numpy as np

from adaptive_index.engine import BFLOAT16, STORED_TYPES, Kind, widened
from adaptive_index.flat.errors import IndexFileError

FileName = str | os.PathLike[str]
Stamp = tuple[int, int]

QUERIES_OF = {"base": "queries", "train": "test"}  # the usual names of a base, and of the queries that go with it


def stamp(path: FileName) -> Stamp:
    """Return what shows that a file has changed: its size and its time of modification."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class FileOptions:
    """What the user says about the files."""

    format: str | None = None
    array: str | None = None  # the array or columns of the base
    query_array: str | None = None
    header: bool | None = None  # whether a table's first line is a header
    decimal: str | None = None  # a table's decimal mark
    ids: str | None = None  # the array or column of the rows' ids

    def __post_init__(self) -> None:
        if self.header is not None and not isinstance(self.header, bool):  # to pandas, header=0 means that there is one
            raise ValueError(f"header must be True, False or None, not {self.header!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.', ',' or None, not {self.decimal!r}")


@dataclass(frozen=True, kw_only=True)
class Request(FileOptions):
    """A file to read, for its base or for its queries. `handles` closes what the reader leaves open."""

    path: Path
    handles: ExitStack
    for_queries: bool

    @property
    def option(self) -> str:
        return "--query-array" if self.for_queries else "--array"

    def name_among(self, found: Container[str]) -> str | None:
        """Return the name that the user gave, or else a usual one that is found. Queries may go by the base's name."""
        given = self.query_array if self.for_queries else self.array
        usual = (*QUERIES_OF.values(), self.array, *QUERIES_OF) if self.for_queries else QUERIES_OF
        return given or next((name for name in usual if name and name in found), None)

    def binary(self) -> Any:
        return gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")

    def text(self) -> IO[str]:
        return io.TextIOWrapper(self.binary(), "utf-8-sig", "replace")  # text that is left out may have any encoding


@dataclass(frozen=True)
class StoredArray:
    """An array of any shape and type, not yet read. `fetch(start, stop)` reads one or more of its rows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[int, int], np.ndarray]
    columns: tuple[str, ...] = ()  # the names that a table gives to the coordinates
    verify: Callable[[], None] | None = None  # raises for a fault that fetching could miss, such as a bad checksum
    loaded_bytes: int = 0  # its memory, if it was loaded whole and so needs its file no more

    @classmethod
    def slicing(cls, array: Any, **fields: Any) -> "StoredArray":
        return cls(array.shape or (), array.dtype, lambda start, stop: array[start:stop], **fields)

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
    """A file's arrays by name, and what else it says."""

    arrays: Mapping[str, StoredArray]
    metric: str | None = None  # its own word for it
    ids: np.ndarray | None = None  # one for each row, in place of its number; texts are objects
    layouts: tuple[SavedLayout, ...] = ()
    names: np.ndarray | None = None  # of the file that each row came from
    normalises_queries: bool = False  # whether its index scales each query to length 1, as it has scaled the rows
    query_name: str | None = None  # of the queries that are stored beside the base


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


@dataclass(frozen=True, kw_only=True)
class VectorFile(Contents):
    """A file's contents, with the vectors that were chosen among them."""

    base: Rows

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


def absent(name: str, found: Sequence[str]) -> ValueError:
    return ValueError(f"there is no array or column {name!r}; found {listed(found) if any(found) else 'no names'}")


def library(module: str, purpose: str) -> ModuleType:
    """Import the library of a format, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error
