"""A lock that many readers share and one writer takes alone."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from .forks import renew_after_fork
from .mutex import Mutex
from .native import new_signal, notify, thread_id, wait_cooperatively

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

waiting_readers: set[int] = set()  # the threads that are waiting behind a writer, of any lock


class ReadWriteLock:
    """Runs work under the lock. Reads may nest in reads and writes, and writes in writes; nobody starves.

    A reader announces itself and then looks for a writer, and a writer does the reverse. So one always sees the other,
    and a read with no writer about takes no mutex. The work is passed in, for the same reason as in `Mutex`.

    `threading.get_ident` is looked up at each call, since gevent replaces it with one that tells greenlets apart.
    """

    def __init__(self) -> None:
        self._readers: dict[object, int] = {}  # the thread of each read in progress
        self._writer: int | None = None
        self._turn = Mutex(wait_cooperatively)  # held by a writer, and for a moment by a reader that met one
        self._reader_left = new_signal()
        renew_after_fork(self)

    def read(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        ticket = object()
        try:
            self._readers[ticket] = threading.get_ident()
            if self._writer is not None:
                self._let_writer_go_first(ticket)
            return work(*arguments)
        finally:
            self._readers.pop(ticket, None)
            if self._writer is not None:
                notify(self._reader_left)

    def write(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        me = threading.get_ident()
        if self._writer == me:
            return work(*arguments)
        if self._readers and self._reads_of(me):
            raise RuntimeError("an index cannot be changed from inside one of its own searches")
        return self._turn.hold(self._write_alone, me, work, arguments)

    def renew(self) -> None:
        me = threading.get_ident()
        self._readers = {ticket: thread for ticket, thread in self._readers.items() if thread == me}
        if self._writer != me:
            self._writer = None
        self._reader_left = new_signal()

    def _reads_of(self, thread: int) -> int:
        return list(self._readers.values()).count(thread)

    def _let_writer_go_first(self, ticket: object) -> None:
        me, thread = threading.get_ident(), thread_id()
        if self._writer == me or self._reads_of(me) > 1:  # the writer is waiting for this thread
            return
        del self._readers[ticket]
        notify(self._reader_left)
        try:
            waiting_readers.add(thread)
            self._turn.hold(self._readers.__setitem__, ticket, me)
        finally:
            waiting_readers.discard(thread)

    def _write_alone(self, me: int, work: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
        try:
            self._writer = me
            while self._readers:
                wait_cooperatively(self._reader_left)
            return work(*arguments)
        finally:
            self._writer = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=waiting_readers.clear)
