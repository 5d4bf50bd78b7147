"""Makes a fork wait for work that it would harm, and lets the child forget the threads that it does not have.

A fork hangs or disturbs a BLAS call in another thread, and a child must inherit neither a half-made change nor a lock
that LLVM or BLAS was holding.

A call announces itself and then looks for a fork, and a fork does the reverse. So one always sees the other, and
neither needs a lock.
"""

import os
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar, TypeVarTuple

from .interrupts import run_to_the_end
from .native import POLL_SECONDS, sleep, thread_id

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Renewable(Protocol):
    def renew(self) -> None:
        """Forget the parent's other threads. A forked child calls this as it starts."""


_calls: dict[object, int] = {}  # the thread of each call in progress
_forks: list[int] = []  # the thread of each fork in progress
# Not a WeakSet, whose callback is Python code: Ctrl-C is swallowed if it lands in one.
_renewables: set[weakref.ref[Renewable]] = set()


def between_forks(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that a fork must wait for. The work must not wait for a lock, whose holder the fork may be stopping."""
    ticket = object()
    try:
        _calls[ticket] = thread_id()
        if _forks:
            _let_forks_go_first(ticket)
        return work(*arguments)
    finally:
        _calls.pop(ticket, None)


def renew_after_fork(owner: Renewable) -> None:
    _renewables.add(weakref.ref(owner, _renewables.discard))


def _let_forks_go_first(ticket: object) -> None:
    me = thread_id()
    is_nested = list(_calls.values()).count(me) > 1
    if is_nested or me in _forks:  # the fork is waiting for this thread
        return
    while _forks:
        _calls.pop(ticket, None)
        while _forks:
            sleep(POLL_SECONDS)
        _calls[ticket] = me


def _before_fork() -> None:
    _forks.append(thread_id())
    run_to_the_end(_wait_for_other_threads)  # Python forks even if this handler raises


def _wait_for_other_threads() -> None:
    while set(_calls.copy().values()) - {thread_id()}:
        sleep(POLL_SECONDS)


def _renew_all() -> None:
    for reference in list(_renewables):
        if owner := reference():
            owner.renew()


if hasattr(os, "register_at_fork"):
    # Those that end the fork are C functions, so that Ctrl-C cannot land in them and leave calls waiting.
    os.register_at_fork(before=_before_fork, after_in_parent=_forks.pop, after_in_child=_forks.clear)
    os.register_at_fork(after_in_child=_calls.clear)
    os.register_at_fork(after_in_child=_renew_all)
