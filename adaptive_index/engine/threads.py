"""One lasting pool for the serial kernels, safe across fork, interpreter exit and Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


class _Shared:
    """State that a forked child cannot inherit: the parent's threads are gone, and may have held the lock."""

    def __init__(self) -> None:
        # Threads start only on demand, so the limit merely keeps callers from queueing behind each other.
        self.pool = ThreadPoolExecutor(1024, "adaptive-index")
        self.blas_lock = threading.Lock()
        self.blas_holders = 0
        self.blas_original: Any = None


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


def new_stop_flag() -> np.ndarray:
    return np.zeros(1, np.bool_)


def run(
    work: Callable[[Task], Result], tasks: Sequence[Task], threads: int, stop: np.ndarray, brief: bool = True
) -> list[Result]:
    """Return `work(task)` for each task, using up to `threads` threads.

    Python delivers Ctrl-C only between kernels, so the caller takes part only if each task is `brief`. Otherwise it
    waits, ready to raise `stop`, which the kernels poll. No task is still running when this returns or raises.
    """
    threads = min(threads, len(tasks))
    if brief and threads <= 1:
        return [work(task) for task in tasks]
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

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # the pool takes no work while the interpreter exits
            for _ in range(threads - brief):
                helpers.append(_shared.pool.submit(drain))
        if brief or not helpers:
            drain()
        for helper in helpers:
            # One that has not woken yet has nothing left to do, and is not worth the wait.
            if not (brief and helper.cancel()):
                helper.result()
    except BaseException:
        stop[0] = True
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    return results


@cache
def _blas() -> ThreadpoolController:
    # A BLAS built on OpenMP, such as faiss's own, is left alone: its limit is the caller's OpenMP setting.
    controller = ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in controller.info() if library.get("threading_layer") != "openmp"]
    return controller.select(filepath=paths)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Hold numpy's BLAS to `count` threads. The setting is process-wide, so the last holder to leave restores it."""
    with _shared.blas_lock:
        limits = _blas().limit(limits=count)
        if _shared.blas_holders == 0:
            _shared.blas_original = limits
        _shared.blas_holders += 1
    try:
        yield
    finally:
        with _shared.blas_lock:
            _shared.blas_holders -= 1
            if _shared.blas_holders == 0:
                _shared.blas_original.restore_original_limits()
