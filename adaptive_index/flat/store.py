"""The rows of an index, and everything derived from them that a change must keep true."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import numpy as np

from adaptive_index.engine import Engine
from adaptive_index.flat import swig
from adaptive_index.flat.lock import ReadWriteLock
from adaptive_index.flat.scans import FaissScan, engine_for
from adaptive_index.flat.selectors import BatchMemory
from adaptive_index.flat.settings import Settings

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Store:
    """Shared by a flat index and any id map over it. Read under `lock.read`, and change through `change`.

    Attributes:
        flat: The native flat index that holds the rows.
        taker: The function that gave C++ lasting access to `flat`, if any. From then on nothing derived is kept.
    """

    def __init__(self, flat: swig.Native, settings: Settings) -> None:
        self.flat = flat
        self.settings = settings
        self.lock = ReadWriteLock()
        self.taker: str | None = None
        self._mapped = swig.is_mapped(flat)
        self._rows: np.ndarray | None = None
        self._scan: Engine | FaissScan | None = None
        self._batches: dict[object, BatchMemory] = {}

    def rows(self) -> np.ndarray:
        rows = self._rows
        if rows is None or self.taker:
            rows = self._rows = swig.rows_view(self.flat)
        return rows

    def scan(self) -> Engine | FaissScan:
        scan = self._scan
        if scan is None or self.taker:
            flat = self.flat
            engine = engine_for(flat.d, flat.metric_type, flat.metric_arg, self.settings, not self.taker)
            scan = engine or FaissScan(flat)
            if not self.taker:
                scan = self._scan = self._scan or scan  # another reader may have been quicker
        return scan

    def batch_memory(self, owner: object) -> BatchMemory:
        """Return the masks remembered for one view of the rows: an id map sees other ids than its flat index."""
        return BatchMemory() if self.taker else self._batches.setdefault(owner, BatchMemory())

    def change(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run work that changes the native. Unless it only appends, it must call `remove` or `forget_layout`."""
        return self.lock.write(self._change, work, arguments)

    def _change(self, work: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
        self._rows = None
        self._batches.clear()
        if self._mapped:
            swig.own_rows(self.flat)
            self._mapped = False
        try:
            return work(*arguments)
        finally:
            self._rows = None

    def forget_layout(self) -> None:
        self._scan = None

    def remove(self, removed: np.ndarray, remove_natively: Callable[[], object]) -> None:
        # The layout is put back only once both have changed, so an interrupt between them cannot leave it stale.
        scan, self._scan = self._scan, None
        remove_natively()
        if scan is not None and not self.taker:
            scan.remove(~removed)
            self._scan = scan

    def hand_over(self, taker: str | None) -> None:
        """Get ready for C++ to use the native: for one reading if `taker` is None, else in any way at any time."""
        # Even a borrower gets a copy of mapped rows: it may be writing over the mapped file, or making a clone that
        # will be changed.
        if self._mapped:
            self.change(lambda: None)
        if taker and not self.taker:
            self.taker = taker
            self._scan = None
