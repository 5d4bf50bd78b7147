"""The rows of an index, and everything derived from them that a change must keep true."""

import dataclasses
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import faiss
import numpy as np

from adaptive_index.engine import Cancelled, Engine
from adaptive_index.engine.runtime.forks import between_forks
from adaptive_index.engine.runtime.interrupts import run_to_the_end
from adaptive_index.flat import hand_over, swig
from adaptive_index.flat.lock import ReadWriteLock
from adaptive_index.flat.row_memory import LEAST_SIZE, RowMemory
from adaptive_index.flat.scans import FaissScan, engine_for
from adaptive_index.flat.selectors import MaskCache, selector_for
from adaptive_index.flat.settings import Settings

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Roughly when the engine prepares by itself. These decide only when a lost fast path is worth a warning.
_FEWEST_ROWS_TO_PREPARE = 1024
_WORK_OF_A_CALL = 16  # in queries of a batch
_WORK_THAT_REPAYS_PREPARING = 100 * _WORK_OF_A_CALL


class Store:
    """Shared by a flat index and any wrappers around it. Read under `lock.read`, and change through `change`.

    Attributes:
        flat: The native flat index that holds the rows.
        is_narrow: Whether they are stored in fewer bits than float32.
        handed_over_by: The function that gave C++ lasting access to `flat`, if any. From then on nothing derived is
            kept.
    """

    def __init__(self, flat: swig.Native, settings: Settings) -> None:
        self.flat, self.first_d = flat, flat.d
        self.is_narrow = type(flat) not in swig.NATIVE_FLOAT32
        self.settings = settings
        self.lock = ReadWriteLock()
        self.handed_over_by: str | None = None
        self._codes = flat.codes  # SWIG would make this anew each time
        self._mapped = swig.is_mapped(self._codes)
        self._memory: RowMemory | None = None  # unless faiss holds the rows, or a file
        self._rows: np.ndarray | None = None
        self._mask_caches: dict[object, MaskCache] = {}
        self._scan: Engine | FaissScan | None = None
        self._generation = 0  # how often the layout has been forgotten
        self._search_work = 0  # of the searches since the layout was last forgotten
        self._asked_to_prepare = self._warned = False
        self._verify_file: Callable[[], None] | None = None

    def rows(self) -> np.ndarray:
        rows = self._rows
        if rows is None or self.handed_over_by:
            rows = self._rows = swig.rows_view(self.flat, self._codes)
        return rows

    def scan(self) -> Engine | FaissScan:
        scan = self._scan
        if scan is None or self.handed_over_by:
            flat = self.flat
            lend = partial(_read_rows_for_build, weakref.ref(self), self._generation)
            engine = engine_for(flat.d, flat.metric_type, flat.metric_arg, self.settings, lend, not self.handed_over_by)
            scan = engine or FaissScan(flat)
            if not self.handed_over_by:
                scan = self._scan = self._scan or scan  # another reader may have been quicker
        return scan

    def scan_for(self, queries: np.ndarray) -> Engine | FaissScan:
        """Return `scan()` for a user's search, with a warning the first time that a hand-over slows one down."""
        self._search_work += _WORK_OF_A_CALL + len(queries)
        if self.handed_over_by and not self._warned and self._would_prune():
            self._warned = True
            hand_over.warn(self.handed_over_by)
        return self.scan()

    def _would_prune(self) -> bool:
        repaid = self._search_work >= _WORK_THAT_REPAYS_PREPARING and self.flat.ntotal >= _FEWEST_ROWS_TO_PREPARE
        prepared = self._asked_to_prepare or (self.settings.auto_prepare and repaid)
        return prepared and self.flat.metric_type in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L1)

    def engine(self) -> Engine | None:
        """Return the engine that lasts from call to call, if there is one."""
        scan = None if self.handed_over_by else self.scan()
        return scan if isinstance(scan, Engine) else None

    def prepare(self) -> None:
        """Call this with no lock held: the build takes it for one piece of the rows at a time."""
        self._asked_to_prepare = self.flat.ntotal > 0
        if engine := self.lock.read(self.engine):
            engine.prepare(None, faiss.omp_get_max_threads())

    def is_prepared(self) -> bool:
        engine = self.engine()
        return engine is not None and engine.covers(len(self.rows()))

    def set_auto_prepare(self, auto_prepare: bool) -> None:
        self.settings = dataclasses.replace(self.settings, auto_prepare=auto_prepare)  # copies may share the old ones
        if engine := self.engine():
            engine.preparer.set_auto_prepare(self.settings.auto_prepare)

    def layout(self) -> dict[str, np.ndarray] | None:
        engine = self.engine()
        return engine.stored_layout() if engine else None

    def restore_layout(self, arrays: dict[str, np.ndarray] | None) -> None:
        """The arrays may be mapped if the rows are. None stands for a layout that must be built anew."""
        if engine := self.engine():
            engine.restore_layout(arrays, len(self.rows()))
            self._asked_to_prepare = True

    def mask_cache(self, owner: object) -> MaskCache:
        """Return the masks cached for one view of the rows: an id map sees other ids than its flat index."""
        return MaskCache() if self.handed_over_by else self._mask_caches.setdefault(owner, MaskCache())

    def verify_later(self, verify_file: Callable[[], None]) -> None:
        """Name the check that the index's file has not had yet. It may read the rows."""
        self._verify_file = verify_file

    def verify(self) -> None:
        """Call this before a save, a copy or a change, any of which could get damage a fresh checksum."""
        if self._verify_file:
            self.lock.read(self._verify)

    def _verify(self) -> None:
        if verify_file := self._verify_file:  # another thread may have been quicker
            verify_file()
            self._verify_file = None

    def change(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run work that changes the native. Unless it only appends, it must keep the layout true or forget it.

        A fork waits for the work, which must therefore take no other lock and run none of the user's code. It reaches
        faiss's OpenMP only through `with_safe_openmp`.
        """
        self.verify()
        return self.lock.write(between_forks, self._change, work, arguments, True)

    def change_rows(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """`change`, for work that touches the rows only through the methods here. They may stay in our own memory."""
        self.verify()
        return self.lock.write(between_forks, self._change, work, arguments, False)

    def _change(self, work: Callable[..., Result], arguments: tuple[object, ...], is_faiss_work: bool) -> Result:
        self._rows = None
        self._mask_caches.clear()
        if self._mapped or (self._memory and is_faiss_work):
            self._copy_rows(is_faiss_work)
        try:
            return work(*arguments)
        finally:
            self._rows = None

    def _copy_rows(self, to_faiss: bool) -> None:
        """Copy whatever is mapped, so that nothing depends on the file any longer. For faiss, copy our own rows too."""
        if swig.is_mapped(self._codes) and (to_faiss or not self._memory):
            if to_faiss or not self.would_hold(0):
                swig.copy_viewed_rows(self.flat)
            else:
                self.append(swig.rows_view(self.flat)[:0])
        if to_faiss:
            self._memory = None
        if self._mapped and isinstance(self._scan, Engine) and not self.handed_over_by:
            self._scan.preparer.own_layout()
        self._mapped = False

    def would_hold(self, size: int) -> bool:
        """Whether the rows are in our own memory once that many bytes are appended."""
        return self._memory is not None or (self._codes.size() + size >= LEAST_SIZE and not self.handed_over_by)

    def append(self, rows: np.ndarray) -> None:
        """Add rows of the stored type, all or none."""
        if not self.would_hold(rows.nbytes):
            self.flat.add_sa_codes_c(len(rows), swig.bytes_pointer(rows), None)
            return
        self._memory = self._memory or RowMemory(self.flat)
        try:
            self._memory.append(rows)
        except BaseException:
            self._memory = self._memory if self._memory.has_rows else None
            raise

    def truncate(self, count: int) -> None:
        if self._memory:
            self._memory.truncate(count)
        elif self.flat.ntotal > count:
            self.flat.ntotal = count
            swig.truncate(self._codes, count * self.flat.code_size)

    def removal(self, kept: np.ndarray) -> Callable[[], None]:
        """Take the memory that a removal needs, and return the rest of the work, which is safe to repeat."""
        flat, count, selector, is_done = self.flat, self.flat.ntotal, selector_for(~kept), np.zeros(1, np.bool_)

        def remove() -> None:
            if self._memory:
                self._memory.remove(kept, is_done)
            elif flat.ntotal == count:
                flat.remove_ids_c(selector)

        return remove

    def clear(self, clear_natively: Callable[[], object]) -> None:
        """Run work that removes every row. Unlike `change`, this does not copy mapped rows first."""

        def work() -> None:
            self.forget_layout()
            self._rows = None
            self._mask_caches.clear()
            clear_natively()
            self._mapped, self._memory = False, None

        self.verify()  # the transforms and settings remain
        self.lock.write(between_forks, run_to_the_end, work)

    def forget_layout(self) -> None:
        scan, self._scan, self._generation = self._scan, None, self._generation + 1
        if isinstance(scan, Engine):
            scan.preparer.cancel()
        self._search_work, self._asked_to_prepare = 0, False

    def reorder(self, reorder_natively: Callable[[], object]) -> None:
        """Run work that moves rows. It may run out of memory, but only before it has moved any."""
        before = self._scan, self._generation, self._search_work, self._asked_to_prepare
        self.forget_layout()
        try:
            reorder_natively()
        except MemoryError:
            self._scan, self._generation, self._search_work, self._asked_to_prepare = before
            raise

    def remove(self, kept: np.ndarray, remove_natively: Callable[[], object]) -> None:
        # The layout is put back only once both have changed, so an interrupt between them cannot leave it stale.
        scan, self._scan = self._scan, None
        run_to_the_end(remove_natively)
        if isinstance(scan, Engine) and not self.handed_over_by:
            scan.preparer.remove(kept)
            self._scan = scan

    def update(self, positions: np.ndarray, rows: np.ndarray) -> None:
        """Write encoded rows over those at these positions, which are distinct and ascending."""

        def work() -> None:
            # The engine is told first, so that it never takes a new row for the old one.
            if isinstance(self._scan, Engine) and not self.handed_over_by:
                self._scan.preparer.update(positions)
            swig.write_rows(self.flat, positions, rows)

        run_to_the_end(work)

    def hand_over(self, writer: str | None) -> None:
        """Get ready for C++ to use the native: for one reading if `writer` is None, else in any way at any time."""
        self.verify()
        # Even a reader gets a copy of rows that faiss only views: it may be writing over the mapped file, or making a
        # clone that would share the view.
        if self._mapped or self._memory:
            self.change(self._note_writer, writer)
        self._note_writer(writer)

    def cloned(self, native: swig.Native) -> swig.Native:
        """Return a copy of a native around `flat`, which does not depend on our memory."""
        clone = swig.cloned(native)
        if self._memory and swig.is_mapped((flat := swig.layers(clone)[-1]).codes):
            swig.copy_viewed_rows(flat)
        return clone

    def _note_writer(self, writer: str | None) -> None:
        scan = self._scan
        if writer and not self.handed_over_by:
            self.handed_over_by, self._scan = writer, None
            if isinstance(scan, Engine):
                scan.preparer.cancel()  # a build must not be reading the rows when C++ changes them


def _read_rows_for_build(reference: "weakref.ref[Store]", generation: int, work: Callable[[np.ndarray], Any]) -> Any:
    """Let a build read the rows under the lock, without keeping the index alive between its reads."""
    if (store := reference()) is None:
        raise Cancelled

    def with_rows() -> Any:
        if store.handed_over_by or store._generation != generation:  # its engine is no longer told of changes
            raise Cancelled
        return work(store.rows())

    return store.lock.read(with_rows)
