"""A lock that many readers share and one writer takes alone."""

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from adaptive_index.engine.runtime.forks import notice_fork, renew_after_fork, was_cut_short
from adaptive_index.engine.runtime.jobs import waiting_readers
from adaptive_index.engine.runtime.mutex import Mutex
from adaptive_index.engine.runtime.native import new_signal, notify, thread_id, wait_cooperatively

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_LOST_WRITER = -1  # stands for good for one that a fork cut off in the middle of a change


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
        notice_fork()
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
        notice_fork()
        self._refuse_if_half_changed()
        me = threading.get_ident()
        if self._writer == me:
            return work(*arguments)
        if self._readers and self._reads_of(me):
            raise RuntimeError("an index cannot be changed from inside one of its own searches")
        return self._turn.hold(self._write_alone, me, work, arguments)

    def renew(self) -> None:
        # Not even this thread's number is kept: a thread of the child may have been given that of a dead one.
        writer, self._readers, self._reader_left = self._writer, {}, new_signal()
        is_lost = writer is not None and (writer == _LOST_WRITER or was_cut_short(writer))
        self._writer = _LOST_WRITER if is_lost else None

    def _refuse_if_half_changed(self) -> None:
        if self._writer == _LOST_WRITER:
            raise RuntimeError("this process was forked in the middle of a change to the index: load or build it again")

    def _reads_of(self, thread: int) -> int:
        return list(self._readers.values()).count(thread)

    def _let_writer_go_first(self, ticket: object) -> None:
        self._refuse_if_half_changed()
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
