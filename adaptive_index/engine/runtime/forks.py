"""Makes a fork wait for work that it would harm.

A fork hangs or disturbs a BLAS call in another thread, and a child must inherit neither a half-made change nor a lock
that LLVM or BLAS was holding.
"""

import os
import threading
import time
from collections.abc import Callable
from threading import get_ident
from typing import TypeVar, TypeVarTuple

from .interrupts import run_to_the_end

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_gate = threading.RLock()  # held across a fork, and for a moment by a thread that starts a call
_calls: dict[object, int] = {}  # the thread of each call in progress


def between_forks(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that a fork must wait for. The work must not wait for a lock, whose holder the fork may be stopping."""
    me, ticket = get_ident(), object()
    if _calls and me in list(_calls.values()):
        return work(*arguments)
    try:
        with _gate:
            _calls[ticket] = me
        return work(*arguments)
    finally:
        _calls.pop(ticket, None)


def _wait_for_other_threads() -> None:
    while set(_calls.copy().values()) - {get_ident()}:
        time.sleep(0.001)


def _before_fork() -> None:
    _gate.acquire()
    run_to_the_end(_wait_for_other_threads)  # Python forks even if this handler raises


if hasattr(os, "register_at_fork"):
    # The later handlers are C functions, so that Ctrl-C cannot land before they have opened the gate. The child's is
    # how the standard library renews its own locks.
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_gate.release,
        after_in_child=_gate._at_fork_reinit,  # type: ignore[attr-defined]
    )
