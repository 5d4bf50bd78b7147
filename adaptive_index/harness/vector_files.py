"""Files of vectors, opened without loading them, so that one larger than memory can be read a slice at a time."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import faiss
import numpy as np

from adaptive_index.flat import AdaptiveFlatIndex, read_index


@dataclass(frozen=True)
class Rows:
    """A matrix in a file. A slice of it is a contiguous array: float32 where that loses nothing, else float64."""

    source: str
    shape: tuple[int, ...]
    fetch: Callable[[int, int], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        with _blaming(self.source):
            rows = self.fetch(start, stop)
        return np.ascontiguousarray(rows, np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)


@dataclass(frozen=True)
class VectorFile:
    """What a file holds. `metric` is the file's own word for it, and `ids` are those of a faiss id map."""

    base: Rows
    queries: Rows | None = None
    metric: str | None = None
    ids: np.ndarray | None = None


@contextmanager
def open_vectors(path: str | os.PathLike[str]) -> Iterator[VectorFile]:
    """Open a file of vectors. One that is cut, empty or unknown raises ValueError with its name and the cause."""
    path = Path(path)
    with ExitStack() as handles:
        with path.open("rb") as file:
            magic = file.read(4)
        with _blaming(str(path)):
            if not magic:
                raise ValueError("the file is empty")
            reader = _faiss_index if magic in _FAISS_TAGS else _READERS.get(path.suffix.lower())
            if reader is None:
                raise ValueError(f"unknown kind of file; expected {', '.join(_READERS)} or a faiss flat index")
            vectors = reader(path, handles)
        yield vectors


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    """Turn whatever a format's library raises for a damaged file into one line that names the file."""
    try:
        yield
    except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = " ".join(str(error).split()) or "the file is cut short"
        raise ValueError(cause if source in cause else f"{source}: {cause}") from error


def _matrix(path: Path, shape: tuple[int, ...], dtype: np.dtype, fetch: Callable[[int, int], np.ndarray]) -> Rows:
    if dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, found {dtype}")
    if len(shape) != 2 or shape[1] < 1:
        raise ValueError(f"expected one vector a row, found an array of shape {shape}")
    return Rows(str(path), shape, fetch)


def _sliced(path: Path, array: Any) -> Rows:
    return _matrix(path, array.shape, array.dtype, lambda start, stop: array[start:stop])


def _npy_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    try:
        shape, by_columns, dtype = read(file)
    except (SyntaxError, TypeError, TokenError) as error:  # the header is a Python literal
        raise ValueError("the header is damaged") from error
    if dtype.hasobject:
        raise ValueError("expected real numbers, found Python objects")
    if size < (needed := file.tell() + int(np.prod(shape, dtype=object)) * dtype.itemsize):
        raise ValueError(f"the file is cut short: shape {shape} needs {needed} bytes, found {size}")
    return shape, by_columns, dtype


def _npy(path: Path, handles: ExitStack) -> VectorFile:
    with path.open("rb") as file:
        _npy_header(file, path.stat().st_size)
    return VectorFile(_sliced(path, np.load(path, mmap_mode="r")))


def _npz(path: Path, handles: ExitStack) -> VectorFile:
    if not zipfile.is_zipfile(path):
        raise ValueError("the file is cut short, or is no .npz archive")
    archive = handles.enter_context(zipfile.ZipFile(path))
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

    def streamed(name: str) -> Rows:
        file = handles.enter_context(archive.open(members[name]))
        shape, by_columns, dtype = _npy_header(file, members[name].file_size)
        if by_columns:  # no row is whole before the last column, so this order cannot be streamed
            file.seek(0)
            return _sliced(path, np.lib.format.read_array(file))
        body = file.tell()

        def fetch(start: int, stop: int) -> np.ndarray:
            row_bytes = shape[1] * dtype.itemsize
            file.seek(body + start * row_bytes)
            return np.frombuffer(file.read((stop - start) * row_bytes), dtype).reshape(stop - start, shape[1])

        return _matrix(path, shape, dtype, fetch)

    if "base" not in members and len(members) != 1:
        raise ValueError(f"expected an array named 'base', found {list(members)}")
    if len(members) == 1:
        return VectorFile(streamed(*members))
    return VectorFile(streamed("base"), streamed("queries") if "queries" in members else None)


