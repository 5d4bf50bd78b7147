"""Which rows each query may have, as a caller says it and as the kernels take it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .kernels.copies import find_copies
from .kernels.language import padded
from .kernels.rows import Span, as_rows, positions_in, take_rows
from .kernels.stages.conditions import PLACES_FOR_AN_ID, Conditions, Exclusions, fill_tables
from .kernels.tuning import Tuning
from .runtime.threads import new_stop_flag, run

# For all queries alike: all rows, a flag for each, or a run of positions.
Allowed = None | np.ndarray | range

NO_CONDITIONS, _NO_IDS = Conditions(), np.empty(0, np.int64)
_IDS_AT_ONCE = 2**20
_COPIES_SAMPLE, _COPIES_THAT_COUNT = 512, 3


class Lists(NamedTuple):
    """A list of int64 for each query. Several queries may have the same."""

    numbers: np.ndarray  # of each query's list
    starts: np.ndarray  # (lists + 1,)
    ids: np.ndarray


class Filters(NamedTuple):
    """What a search asks beyond its allowed rows. The lists may repeat an entry, or name a row that is not there."""

    exclude: Lists | None = None
    row_ids: np.ndarray = _NO_IDS  # what `exclude` calls each row, if not by its position
    among: Lists | None = None  # positions
    groups: np.ndarray | None = None


def count_allowed(allowed: Allowed, rows: int) -> int:
    if allowed is None:
        return rows
    return len(allowed) if isinstance(allowed, range) else int(np.count_nonzero(allowed))


def allowed_flags(allowed: Allowed, rows: int) -> np.ndarray:
    if isinstance(allowed, np.ndarray):
        return np.ascontiguousarray(allowed, np.bool_)
    flags = np.zeros(rows, np.bool_)
    flags[slice(None) if allowed is None else slice(allowed.start, allowed.stop)] = True
    return flags


class Selection(NamedTuple):
    """Some of a call's queries, which are searched under one plan, and the rows that they may have."""

    asked: Span
    allowed: Allowed = None
    conditions: dict[str, Any] | None = None  # fields of `Conditions`, but for the flags
    listed: np.ndarray | None = None  # the rows that the condition `among` points into. `allowed` is then None

    @property
    def is_plain(self) -> bool:
        return self.conditions is None and self.asked.ids is Span._field_defaults["ids"]

    def sizes(self, rows: int) -> tuple[int | None, int, bool]:
        """Return the fields `selected`, `lists` and `is_grouped` of a `Request`."""
        is_grouped = self.conditions is not None and "groups" in self.conditions
        if self.listed is None:
            is_whole = self.allowed is None and not (self.conditions and "excluded" in self.conditions)
            return None if is_whole else count_allowed(self.allowed, rows), 0, is_grouped
        assert self.conditions
        starts, stops = self.conditions["among"][positions_in(self.asked)].T
        return int((stops - starts).mean()), 1 + int(np.count_nonzero(starts[1:] != starts[:-1])), is_grouped

    def of_queries(self, positions: np.ndarray) -> "Selection":
        return self._replace(asked=Span(0, len(positions), positions))

    def of_rows(self, flags: np.ndarray) -> "Selection":
        return self._replace(allowed=flags if self.allowed is None else flags & allowed_flags(self.allowed, len(flags)))

    def with_conditions(self, **fields: Any) -> "Selection":
        return self._replace(conditions=(self.conditions or {}) | fields)

    def for_kernel(self, rows: int, is_pruned: bool) -> tuple[Span, Conditions]:
        """The plain scan reads only the allowed rows. The pruned one meets them in any order, and so needs flags."""
        allowed, fields, span = self.allowed, self.conditions, Span(0, rows)
        if self.listed is not None:
            span = Span(0, len(self.listed), self.listed)
        elif allowed is None:
            pass
        elif is_pruned:
            share = max(count_allowed(allowed, rows), 1) / rows
            fields = (fields or {}) | {"flags": allowed_flags(allowed, rows), "flagged_share": share}
        elif isinstance(allowed, range):
            span = Span(allowed.start, allowed.stop)
        else:
            ids = np.flatnonzero(allowed)
            span = Span(0, len(ids), ids)
        return span, Conditions(**fields) if fields else NO_CONDITIONS


def selections(whole: Selection, filters: Filters, rows: int, threads: int, tuning: Tuning) -> Iterator[Selection]:
    """Add the filters to a selection of all queries, and divide that where some need another plan."""
    if filters.exclude:
        whole = whole.with_conditions(excluded=_exclusions(filters.exclude, filters.row_ids, threads))
    if filters.groups is not None:
        whole = whole.with_conditions(groups=filters.groups)
    if not filters.among:
        yield whole
        return
    numbers, starts, ids = _rows_listed(filters.among, whole.allowed, rows)
    lengths, users = np.diff(starts), np.bincount(numbers, minlength=len(starts) - 1)
    # A list that holds much of a large index may be worth pruning, which needs a flag for each row.
    shares = np.where(users < tuning.fewest_for_heads, tuning.selected_share_alone, tuning.selected_share_batch)
    is_long = (lengths > np.maximum(shares * rows, 4 * tuning.fewest_rows)) & (users > 0)
    order, ends = np.argsort(numbers, kind="stable"), np.cumsum(users)
    for number in np.flatnonzero(is_long):
        flags = np.zeros(rows, np.bool_)
        flags[ids[starts[number] : starts[number + 1]]] = True
        yield whole.of_queries(order[ends[number] - users[number] : ends[number]])._replace(allowed=flags)
    if len(order := order[~is_long[numbers[order]]]):
        among = np.column_stack([starts[numbers], starts[numbers + 1]])
        yield whole.of_queries(order).with_conditions(among=among)._replace(allowed=None, listed=ids)


