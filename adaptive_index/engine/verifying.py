"""What happens to the rows that finish a race.

Those whose codes are within the radius are scored at once, best first, since each can tighten it. Those that only
the coding error keeps in wait until the end, when the radius has shrunk and most can be dropped unread.
"""

import numpy as np

from . import simd
from .bounds import least_radius, radius_of, sum_limit
from .collecting import VERIFIED, Collector, offer
from .compiling import step
from .layout import LARGEST_SUM, Layout
from .probing import Probes
from .racing import Scratch
from .scoring import Problem, prefetch_row, rows_ahead, score
from .selecting import count_up_to, cutoff
from .simd import LANES

WAITING_ROOM = 1024  # rows per query
_LARGEST_K_TO_WAIT = (
    64  # beyond it a batch verifies each row many times, which is cheap only while its block is in hand
)


@step
def verify_finishers(
    problem: Problem,
    layout: Layout,
    probes: Probes,
    number: int,
    member: int,
    most: float,
    collector: Collector,
    scratch: Scratch,
) -> bool:
    """Return False, with the work unfinished, if after the first k rows more than `most` are left."""
    block, visitor, sums = layout.blocks[number], scratch.visitors[member], scratch.sums[member]
    query, constant, k = visitor.query, visitor.constant, collector.scores.shape[1]
    size = _gather_live(block.tiles, sums, scratch) * LANES
    batch, done, scored = k if k else size, -LARGEST_SUM - constant, 0
    while True:
        radius = radius_of(problem, layout, block, probes.lengths[query], collector.worst[query])
        limit = likely = sum_limit(layout, block, radius, visitor.outside, visitor.error) - constant
        if k and not block.identical:
            if scored >= k and count_up_to(sums, size, limit) - scored > most:
                return False
            if k <= _LARGEST_K_TO_WAIT:
                likely = sum_limit(layout, block, radius, visitor.outside, 0.0) - constant
        if done >= likely:
            break
        if count_up_to(sums, size, likely) > 2 * batch:
            likely = cutoff(sums, size, max(done + 1, -constant), likely, batch, batch + batch // 2)
        count = 0
        for i in range(_list_between(sums[:size], done, likely, scratch.finalists)):
            count = _enlist(layout, probes, block.first_tile * LANES + _slot(scratch, i), scratch.finalists, count)
        _verify(problem, query, scratch.finalists[:count], block.identical, collector)
        batch, done, scored = 2 * batch, likely, scored + count

    doubtful = _list_between(sums[:size], done, limit, scratch.finalists)
    for i in range(doubtful):
        if scratch.waiting_counts[query] == len(scratch.waiting):
            settle(problem, layout, probes, query, collector, scratch)
        entry = scratch.waiting[scratch.waiting_counts[query], query]
        entry.block, entry.slot = number, _slot(scratch, i)
        entry.radius = least_radius(
            layout, block, sums[scratch.finalists[i]] + constant, visitor.outside, visitor.error
        )
        scratch.waiting_counts[query] += 1
    return True


@step
def settle(
    problem: Problem, layout: Layout, probes: Probes, query: int, collector: Collector, scratch: Scratch
) -> None:
    """Score the query's waiting rows that are still within its radius."""
    count = 0
    for entry in scratch.waiting[: scratch.waiting_counts[query], query]:
        block = layout.blocks[entry.block]
        if entry.radius <= radius_of(problem, layout, block, probes.lengths[query], collector.worst[query]):
            count = _enlist(layout, probes, block.first_tile * LANES + entry.slot, scratch.settled, count)
    _verify(problem, query, scratch.settled[:count], False, collector)
    scratch.waiting_counts[query] = 0


@step
def _gather_live(tiles: int, sums: np.ndarray, scratch: Scratch) -> int:
    """List and count the live tiles, and move their sums to the front."""
    count = 0
    for i in range((tiles + 63) >> 6):
        waiting = scratch.masks[i]
        while waiting:
            tile = 64 * i + simd.lowest_bit(waiting)
            waiting &= waiting - 1
            scratch.live[count] = tile
            simd.store(sums, count * LANES, simd.load(sums, tile * LANES))
            count += 1
    return count


@step
def _list_between(sums: np.ndarray, above: int, up_to: int, places: np.ndarray) -> int:
    """List and count the places of the sums in (above, up_to]."""
    count = 0
    for start in range(0, len(sums), LANES):
        some = simd.load(sums, start)
        bits = simd.not_above(some, up_to) & ~simd.not_above(some, above)
        while bits:
            places[count] = start + simd.lowest_bit(bits)
            bits, count = bits & (bits - 1), count + 1
    return count


@step
def _slot(scratch: Scratch, finalist: int) -> int:
    """Return where in its block a listed sum came from."""
    place = scratch.finalists[finalist]
    return scratch.live[place // LANES] * LANES + place % LANES


@step
def _enlist(layout: Layout, probes: Probes, slot: int, rows: np.ndarray, count: int) -> int:
    """Append the slot's row unless it is padding, removed or not allowed. Return the new count."""
    row = rows[count] = layout.ids[slot]
    return count + (row >= 0 and (len(probes.allowed) == 0 or probes.allowed[row]))


@step
def _verify(problem: Problem, query: int, rows: np.ndarray, identical: bool, collector: Collector) -> None:
    if identical and len(rows):
        shared = score(problem, query, rows[0])
        for row in rows:
            offer(collector, query, shared, row)
        collector.counters[VERIFIED] += 1
        return
    ahead = min(rows_ahead(problem), len(rows))
    for i in range(-ahead, len(rows)):
        if i + ahead < len(rows):
            prefetch_row(problem, rows[i + ahead])
        if i >= 0:
            offer(collector, query, score(problem, query, rows[i]), rows[i])
    collector.counters[VERIFIED] += len(rows)
