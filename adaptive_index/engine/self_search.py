"""A set of rows searched against itself: each row's neighbours, the near pairs, and the duplicates."""

from collections.abc import Callable, Iterator

import numpy as np

from .kernels.rows import take_rows
from .kernels.scans.delivering import Answer
from .layout.prepared import Layout
from .scans.answers import new_answer, scores_of
from .scans.hits import Hits
from .scans.search import Search

_QUERIES_FOR_EACH_THREAD = 1024
_MOST_VALUES = 2**24  # of the queries, or of their answers, that are held at once
_FIRST_BATCH = 16  # of the search for duplicates, which grows while it finds few
LARGE_BATCH = 256


def _ranks(layout: Layout | None, count: int) -> np.ndarray:
    """Return each row's slot, counted through all segments. The rows that have none follow, in their own order."""
    segments = layout.segments if layout else ()
    ranks, first_slot = np.arange(count) + sum(len(placed.segment.ids) for placed in segments), 0
    for placed in segments:
        slots = np.flatnonzero(placed.segment.ids >= 0)
        ranks[placed.first + placed.segment.ids[slots].astype(np.int64)] = first_slot + slots
        first_slot += len(placed.segment.ids)
    return ranks


def _batches(ranks: np.ndarray, threads: int, width: int) -> Iterator[np.ndarray]:
    """Yield the positions by rank. Rows of one block visit the same blocks, and want the same rows verified."""
    order, size = np.argsort(ranks), max(1, min(_QUERIES_FOR_EACH_THREAD * threads, _MOST_VALUES // width))
    return (order[start : start + size] for start in range(0, len(order), size))


def find_neighbours(search: Search, rows: np.ndarray, threads: int, answer: Answer) -> None:
    """Write each row's nearest other rows.

    Each pair of blocks is visited from both sides. One visit for both must prune by the larger of two radii, and hand
    its finds to the other side, which costs about as much as it saves.
    """
    k, scores = answer.ids.shape[1], scores_of(answer)
    for positions in _batches(_ranks(search.layout, len(rows)), threads, max(k, rows.shape[1])):
        found = new_answer(len(positions), k + 1, answer.sign, scores.dtype == np.float32)
        search.nearest(take_rows(rows, positions), min(k + 1, len(rows)), threads, found)
        # A row with more than k earlier copies, or under inner product any row, may be missing from its own list.
        others = found.ids != positions[:, None]
        others[others.all(axis=1), -1] = False
        scores[positions], answer.ids[positions] = (
            part[others].reshape(-1, k) for part in (scores_of(found), found.ids)
        )


def find_pairs(
    search: Search, rows: np.ndarray, threshold: float, threads: int, dtype: type
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return i, j and the score of the pairs within the threshold. Each row searches only the rows of higher rank.

    Ranks differ from positions only in a layout, whose metrics all give a pair the same bits from either side.
    """
    count, parts = len(rows), []
    ranks = _ranks(search.layout, count)
    for positions in _batches(ranks, threads, rows.shape[1]):
        if search.layout is None:
            search.allowed, search.selected = range(int(positions[0]), count), count - int(positions[0])
        hits = Hits.join(search.within(take_rows(rows, positions), threshold, threads, dtype, ranks[positions] + 1))
        asking = np.repeat(positions, hits.counts)
        is_new = ranks[hits.ids] > ranks[asking]
        asking, found = asking[is_new], hits.ids[is_new]
        parts.append((np.minimum(asking, found) * count + np.maximum(asking, found), hits.scores[is_new]))
    keys, scores = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    order = np.argsort(keys)
    first, second = np.divmod(keys[order], count)
    return first, second, scores[order]


def find_duplicates(
    within_first: Callable[[np.ndarray, np.ndarray], Hits], rows: np.ndarray, progress: Callable[[int], object]
) -> np.ndarray:
    """Return each row's own position if it is kept, or else the lowest kept row that is near it.

    `within_first(queries, allowed)` returns the hits of some of the first queries. A row that has found its kept row
    takes no further part, so the pairs among many copies are never listed.
    """
    numbers, is_open = np.arange(len(rows)), np.ones(len(rows), np.bool_)
    done, size = 0, _FIRST_BATCH
    while len(positions := done + np.flatnonzero(is_open[done:])[:size]):
        hits = within_first(take_rows(rows, positions), is_open)
        positions, ends = positions[: len(hits.counts)], np.cumsum(hits.counts)
        asking = np.repeat(np.arange(len(positions)), hits.counts)
        for query in np.unique(asking[hits.ids > positions[asking]]).tolist():
            if is_open[kept := positions[query]]:
                near = hits.ids[ends[query] - hits.counts[query] : ends[query]]
                near = near[(near > kept) & is_open[near]]
                numbers[near], is_open[near] = kept, False
        is_open[positions] = False
        progress(int(positions[-1]) + 1 - done)
        done, size = int(positions[-1]) + 1, 2 * len(positions)
    progress(len(rows) - done)
    return numbers
