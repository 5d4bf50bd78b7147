"""Holds a large index's rows in memory of our own, which faiss sees as a view.

Filling faiss's vector is mostly page faults, and growing it copies every row. This memory asks for huge pages, and
grows in place. faiss ends the process if it is asked to resize a view, so the store gives the rows back before that.
"""

import ctypes
import mmap
import struct
import time
import weakref
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import faiss
import numpy as np

from adaptive_index.engine.runtime.interrupts import run_to_the_end
from adaptive_index.flat import swig
from adaptive_index.flat.compacting import remove_rows

_HUGE_PAGE = 2**21
# Below this many bytes, faiss's vector is as fast. Linux alone has all that is needed, and faiss from 1.11 on.
LEAST_SIZE = 2 * _HUGE_PAGE if hasattr(mmap, "MADV_HUGEPAGE") and hasattr(faiss, "ZeroCopyIOReader") else float("inf")
# faiss makes a view only by reading an index in place. This is the start of a binary one, whose rows are single bytes:
# its tag, d, the bytes in a row, ntotal, is_trained, the metric, and the number of bytes that follow.
_HEADER = struct.Struct("<4siiq?iQ")
_START = 64  # of the rows, on a cache line
# Seconds. Small pages of the same size take about the first. The second allows for being interrupted.
_MOST_FOR_A_HUGE_PAGE, _MOST_DELAY = 1e-3, 6e-3
_memories: list[weakref.ref[mmap.mmap]] = []  # all that were made until one was freed


class RowMemory:
    """The first `append` takes over the rows that the native has."""

    def __init__(self, flat: swig.Native) -> None:
        self._flat = flat
        self._memory: Any = None
        self._count = 0

    @property
    def has_rows(self) -> bool:
        return self._memory is not None

    def append(self, rows: np.ndarray) -> None:
        """Add all of the rows or none."""
        parts = [rows] if self._memory else [swig.rows_view(self._flat), rows]
        count = self._count + sum(map(len, parts))
        memory = self._memory or _new_memory()
        start, size = self._count, len(memory)
        try:
            self._resize(memory, count)
            if are_slow := len(memory) > size and not _has_freed_rows() and _huge_pages_are_slow(memory, size):
                _advise(memory, mmap.MADV_NOHUGEPAGE)
            for part in parts:
                self._rows(memory, count)[start : (start := start + len(part))] = part.view(np.uint8)
            self._memory, self._count = memory, count
        finally:
            run_to_the_end(self._show)
        if are_slow:
            _advise(memory, mmap.MADV_HUGEPAGE)  # the system may then merge the small ones at its leisure

    def truncate(self, count: int) -> None:
        self._count = min(count, self._count)
        try:
            self._resize(self._memory, self._count)
        finally:
            run_to_the_end(self._show)

    def remove(self, kept: np.ndarray, is_done: np.ndarray) -> None:
        """It is safe to repeat with the same flag, which starts False."""
        if not is_done[0]:
            remove_rows(self._rows(self._memory, len(kept)), kept, is_done)
        self.truncate(int(np.count_nonzero(kept)))

    def _resize(self, memory: mmap.mmap, count: int) -> None:
        size = -(-(_START + count * self._flat.code_size) // _HUGE_PAGE) * _HUGE_PAGE
        try:
            if size != len(memory):
                memory.resize(size)
        except OSError as error:
            raise MemoryError(f"there is no room for {count} rows") from error

    def _rows(self, memory: mmap.mmap, count: int) -> np.ndarray:
        return _bytes_at(memory, _START, count * self._flat.code_size).reshape(count, self._flat.code_size)

    def _show(self) -> None:
        if self._memory:
            size, start = self._count * self._flat.code_size, _START - _HEADER.size
            _HEADER.pack_into(self._memory, start, b"IBxF", 8, 1, size, True, faiss.METRIC_L2, size)
            content = _bytes_at(self._memory, start, _HEADER.size + size)
            holder = swig.real.read_index_binary(swig.real.ZeroCopyIOReader(faiss.swig_ptr(content), len(content)))
            self._flat.codes, self._flat.ntotal = holder.xb, self._count


def _new_memory() -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError("there is no room for the rows") from error
    _advise(memory, mmap.MADV_HUGEPAGE)
    if not _has_freed_rows():
        _memories.append(weakref.ref(memory))
    return memory


def _has_freed_rows() -> bool:
    """A program that drops its indexes and fills new ones gets the same huge pages again, and so waits only once."""
    return None in [memory() for memory in _memories]


def _advise(memory: mmap.mmap, advice: int) -> None:
    with suppress(OSError):  # the system may have no huge pages
        memory.madvise(advice)


def _huge_pages_are_slow(memory: mmap.mmap, start: int) -> bool:
    """Touch the new pages for as long as they come quickly.

    A huge page can take several times as long as small ones: the system may have to make room for it, and a virtual
    machine may have given its free huge pages back to the host.
    """
    deadline = time.perf_counter() + _MOST_DELAY
    for place in range(start, len(memory), _HUGE_PAGE):
        memory[place] = 0
        deadline = min(deadline + _MOST_FOR_A_HUGE_PAGE, (now := time.perf_counter()) + _MOST_DELAY)
        if now > deadline:
            return True
    return False


def _bytes_at(memory: mmap.mmap, start: int, size: int) -> np.ndarray:
    """Return an array that is valid until the next resize. One that the memory knew of would forbid that."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + start
    interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
