"""Makes a fork wait for work that it would harm, and lets the child forget the threads that it does not have.

A fork hangs or disturbs a BLAS call in another thread, and a child must inherit neither a half-made change nor a lock
that LLVM or BLAS was holding.

A call announces itself and then looks for a fork, and a fork does the reverse. So one always sees the other, and
neither needs a lock.

A fork made in C, as by uWSGI, runs none of Python's hooks. It waits for nothing, and the child learns of it only in
`notice_fork`. So whatever records a thread, or waits for one, must call that first.
"""

import mmap
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar, TypeVarTuple

from .interrupts import run_to_the_end
from .native import POLL_SECONDS, engine_threads, sleep, thread_id

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_MADV_WIPEONFORK = 18  # Linux's number, which the mmap module lacks


class Renewable(Protocol):
    def renew(self) -> None:
        """Forget the parent's other threads. A forked child calls this before it uses the object."""


_calls: dict[object, int] = {}  # the thread of each call in progress
_forks: list[int] = []  # the thread of each fork in progress
# Not a WeakSet, whose callback is Python code: Ctrl-C is swallowed if it lands in one.
_renewables: set[weakref.ref[Renewable]] = set()
_forgetters: list[Callable[[], object]] = [_calls.clear, _forks.clear, engine_threads.clear]
_process = os.getpid()  # whose threads all these describe
_renewing: dict[int, int] = {}  # the thread that is renewing each process


def _page_wiped_by_forks() -> mmap.mmap | None:
    if sys.platform == "linux":
        with suppress(OSError):
            page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)
            page.madvise(_MADV_WIPEONFORK)
            page[0] = 1
            return page
    return None


# Its first byte is 1 until a fork. Reading that is far quicker than asking Linux for the process id.
_unforked = _page_wiped_by_forks()


def notice_fork() -> None:
    """Forget the parent's threads, if this is a forked child that has not done so yet."""
    if _unforked is not None and _unforked[0]:
        return
    if os.getpid() != _process:
        _renew_once()
    if _unforked is not None:
        _unforked[0] = 1


def between_forks(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that a fork must wait for. The work must not wait for a lock, whose holder the fork may be stopping."""
    notice_fork()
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


def forget_after_fork(forget: Callable[[], object]) -> None:
    """`renew_after_fork` for the state of a module."""
    _forgetters.append(forget)


def was_cut_short(thread: int) -> bool:
    """Whether the fork came in the middle of that thread's `between_forks`. Only `renew` may ask."""
    return thread in _calls.values()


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
    notice_fork()
    _forks.append(thread_id())
    run_to_the_end(_wait_for_other_threads)  # Python forks even if this handler raises


def _wait_for_other_threads() -> None:
    while set(_calls.copy().values()) - {thread_id()}:
        sleep(POLL_SECONDS)


def _renew_once() -> None:
    """The child may have started several threads by now. One renews, and the others wait for it."""
    process, me = os.getpid(), thread_id()
    try:
        while _renewing.setdefault(process, me) != me:
            sleep(POLL_SECONDS)
        if _process != process:
            _renew_all()
    finally:
        if process in _renewing and _renewing[process] == me:  # no call here, in which Ctrl-C could land
            del _renewing[process]


def _renew_all() -> None:
    global _process
    for reference in list(_renewables):
        if owner := reference():
            owner.renew()
    for forget in _forgetters:
        forget()
    _process = os.getpid()


if hasattr(os, "register_at_fork"):
    # Those that end the fork are C functions, so that Ctrl-C cannot land in them and leave calls waiting.
    os.register_at_fork(before=_before_fork, after_in_parent=_forks.pop, after_in_child=_forks.clear)
    os.register_at_fork(after_in_child=_calls.clear)  # any that are left had not begun their work
    os.register_at_fork(after_in_child=_renew_all)
