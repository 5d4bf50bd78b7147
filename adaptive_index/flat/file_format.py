"""The stored form of an index: faiss's own bytes, then a trailer that faiss ignores. docs/files.md gives the layout."""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

import faiss
import numpy as np

from adaptive_index.flat import stored_layout, stored_types, swig
from adaptive_index.flat.checksums import Part, Summed, checksum_of
from adaptive_index.flat.errors import IndexFileError
from adaptive_index.flat.openmp import with_safe_openmp
from adaptive_index.flat.settings import ROTATIONS

Stream = Any  # a binary file, seekable for reading

VERSION, VERSION_WITH_LAYOUT = 1, 2
MAGIC = b"AdaptIdx"
QUANTIZER_TAG = b"IxSQ"
FLAT_TAGS = (b"IxF2", b"IxFI", b"IxFl", QUANTIZER_TAG)
ID_MAP_TAGS = (b"IxMp", b"IxM2")
HEADER = struct.Struct("<iq17xi")  # after the tag: d, ntotal, two constants and is_trained, metric
QUANTIZER = struct.Struct("<i8xQQ")  # after the header: qtype, two unused settings, d, the bytes in a row
PRE_TRANSFORM_TAG = b"IxPT"
TRANSFORM_COUNT = struct.Struct("<i")
TRANSFORM_END = struct.Struct("<ii?")  # d_in, d_out, is_trained
# What lies between the tag and the end of each kind of transform: so many bytes, an array, or another transform.
ARRAY, TRANSFORM = "array", "transform"
LINEAR = (1, ARRAY, ARRAY)
TRANSFORM_FIELDS: dict[bytes, tuple[int | str, ...]] = {
    b"LTra": LINEAR,
    b"rrot": LINEAR,
    b"Pcam": (13, ARRAY, ARRAY, ARRAY, *LINEAR),
    b"Viqm": (8, *LINEAR),
    b"Viqt": (ARRAY, 1, TRANSFORM, TRANSFORM),
    b"RmDT": (ARRAY,),
    b"VCnt": (ARRAY,),
    b"VNrm": (4,),
    b"HRot": (4,),
}
DEEPEST_TRANSFORM = 4
COUNT = struct.Struct("<Q")
TRAILER_START = struct.Struct("<8sII")  # magic, version, length of the settings
TRAILER_END = struct.Struct("<I8s")  # CRC-32 of all before it, magic
LONGEST_SETTINGS = 1 << 16
READ_SIZE = 1 << 20


class Loaded(NamedTuple):
    native: swig.Native
    settings: dict[str, Any]
    layout: stored_layout.Arrays | None
    verify: Callable[[], None]  # raises unless the checksum holds; it must be called before the rows change


class _Checksummed:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.checksum, self.size = stream, 0, 0

    def write(self, data: bytes) -> int:
        self.checksum, self.size = zlib.crc32(data, self.checksum), self.size + len(data)
        return self.stream.write(data)


def write(
    native: swig.Native, settings: dict[str, Any], stream: Stream, layout: stored_layout.Arrays | None = None
) -> None:
    """Write a native that has `swig.layers`. With no layout it is version 1, which every release reads."""
    summed = _Checksummed(stream)
    swig.real.write_index(native, swig.real.PyCallbackIOWriter(summed.write))
    if layout:
        settings = settings | {"layout": stored_layout.describe(layout)}
    text = json.dumps(settings).encode()
    summed.write(TRAILER_START.pack(MAGIC, VERSION_WITH_LAYOUT if layout else VERSION, len(text)) + text)
    if layout:
        stored_layout.write(layout, summed.write, summed.size)
    stream.write(TRAILER_END.pack(summed.checksum, MAGIC))


def read(stream: Stream, name: str) -> Loaded:
    """Load a stream, checking every byte."""
    loaded = Outline(stream, name).load()
    loaded.verify()
    return loaded


