"""The one compiler of a cache. It serves every program that uses the cache, and outlives the one that started it.

A program leaves a request in the cache's folder, and watches the cache for the kernels. The compiler holds a file lock,
and ends when no request is left. Whoever finds the lock free starts a compiler and passes the lock on to it, so that
many workers that start together start only one.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from . import cache, second_python
from .compiling import Kernel
from .forks import between_forks
from .native import sleep, start_thread
from .orders import Order, for_this_build

if sys.platform != "win32":
    import fcntl

_REQUEST_PREFIX = "request-"
_POLL_SECONDS = 0.05
_SECONDS_OF_SILENCE = 60  # after which a compiler counts as stopped, as in a paused container


def compile_into_cache(load_cached: Callable[[], list[Kernel]], stop: np.ndarray) -> None:
    """Have the missing kernels compiled, and return when they are loaded, on `stop`, or if this way does not work.

    Args:
        load_cached: Loads what has arrived in the cache, and returns the kernels that are still missing.
        stop: Ends only the wait. The request is made even if this has been raised.

    Raises:
        OSError: The cache cannot be written or locked.
    """
    if sys.platform == "win32":  # it cannot pass a lock on
        return
    missing, own, heartbeat = load_cached(), None, _Heartbeat()
    _request(missing)
    while missing:
        own = own or between_forks(_start_unless_running, missing)
        if stop[0] or heartbeat.has_stopped():
            return
        sleep(_POLL_SECONDS)
        status = own.returncode if own else None  # read first, so that nothing it wrote is overlooked
        missing = load_cached()
        if missing and status is not None:
            second_python.raise_if_killed(status)
            return


def _lock_path() -> Path:
    return cache.folder() / "compiler.lock"


def _try_to_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _request(kernels: list[Kernel]) -> None:
    name = f"{_REQUEST_PREFIX}{time.time_ns()}-{os.urandom(4).hex()}"
    if kernels and not cache.write(name, json.dumps([Order.of(kernel) for kernel in kernels]).encode()):
        raise OSError(f"cannot write to {cache.folder()}")


def _requests() -> list[Path]:
    """Return the requests, oldest first."""
    return sorted(cache.folder().glob(f"{_REQUEST_PREFIX}*"))


def _start_unless_running(missing: list[Kernel]) -> subprocess.Popen[bytes] | None:
    """Call this between forks, which would inherit the lock."""
    with _lock_path().open("ab") as lock:
        if not _try_to_lock(lock.fileno()):
            return None
        _request(missing)  # again, since a compiler that failed may have taken the first
        compiler = second_python.start(stdout=subprocess.DEVNULL, pass_fds=[lock.fileno()])
        second_python.send(compiler, for_this_build(partial(_serve, lock.fileno())))
    start_thread("adaptive-index-compiler", compiler.wait)  # so that it leaves no zombie
    return compiler


class _Heartbeat:
    """Watches the time of the lock's file, which a running compiler keeps changing."""

    def __init__(self) -> None:
        self._last_beat, self._seen_at = 0, time.monotonic()

    def has_stopped(self) -> bool:
        beat = _lock_path().stat().st_mtime_ns
        if beat != self._last_beat:
            self._last_beat, self._seen_at = beat, time.monotonic()
        return time.monotonic() - self._seen_at > _SECONDS_OF_SILENCE


def _serve(lock: int) -> None:
    """The compiler's process, which starts with the lock."""
    start_thread("heartbeat", partial(_beat, lock))
    while True:
        while requests := _requests():
            _fulfil(requests[0], lock)
        fcntl.flock(lock, fcntl.LOCK_UN)
        # A program that made its request just now saw the lock held, and counts on this process.
        if not (_requests() and _try_to_lock(lock)):
            return


def _fulfil(request: Path, lock: int) -> None:
    orders = json.loads(cache.read(request.name) or b"[]")
    request.unlink()  # first, so that a kernel that crashes this compiler does not crash every later one
    with suppress(Exception):  # the program will compile that kernel itself, and see the error
        for order in map(Order._make, orders):
            if not cache.read(order.name):
                code = order.compile()
                _end_if_cache_was_deleted(lock)
                if not cache.write(order.name, code):
                    return


def _beat(lock: int) -> None:
    while True:
        _end_if_cache_was_deleted(lock)
        with suppress(OSError):
            os.utime(lock)
        sleep(_POLL_SECONDS)


def _end_if_cache_was_deleted(lock: int) -> None:
    with suppress(OSError):
        if os.path.samestat(os.fstat(lock), _lock_path().stat()):
            return
    os._exit(1)
