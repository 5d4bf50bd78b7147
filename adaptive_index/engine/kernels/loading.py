"""Gets groups of kernels ready: from the cache at once, or else from a compiler that runs beside the program.

The compiler is another process. In a thread it would hold the GIL against the searches, delay a fork or the program's
exit, and take the program with it if memory ran out. Only where no Python can be started is a thread used.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba import config

from ..forks import between_forks
from ..threads import BackgroundTask
from . import cache
from .compiling import Kernel, StepCompiler

_KERNELS: dict[str, Kernel] = {}
_SERVE = f"import pickle, sys; sys.path, order = pickle.load(sys.stdin.buffer); import {__name__} as m; m.serve(*order)"


class KernelGroup:
    """Kernels that are needed together."""

    def __init__(self, *needs: "KernelGroup") -> None:
        self.loaded = False
        self._needs, self._own = needs, list[Kernel]()
        self._cache_tried = False
        self._task: BackgroundTask | None = None

    def kernel(self, function: Callable[..., Any]) -> Kernel:
        """The decorator of this group's entry points."""
        kernel = Kernel(function)
        self._own.append(_KERNELS.setdefault(kernel.name, kernel))
        return kernel

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for group in (*self._needs, self) for kernel in group._own]

    @property
    def is_possible(self) -> bool:
        return self.loaded or not (config.DISABLE_JIT or (self._task and self._task.error))

    def is_ready(self) -> bool:
        """Whether the kernels can be called, after one look in the cache. Nothing is compiled."""
        if not (self.loaded or self._cache_tried or config.DISABLE_JIT):
            self._load_cached()
            self._cache_tried = True
        return self.loaded

    def is_cached(self) -> bool:
        return all(cache.read(kernel.name) for kernel in self.kernels)

    def compile_in_background(self) -> None:
        """Start the compiler, unless it is running or has already failed."""
        with _starting.setdefault(os.getpid(), threading.Lock()):
            if not (self.loaded or config.DISABLE_JIT or (self._task and self._task.in_this_process)):
                self._task = BackgroundTask(self._compile)

    def wait(self, stop: np.ndarray | None = None) -> bool:
        """Compile what is missing, and raise if that fails. Return False under NUMBA_DISABLE_JIT, or on `stop`."""
        if self.is_ready() or config.DISABLE_JIT:
            return self.loaded
        if self._task and self._task.error:
            self._task = None
        self.compile_in_background()
        if task := self._task:
            task.wait(stop)
            if task.error:
                raise task.error
        return self.loaded

    def wait_quietly(self) -> bool:
        """`wait`, for a search, which has another way if compiling fails."""
        with suppress(Exception):
            return self.is_possible and self.wait()
        return False

    def _missing(self) -> list[Kernel]:
        missing = [kernel for kernel in self.kernels if kernel.entry_point is None]
        for group in (*self._needs, self):
            group.loaded = all(kernel.entry_point for kernel in group.kernels)
        return missing

    def _load_cached(self) -> None:
        for kernel in self._missing():
            with suppress(Exception):
                if code := cache.read(kernel.name):
                    _load(kernel, code)
        self._missing()

    def _compile(self, task: BackgroundTask) -> None:
        for group in self._needs:  # one compiler at a time
            if group._task and group._task.in_this_process:
                group._task.wait(task.stop)
        self._load_cached()
        with suppress(OSError, EOFError, pickle.PickleError):
            self._compile_in_another_process(task)
        for kernel in self._missing():
            if not task.stop[0]:
                code = between_forks(kernel.compile)
                cache.write(kernel.name, code)
                _load(kernel, code)
                self._missing()

    def _compile_in_another_process(self, task: BackgroundTask) -> None:
        missing = self._missing()
        # In a frozen program or an embedding server, `sys.executable` is that program.
        if not missing or hasattr(sys, "frozen") or not Path(sys.executable or "").name.lower().startswith("python"):
            return
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        # Its own session keeps the terminal's Ctrl-C from it. -P keeps the current folder's modules out of it.
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE], start_new_session=True, bufsize=0, **pipes
        ) as child:
            try:
                task.on_cancel(child.kill)
                assert child.stdin
                assert child.stdout
                order = os.getpid(), cache.build_name(), [kernel.name for kernel in missing]
                child.stdin.write(pickle.dumps((sys.path, order)))
                for kernel in missing:
                    _load(kernel, _receive(child.stdout))
                    self._missing()
            finally:
                child.kill()


_starting: dict[int, threading.Lock] = {}  # by process: a fork may inherit a lock that is held
PLAIN_KERNELS = KernelGroup()
PRUNED_KERNELS = KernelGroup(PLAIN_KERNELS)


def _load(kernel: Kernel, code: bytes) -> None:
    if kernel.entry_point is None:
        between_forks(kernel.load, code)


_FRAME = b"kernel:"


def _receive(pipe: Any) -> bytes:
    """Read one kernel, past anything that the other Python printed as it started."""
    while not (line := pipe.readline()).startswith(_FRAME):
        if not line:
            raise EOFError
    code, size = bytearray(), int(line.removeprefix(_FRAME))
    while len(code) < size:
        if not (part := pipe.read(size - len(code))):
            raise EOFError
        code += part
    return bytes(code)


def serve(parent: int, build_name: str, names: list[str]) -> None:
    """The compiler's process: cache each kernel, and send it to standard output in case the cache is unusable."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=end_with_parent, daemon=True).start()
    if build_name != cache.build_name():  # the package was replaced after the parent had imported it
        return
    StepCompiler.takes_shortcut = True
    for name in names:
        code = cache.read(name) or _KERNELS[name].compile()  # another worker's compiler may have been quicker
        cache.write(name, code)
        sys.stdout.buffer.write(b"\n%s%d\n%s" % (_FRAME, len(code), code))
        sys.stdout.buffer.flush()
