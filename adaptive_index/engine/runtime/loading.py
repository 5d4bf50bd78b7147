"""Gets groups of kernels ready.

The sources are tried in this order: the cache, the compiler that fills the cache, a compiler of the program's own, and
a thread of the program.
"""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import config

from . import cache, processor, second_python
from .compiling import Kernel
from .forks import between_forks
from .interrupts import Interrupted, wait_until
from .memory import MEGABYTE, require_room
from .mutex import Mutex
from .orders import KERNELS
from .private_compiler import compile_through_pipe
from .shared_compiler import compile_into_cache
from .threads import BackgroundTask

# LLVM ends the process if an allocation fails. These are a few times what it takes.
_ROOM_TO_LOAD = 32 * MEGABYTE
_ROOM_TO_COMPILE = 1024 * MEGABYTE
_SECONDS_BEFORE_RETRYING = 60  # after compiling ran out of memory

_starting, _loading, _compiling_privately = Mutex(), Mutex(), Mutex()
_warnings_left = [None]  # a list, so that only one thread can take the entry


class KernelGroup:
    """Kernels that are needed together, with those of the groups that they need, and of the groups that those need."""

    def __init__(self, *needs: "KernelGroup") -> None:
        self.loaded = False
        needed = [group for need in needs for group in need._groups]
        self._groups: list[KernelGroup] = [*dict.fromkeys(needed), self]  # each after those that it needs
        self._own: list[Kernel] = []
        self._cache_tried = False
        self._task: BackgroundTask | None = None

    def kernel(self, function: Callable[..., Any]) -> Kernel:
        """The decorator of this group's entry points."""
        kernel = Kernel(function)
        KERNELS[kernel.name] = kernel
        self._own.append(kernel)
        return kernel

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for group in self._groups for kernel in group._own]

    @property
    def is_possible(self) -> bool:
        return self.loaded or not (config.DISABLE_JIT or any(group._has_failed() for group in self._groups))

    def is_ready(self) -> bool:
        """Whether the kernels can be called, after one look in the cache. Nothing is compiled."""
        if not (self.loaded or self._cache_tried or config.DISABLE_JIT):
            # In another thread, since LLVM calls back into Python, where Ctrl-C would be lost and the code with it.
            task = BackgroundTask(lambda _: self._try_cache())
            task.wait()
            if isinstance(task.error, RuntimeError):  # no thread can be started
                with suppress(MemoryError):
                    self._try_cache()
        return self.loaded

    def is_cached(self) -> bool:
        return all(cache.read(kernel.name) for kernel in self.kernels)

    def compile_in_background(self) -> None:
        """Start to load the kernels, and to compile what the cache lacks, unless that is going on or has failed."""
        if not (self.loaded or self._running_task()) and self.is_possible:
            _starting.hold(self._start_task)

    def wait(self, stop: np.ndarray | None = None) -> bool:
        """Compile what is missing, and raise if that fails. Return False under NUMBA_DISABLE_JIT, or on `stop`."""
        if self.is_ready() or config.DISABLE_JIT:
            return self.loaded
        if not self._cache_tried:
            raise MemoryError("there is no room to load the kernels")
        task = _starting.hold(self._start_task)
        wait_until(lambda: self.loaded or task.has_ended or (stop is not None and stop[0]))
        if task.error and not self.loaded:
            raise task.error
        return self.loaded

    def wait_quietly(self) -> bool:
        """`wait`, for a search, which has another way if compiling fails."""
        try:
            return self.is_possible and self.wait()
        except Interrupted:
            raise
        except Exception:
            return False

    def _running_task(self) -> BackgroundTask | None:
        task = self._task
        return task if task and task.is_running else None

    def _start_task(self) -> BackgroundTask:
        task = self._task = self._running_task() or BackgroundTask(self._get_kernels)
        return task

    def _has_failed(self) -> bool:
        task = self._task
        if self.loaded or not (task and task.error and self._cache_tried):
            return False
        return not isinstance(task.error, MemoryError) or time.monotonic() < task.ended_at + _SECONDS_BEFORE_RETRYING

    def _missing(self) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.entry_point is None]

    def _mark_loaded_groups(self) -> None:
        for group in self._groups:
            if not group._missing():
                group.loaded = True

    def _load(self, kernel: Kernel, code: bytes) -> None:
        require_room(_ROOM_TO_LOAD)
        _loading.hold(between_forks, kernel.load, code)
        self._mark_loaded_groups()

    def _load_cached(self) -> list[Kernel]:
        """Load kernels up to the first that the cache lacks, and return those that are still missing."""
        for kernel in self._missing():
            if not (code := cache.read(kernel.name)):
                break
            self._load(kernel, code)
        missing = self._missing()
        self._mark_loaded_groups()  # another group may have loaded the last of them
        return missing

    def _try_cache(self) -> None:
        try:
            self._load_cached()
        except MemoryError:  # worth another look later
            raise
        except Exception:  # `_compile` meets it again, and reports it
            pass
        self._cache_tried = True

    def _get_kernels(self, task: BackgroundTask) -> None:
        self._try_cache()
        try:
            self._compile(task)
        except Exception as error:
            _warn_once(error)
            raise

    def _compile(self, task: BackgroundTask) -> None:
        if second_python.is_available():
            with suppress(OSError):
                compile_into_cache(self._load_cached, task.stop)
        if not (self.loaded or task.stop[0]):
            _compiling_privately.hold(self._compile_privately, task)

    def _compile_privately(self, task: BackgroundTask) -> None:
        if (missing := self._load_cached()) and second_python.is_available() and not task.stop[0]:
            with suppress(OSError):
                compile_through_pipe(missing, self._load, task)
        while (missing := self._load_cached()) and not task.stop[0]:
            processor.require_features_in_numba()
            require_room(_ROOM_TO_COMPILE)
            code = between_forks(missing[0].compile)
            cache.write(missing[0].name, code)
            self._load(missing[0], code)


def _warn_once(error: Exception) -> None:
    with suppress(IndexError, RuntimeWarning):  # a filter may turn the warning into an error, which would hide this one
        _warnings_left.pop()
        warnings.warn(
            f"adaptive-index could not build its kernels, so searches are slower, though still exact: {error!r}",
            RuntimeWarning,
            stacklevel=1,
        )
