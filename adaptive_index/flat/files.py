"""Saving and loading indexes of any type. Flat ones, with or without wrappers, get our trailer and come back ours."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, BinaryIO

import faiss
import numpy as np

from adaptive_index.flat import file_format, swig
from adaptive_index.flat.adoption import adopted
from adaptive_index.flat.base import is_ours, native_of
from adaptive_index.flat.errors import IndexFileError, InputError
from adaptive_index.flat.openmp import with_safe_openmp
from adaptive_index.flat.replacing import replacing
from adaptive_index.flat.settings import Settings

FileName = str | bytes | os.PathLike[str]
_MAP_ROWS = getattr(faiss, "IO_FLAG_MMAP_IFC", 0)  # before faiss 1.11 the rows are always read


def write_index(
    index: faiss.Index, path: FileName | BinaryIO | faiss.IOWriter, flags: int = 0, *, layout: bool = True
) -> None:
    """Save an index of any type in faiss's format. A flat one also gets its settings and a checksum.

    A symbolic link is followed. The old file's permissions are kept, and so are its group and owner if this user may
    assign them. A pipe, a device or the descriptor of a file with no name is written directly. Of the ordering only the
    name is saved.

    Args:
        index: One of our indexes, or one of faiss's.
        path: A file name, whose old file is replaced only by a complete new one; a binary file object, which is written
            from its present position and left open; or a faiss IOWriter, which gets faiss's bytes alone, since other
            data may follow in its stream.
        flags: faiss's `IO_FLAG_*` bits, which matter only to indexes that are not flat.
        layout: Whether to store the fast layout of a prepared index too, so that it is fast as soon as it is loaded.
            That adds 30 to 40% of the rows' size as float32, and release 0.1 cannot read it.

    Raises:
        IndexFileError: The file cannot be written, or the index was read with `verify=False` from a damaged one.
        InputError: `index` is not an index, or `path` is none of the above.
    """
    native = native_of(index)
    if isinstance(path, faiss.IOWriter):
        if is_ours(index):
            index._store.verify()
            index._store.lock.read(swig.real.write_index, native, path, flags)
        else:
            swig.real.write_index(native, path, flags)
        return
    name = _name_of(path, "write")
    opened = replacing(name) if isinstance(path, str | bytes | os.PathLike) else _writing_in_full(path)
    with _naming(f"cannot write {name}"), opened as stream:
        if is_ours(index):
            index._write(stream, layout)
        elif swig.layers(native):
            file_format.write(native, Settings().stored(), stream)
        else:
            swig.real.write_index(native, swig.real.PyCallbackIOWriter(stream.write), flags)


def read_index(
    path: FileName | BinaryIO | faiss.IOReader, flags: int = 0, prepare: bool = False, *, verify: bool = True
) -> Any:
    """Load an index saved by us or by faiss.

    If no installed plugin offers the saved ordering, the index gets the default one, with a warning. Bytes after the
    end of a plain faiss file are ignored. A file object is never mapped, and one that cannot seek is first read into
    memory whole. Ids are always held in memory.

    Args:
        path: A file name; a binary file object, which must hold one index from its present position to its end; or a
            faiss IOReader, which faiss reads unchecked.
        flags: faiss's `IO_FLAG_*` bits. Of a flat index, only `IO_FLAG_MMAP_IFC` maps the rows and any layout. Where
            faiss cannot map, as on macOS before 1.14.2, the file is read.
        prepare: Whether to build the fast layout at once, unless the file holds it.
        verify: Whether to check the checksum now, which reads all of a mapped file. If false, it is checked before the
            index is first saved, copied or changed, and until then a damaged file can give wrong neighbours.

    Returns:
        One of our indexes if the file holds a flat one, with or without transforms and an id map. Otherwise faiss's.

    Raises:
        IndexFileError: The file cannot be read, is damaged, or needs a newer release.
        InputError: `path` is none of the above.
    """
    if isinstance(path, faiss.IOReader):
        index = adopted(swig.real.read_index(path, flags), Settings())
    else:
        name = _name_of(path, "read")
        with _naming(f"cannot read {name}"):
            is_named = isinstance(path, str | bytes | os.PathLike)
            index = _read_file(name, flags, verify) if is_named else _read_stream(path, name, flags, verify)
    if prepare and is_ours(index):
        index.prepare()
    return index


def deserialize_index(data: np.ndarray | bytes, io_flags: int = 0) -> Any:
    """Load an index from the bytes of a file, or from what `faiss.serialize_index` returned, as `read_index` would."""
    stream = io.BytesIO(data if isinstance(data, bytes) else np.asarray(data).tobytes())
    name = "the serialized index"
    with _naming(f"cannot read {name}"):
        return _read_stream(stream, name, io_flags, verify=True)


def verify_checksum(path: FileName) -> None:
    """Check every byte of an index file without loading it. A plain faiss file has only its headers checked.

    Raises:
        IndexFileError: The file cannot be read, is damaged, or needs a newer release.
    """
    name = os.fsdecode(path)
    with _naming(f"cannot read {name}"), open(name, "rb") as stream:
        verify = file_format.Outline(stream, name).file_verifier()
        verify()


def _index_of(loaded: file_format.Loaded, name: str, verify: bool) -> Any:
    if verify:
        loaded.verify()
    index = adopted(loaded.native, Settings.from_stored(loaded.settings))
    if not verify:
        index._store.verify_later(loaded.verify)
    if "layout" in loaded.settings:
        try:
            index._store.restore_layout(loaded.layout)
        except ValueError as error:
            raise IndexFileError(f"{name} is damaged: its layout cannot be used, since {error}") from error
        except MemoryError:  # the index is whole without it
            pass
    return index


def _name_of(path: Any, action: str) -> str:
    """Return a file's name, or what messages should call a file object."""
    if isinstance(path, str | bytes | os.PathLike):
        return os.fsdecode(path)
    if isinstance(path, io.TextIOBase) or not hasattr(path, action):
        raise InputError(f"path must be a file name or a file object opened in binary mode, not {path!r}")
    name = getattr(path, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | bytes) else f"the {type(path).__name__}"