def _exclusions(lists: Lists, row_ids: np.ndarray, threads: int) -> Exclusions:
    count, size = len(lists.starts) - 1, len(lists.ids)
    excluded = Exclusions(*lists, np.empty(PLACES_FOR_AN_ID * size, np.int32), row_ids)
    pieces = min(1 + 4 * size // _IDS_AT_ONCE, count)
    fill = lambda piece: fill_tables(excluded, count * piece // pieces, count * (piece + 1) // pieces)  # noqa: E731
    run(fill, range(pieces), threads, new_stop_flag())
    return excluded


def _rows_listed(lists: Lists, allowed: Allowed, rows: int) -> Lists:
    """Return the lists with only the allowed rows, each once and in ascending order."""
    numbers, starts, ids = lists
    is_kept = ids.view(np.uint64) < rows  # a negative position turns huge
    if allowed is not None:
        is_kept &= allowed_flags(allowed, rows).take(ids, mode="clip")
    offsets = np.arange(len(starts)) * rows
    keys = np.repeat(offsets[:-1], np.diff(starts))
    keys += ids
    if not is_kept.all():
        keys = keys[is_kept]
    if not (keys[1:] > keys[:-1]).all():
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
    starts = keys.searchsorted(offsets)
    keys -= np.repeat(offsets[:-1], np.diff(starts))
    return Lists(numbers, starts, keys)


def count_groups(groups: np.ndarray, allowed: Allowed, most: int) -> int:
    """Return how many groups are allowed, from 1 up to `most`. A sample nearly always holds that many."""
    groups = groups if allowed is None else groups[allowed_flags(allowed, len(groups))]
    found = len(np.unique(groups[:: 1 + len(groups) // (8 * most + 64)]))
    return most if found >= most else min(len(np.unique(groups)) or 1, most)


def copies_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each row its first copy, and how many copies come before it."""
    count, stop = len(rows), new_stop_flag()
    weights = np.random.default_rng(0).integers(2**63, size=2 * padded(rows.shape[1]))
    table, (hashes, firsts, earlier) = np.full(2 * count, -1), np.empty((3, count), np.int64)
    find = lambda _: find_copies(as_rows(rows), weights, table, hashes, firsts, earlier, stop)  # noqa: E731
    run(find, [None], 1, stop, brief=rows.size < 2**26)
    return firsts, earlier


def spread_over(count: int, stride: int) -> np.ndarray:
    """Return one position in each whole stride. They follow no pattern that the rows might share."""
    starts = np.arange(0, count - stride + 1, stride)
    return starts + np.random.default_rng(0).integers(stride, size=len(starts))


def without_copies(rows: np.ndarray, selection: Selection, k: int, least_share: float) -> tuple[Selection, float]:
    """Leave out the copies of a row that k earlier ones beat, if a sample holds many. Return the share left too."""
    sample, asked = take_rows(rows, spread_over(len(rows), 1 + len(rows) // _COPIES_SAMPLE)), selection.conditions or {}
    excluded, groups = asked.get("excluded"), asked.get("groups")
    has_ids = excluded is not None and len(excluded.row_ids) > 0
    are_few = copies_of(sample)[1].max() < max(_COPIES_THAT_COUNT, least_share * len(sample))
    if are_few or (has_ids and groups is not None):  # one excluded id might take many groups with it
        return selection, 1.0
    firsts, earlier = copies_of(rows)
    if has_ids or groups is not None or selection.allowed is not None:  # only one allowed copy of each label counts
        labels = excluded.row_ids if excluded and has_ids else np.arange(len(rows)) if groups is None else groups
        some, counts = np.flatnonzero(allowed_flags(selection.allowed, len(rows))), np.zeros(len(rows), np.int64)
        some = some[np.lexsort((labels[some], firsts[some]))]
        counts[some[np.append(True, (np.diff(firsts[some]) != 0) | (np.diff(labels[some]) != 0))]] = 1
        order = np.argsort(firsts, kind="stable")
        earlier[order] = np.cumsum(counts[order]) - counts[order]
        earlier -= earlier[firsts]
    is_kept = earlier < k + asked.get("skips_self", 0) + (np.diff(excluded.starts).max() if excluded else 0)
    return selection.of_rows(is_kept), float(is_kept.mean())