def _vecs(dtype: str, path: Path, handles: ExitStack) -> VectorFile:
    """Each row is its length as int32, then its values."""
    raw = np.memmap(path, np.uint8, "r")
    d = int.from_bytes(raw[:4].tobytes(), "little", signed=True)
    row_bytes = 4 + d * np.dtype(dtype).itemsize
    if d < 1 or len(raw) % row_bytes:
        raise ValueError(f"cut short or of another kind: {len(raw)} bytes do not make whole rows of {d} dimensions")
    records = raw.reshape(-1, row_bytes)

    def fetch(start: int, stop: int) -> np.ndarray:
        lengths = records[start:stop, :4].view("<i4")[:, 0]
        if len(odd := np.flatnonzero(lengths != d)):
            raise ValueError(f"row {start + odd[0]} claims {lengths[odd[0]]} dimensions, but row 0 has {d}")
        return records[start:stop, 4:].view(dtype)

    return VectorFile(_matrix(path, (len(records), d), np.dtype(dtype), fetch))


def _bin(dtype: str, path: Path, handles: ExitStack) -> VectorFile:
    """The number of rows and their length as uint32, then the values."""
    raw = np.memmap(path, np.uint8, "r")
    if len(raw) < 8:
        raise ValueError(f"the file is cut short: the header needs 8 bytes, found {len(raw)}")
    n, d = raw[:8].view("<u4").tolist()
    if len(raw) != (needed := 8 + n * d * np.dtype(dtype).itemsize):
        fault = "is cut short" if len(raw) < needed else "is too long"
        raise ValueError(f"the file {fault}: {n} rows of {d} dimensions need {needed} bytes, found {len(raw)}")
    return VectorFile(_sliced(path, raw[8:].view(dtype).reshape(n, d)))


def _hdf5(path: Path, handles: ExitStack) -> VectorFile:
    try:
        import h5py
    except ImportError as error:
        raise ImportError('reading HDF5 needs h5py: pip install ".[hdf5]"') from error
    file = handles.enter_context(h5py.File(path, "r"))
    matrices = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
    if "train" not in matrices:
        raise ValueError(f"expected a data set named 'train', found {list(matrices)}")
    metric = np.asarray(file.attrs.get("distance", "")).astype(str).item()  # some writers make bytes, or an array
    return VectorFile(
        _sliced(path, matrices["train"]),
        _sliced(path, matrices["test"]) if "test" in matrices else None,
        metric.lower() or None,
    )


def _faiss_index(path: Path, handles: ExitStack) -> VectorFile:
    index = read_index(path, faiss.IO_FLAG_MMAP)
    has_ids = isinstance(index, faiss.IndexIDMap)
    if not isinstance(index.index if has_ids else index, AdaptiveFlatIndex):
        raise ValueError("the index inside the id map is not flat")

    def fetch(start: int, stop: int) -> np.ndarray:
        return (index.index if has_ids else index).reconstruct_n(start, stop - start)

    names = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "ip"}
    return VectorFile(
        _matrix(path, (index.ntotal, index.d), np.dtype(np.float32), fetch),
        metric=names.get(index.metric_type, f"faiss metric {index.metric_type}"),
        ids=faiss.vector_to_array(index.id_map) if has_ids else None,
    )


_FAISS_TAGS = (b"IxF2", b"IxFI", b"IxFl", b"IxMp", b"IxM2")
_READERS: dict[str, Callable[[Path, ExitStack], VectorFile]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".fvecs": partial(_vecs, "<f4"),
    ".bvecs": partial(_vecs, "u1"),
    ".ivecs": partial(_vecs, "<i4"),
    ".fbin": partial(_bin, "<f4"),
    ".u8bin": partial(_bin, "u1"),
    ".i8bin": partial(_bin, "i1"),
    ".hdf5": _hdf5,
    ".h5": _hdf5,
}
