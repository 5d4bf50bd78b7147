"""A lock that many readers share and one writer takes alone."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class ReadWriteLock:
    """Runs work under the lock. Reads may nest in reads and writes, and writes in writes; nobody starves.

    A reader announces itself and then looks for a writer, and a writer does the reverse, so one always sees the other
    and a read with no writer about takes no mutex. The work is passed in, where a `with` block would be more usual,
    because Ctrl-C can land at the start of an `__exit__` written in Python and leave the lock held. For the same
    reason only primitives written in C are used, which rules out `Event` and `Condition`.
    """

    def __init__(self) -> None:
        self._readers: dict[object, int] = {}
        self._writer: int | None = None
        self._make_mutexes()
        _registry.add(weakref.ref(self, _registry.discard))

    def _make_mutexes(self) -> None:
        self._turn = threading.RLock()  # held by a writer throughout, and for a moment by a reader that met one
        self._next = threading.Lock()  # held while waiting for `_turn`, so that its last owner cannot jump the queue
        self._reader_left = threading.Lock()  # a signal: a reader releases it, and the writer waits to take it

    def read(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        me, ticket = get_ident(), object()
        try:
            self._readers[ticket] = me
            if self._writer is not None and self._writer != me and self._reads_of(me) == 1:
                del self._readers[ticket]
                self._wake_writer()
                self._in_turn(self._readers.__setitem__, ticket, me)
            return work(*arguments)
        finally:
            self._readers.pop(ticket, None)
            if self._writer is not None:
                self._wake_writer()

    def write(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        me = get_ident()
        if self._writer == me:
            return work(*arguments)
        if self._readers and self._reads_of(me):
            raise RuntimeError("an index cannot be changed from inside one of its own searches")
        return self._in_turn(self._alone, me, work, arguments)

    def _wake_writer(self) -> None:
        with suppress(RuntimeError):  # another reader has given the signal already
            self._reader_left.release()

    def _reads_of(self, thread: int) -> int:
        return list(self._readers.values()).count(thread)

    def _in_turn(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        turn = self._turn
        try:
            with self._next:
                turn.acquire()
            return work(*arguments)
        finally:
            try:  # noqa: SIM105 (`suppress` is Python code, which Ctrl-C could interrupt)
                turn.release()
            except RuntimeError:  # interrupted while still waiting
                pass

    def _alone(self, me: int, work: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
        try:
            self._writer = me
            while self._readers:
                self._reader_left.acquire(timeout=0.1)  # the limit covers a reader interrupted before it could signal
            return work(*arguments)
        finally:
            self._writer = None

    def _renew(self) -> None:
        """Forget the threads that a forked child does not have."""
        me = get_ident()
        self._readers = {ticket: thread for ticket, thread in self._readers.items() if thread == me}
        if self._writer != me:
            self._writer = None
        self._make_mutexes()


# Not a WeakSet, whose callback is Python code: Ctrl-C is swallowed if it lands in one.
_registry: set[weakref.ref[ReadWriteLock]] = set()


def _after_fork_in_child() -> None:
    for reference in list(_registry):
        if lock := reference():
            lock._renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
