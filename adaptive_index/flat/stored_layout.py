"""The part of an index file that holds the engine's layout: arrays of bytes, listed by name in the trailer."""

import mmap
import zlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from adaptive_index.engine import aligned_zeros, is_bulk

Arrays = dict[str, np.ndarray]

_ALIGNMENT = 64  # a mapped array starts on a cache line
_PIECE = 1 << 20


def describe(arrays: Arrays) -> dict[str, Any]:
    """Return the trailer's entry for a layout."""
    # The file names its bulk arrays, so that a later release can check it without knowing this one's layout.
    bulk = [name for name in arrays if is_bulk(name)]
    sizes = {name: len(array) for name, array in arrays.items()}
    return {"arrays": sizes, "bulk": bulk, "checksum": _table_checksum(arrays, bulk)}


def write(arrays: Arrays, write_bytes: Callable[[bytes], object], position: int) -> None:
    for array in arrays.values():
        write_bytes(bytes(-position % _ALIGNMENT))
        for start in range(0, len(array), _PIECE):
            write_bytes(array[start : start + _PIECE].tobytes())
        position += -position % _ALIGNMENT + len(array)


def _table_checksum(arrays: Arrays, bulk: Collection[str]) -> int:
    """Of the small arrays, which alone steer where the scan reads. It is checked even under `verify=False`."""
    checksum = 0
    for name, array in arrays.items():
        checksum = zlib.crc32(f"{name} {len(array)}".encode(), checksum)
        checksum = checksum if name in bulk else zlib.crc32(array.data, checksum)
    return checksum


class Directory:
    """Where the arrays lie that `describe` listed, the first being the next after `position`.

    Raises:
        ValueError, TypeError, KeyError: The description is damaged.
    """

    def __init__(self, description: dict[str, Any], position: int) -> None:
        self._start = position
        self._table_checksum = description["checksum"]
        self._bulk = set(description["bulk"]) if "bulk" in description else None  # release 0.2 did not name them
        self._places: dict[str, tuple[int, int]] = {}
        for name, size in dict(description["arrays"]).items():
            if not (isinstance(name, str) and isinstance(size, int) and size >= 0):
                raise ValueError(f"{name} has the size {size!r}")
            position += -position % _ALIGNMENT
            self._places[name], position = (position, size), position + size
        self.size = position - self._start

    def read(self, read_bytes: Callable[[int], bytes]) -> Arrays | None:
        """Take the arrays from a stream that is at the directory's position. Return None if there is no room."""
        try:
            arrays = {name: aligned_zeros(size, np.uint8) for name, (_, size) in self._places.items()}
        except MemoryError:
            return None
        position = self._start
        for name, (start, size) in self._places.items():
            read_bytes(start - position)
            for done in range(0, size, _PIECE):
                arrays[name][done : done + _PIECE] = np.frombuffer(read_bytes(min(_PIECE, size - done)), np.uint8)
            position = start + size
        return arrays

    def map(self, descriptor: int) -> Arrays | None:
        """Return None if the address space has no room for the arrays."""
        content = mapped_bytes(descriptor, self._start, self.size)
        if content is None:
            return None
        return {name: content[start - self._start :][:size] for name, (start, size) in self._places.items()}

    def by_position(self, arrays: Arrays) -> dict[int, np.ndarray]:
        return {start: arrays[name] for name, (start, size) in self._places.items() if size}

    def checked(self, arrays: Arrays) -> Arrays | None:
        """Return the arrays, or None if their tables cannot be checked. Raise ValueError if those have changed."""
        if self._bulk is None:
            return None
        if _table_checksum(arrays, self._bulk) != self._table_checksum:
            raise ValueError("its layout's checksum does not match")
        return arrays


def mapped_bytes(descriptor: int, start: int, size: int) -> np.ndarray | None:
    """Return a part of a file, or None if it cannot be mapped."""
    lead = start % mmap.ALLOCATIONGRANULARITY
    try:
        memory = mmap.mmap(descriptor, lead + size, access=mmap.ACCESS_READ, offset=start - lead)
    except OSError:
        return None
    return np.frombuffer(memory, np.uint8)[lead:]
