"""Shares the tasks of one call between its caller and the pool.

A worker takes the GIL once to start its task and once to end it. Each wakes the next as it starts, since workers that
woke together would only sleep again in the queue for the GIL. The caller is woken once, by the last to end.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .arithmetic import with_subnormals
from .forks import forget_after_fork
from .interrupts import check_interrupt, run_to_the_end
from .native import pause, start_thread, thread_id
from .pool import POOL, THREAD_NAME, Team

_CHECK_SECONDS = 0.02  # how often the caller looks for a time limit, and for workers that have become idle
waiting_readers: set[int] = set()  # the threads that are waiting for rows which a writer holds
forget_after_fork(waiting_readers.clear)


class Job:
    def __init__(
        self, work: Callable[[Any], Any], tasks: Sequence[Any], threads: int, stop: np.ndarray, caller_works: bool
    ) -> None:
        self._work, self._tasks, self._threads, self._stop = work, tasks, threads, stop
        self._caller_works = caller_works
        self._results: list[Any] = [None] * len(tasks)
        self._waiting = deque(range(len(tasks)))  # the positions of the tasks that nobody has taken
        self._team = Team(stop)
        self._next_check = 0.0

    def run(self) -> list[Any]:
        team = self._team
        try:
            self._work_or_wait()
            if team.error:
                raise team.error
        except BaseException:
            self._stop[0] = True
            run_to_the_end(self._join_after_failure)
            team.error = None  # its frames refer to the team, which would keep the work's arrays alive
            raise
        return self._results

    def _work_or_wait(self) -> None:
        while self._team.members or (self._waiting and not self._stop[0]):
            # The caller's task is set aside first, so that no worker is woken for it.
            position = self._take() if self._caller_works else None
            if time.monotonic() >= self._next_check:
                check_interrupt()
                self._recruit()
                self._next_check = time.monotonic() + _CHECK_SECONDS
            if position is not None:
                self._work_in_caller(position)
            elif self._team.members:
                self._wait_for_team()
            elif self._waiting and not self._caller_works:
                self._start_stand_in()

    def _take(self) -> int | None:
        if self._stop[0] or not self._waiting:
            return None
        try:
            return self._waiting.popleft()
        except IndexError:  # another thread took the last one
            return None

    def _work_in_caller(self, position: int) -> None:
        try:
            self._results[position] = self._work(self._tasks[position])
        except Exception as error:
            self._team.fail(error)

    def _work_from(self, position: int | None) -> None:
        """Do one's own task, and then any that nobody has taken."""
        while position is not None and not self._stop[0]:
            self._results[position] = self._work(self._tasks[position])
            position = self._take()

    def _recruit(self) -> None:
        """Give idle workers a task each. None is woken until all have theirs, so none can take another's."""
        team, work, last_claimed = self._team, self._work_from, None
        wanted = min(self._threads - self._caller_works - len(team.members), len(self._waiting))
        if wanted < 1:
            return
        for worker in POOL.idle_workers(team, self._threads, wanted):
            if (position := self._take()) is None:
                break
            if worker.claim((team, work, position, last_claimed)):
                last_claimed = worker
            else:
                self._waiting.appendleft(position)
        if last_claimed:
            last_claimed.wake()

    def _start_stand_in(self) -> None:
        """With the pool busy, start a thread for this job alone, so that the caller can still be interrupted."""

        def stand_in() -> None:
            try:
                with_subnormals(self._work_from, self._take())
            except BaseException as error:
                self._team.fail(error)
            self._team.leave(thread_id())

        with suppress(RuntimeError, MemoryError):
            return start_thread(THREAD_NAME, stand_in, self._team.enter)
        self._caller_works = True

    def _wait_for_team(self) -> None:
        """This blocks the other greenlets of the thread, which would otherwise use the scratch of the search in hand.

        The exception is a build whose worker is waiting for the rows, since the writer may be such a greenlet.
        """
        team = self._team
        if not team.all_done.acquire(timeout=_CHECK_SECONDS) and not waiting_readers.isdisjoint(team.members):
            pause()

    def _join_after_failure(self) -> None:
        POOL.wake_again(self._team)
        while self._team.members:
            self._wait_for_team()
