"""How the engine uses threads: for the tasks of a call, and in the background. Both survive fork, exit and Ctrl-C."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .arithmetic import with_subnormals
from .forks import forget_after_fork, notice_fork
from .jobs import Job
from .mutex import Mutex
from .native import in_engine_thread, pause, start_thread

Task = TypeVar("Task")
Result = TypeVar("Result")

_running: set["BackgroundTask"] = set()
forget_after_fork(_running.clear)
_is_exiting = False


def new_stop_flag() -> np.ndarray:
    return np.zeros(1, np.bool_)


def run(
    work: Callable[[Task], Result], tasks: Sequence[Task], threads: int, stop: np.ndarray, brief: bool = True
) -> list[Result]:
    """Return `work(task)` for each task, using up to `threads` threads. Once `stop` is raised, the rest give None.

    Each thread that is woken has a task of its own. If the pool is busy, fewer threads do all the tasks, so a task must
    never wait for another. No task is still running when this returns or raises.

    Ctrl-C and the time limit reach Python only between kernels, so the caller takes part only if each task is `brief`.
    Otherwise it waits, ready to raise `stop`, which the kernels poll.
    """
    if brief and len(tasks) == 1:
        results: list[Any] = [None if stop[0] else work(tasks[0])]
        return results
    if sys.is_finalizing():  # no other thread runs any longer
        threads, brief = 1, True
    notice_fork()
    caller_works = brief or in_engine_thread()  # nothing interrupts the engine's own threads
    return Job(work, tasks, min(threads, len(tasks)), stop, caller_works).run()


class BackgroundTask:
    """Runs `work(task)` on a thread of its own. The work polls `stop`, which the program's exit raises.

    Attributes:
        error: What the work raised, or why it could not start.
    """

    def __init__(self, work: Callable[["BackgroundTask"], object], stop: np.ndarray | None = None) -> None:
        notice_fork()
        self.stop = new_stop_flag() if stop is None else stop
        self.error: BaseException | None = None
        self.has_ended = False
        self._process = os.getpid()
        try:
            start_thread("adaptive-index-background", partial(self._run, work), partial(_running.add, self))
        except (RuntimeError, MemoryError) as error:
            self.error = error.with_traceback(None)
            self.has_ended = True

    @property
    def is_running(self) -> bool:
        """A forked child does not have its parent's tasks."""
        return not self.has_ended and self._process == os.getpid()

    def _run(self, work: Callable[["BackgroundTask"], object]) -> None:
        try:
            if _is_exiting:
                self.stop[0] = True
            with_subnormals(work, self)
        except BaseException as error:
            self.error = error.with_traceback(None)  # its frames would keep the work's arrays alive
        finally:
            _running.discard(self)
            self.has_ended = True


class BackgroundSlots:
    """Limits how many background tasks of one kind run at once. A task that finds no slot is refused, not queued."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._tasks: list[BackgroundTask] = []
        self._starting = Mutex()

    @property
    def are_full(self) -> bool:
        return sum(task.is_running for task in self._tasks) >= self._count

    def start(self, work: Callable[[BackgroundTask], object], stop: np.ndarray) -> BackgroundTask | None:
        def start_if_free() -> BackgroundTask | None:
            if self.are_full:
                return None
            started = BackgroundTask(work, stop)
            self._tasks = [task for task in (*self._tasks, started) if task.is_running]
            return started

        return self._starting.hold(start_if_free)


@atexit.register
def _end_background_tasks() -> None:
    """A thread must not be inside machine code or BLAS while the interpreter frees them."""
    global _is_exiting
    notice_fork()
    _is_exiting = True
    for task in list(_running):
        task.stop[0] = True
    while _running:
        pause()
