"""The engine's threads: one lasting pool, and tasks in the background. All are safe across fork, exit and Ctrl-C."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .arithmetic import with_subnormals

Task = TypeVar("Task")
Result = TypeVar("Result")

_LONGEST_FORK_WAIT = 60  # seconds; an ordering's own code may be waiting for the thread that forks


class _Shared:
    """State that a forked child cannot inherit: the parent's threads are gone, and may have held the locks."""

    def __init__(self) -> None:
        # Threads start only on demand, so the limit merely keeps callers from queueing behind each other.
        self.pool = ThreadPoolExecutor(1024, "adaptive-index")
        self.tasks: set[BackgroundTask] = set()
        self.exiting = False
        self.forking = threading.RLock()  # held across a fork, and for a moment to enter a guarded section
        self.guarded: dict[object, int] = {}  # the thread of each section in progress
        self.blas_lock = threading.Lock()
        self.blas_holders = 0
        self.blas_original: Any = None


_shared = _Shared()


def new_stop_flag() -> np.ndarray:
    return np.zeros(1, np.bool_)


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
        except BaseException:
            stop[0] = True
            raise

    # Each helper holds its lock while it works. One whose submission failed or was interrupted may still run.
    working = [threading.Lock() for _ in range(threads - brief)]

    def help_out(lock: threading.Lock) -> None:
        with lock:
            try:
                with_subnormals(drain)
            except BaseException as error:
                errors.append(error)

    errors: list[BaseException] = []
    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # the interpreter is exiting, or has no room for another thread
            for lock in working:
                helpers.append(_shared.pool.submit(help_out, lock))
        if brief or not helpers:
            drain()
        else:
            wait(helpers)
    except BaseException:
        stop[0] = True
        raise
    finally:
        for lock in working:  # a helper that has not woken yet will find nothing left to do
            with lock:
                pass
    if errors:
        raise errors[0]
    return results


class BackgroundTask:
    """Runs `work(task)` on a thread of its own. The work polls `stop`, which `cancel` and the program's exit raise.

    Attributes:
        error: What the work raised, or why it could not start.
    """

    def __init__(self, work: Callable[["BackgroundTask"], object], stop: np.ndarray | None = None) -> None:
        self.stop = new_stop_flag() if stop is None else stop
        self.error: BaseException | None = None
        self._process, self._interrupt = os.getpid(), lambda: None
        self._ended = threading.Event()
        try:
            threading.Thread(target=self._run, args=(work,), name="adaptive-index-background", daemon=True).start()
        except (RuntimeError, MemoryError) as error:
            self.error = error.with_traceback(None)
            self._ended.set()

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

    def wait(self, seconds: float | None = None) -> bool:
        """Return whether the work has ended."""
        return self._ended.wait(seconds)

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
            self._ended.set()


@atexit.register
def _end_background_tasks() -> None:
    """A thread must not be inside machine code or BLAS while the interpreter frees them."""
    _shared.exiting = True
    for end in (BackgroundTask.cancel, BackgroundTask.wait):
        for task in list(_shared.tasks):
            end(task)


@contextmanager
def fork_guard() -> Iterator[None]:
    """Keep other threads from forking meanwhile. A fork can hang inside BLAS, and leaves a child LLVM's locks held."""
    shared, me, ticket = _shared, threading.get_ident(), object()
    try:
        if me in list(shared.guarded.values()):  # a fork that waits for the outer section must not block this one
            shared.guarded[ticket] = me
        else:
            with shared.forking:
                shared.guarded[ticket] = me
        yield
    finally:
        shared.guarded.pop(ticket, None)


def _before_fork() -> None:
    _shared.forking.acquire()
    pause = threading.Event()
    for _ in range(_LONGEST_FORK_WAIT * 1000):
        if set(list(_shared.guarded.values())) <= {threading.get_ident()}:
            break
        pause.wait(0.001)


def _after_fork_in_child() -> None:
    global _shared
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _shared.forking.release(), after_in_child=_after_fork_in_child
    )


@cache
def _blas() -> ThreadpoolController:
    # A BLAS built on OpenMP, such as faiss's own, is left alone: its limit is the caller's OpenMP setting.
    controller = ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in controller.info() if library.get("threading_layer") != "openmp"]
    return controller.select(filepath=paths)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Guard a use of numpy's BLAS, and hold it to `count` threads.

    The setting is process-wide, so the last holder to leave restores it.
    """
    with fork_guard():
        shared = _shared
        with shared.blas_lock:
            limits = _blas().limit(limits=count)
            if shared.blas_holders == 0:
                shared.blas_original = limits
            shared.blas_holders += 1
        try:
            yield
        finally:
            with shared.blas_lock:
                shared.blas_holders -= 1
                if shared.blas_holders == 0:
                    shared.blas_original.restore_original_limits()
