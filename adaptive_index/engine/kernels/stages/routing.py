"""Routing: queries and their thresholds in, tasks out. A task is a block and the queries that visit it.

In the first round a query visits its nearest block, for a tight threshold, and in each later one the next several.
Invariant: a block is left out only if its box on the routing columns is out of the query's reach.
"""

from typing import Annotated

import numpy as np

from ..arguments import Floats, Longs, Struct, UnsignedShorts
from ..distance import Geometry, add_gaps
from ..language import LANES, padded, simd, subroutine
from ..segments import CENTRE, HIGH, LOW, Segment
from ..selecting import count_up_to, cutoff

NOT_STARTED = -1.0
FINISHED = 2.0**126  # beyond the nearness of every block that is within reach

TASK = np.dtype([("block", np.int64), ("start", np.int64), ("stop", np.int64)])


class Round(Struct):
    """One round of one segment."""

    reached: Floats  # for each query: it has been sent to the blocks up to this nearness
    wanted: Annotated[np.ndarray, np.uint16, 2]  # (padded blocks / 16, queries): a bit for each block of this round
    tasks: Annotated[np.ndarray, TASK, 1]
    visitors: UnsignedShorts  # the queries of each task. A chunk has far fewer than 2^16
    task_count: Longs  # (1,)
    present: UnsignedShorts  # scratch: the queries that want any of 16 blocks


def new_round(queries: int, blocks: int, threads: int) -> Round:
    return Round(
        reached=np.empty(queries, np.float32),
        wanted=np.empty((padded(blocks) // LANES, queries), np.uint16),
        tasks=np.empty(blocks + 4 * threads + 1, TASK),
        visitors=np.empty(queries * blocks + 1, np.uint16),
        task_count=np.zeros(1, np.int64),
        present=np.empty(queries + 1, np.uint16),
    )


@subroutine
def route(nearness: np.ndarray, quota: int, round_: Round, query: int) -> None:
    """Mark about `quota` of the query's nearest blocks that it has not been sent to."""
    size, reached, last = len(nearness), round_.reached[query], FINISHED
    if reached == FINISHED:
        for group in range(size // LANES):
            round_.wanted[group, query] = 0
        return
    behind = count_up_to(nearness, size, reached)
    ahead = count_up_to(nearness, size, FINISHED) - behind
    if ahead > 2 * quota:
        last = cutoff(nearness, size, FINISHED, behind + quota, behind + quota + quota // 2)
    for group in range(size // LANES):
        some = simd.load(nearness, group * LANES)
        round_.wanted[group, query] = simd.not_above(some, last) & ~simd.not_above(some, reached)
    round_.reached[query] = last


@subroutine
def measure_nearness(
    segment: Segment, geometry: Geometry, point: np.ndarray, limit: tuple, first_slot: int, nearness: np.ndarray
) -> None:
    """Set each block's nearness: the same in each round, but infinite once it is ruled out or before `first_slot`."""
    size, blocks, (a, b, c) = len(segment.query_lengths), segment.blocks, limit
    longest = simd.repeat(np.float32(0))
    for start in range(0, size, LANES):
        longest = simd.larger(simd.load(segment.query_lengths, start), longest)
    for start in range(0, size, LANES):
        lengths = simd.load(segment.query_lengths, start)
        gaps = squares = simd.repeat(np.float32(0))
        for i in range(len(geometry.routing_columns)):
            position, column = lengths * point[geometry.routing_columns[i]], segment.routing[i]
            offset = position - simd.load(column[CENTRE], start)
            below, above = simd.load(column[LOW], start) - position, position - simd.load(column[HIGH], start)
            gaps = add_gaps(geometry.kind, simd.larger(simd.larger(below, above), 0), gaps)
            squares = simd.multiply_add(offset, offset, squares)
        # Under inner product this grows as the product with the centre falls. Elsewhere every length is 1.
        near = squares / (lengths + lengths) + (lengths * -1 + simd.largest(longest))
        near = simd.larger(simd.smaller(near, FINISHED / 2), 0)
        near = simd.if_above(gaps, (lengths * a + b) * lengths + c, np.inf, near)
        simd.store(nearness, start, simd.if_above(simd.lane_numbers(), len(blocks) - start - 1, np.inf, near))
    number = 0
    while first_slot and number < len(blocks) and blocks[number].first_slot + blocks[number].rows <= first_slot:
        nearness[number], number = np.inf, number + 1


@subroutine
def list_tasks(round_: Round, queries: int, blocks: int, threads: int) -> int:
    """Turn the marks into tasks, and return how many. A block's visitors are divided only to keep all threads busy."""
    groups, most = (blocks + LANES - 1) // LANES, queries
    if threads > 1:
        visits = 0
        for group in range(groups):
            for query in range(queries):
                visits += simd.bit_count(np.int64(round_.wanted[group, query]))
        most = visits // threads + 1
    tasks = listed = 0
    for group in range(groups):
        wanted, present, marked = round_.wanted[group], 0, np.int64(0)
        for query in range(queries):
            round_.present[present] = query
            present += wanted[query] != 0
            marked |= np.int64(wanted[query])
        while marked:
            bit, start = simd.lowest_bit(marked), listed
            marked &= marked - 1
            for i in range(present):
                round_.visitors[listed] = round_.present[i]
                listed += np.int64(wanted[round_.present[i]]) >> bit & 1
            count = listed - start
            parts = (count + most - 1) // most
            for part in range(parts):
                task, tasks = round_.tasks[tasks], tasks + 1
                task.block = group * LANES + bit
                task.start, task.stop = start + count * part // parts, start + count * (part + 1) // parts
    round_.task_count[0] = tasks
    return tasks
