"""Makes our calls into faiss's C++ safe on both sides of a fork.

A child must not inherit a half-made change, a fork disturbs a BLAS call in another thread, and GNU OpenMP hangs in a
child when it looks for the threads that the parent had started.
"""

import os
import threading
import time
from collections.abc import Callable
from threading import get_ident
from typing import TypeVar, TypeVarTuple

import faiss

from adaptive_index.flat.interrupts import run_to_the_end

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_gate = threading.RLock()  # held across a fork, and for a moment by a thread that starts a call
_calls: dict[object, int] = {}  # the thread of each call in progress
_in_forked_child = False


def between_forks(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that a fork must wait for. The work must not wait for a lock, whose holder the fork may be stopping."""
    me, ticket = get_ident(), object()
    if _calls and me in list(_calls.values()):
        return work(*arguments)
    try:
        with _gate:
            _calls[ticket] = me
        return on_one_openmp_thread(work, *arguments) if _in_forked_child else work(*arguments)
    finally:
        _calls.pop(ticket, None)


def with_safe_openmp(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that may use faiss's OpenMP but not its BLAS, and that a fork need not wait for."""
    return on_one_openmp_thread(work, *arguments) if _in_forked_child else work(*arguments)


def on_one_openmp_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    threads = faiss.omp_get_max_threads()
    # Not `finally`: Ctrl-C could land at the start of the call that restores the limit.
    try:
        faiss.omp_set_num_threads(1)
        result = work(*arguments)
        faiss.omp_set_num_threads(threads)
    except BaseException:
        faiss.omp_set_num_threads(threads)
        raise
    return result


def _wait_for_other_threads() -> None:
    while set(_calls.copy().values()) - {get_ident()}:
        time.sleep(0.001)


def _before_fork() -> None:
    _gate.acquire()
    run_to_the_end(_wait_for_other_threads)  # Python forks even if this handler raises


def _after_fork_in_child() -> None:
    global _in_forked_child
    _in_forked_child = True
    _gate._at_fork_reinit()  # type: ignore[attr-defined]  # as the standard library renews its own locks


if hasattr(os, "register_at_fork"):
    # The parent's handler is a C function, so that Ctrl-C cannot land before it has opened the gate.
    os.register_at_fork(before=_before_fork, after_in_parent=_gate.release, after_in_child=_after_fork_in_child)
