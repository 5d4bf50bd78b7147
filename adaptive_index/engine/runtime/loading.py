"""Gets groups of kernels ready: from the cache at once, or else from a compiler that runs beside the program.

The compiler is another process. In a thread it would hold the GIL against the searches, delay a fork or the program's
exit, and take the program with it if memory ran out. Only where no Python can be started is a thread used.
"""

import os
import pickle
import signal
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

from . import cache
from .compiling import Kernel, StepCompiler
from .forks import between_forks
from .memory import MEGABYTE, require_room
from .threads import BackgroundTask

_KERNELS: dict[str, Kernel] = {}
_SERVE = f"import pickle, sys; sys.path, order = pickle.load(sys.stdin.buffer); import {__name__} as m; m.serve(*order)"
# LLVM ends the process if an allocation fails. These are a few times what it takes.
_ROOM_TO_LOAD, _ROOM_TO_COMPILE = 32 * MEGABYTE, 1024 * MEGABYTE
_SECONDS_BEFORE_RETRYING = 60  # after compiling ran out of memory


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
        return self.loaded or not (config.DISABLE_JIT or self._has_failed())

    def is_ready(self) -> bool:
        """Whether the kernels can be called, after one look in the cache. Nothing is compiled."""
        if not (self.loaded or self._cache_tried or config.DISABLE_JIT):
            # In another thread, since LLVM calls back into Python, where Ctrl-C would be lost and the code with it.
            task = BackgroundTask(lambda _: self._load_cached())
            task.wait()
            if isinstance(task.error, RuntimeError):  # no thread can be started
                with suppress(MemoryError):
                    self._load_cached()
        return self.loaded

    def is_cached(self) -> bool:
        return all(cache.read(kernel.name) for kernel in self.kernels)

    def compile_in_background(self) -> None:
        """Start the compiler, if `is_ready` has missed in the cache, unless it is running or has already failed."""
        with _starting.setdefault(os.getpid(), threading.Lock()):
            is_running = self._task and self._task.in_this_process and not self._task.has_ended
            if self._cache_tried and self.is_possible and not (self.loaded or is_running):
                self._task = BackgroundTask(self._compile)

    def wait(self, stop: np.ndarray | None = None) -> bool:
        """Compile what is missing, and raise if that fails. Return False under NUMBA_DISABLE_JIT, or on `stop`."""
        if self.is_ready() or config.DISABLE_JIT:
            return self.loaded
        if not self._cache_tried:
            raise MemoryError("there is no room to load the kernels")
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

    def _has_failed(self) -> bool:
        task = self._task
        if task and isinstance(task.error, MemoryError):
            return time.monotonic() < task.ended_at + _SECONDS_BEFORE_RETRYING
        return bool(task and task.error)

    def _missing(self) -> list[Kernel]:
        missing = [kernel for kernel in self.kernels if kernel.entry_point is None]
        for group in (*self._needs, self):
            group.loaded = all(kernel.entry_point for kernel in group.kernels)
        return missing

    def _load_cached(self) -> None:
        for kernel in self._missing():
            try:
                if code := cache.read(kernel.name):
                    _load(kernel, code)
            except MemoryError:  # worth another look later
                raise
            except Exception:
                pass
        self._missing()
        self._cache_tried = True

    def _compile(self, task: BackgroundTask) -> None:
        if not all(group.wait(task.stop) for group in self._needs):  # one compiler at a time
            return
        self._load_cached()
        with suppress(OSError, EOFError, pickle.PickleError):
            self._compile_in_another_process(task)
        for kernel in self._missing():
            if not task.stop[0]:
                require_room(_ROOM_TO_COMPILE)
                code = between_forks(kernel.compile)
                cache.write(kernel.name, code)
                _load(kernel, code)
                self._missing()

    def _compile_in_another_process(self, task: BackgroundTask) -> None:
        missing = self._missing()
        # In a frozen program or an embedding server, `sys.executable` is that program.
        if not missing or hasattr(sys, "frozen") or not Path(sys.executable or "").name.lower().startswith("python"):
            return
        # A fork in the meantime would inherit the far ends of the pipes, and hold them open.
        with between_forks(_start_compiler) as child:
            try:
                task.on_cancel(child.kill)
                assert child.stdin
                assert child.stdout
                order = os.getpid(), cache.build_name(), [kernel.name for kernel in missing]
                child.stdin.write(pickle.dumps((sys.path, order)))
                for kernel in missing:
                    _load(kernel, _receive(child.stdout))
                    self._missing()
            except EOFError:
                if os.name == "posix" and child.wait() == -signal.SIGKILL and not task.stop[0]:
                    raise MemoryError("the compiler was killed, perhaps for lack of memory") from None
                raise
            finally:
                child.kill()


_starting: dict[int, threading.Lock] = {}  # by process: a fork may inherit a lock that is held


def _load(kernel: Kernel, code: bytes) -> None:
    if kernel.entry_point is None:
        require_room(_ROOM_TO_LOAD)
        between_forks(kernel.load, code)


def _start_compiler() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE],  # -P keeps the current folder's modules out of it
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,  # which keeps the terminal's Ctrl-C from it
    )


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
