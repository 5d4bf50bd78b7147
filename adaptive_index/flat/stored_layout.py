"""The part of an index file that holds the engine's layout: arrays of bytes, listed by name in the trailer."""

import mmap
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from adaptive_index.engine import aligned_zeros, is_bulk
from adaptive_index.flat import swig

Arrays = dict[str, np.ndarray]

_ALIGNMENT = 64  # a mapped array starts on a cache line
_PIECE = 1 << 20
# The sample of a large array: so many windows of so many bytes. Mapping reads no more of it than that.
_WINDOWS, _WINDOW_SIZE = 128, 4096


def describe(arrays: Arrays, flat: swig.Native) -> dict[str, Any]:
    """Return the trailer's entry for a layout of the rows of `flat`."""
    # The file names its bulk arrays, so that a later release can check it without knowing this one's layout.
    bulk = [name for name in arrays if is_bulk(name)]
    return {
        "arrays": {name: len(array) for name, array in arrays.items()},
        "bulk": bulk,
        "checksum": _table_checksum(arrays, bulk),
        "sample_checksum": _sample_checksum(arrays, bulk, flat),
    }


def write(arrays: Arrays, write_bytes: Callable[[bytes], object], position: int) -> None:
    for array in arrays.values():
        write_bytes(bytes(-position % _ALIGNMENT))
        for start in range(0, len(array), _PIECE):
            write_bytes(array[start : start + _PIECE].tobytes())
        position += -position % _ALIGNMENT + len(array)


def _table_checksum(arrays: Arrays, bulk: Collection[str]) -> int:
    """Of the arrays that are small enough to check when the file is mapped. Those alone steer where the scan reads."""
    checksum = 0
    for name, array in arrays.items():
        checksum = zlib.crc32(f"{name} {len(array)}".encode(), checksum)
        checksum = checksum if name in bulk else zlib.crc32(array.data, checksum)
    return checksum


def _sample_checksum(arrays: Arrays, bulk: Collection[str], flat: swig.Native) -> int:
    """Ties the layout to its rows: to their bytes, and to the shape, type and metric under which those are read."""
    rows = swig.rows_view(flat)
    checksum = zlib.crc32(f"{flat.ntotal} {flat.d} {flat.metric_type} {swig.stored_type(flat).name}".encode())
    for content in (rows.reshape(-1).view(np.uint8), *(arrays[name] for name in arrays if name in bulk)):
        for start in _window_starts(len(content)):
            checksum = zlib.crc32(content[start : start + _WINDOW_SIZE].data, checksum)
    return checksum


def _window_starts(size: int) -> list[int]:
    """Spread windows evenly from the first byte to the last. They cover a small array whole."""
    gaps = min(_WINDOWS - 1, size // _WINDOW_SIZE)
    return [0, *(number * (size - _WINDOW_SIZE) // gaps for number in range(1, gaps + 1))]


class Directory:
    """Where the arrays lie that `describe` listed, the first being the next after `position`.

    Raises:
        ValueError, TypeError, KeyError: The description is damaged.
    """

    def __init__(self, description: dict[str, Any], position: int) -> None:
        self._start = position
        self._table_checksum = description["checksum"]
        # Release 0.2 wrote neither of these.
        self._bulk = set(description.get("bulk", ()))
        self._sample_checksum = description.get("sample_checksum")
        self._places: dict[str, tuple[int, int]] = {}
        for name, size in dict(description["arrays"]).items():
            if not (isinstance(name, str) and isinstance(size, int) and size >= 0):
                raise ValueError(f"{name} has the size {size!r}")
            position += -position % _ALIGNMENT
            self._places[name], position = (position, size), position + size
        self.size = position - self._start

    def read(self, read_bytes: Callable[[int], bytes]) -> Arrays | None:
        """Take every byte from the stream, but return None if there is no room for the arrays."""
        try:
            arrays = {name: aligned_zeros(size, np.uint8) for name, (_, size) in self._places.items()}
        except MemoryError:
            arrays = None
        for name, start, data in self._pieces(read_bytes):
            if arrays:
                arrays[name][start : start + len(data)] = np.frombuffer(data, np.uint8)
        return arrays

    def _pieces(self, read_bytes: Callable[[int], bytes]) -> Iterator[tuple[str, int, bytes]]:
        position = self._start
        for name, (start, size) in self._places.items():
            read_bytes(start - position)
            for done in range(0, size, _PIECE):
                yield name, done, read_bytes(min(_PIECE, size - done))
            position = start + size

    def map(self, descriptor: int, flat: swig.Native) -> Arrays | None:
        """Return None if nothing ties the layout to the rows of `flat`, or if the address space has no room for it.

        Raises:
            ValueError: The layout or the rows have changed since they were written.
        """
        if self._sample_checksum is None:
            return None
        first = self._start - self._start % mmap.ALLOCATIONGRANULARITY
        try:
            memory = mmap.mmap(descriptor, self._start + self.size - first, access=mmap.ACCESS_READ, offset=first)
        except OSError:
            return None
        content = np.frombuffer(memory, np.uint8)
        arrays = {name: content[start - first :][:size] for name, (start, size) in self._places.items()}
        if _table_checksum(arrays, self._bulk) != self._table_checksum:
            raise ValueError("its layout's checksum does not match")
        if _sample_checksum(arrays, self._bulk, flat) != self._sample_checksum:
            raise ValueError("its rows and its layout are not those that were written together")
        return arrays
