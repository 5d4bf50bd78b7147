"""Finds the rows that have given ids, in time that depends on how many are asked for and not on the index's size."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads evenly spaced ids best
_LONGEST_TAIL = 1 / 64  # as a share of the rows in the main table


def _slots(ids: np.ndarray, size: int) -> np.ndarray:
    hashes = ids.view(np.uint64) * _MULTIPLIER
    hashes >>= np.uint64(65 - size.bit_length())
    return hashes.view(np.int64)


@dataclass(frozen=True)
class _Table:
    """A hash table with one probe, which numpy can do in bulk, and groups of the rows that share a slot.

    Rows are known by their number at the time it was built, so a removal changes nothing but `moved_to`.
    """

    count: int  # of the rows that are left
    ids: np.ndarray
    numbers: np.ndarray  # by slot: a row, or ~g for group g. An unused slot names row 0, whose id then fails to match
    group_starts: np.ndarray  # (groups + 1,): where each starts in the two arrays below
    shared_ids: np.ndarray
    shared_numbers: np.ndarray
    moved_to: np.ndarray | None = None  # each row's present position or -1, once any has been removed

    @classmethod
    def of(cls, ids: np.ndarray) -> "_Table":
        own = np.arange(len(ids), dtype=np.int32 if len(ids) < 2**31 else np.int64)
        numbers = np.zeros(2 << len(ids).bit_length(), own.dtype)
        slots = _slots(ids, len(numbers))
        numbers[slots] = own
        numbers[slots[numbers[slots] != own]] = -1
        shared = own[numbers[slots] < 0]
        shared = shared[np.argsort(slots[shared])]
        starts = np.flatnonzero(np.diff(slots[shared], prepend=-1))
        numbers[slots[shared[starts]]] = ~np.arange(len(starts))
        return cls(len(ids), ids.copy(), numbers, np.append(starts, len(shared)), ids[shared], shared)

    def find(self, wanted: np.ndarray) -> np.ndarray:
        candidates = self.numbers.take(_slots(wanted, len(self.numbers)))
        collides = candidates < 0
        # `compress` is several times as fast as indexing by flags that follow no pattern.
        found = candidates.compress((self.ids.take(candidates, mode="clip") == wanted) & ~collides)
        if collides.any():
            found = np.concatenate([found, self._find_shared(wanted.compress(collides))])
        if self.moved_to is not None:
            found = self.moved_to.take(found)
            found = found[found >= 0]
        return found.astype(np.int64)

    def _find_shared(self, wanted: np.ndarray) -> np.ndarray:
        wanted = np.sort(wanted)
        wanted = wanted[np.append(True, wanted[1:] != wanted[:-1])]  # or each repeat would list its group again
        groups = ~self.numbers.take(_slots(wanted, len(self.numbers)))
        stops = self.group_starts.take(groups + 1)
        counts = stops - self.group_starts.take(groups)
        ends, askers = np.cumsum(counts), np.repeat(np.arange(len(wanted)), counts)
        places = (stops - ends).take(askers) + np.arange(len(askers))
        return self.shared_numbers.take(places.compress(self.shared_ids.take(places) == wanted.take(askers)))

    def without(self, kept: np.ndarray) -> "_Table":
        left = np.ones(len(self.ids), bool) if self.moved_to is None else self.moved_to >= 0
        left[left.copy()] = kept
        count, moved_to = int(np.count_nonzero(kept)), np.full(len(left), -1, self.numbers.dtype)
        moved_to[left] = np.arange(count, dtype=moved_to.dtype)
        return replace(self, count=count, moved_to=moved_to)


class IdLookup:
    """Builds its tables when it is first asked. Ids may be appended without notice; a removal needs `without`.

    Appended rows get a small table of their own, so that the main one is seldom rebuilt. Tables never change, so any
    number of threads may ask at once.
    """

    def __init__(self, main: _Table | None = None) -> None:
        is_mostly_alive = main is not None and 2 * main.count > len(main.ids)
        self._tables: tuple[_Table, ...] = (main,) if main and is_mostly_alive else ()

    def find(self, ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return the position of every row whose id is wanted, in no order and possibly more than once."""
        try:
            tables = self._tables = self._tables_for(ids)
        except MemoryError:
            return scan_for_ids(ids, wanted)
        found, start = [np.empty(0, np.int64)], 0
        for table in tables:
            found.append(table.find(wanted) + start)
            start += table.count
        return np.concatenate(found)

    def without(self, kept: np.ndarray) -> "IdLookup":
        """Return the lookup for the rows that are kept."""
        if self._tables:
            main = self._tables[0]
            with suppress(MemoryError):
                return IdLookup(main.without(kept[: main.count]))
        return IdLookup()

    def _tables_for(self, ids: np.ndarray) -> tuple[_Table, ...]:
        tables = self._tables
        if sum(table.count for table in tables) == len(ids):
            return tables
        if tables and 0 < len(ids) - tables[0].count <= _LONGEST_TAIL * tables[0].count:
            return tables[0], _Table.of(ids[tables[0].count :])
        return (_Table.of(ids),) if len(ids) else ()


def scan_for_ids(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return what `IdLookup.find` returns, by reading every id."""
    return np.flatnonzero(np.isin(ids, wanted))