def _read_file(name: str, flags: int, verify: bool) -> Any:
    with open(name, "rb") as stream:
        if not stream.seekable():
            return _read_stream(stream, name, flags, verify)
        outline = file_format.Outline(stream, name)
        if not outline.is_flat:
            # faiss looks for on-disk lists beside the name, so it gets the name if it can take it: it encodes as UTF-8.
            is_utf8 = name.encode(errors="replace") == os.fsencode(name)
            return swig.real.read_index(name if is_utf8 else _name_by_descriptor(stream, name), flags)
        # Under IO_FLAG_MMAP faiss copies a flat index, so its programs may go on to rewrite the file in place.
        if flags & _MAP_ROWS and (native := _mapped_native(stream, name)):
            return _index_of(outline.with_mapped_layout(native), name, verify)
        return _index_of(outline.load(), name, verify)


def _mapped_native(stream: BinaryIO, name: str) -> swig.Native | None:
    """Return None where faiss cannot map. Any fault of the file itself shows again when it is read."""
    position = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
    try:
        return with_safe_openmp(swig.real.read_index, _name_by_descriptor(stream, name), _MAP_ROWS)
    except RuntimeError:
        os.lseek(stream.fileno(), position, os.SEEK_SET)  # the stream's buffer relies on it
        return None


def _name_by_descriptor(stream: BinaryIO, name: str) -> str:
    """Return an ASCII name for the very file that was checked, even if it has been replaced since."""
    os.lseek(stream.fileno(), 0, os.SEEK_SET)  # on macOS the new handle shares this one's position
    alias = f"/dev/fd/{stream.fileno()}"
    return alias if os.path.exists(alias) else name


def _read_stream(stream: Any, name: str, flags: int, verify: bool) -> Any:
    if not (hasattr(stream, "seekable") and stream.seekable()):
        stream = io.BytesIO(stream.read())
    start, outline = stream.tell(), file_format.Outline(stream, name)
    if outline.is_flat:
        return _index_of(outline.load(), name, verify)
    stream.seek(start)
    return swig.real.read_index(swig.real.PyCallbackIOReader(stream.read), flags)


@contextmanager
def _writing_in_full(stream: Any) -> Iterator[Any]:
    """An unbuffered file object, such as a socket's, may take only part of what it is given."""
    if not isinstance(stream, io.RawIOBase):
        yield stream
        if hasattr(stream, "flush"):
            stream.flush()  # so that a full disk is reported here
        return

    def write(data: bytes) -> int:
        rest = memoryview(data)
        while rest:
            if not (written := stream.write(rest)):
                raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            rest = rest[written:]
        return len(data)

    yield SimpleNamespace(write=write)


@contextmanager
def _naming(action: str) -> Iterator[None]:
    try:
        yield
    except IndexFileError:
        raise
    except OSError as error:
        if error.errno is None:
            raise IndexFileError(f"{action}: {error!r}") from error
        raise IndexFileError(error.errno, f"{action}: {error.strerror}") from error
    except (RuntimeError, EOFError) as error:  # a compressed stream that is cut short raises EOFError
        raise IndexFileError(f"{action}: {error}") from error