class Outline:
    """What the headers and the trailer say, checked against each other and the length, without reading any row.

    The index is taken to run from the stream's present position to its end.

    Attributes:
        is_flat: Whether it is a flat index, with or without wrappers. Nothing more is known of another type.
        settings: Empty for a plain faiss file.
    """

    def __init__(self, stream: Stream, name: str) -> None:
        self._stream, self._name = stream, name
        self._start = stream.tell()
        stream.seek(0, os.SEEK_END)
        self._end = stream.tell()
        self._checksum: int | None = None
        self._directory: stored_layout.Directory | None = None
        self.settings: dict[str, Any] = {}
        stream.seek(max(self._end - len(MAGIC), self._start))
        ends_like_ours = stream.read() == MAGIC
        stream.seek(self._start)
        self.is_flat = self._skip_index()
        if self.is_flat:
            self._index_end = stream.tell()
            self._read_trailer(ends_like_ours)
        elif ends_like_ours:
            self._refuse("its header does not name a flat index")

    def load(self) -> Loaded:
        stream, directory = self._stream, self._directory
        stream.seek(self._start)
        native = with_safe_openmp(swig.real.read_index, swig.real.PyCallbackIOReader(stream.read))
        if not self.is_flat:
            return Loaded(native, {}, None, _nothing_to_verify)
        held = {self._rows_start - self._start: swig.rows_view(swig.layers(native)[-1]).reshape(-1).view(np.uint8)}
        layout = None
        if directory:
            stream.seek(self._settings_end)
            if layout := directory.read(stream.read):
                held |= directory.by_position(layout)
        return Loaded(native, self.settings, self._checked(layout), self._verifier(held))

    def with_mapped_layout(self, native: swig.Native) -> Loaded:
        """Complete an index that faiss has mapped. The stream must be the whole of its file."""
        layout = self._directory.map(self._stream.fileno()) if self._directory else None
        return Loaded(native, self.settings, self._checked(layout), self.file_verifier())

    def file_verifier(self) -> Callable[[], None]:
        """Return what checks every byte and loads none. The stream must be the whole of its file, and may be closed."""
        content = stored_layout.mapped_bytes(self._stream.fileno(), 0, self._end - TRAILER_END.size)
        return self._verifier({} if content is None else {0: content})

    def _verifier(self, held: dict[int, np.ndarray]) -> Callable[[], None]:
        """Read now all but the parts that are held, by position, and return the rest of the work."""
        if self._checksum is None:  # a plain faiss file
            return _nothing_to_verify
        parts: list[Part] = []
        position = 0
        for start, content in sorted(held.items()):
            parts += [*self._sums(position, start), content]
            position = start + len(content)
        parts += self._sums(position, self._end - self._start - TRAILER_END.size)
        return partial(_require_checksum, parts, self._checksum, self._name)

    def _sums(self, start: int, stop: int) -> Iterator[Summed]:
        self._stream.seek(self._start + start)
        for position in range(start, stop, READ_SIZE):
            yield Summed.of(self._stream.read(min(READ_SIZE, stop - position)))

    def _checked(self, layout: stored_layout.Arrays | None) -> stored_layout.Arrays | None:
        try:
            return self._directory.checked(layout) if self._directory and layout else None
        except ValueError as error:
            self._refuse(str(error))

    def _skip_index(self) -> bool:
        wrappers = []  # of each: whether it is an id map, the d that it passes inwards, and its ntotal
        while (tag := self._take(4)) in (*ID_MAP_TAGS, PRE_TRANSFORM_TAG):
            d, count = self._read_header()
            inner_d = d if tag in ID_MAP_TAGS else self._skip_transforms(d)
            wrappers.append((tag in ID_MAP_TAGS, d, inner_d, count))
        if tag not in FLAT_TAGS or sum(is_id_map for is_id_map, *_ in wrappers) > 1:
            return False
        d, count = self._read_header()
        if tag != QUANTIZER_TAG:
            self._rows_start = self._skip_array(count * d, 4, "floats")
        elif not self._skip_codes(d, count):
            return False
        for is_id_map, outer_d, inner_d, outer_count in reversed(wrappers):
            # faiss lets rows be added behind a transform's back, and saves its ntotal as it is.
            if inner_d != d or (is_id_map and outer_count != count):
                self._refuse(
                    f"a wrapper has (d, ntotal) = {(inner_d, outer_count)}, but the index inside has {(d, count)}"
                )
            if is_id_map:
                self._skip_array(count, 8, "ids")
            d = outer_d
        return True

    def _skip_codes(self, d: int, count: int) -> bool:
        """Return whether the scalar quantizer is of a kind that we replace."""
        qtype, own_d, row_size = QUANTIZER.unpack(self._take(QUANTIZER.size))
        stored = stored_types.BY_QTYPE.get(qtype)
        if stored is None:
            return False
        if (own_d, row_size) != (d, d * stored.dtype.itemsize):
            self._refuse(f"its header gives d = {d}, but its quantizer has {own_d} values in {row_size} bytes")
        self._skip_floats()  # the trained values, of which these kinds use none
        self._rows_start = self._skip_array(count * row_size, 1, "bytes of rows")
        return True

    def _skip_floats(self) -> None:
        self._skip(4 * COUNT.unpack(self._take(COUNT.size))[0])

    def _skip_transforms(self, d: int) -> int:
        """Return the number of columns that the transforms make of `d`."""
        (count,) = TRANSFORM_COUNT.unpack(self._take(TRANSFORM_COUNT.size))
        for _ in range(count):
            d_in, d_out = self._skip_transform(depth=1)
            if d_in != d:
                self._refuse(f"a transform takes {d_in} columns, but is given {d}")
            d = d_out
        return d

    def _skip_transform(self, depth: int) -> tuple[int, int]:
        fields = TRANSFORM_FIELDS.get(self._take(4))
        if fields is None:  # of an older or a later faiss, which alone knows its length
            self._stream.seek(-4, os.SEEK_CUR)
            transform = swig.real.read_VectorTransform(swig.real.PyCallbackIOReader(self._stream.read))
            return transform.d_in, transform.d_out
        if depth > DEEPEST_TRANSFORM:
            self._refuse("its transforms are nested too deeply")
        for field in fields:
            if isinstance(field, int):
                self._take(field)
            elif field == ARRAY:
                self._skip_floats()
            else:
                self._skip_transform(depth + 1)
        return TRANSFORM_END.unpack(self._take(TRANSFORM_END.size))[:2]

    def _read_header(self) -> tuple[int, int]:
        d, count, metric = HEADER.unpack(self._take(HEADER.size))
        if d < 0 or count < 0 or (count and not d):
            self._refuse(f"its header gives d = {d} and ntotal = {count}")
        if metric > faiss.METRIC_L2:
            self._take(4)  # metric_arg
        return d, count

    def _skip_array(self, expected: int, item_size: int, items: str) -> int:
        """Return the position of its first item."""
        (count,) = COUNT.unpack(self._take(COUNT.size))
        if count != expected:
            self._refuse(f"it claims {count} {items}, but its header calls for {expected}")
        start = self._stream.tell()
        self._skip(count * item_size)
        return start

    def _skip(self, size: int) -> None:
        self._require(size)
        self._stream.seek(size, os.SEEK_CUR)

    def _read_trailer(self, ends_like_ours: bool) -> None:
        # The magic stands at both ends, so that no single cut or change makes our trailer pass for the stray bytes
        # that faiss allows after an index.
        start = self._stream.read(len(MAGIC))
        if not ends_like_ours and not (start and MAGIC.startswith(start)):
            return
        self._stream.seek(self._index_end)
        magic, version, length = TRAILER_START.unpack(self._take(TRAILER_START.size))
        if magic != MAGIC:
            self._refuse("its trailer is not where its header says")
        if version not in (VERSION, VERSION_WITH_LAYOUT):
            raise IndexFileError(
                f"{self._name} has format version {version}, and this release reads up to {VERSION_WITH_LAYOUT}: "
                "it is damaged, or needs a newer adaptive-index"
            )
        if length > LONGEST_SETTINGS:
            self._refuse(f"its trailer claims {length} bytes of settings")
        text = self._take(length)
        self._settings_end = self._stream.tell()
        try:
            self.settings = json.loads(text)
            valid = isinstance(self.settings["ordering"], str) and self.settings["rotation"] in ROTATIONS
            if version == VERSION_WITH_LAYOUT:
                self._directory = stored_layout.Directory(self.settings["layout"], self._settings_end - self._start)
        except (ValueError, TypeError, KeyError, RecursionError):
            valid = False
        if not valid:
            self._refuse("its settings cannot be read")
        self._skip(self._directory.size if self._directory else 0)
        self._checksum, magic = TRAILER_END.unpack(self._take(TRAILER_END.size))
        if magic != MAGIC or self._stream.tell() != self._end:
            self._refuse("it does not end where its trailer says")

    def _take(self, size: int) -> bytes:
        self._require(size)
        return self._stream.read(size)

    def _require(self, size: int) -> None:
        needed = self._stream.tell() + size
        if needed > self._end:
            self._refuse(f"it has {self._end - self._start} bytes, but needs at least {needed - self._start}")

    def _refuse(self, reason: str) -> NoReturn:
        raise IndexFileError(f"{self._name} is damaged: {reason}")


def _nothing_to_verify() -> None:
    pass


def _require_checksum(parts: list[Part], expected: int, name: str) -> None:
    if checksum_of(parts) != expected:
        raise IndexFileError(f"{name} is damaged: its checksum does not match its contents")
