"""The engine's threads: one lasting pool, and tasks in the background. All are safe across fork, exit and Ctrl-C."""

import atexit
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np

from .arithmetic import with_subnormals
from .interrupts import run_to_the_end
from .memory import MEGABYTE, require_room

Task = TypeVar("Task")
Result = TypeVar("Result")

POLL_SECONDS = 0.002  # waits poll a flag, since Ctrl-C can leave an Event's lock held


class _Shared:
    """State that a forked child cannot inherit: the parent's threads are gone."""

    def __init__(self) -> None:
        # The pool. ThreadPoolExecutor takes a lock in Python code, where Ctrl-C can leave it held for good.
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.idle: list[None] = []  # an entry for each of its threads that no job is meant for
        self.tasks: set[BackgroundTask] = set()
        self.exiting = False


_shared = _Shared()


def new_stop_flag() -> np.ndarray:
    return np.zeros(1, np.bool_)


def _start_thread(name: str, work: Callable[..., None], *arguments: object) -> None:
    require_room(32 * MEGABYTE)  # `start` waits for ever if a thread gets its stack and then no more
    threading.Thread(target=work, args=arguments, name=name, daemon=True).start()


def _take_jobs(shared: _Shared) -> None:
    while True:
        shared.jobs.get()()


def _submit(job: Callable[[], None]) -> None:
    """Give a job to an idle thread of the pool, or to a new one. As it ends, the job must add an entry to `idle`."""
    try:
        _shared.idle.pop()
    except IndexError:
        _start_thread("adaptive-index", _take_jobs, _shared)
    _shared.jobs.put(job)


def run(
    work: Callable[[Task], Result], tasks: Sequence[Task], threads: int, stop: np.ndarray, brief: bool = True
) -> list[Result]:
    """Return `work(task)` for each task, using up to `threads` threads. Once `stop` is raised, the rest give None.

    Python delivers Ctrl-C only between kernels, so the caller takes part only if each task is `brief`. Otherwise it
    waits, ready to raise `stop`, which the kernels poll. No task is still running when this returns or raises.
    """
    threads = min(threads, len(tasks))
    results: list[Any] = [None] * len(tasks)
    waiting = iter(range(len(tasks)))

    def drain() -> None:
        try:
            for position in waiting:
                if stop[0]:
                    break
                results[position] = work(tasks[position])
        except BaseException as error:
            errors.append(error)  # before `stop`, which may make other tasks fail in turn
            stop[0] = True

    # Each helper holds its lock while it works. One whose submission failed or was interrupted may still run.
    working = [threading.Lock() for _ in range(threads - brief)]

    def help_out(lock: threading.Lock) -> None:
        with lock:
            with suppress(MemoryError):  # the caller takes what is left
                with_subnormals(drain)
            _shared.idle.append(None)  # before the caller goes on, and looks for an idle thread again
        finished.put(None)

    def join() -> None:
        for lock in working:  # a helper that has not woken yet will find nothing left to do
            with lock:
                pass

    errors: list[BaseException] = []
    finished: SimpleQueue[None] = SimpleQueue()
    helpers = 0
    try:
        with suppress(RuntimeError, MemoryError):  # the interpreter is exiting, or has no room for another thread
            for lock in working:
                _submit(partial(help_out, lock))
                helpers += 1
        for _ in range(0 if brief else helpers):
            _wait_for_one(finished)
        drain()
        join()
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Exception))  # an interrupt, or else the first
    except BaseException:
        stop[0] = True
        run_to_the_end(join)
        errors.clear()  # their frames refer to the list, which would keep the work's arrays alive
        raise
    return results


def _wait_for_one(finished: SimpleQueue[None]) -> None:
    while True:
        with suppress(Empty):
            return finished.get(timeout=0.05)  # Windows delivers Ctrl-C only between waits


class BackgroundTask:
    """Runs `work(task)` on a thread of its own. The work polls `stop`, which `cancel` and the program's exit raise.

    Attributes:
        error: What the work raised, or why it could not start.
        ended_at: When it ended, by `time.monotonic`. Infinite until then.
    """

    def __init__(self, work: Callable[["BackgroundTask"], object], stop: np.ndarray | None = None) -> None:
        self.stop = new_stop_flag() if stop is None else stop
        self.error: BaseException | None = None
        self._process = os.getpid()
        self._interrupt: Callable[[], None] = lambda: None
        self.ended_at = math.inf
        try:
            _start_thread("adaptive-index-background", self._run, work)
        except (RuntimeError, MemoryError) as error:
            self.error = error.with_traceback(None)
            self.ended_at = time.monotonic()

    @property
    def has_ended(self) -> bool:
        return self.ended_at < math.inf

    @property
    def in_this_process(self) -> bool:
        return self._process == os.getpid()

    def on_cancel(self, interrupt: Callable[[], None]) -> None:
        """Name what ends a wait in which the work cannot poll."""
        self._interrupt = interrupt
        if self.stop[0]:
            interrupt()

    def cancel(self) -> None:
        self.stop[0] = True
        self._interrupt()

    def wait(self, stop: np.ndarray | None = None) -> None:
        """Return when the work has ended, or `stop` is raised."""
        while not (self.has_ended or (stop is not None and stop[0])):
            time.sleep(POLL_SECONDS)

    def _run(self, work: Callable[["BackgroundTask"], object]) -> None:
        shared = _shared
        try:
            shared.tasks.add(self)
            if shared.exiting:
                self.cancel()
            with_subnormals(work, self)
        except BaseException as error:
            self.error = error.with_traceback(None)  # its frames would keep the work's arrays alive
        finally:
            shared.tasks.discard(self)
            self.ended_at = time.monotonic()


@atexit.register
def _end_background_tasks() -> None:
    """A thread must not be inside machine code or BLAS while the interpreter frees them."""
    _shared.exiting = True
    for end in (BackgroundTask.cancel, BackgroundTask.wait):
        for task in list(_shared.tasks):
            end(task)


def _after_fork_in_child() -> None:
    global _shared
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
