"""The system's own threads and waits, even if gevent has patched Python before or after this import.

The engine's threads must be real ones, or a search would use one core and a build would block every request. The
program's threads may be greenlets, which must let each other run while they wait.
"""

import importlib.util
import sys
import threading
import time
from _queue import SimpleQueue  # gevent replaces the one in `queue`
from collections.abc import Callable
from functools import cache
from typing import Any

from .memory import MEGABYTE, require_room

POLL_SECONDS = 0.002


@cache
def unpatched(name: str) -> Any:
    """Return a new copy of a module of the standard library, which nobody has patched."""
    spec = importlib.util.find_spec(name)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_thread = unpatched("_thread")
thread_id: Callable[[], int] = _thread.get_ident

# A signal is a lock that the waiter takes and anyone may release. It can wake its waiter for nothing, so wait in a loop
# that looks at the condition. `Event` and `Condition` are Python code, which Ctrl-C can leave with a lock held.
Signal = threading.Lock
new_signal: Callable[[], Signal] = _thread.allocate_lock

_NEVER = new_signal()
_NEVER.acquire()
engine_threads: set[int] = set()


def in_engine_thread() -> bool:
    return thread_id() in engine_threads


def _threads_are_greenlets() -> bool:
    return threading.get_ident() != thread_id()


def _in_greenlet() -> bool:
    return _threads_are_greenlets() and not in_engine_thread()


def notify(signal: Signal) -> None:
    try:  # noqa: SIM105 (`suppress` costs more than the release)
        signal.release()
    except RuntimeError:  # it has been given already
        pass


def wait_for(signal: Signal) -> None:
    """Wait for the signal, but not for long: Ctrl-C may have kept the other thread from giving it."""
    signal.acquire(timeout=0.1)


def wait_cooperatively(signal: Signal) -> None:
    """`wait_for`, where the signal may come from another greenlet of this thread."""
    if _in_greenlet():
        pause()
    else:
        wait_for(signal)


def pause() -> None:
    """Wait for a moment, in which other greenlets may run."""
    if _in_greenlet():
        time.sleep(POLL_SECONDS)
    else:
        sleep(POLL_SECONDS)


def sleep(seconds: float) -> None:
    """Block the whole thread."""
    _NEVER.acquire(timeout=seconds)


def start_thread(name: str, work: Callable[[], object], register: Callable[[], object] = lambda: None) -> None:
    """Start a daemon thread that calls `register` and then `work`, and return once it has registered.

    The new thread registers itself because Ctrl-C could land in the caller between the start and its record.

    Raises:
        RuntimeError: The system allows no more threads, or the interpreter is ending.
        MemoryError: There is no room for another thread.
    """
    outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def main() -> None:
        try:
            engine_threads.add(thread_id())
            register()
        except MemoryError as error:
            outcome.put(error)
        else:
            outcome.put(None)
            work()
        finally:
            engine_threads.discard(thread_id())

    def start_named_thread() -> None:
        try:
            threading.Thread(target=main, name=name, daemon=True).start()
        except Exception as error:
            outcome.put(error)

    if sys.is_finalizing():  # the thread would never run
        raise RuntimeError("the interpreter is ending")
    require_room(32 * MEGABYTE)  # a thread that gets its stack and no more never reports back
    # `Thread.start` takes locks that Ctrl-C can leave held, so a bare thread calls it. Under gevent it would start a
    # greenlet, so there the bare thread does the work.
    _thread.start_new_thread(main if _threads_are_greenlets() else start_named_thread, ())
    if error := outcome.get():
        raise error
