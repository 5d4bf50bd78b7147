"""The stored form of an index: faiss's own bytes, then a trailer that faiss ignores. docs/files.md gives the layout."""

import json
import os
import struct
import zlib
from typing import Any, NoReturn

import faiss

from adaptive_index.flat import swig
from adaptive_index.flat.errors import IndexFileError
from adaptive_index.flat.settings import ROTATIONS

Stream = Any  # a binary file, seekable for reading

VERSION = 1
MAGIC = b"AdaptIdx"
FLAT_TAGS = (b"IxF2", b"IxFI", b"IxFl")
ID_MAP_TAGS = (b"IxMp", b"IxM2")
HEADER = struct.Struct("<iq17xi")  # after the tag: d, ntotal, two constants and is_trained, metric
COUNT = struct.Struct("<Q")
TRAILER_START = struct.Struct("<8sII")  # magic, version, length of the settings
TRAILER_END = struct.Struct("<I8s")  # CRC-32 of all before it, magic
LONGEST_SETTINGS = 1 << 16


class _Checksummed:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.checksum = stream, 0

    def write(self, data: bytes) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self.stream.write(data)

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.checksum = zlib.crc32(data, self.checksum)
        return data


def write(native: swig.Native, settings: dict[str, Any], stream: Stream) -> None:
    """Write a native flat index, or an id map over one."""
    summed = _Checksummed(stream)
    faiss.write_index(native, swig.untyped.PyCallbackIOWriter(summed.write))
    text = json.dumps(settings).encode()
    summed.write(TRAILER_START.pack(MAGIC, VERSION, len(text)) + text)
    stream.write(TRAILER_END.pack(summed.checksum, MAGIC))


def read(stream: Stream, name: str) -> tuple[swig.Native, dict[str, Any]]:
    """Return the native and the settings of a stream that `Outline` finds flat, checking every byte."""
    return Outline(stream, name).load()


class Outline:
    """What the headers and the trailer say, checked against each other and the length, without reading any row.

    Attributes:
        is_flat: False for another type of index, of which nothing more is known.
        settings: Empty for a plain faiss file.
    """

    def __init__(self, stream: Stream, name: str) -> None:
        self._stream, self._name = stream, name
        self._size = stream.seek(0, os.SEEK_END)
        self._checksum: int | None = None
        self.settings: dict[str, Any] = {}
        stream.seek(max(self._size - len(MAGIC), 0))
        ends_like_ours = stream.read() == MAGIC
        stream.seek(0)
        self.is_flat = self._skip_index()
        if self.is_flat:
            self._index_size = stream.tell()
            self._read_trailer(ends_like_ours)
        elif ends_like_ours:
            self._refuse("its header does not name a flat index")

    def load(self) -> tuple[swig.Native, dict[str, Any]]:
        self._stream.seek(0)
        summed = _Checksummed(self._stream)
        native = faiss.read_index(
            swig.untyped.PyCallbackIOReader(self._stream.read if self._checksum is None else summed.read)
        )
        if self._checksum is not None:
            summed.read(self._size - self._index_size - TRAILER_END.size)
            if summed.checksum != self._checksum:
                self._refuse("its checksum does not match its contents")
        return native, self.settings

    def _skip_index(self) -> bool:
        tag, outer = self._take(4), None
        if tag in ID_MAP_TAGS:
            outer = self._read_header()
            tag = self._take(4)
        if tag not in FLAT_TAGS:
            return False
        d, count = self._read_header()
        self._skip_array(count * d, 4, "floats")
        if outer is not None:
            if outer != (d, count):
                self._refuse(f"its id map has (d, ntotal) = {outer}, but the index inside has {(d, count)}")
            self._skip_array(count, 8, "ids")
        return True

    def _read_header(self) -> tuple[int, int]:
        d, count, metric = HEADER.unpack(self._take(HEADER.size))
        if d < 0 or count < 0 or (count and not d):
            self._refuse(f"its header gives d = {d} and ntotal = {count}")
        if metric > faiss.METRIC_L2:
            self._take(4)  # metric_arg
        return d, count

    def _skip_array(self, expected: int, item_size: int, items: str) -> None:
        (count,) = COUNT.unpack(self._take(COUNT.size))
        if count != expected:
            self._refuse(f"it claims {count} {items}, but its header calls for {expected}")
        self._require(count * item_size)
        self._stream.seek(count * item_size, os.SEEK_CUR)

    def _read_trailer(self, ends_like_ours: bool) -> None:
        # The magic stands at both ends, so that no single cut or change makes our trailer pass for the stray bytes
        # that faiss allows after an index.
        start = self._stream.read(len(MAGIC))
        if not ends_like_ours and not (start and MAGIC.startswith(start)):
            return
        self._stream.seek(self._index_size)
        magic, version, length = TRAILER_START.unpack(self._take(TRAILER_START.size))
        if magic != MAGIC:
            self._refuse("its trailer is not where its header says")
        if version != VERSION:
            raise IndexFileError(
                f"{self._name} has format version {version}, and this release reads {VERSION}: "
                "it is damaged, or needs a newer adaptive-index"
            )
        if length > LONGEST_SETTINGS:
            self._refuse(f"its trailer claims {length} bytes of settings")
        text = self._take(length)
        self._checksum, magic = TRAILER_END.unpack(self._take(TRAILER_END.size))
        if magic != MAGIC or self._stream.tell() != self._size:
            self._refuse("it does not end where its trailer says")
        try:
            self.settings = json.loads(text)
            valid = isinstance(self.settings["ordering"], str) and self.settings["rotation"] in ROTATIONS
        except (ValueError, TypeError, KeyError, RecursionError):
            valid = False
        if not valid:
            self._refuse("its settings cannot be read")

    def _take(self, size: int) -> bytes:
        self._require(size)
        return self._stream.read(size)

    def _require(self, size: int) -> None:
        needed = self._stream.tell() + size
        if needed > self._size:
            self._refuse(f"it has {self._size} bytes, but needs at least {needed}")

    def _refuse(self, reason: str) -> NoReturn:
        raise IndexFileError(f"{self._name} is damaged: {reason}")
