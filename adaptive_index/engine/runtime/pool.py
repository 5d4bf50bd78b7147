"""The lasting threads that all calls share. There are at most as many as the largest call has asked for.

A call claims the workers that are idle and never waits for a busy one, so calls cannot deadlock or starve each other.
Each step of a claim is one call into C, so the pool is whole wherever Ctrl-C lands. That rules out ThreadPoolExecutor.
"""

from collections.abc import Callable

import numpy as np

from .arithmetic import with_subnormals
from .forks import renew_after_fork
from .native import new_signal, notify, start_thread, thread_id

THREAD_NAME = "adaptive-index"


class Team:
    """The threads that are working for one call.

    Attributes:
        error: The first that any of them raised, unless an interrupt came later.
    """

    def __init__(self, stop: np.ndarray) -> None:
        self.stop = stop
        self.error: BaseException | None = None
        self.members: set[int] = set()
        self.all_done = new_signal()
        self.all_done.acquire()

    def enter(self) -> None:
        self.members.add(thread_id())

    def fail(self, error: BaseException) -> None:
        if self.error is None or not isinstance(error, Exception):
            self.error = error  # before `stop`, which may make the others fail in turn
        self.stop[0] = True

    def leave(self, thread: int) -> None:
        self.members.discard(thread)
        if not self.members:  # only the last one wakes the caller
            notify(self.all_done)


# A worker's team, the function that it calls, that function's argument, and the worker that it wakes first.
Assignment = tuple[Team, Callable[[int], None], int, "Worker | None"]


class Worker:
    def __init__(self, assignments: dict["Worker", Assignment]) -> None:
        self.thread = 0
        self._assignments = assignments
        self._wake_up = new_signal()

    def claim(self, assignment: Assignment) -> bool:
        """Take the worker for a team, unless another call was quicker. It starts when it is woken."""
        team = assignment[0]
        team.members.add(self.thread)
        if self._assignments.setdefault(self, assignment) is assignment:
            return True
        team.members.discard(self.thread)
        return False

    def works_for(self, team: Team) -> bool:
        assignment = self._assignments.get(self)
        return assignment is not None and assignment[0] is team

    def wake(self) -> None:
        notify(self._wake_up)

    def serve(self) -> None:
        while True:
            self._wake_up.acquire()
            if self in self._assignments:
                team, work, argument, follower = self._assignments[self]
                try:
                    if follower:
                        follower.wake()
                    with_subnormals(work, argument)
                except BaseException as error:
                    team.fail(error)
                # Before the caller goes on, the worker is idle again and holds none of its arrays.
                del work, self._assignments[self]
                team.leave(self.thread)
                del team


class Pool:
    def __init__(self) -> None:
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._limit = 0
        self._workers: dict[int, Worker] = {}
        self._assignments: dict[Worker, Assignment] = {}  # of the busy workers

    def idle_workers(self, team: Team, threads: int, wanted: int) -> list[Worker]:
        """Return up to `wanted` idle workers for a call on that many threads. More are started if the limit allows.

        The order is always the same, so that small calls keep to a few workers and their scratch.
        """
        self._limit = max(self._limit, threads)
        idle: list[Worker] = []
        for number in range(self._limit):
            if len(idle) == wanted:
                break
            if number not in self._workers:
                try:
                    self._start_worker(number)
                except (RuntimeError, MemoryError):  # the call makes do with fewer
                    break
            worker = self._workers[number]
            if worker not in self._assignments and worker.thread not in team.members:
                idle.append(worker)
        return idle

    def wake_again(self, team: Team) -> None:
        """Settle claims that an interrupt cut short: wake the team's workers, and drop those that it never got."""
        for worker in list(self._workers.values()):
            if worker.works_for(team):
                worker.wake()
            else:
                team.members.discard(worker.thread)

    def _start_worker(self, number: int) -> None:
        workers, worker = self._workers, Worker(self._assignments)

        def register() -> None:
            worker.thread = thread_id()
            workers.setdefault(number, worker)

        def serve() -> None:
            if workers[number] is worker:  # another call may have filled the place first
                worker.serve()

        start_thread(THREAD_NAME, serve, register)


POOL = Pool()
