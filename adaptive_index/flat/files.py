"""Saving and loading indexes of any type. Flat ones, with or without an id map, get our trailer and come back ours."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from adaptive_index.flat import file_format, swig
from adaptive_index.flat.adoption import adopted
from adaptive_index.flat.base import IndexBase, native_of
from adaptive_index.flat.errors import IndexFileError
from adaptive_index.flat.settings import Settings

FileName = str | bytes | os.PathLike[str]


def write_index(index: faiss.Index, path: FileName | faiss.IOWriter, flags: int = 0) -> None:
    """Save an index in faiss's format. An existing file is replaced only by a complete new one.

    A faiss IOWriter gets faiss's bytes alone, since other data may follow in its stream.
    """
    native = native_of(index)
    if isinstance(path, faiss.IOWriter):
        if isinstance(index, IndexBase):
            index._store.lock.read(faiss.write_index, native, path, flags)
        else:
            faiss.write_index(native, path, flags)
        return
    name = os.fsdecode(path)
    with _naming(f"cannot write {name}"), _replacing(name) as stream:
        if isinstance(index, IndexBase):
            index._write(stream)
        elif swig.flat_part(native) is not None:
            file_format.write(native, Settings().stored(), stream)
        else:
            faiss.write_index(native, swig.untyped.PyCallbackIOWriter(stream.write), flags)


def read_index(path: FileName | faiss.IOReader, flags: int = 0, prepare: bool = False) -> Any:
    """Load an index saved by us or by faiss.

    Args:
        path: A file, or a faiss IOReader, which faiss reads unchecked.
        flags: With `IO_FLAG_MMAP` or `IO_FLAG_MMAP_IFC` the rows are mapped, and the checksum is not verified.
        prepare: Whether to build the fast layout at once.
    """
    if isinstance(path, faiss.IOReader):
        native, stored = faiss.read_index(path, flags), dict[str, Any]()
    else:
        name = os.fsdecode(path)
        with _naming(f"cannot read {name}"):
            native, stored = _read_file(name, flags)
    index = adopted(native, Settings.from_stored(stored))
    if prepare and isinstance(index, IndexBase):
        index.prepare()
    return index


def deserialize_index(data: np.ndarray | bytes, io_flags: int = 0) -> Any:
    """Load an index from the bytes of a file, or from what `faiss.serialize_index` returned."""
    stream = io.BytesIO(data if isinstance(data, bytes) else np.asarray(data).tobytes())
    name = "the serialized index"
    with _naming(f"cannot read {name}"):
        native, stored = _read_stream(stream, name, io_flags)
    return adopted(native, Settings.from_stored(stored))


def _read_file(name: str, flags: int) -> tuple[swig.Native, dict[str, Any]]:
    with open(name, "rb") as stream:
        if not stream.seekable():
            return _read_stream(io.BytesIO(stream.read()), name, flags)
        outline = file_format.Outline(stream, name)
        if not outline.is_flat:
            return faiss.read_index(name, flags), {}
        if any(flags & flag == flag for flag in (faiss.IO_FLAG_MMAP, faiss.IO_FLAG_MMAP_IFC)):
            return faiss.read_index(name, faiss.IO_FLAG_MMAP_IFC), outline.settings
        return outline.load()


def _read_stream(stream: io.BytesIO, name: str, flags: int) -> tuple[swig.Native, dict[str, Any]]:
    outline = file_format.Outline(stream, name)
    if outline.is_flat:
        return outline.load()
    stream.seek(0)
    return faiss.read_index(swig.untyped.PyCallbackIOReader(stream.read), flags), {}


@contextmanager
def _naming(action: str) -> Iterator[None]:
    try:
        yield
    except IndexFileError:
        raise
    except OSError as error:
        raise IndexFileError(error.errno, f"{action}: {error.strerror}") from error
    except RuntimeError as error:
        raise IndexFileError(f"{action}: {error}") from error


@contextmanager
def _replacing(name: str) -> Iterator[io.BufferedWriter]:
    """Open a new file beside `name`, and move it there once it is whole and on disk."""
    target, replaces = Path(os.path.realpath(name)), os.path.exists(name)
    if replaces and not target.is_file():  # a pipe, a device, or the descriptor of a file that has no name
        with open(name, "wb") as stream:
            yield stream
        return
    if replaces:
        os.close(os.open(target, os.O_WRONLY))  # a rename would override write protection
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if replaces:
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
