"""A set of rows searched against itself for its near pairs and its duplicates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .answers import Hits
from .driver import Driver, Within
from .kernels.copies import mark_repeats
from .kernels.metrics import is_similarity
from .kernels.rows import Span, positions_in, widened
from .layout.prepared import Layout
from .runtime.interrupts import check_interrupt
from .selection import Selection, copies_of

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]

_SORTED_AT_ONCE = 2**20  # pairs, so that Ctrl-C need not wait
_TRIANGLE_STEP = 256  # rows whose plain scan starts at the same row
_FIRST_BATCH, _LARGE_BATCH = 16, 256  # of the search for duplicates, which grows while it finds few
_MOST_PAIRS_OF_A_ROW = 8  # on average, that the search for duplicates may hold


class _TooManyPairs(Exception):
    pass


class SelfSearch(NamedTuple):
    driver: Driver
    rows: np.ndarray
    threshold: float  # NaN if no score is within it
    threads: int
    rounded: bool = True


def ranks_in(layout: Layout | None, count: int) -> np.ndarray:
    """Return each row's slot, counted through all segments. The rows that have none follow, in their own order.

    Queries are best taken in this order: those of one block visit the same blocks, and want the same rows verified.
    """
    segments = layout.segments if layout else ()
    ranks, first_slot = np.arange(count) + sum(len(placed.segment.ids) for placed in segments), 0
    for placed in segments:
        slots = np.flatnonzero(placed.segment.ids >= 0)
        ranks[placed.first + placed.segment.ids[slots].astype(np.int64)] = first_slot + slots
        first_slot += len(placed.segment.ids)
    return ranks


def find_pairs(
    job: SelfSearch, labels: np.ndarray | None, is_open: np.ndarray | None = None, watch: Callable | None = None
) -> Pairs:
    """Return i, j and the score of the pairs within the threshold. Each row searches only the rows of higher rank.

    Ranks differ from positions only in a layout, whose metrics all give a pair the same bits from either side.

    Args:
        labels: What to call each row in the result, and to sort that by. Each is below the number of rows.
        is_open: Which rows take part, if not all.
        watch: Is told how many more queries and pairs are done.
    """
    driver, rows, threshold, threads, rounded = job
    count, positions = len(rows), np.arange(len(rows)) if is_open is None else np.flatnonzero(is_open)
    selection = Selection(Span(0, 0), is_open)
    planned = driver.plan_range(rows, (len(positions) + 1) // 2, threads)
    ranks = ranks_in(planned.layout, count)
    if planned.layout:
        selection = selection.of_queries(positions[np.argsort(ranks[positions])]).with_conditions(first_slots=ranks + 1)
    else:
        among = np.full((count, 2), len(positions))
        among[positions, 0] = np.arange(len(positions)) // _TRIANGLE_STEP * _TRIANGLE_STEP
        selection = Selection(Span(0, len(positions), positions), None, {"among": among}, positions)

    def keep_new(asked: Span, hits: Hits) -> tuple[np.ndarray, np.ndarray]:
        asking = np.repeat(positions_in(asked), hits.counts)
        is_new = ranks[hits.ids] > ranks[asking]
        keys = _keys(asking[is_new], hits.ids[is_new], count)
        if watch:
            watch(len(hits.counts), len(keys))
        order = np.argsort(_relabelled(keys, labels, count))
        return keys[order], hits.scores[is_new][order]

    return _merged(driver.follow(planned, Within(rows, rows, threshold, rounded, keep_new), selection), labels, count)


def _keys(one: np.ndarray, other: np.ndarray, count: int) -> np.ndarray:
    return np.minimum(one, other) * count + np.maximum(one, other)


def _relabelled(keys: np.ndarray, labels: np.ndarray | None, count: int) -> np.ndarray:
    return keys if labels is None else _keys(labels[keys // count], labels[keys % count], count)


def _merged(parts: list[tuple[np.ndarray, np.ndarray]], labels: np.ndarray | None, count: int) -> Pairs:
    """Merge sorted parts of keys and scores, one range of keys after another."""
    total, cuts = sum(len(keys) for keys, _ in parts), []
    sample = np.sort(np.concatenate([_relabelled(keys[::64], labels, count) for keys, _ in parts]))
    edges = np.append(sample[:: _SORTED_AT_ONCE // 64], count * count)
    for keys, _ in parts:
        cuts.append(_relabelled(keys, labels, count).searchsorted(edges))
    first, second, scores = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, parts[0][1].dtype)
    done = 0
    for number in range(len(edges) - 1):
        check_interrupt()
        pieces = [[each[cut[number] : cut[number + 1]] for each in part] for part, cut in zip(parts, cuts, strict=True)]
        keys, some = map(np.concatenate, zip(*pieces, strict=True))
        relabelled = _relabelled(keys, labels, count)
        order = np.argsort(keys) if labels is None else np.lexsort((keys, relabelled))
        place, done = slice(done, done + len(keys)), done + len(keys)
        (first[place], second[place]), scores[place] = np.divmod(relabelled[order], count), some[order]
    return first, second, scores


@np.errstate(all="ignore")
def _are_normalised(rows: np.ndarray) -> bool:
    """Whether every finite row is zero or has length 1, to the precision of any stored type."""
    step = 1 + _SORTED_AT_ONCE // rows.shape[1]
    for start in range(0, len(rows), step):
        some = widened(rows[start : start + step])
        squares = np.einsum("ij,ij->i", some, some)
        if ((np.abs(squares - 1) > 2**-6) & (squares > 0) & np.isfinite(some).all(axis=1)).any():
            return False
    return True


def find_duplicates(job: SelfSearch, progress: Callable[[int], object]) -> np.ndarray:
    """Return each row's own position if it is kept, or else the lowest kept row that is near it.

    While batches of rows find many repeats, those leave the search, so the pairs among them are never listed. Once few
    are found, listing the pairs of the rest is faster.
    """
    (driver, rows, threshold, threads, _), count, repeats = job, len(job.rows), np.arange(len(job.rows))
    joins_copies = not is_similarity(driver.context.scoring.kind) or _are_normalised(rows)
    firsts = copies_of(rows)[0] if joins_copies else repeats.copy()
    is_open = (firsts == repeats) & ~np.isnan(threshold)
    left, size, may_list, told = int(np.count_nonzero(is_open)), _FIRST_BATCH, True, [0]

    def tell(rows_left: int) -> None:
        if (more := count - rows_left - told[0]) > 0:
            told[0] += more
            progress(more)

    def close(asked: Span, hits: Hits) -> None:
        some = positions_in(asked)
        mark_repeats(np.repeat(some, hits.counts), hits.ids, repeats)
        is_open[some], is_open[hits.ids[repeats[hits.ids] != hits.ids]] = False, False
        answered.append(len(some))

    def watch_pairs(queries: int, pairs: int) -> None:
        listed.append((queries, pairs))
        searched, found = np.sum(listed, axis=0).tolist()
        if found > _MOST_PAIRS_OF_A_ROW * count + _SORTED_AT_ONCE:
            raise _TooManyPairs
        tell(int(left * (1 - searched / left) ** 2))  # the later rows have fewer to search

    while left:
        # Batches grow large only while few repeats are found. Then the whole job decides whether to prepare.
        planned = driver.plan_range(rows, min(_LARGE_BATCH, left) if size <= _LARGE_BATCH else (left + 1) // 2, threads)
        batch, answered = np.flatnonzero(is_open)[: min(size, planned.plan.chunk_queries)], list[int]()
        within = Within(rows, rows, threshold, True, close)
        driver.follow(planned, within, Selection(Span(0, len(batch), batch), is_open))
        before, left, size = left, int(np.count_nonzero(is_open)), 2 * sum(answered)
        tell(left)
        if may_list and left and size > 2 * _LARGE_BATCH and before - left < size:
            listed: list[tuple[int, int]] = []
            try:
                mark_repeats(*find_pairs(job, None, is_open, watch_pairs)[:2], repeats)
                break
            except _TooManyPairs:
                may_list = False
    tell(0)
    return repeats[firsts]
