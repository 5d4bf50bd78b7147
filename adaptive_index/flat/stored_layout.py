"""The part of an index file that holds the engine's layout: arrays of bytes, listed by name in the trailer."""

import mmap
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adaptive_index.engine import aligned_zeros, is_bulk

Arrays = dict[str, np.ndarray]

_ALIGNMENT = 64  # a mapped array starts on a cache line
_PIECE = 1 << 20


def describe(arrays: Arrays) -> dict[str, Any]:
    return {"arrays": {name: len(array) for name, array in arrays.items()}, "checksum": _checksum(arrays)}


def write(arrays: Arrays, write_bytes: Callable[[bytes], object], position: int) -> None:
    for array in arrays.values():
        write_bytes(bytes(-position % _ALIGNMENT))
        for start in range(0, len(array), _PIECE):
            write_bytes(array[start : start + _PIECE].tobytes())
        position += -position % _ALIGNMENT + len(array)


def _checksum(arrays: Arrays) -> int:
    """Of the arrays that are small enough to check when the file is mapped. Those alone steer where the scan reads."""
    checksum = 0
    for name, array in arrays.items():
        checksum = zlib.crc32(f"{name} {len(array)}".encode(), checksum)
        checksum = checksum if is_bulk(name) else zlib.crc32(array.data, checksum)
    return checksum


class Directory:
    """Where the arrays lie that `describe` listed, the first being the next after `position`.

    Raises:
        ValueError, TypeError, KeyError: The description is damaged.
    """

    def __init__(self, description: dict[str, Any], position: int) -> None:
        self._checksum, self._start = description["checksum"], position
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

    def map(self, descriptor: int) -> Arrays | None:
        """Return None if the address space has no room. Raise ValueError if the arrays' checksum is wrong."""
        first = self._start - self._start % mmap.ALLOCATIONGRANULARITY
        try:
            memory = mmap.mmap(descriptor, self._start + self.size - first, access=mmap.ACCESS_READ, offset=first)
        except OSError:
            return None
        content = np.frombuffer(memory, np.uint8)
        arrays = {name: content[start - first :][:size] for name, (start, size) in self._places.items()}
        if _checksum(arrays) != self._checksum:
            raise ValueError("its layout's checksum does not match")
        return arrays
