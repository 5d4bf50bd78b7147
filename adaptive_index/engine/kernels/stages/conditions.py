"""What a call asks beyond its queries and its k, and the two questions that collecting puts to that.

The first is whether a query may have a row. The second is which of some candidates lead their groups.
"""

import numpy as np

from ..arguments import Bools, Doubles, Ints, LongMatrix, Longs, Struct
from ..language import LANES, inlined, kernel, subroutine

PLACES_FOR_AN_ID = 4  # a fuller table takes far longer to fill, since collisions cannot be foreseen
_FREE = -1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads evenly spaced numbers best
_NO_LONGS = np.empty(0, np.int64)


class Exclusions(Struct):
    """Lists of ids, each with a hash table."""

    lists: Longs  # for each query, the number of its list
    starts: Longs  # (lists + 1,)
    ids: Longs
    tables: Ints  # places within a list
    row_ids: Longs  # the id of each row, or empty if that is its position


class Conditions(Struct):
    """An empty array sets no condition."""

    flags: Bools = np.empty(0, np.bool_)  # for each row, whether any query may have it
    flagged_share: float = 1.0
    excluded: Exclusions | None = None
    skips_self: bool = False  # the queries are the rows, and none may have itself
    groups: Longs = _NO_LONGS  # for each row
    # The next three have an entry for each query.
    among: LongMatrix = np.empty((0, 2), np.int64)  # where its rows start and stop among the selected ones
    first_slots: Longs = _NO_LONGS  # it needs no row of an earlier slot, counted through all segments
    guesses: Doubles = np.empty(0)  # a first threshold, which the caller checks


class Grouping(Struct):
    """One thread's scratch for `keep_leaders`."""

    table: Ints
    leaders: Ints  # for each candidate, the place in the table of its group's best
    bests: Doubles  # the result: each group's lowest greatest score


def new_grouping(candidates: int) -> Grouping:
    return Grouping(np.empty(2 * candidates, np.int32), np.empty(candidates, np.int32), np.empty(candidates + LANES))


@inlined
def first_place(key: int, size: int) -> np.int64:
    """Return where the search for a key starts in a hash table of fewer than 2^32 places."""
    return np.int64((np.uint64(key) * _GOLDEN >> np.uint64(32)) * np.uint64(size) >> np.uint64(32))


@inlined
def _find(table: np.ndarray, keys: np.ndarray, key: int) -> int:
    """Return the place in the table that names this key, or else the free one where it would go."""
    place = first_place(key, len(table))
    while table[place] != _FREE and keys[table[place]] != key:
        place = place + 1 if place + 1 < len(table) else 0
    return place


@inlined
def _list(excluded: Exclusions, number: int) -> tuple[np.ndarray, np.ndarray]:
    start, stop = excluded.starts[number], excluded.starts[number + 1]
    return excluded.tables[PLACES_FOR_AN_ID * start : PLACES_FOR_AN_ID * stop], excluded.ids[start:stop]


@kernel
def fill_tables(excluded: Exclusions, first: int, stop: int) -> None:
    for number in range(first, stop):
        table, ids = _list(excluded, number)
        for place in range(len(table)):
            table[place] = _FREE
        for i in range(len(ids)):
            table[_find(table, ids, ids[i])] = i


@inlined
def is_flagged(conditions: Conditions, row: int) -> bool:
    return len(conditions.flags) == 0 or conditions.flags[row]


@inlined
def may_have(conditions: Conditions, query: int, row: int) -> bool:
    """`query` is its number in the call."""
    if not is_flagged(conditions, row) or (conditions.skips_self and row == query):
        return False
    excluded = conditions.excluded
    if not excluded:
        return True
    table, ids = _list(excluded, excluded.lists[query])
    key = excluded.row_ids[row] if len(excluded.row_ids) else row
    return len(ids) == 0 or table[_find(table, ids, key)] == _FREE


@subroutine
def keep_leaders(
    groups: np.ndarray, lows: np.ndarray, highs: np.ndarray, rows: np.ndarray, count: int, scratch: Grouping
) -> tuple[int, int]:
    """Drop the candidates that another of their group surely beats. Return how many are left, and how many groups."""
    table, found = scratch.table[: 2 * count], 0
    for place in range(len(table)):
        table[place] = _FREE
    for i in range(count):
        group = groups[rows[i]]
        place = first_place(group, len(table))
        while table[place] != _FREE and groups[rows[table[place]]] != group:
            place = place + 1 if place + 1 < len(table) else 0
        leader, scratch.leaders[i] = table[place], place
        if leader == _FREE or highs[i] < highs[leader] or (highs[i] == highs[leader] and rows[i] < rows[leader]):
            table[place] = i
    for i in range(count):
        leader = table[scratch.leaders[i]]
        best, scratch.bests[found] = highs[leader], highs[i]
        found += leader == i
        is_a_number = best < np.inf or lows[leader] == best  # a row with no bound may turn out to score NaN
        scratch.leaders[i] = not (is_a_number and (lows[i] > best or (lows[i] == best and rows[i] > rows[leader])))
    kept = 0
    for i in range(count):
        lows[kept], highs[kept], rows[kept] = lows[i], highs[i], rows[i]
        kept += scratch.leaders[i]
    return kept, found
