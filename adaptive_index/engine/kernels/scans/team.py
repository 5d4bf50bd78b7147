"""How threads share a chunk. The leader opens one step after another, and helpers join whichever is open.

Every step is cut into tasks, which threads take as they come free. The leader waits only for helpers that are inside a
step, so a helper may come late, or never.
"""

import numpy as np

from ..arguments import CACHE_LINE, Bools, Longs, aligned_zeros
from ..language import atomics, inlined, subroutine

Team = Longs
# Each counter has a cache line. The first counts openings and closings, so it is odd while a step is open.
_TURNS, _INSIDE, _TAKEN = range(0, 3 * CACHE_LINE // 8, CACHE_LINE // 8)
DISMISSED = -2
_YIELDS = 256  # before a waiting thread sleeps. With more threads than cores, yielding alone would starve the others
_LONGEST_SLEEP = 1000  # microseconds


def new_team() -> Team:
    return aligned_zeros(3 * CACHE_LINE // 8, np.int64)


@inlined
def next_task(team: Team) -> int:
    return atomics.fetch_add(team, _TAKEN, 1)


@inlined
def part_of(count: int, task: int, tasks: int) -> range:
    return range(count * task // tasks, count * (task + 1) // tasks)


@inlined
def open_step(team: Team, is_shared: bool) -> None:
    team[_TAKEN] = 0
    if is_shared:
        atomics.fetch_add(team, _TURNS, 1)


@inlined
def close_step(team: Team, is_shared: bool) -> None:
    if is_shared:
        atomics.fetch_add(team, _TURNS, 1)
        waits = 0
        while atomics.read(team, _INSIDE):
            waits = _wait(waits)


@inlined
def dismiss(team: Team) -> None:
    atomics.fetch_add(team, _TURNS, DISMISSED - team[_TURNS])


@subroutine
def join_step(team: Team, last_turn: int, stop: Bools) -> int:
    """Wait for a step after the last one joined. Return its turn, or DISMISSED."""
    waits = 0
    while not atomics.is_raised(stop, 0):
        turn = atomics.read(team, _TURNS)
        if turn == DISMISSED:
            break
        if turn & 1 and turn != last_turn:
            atomics.fetch_add(team, _INSIDE, 1)
            if atomics.read(team, _TURNS) == turn:
                return turn
            leave_step(team)
        waits = _wait(waits)
    return DISMISSED


@inlined
def leave_step(team: Team) -> None:
    atomics.fetch_add(team, _INSIDE, -1)


@inlined
def _wait(waits: int) -> int:
    if waits < _YIELDS:
        atomics.yield_processor()
    else:
        atomics.sleep(min(50 * (waits - _YIELDS + 1), _LONGEST_SLEEP))
    return waits + 1
