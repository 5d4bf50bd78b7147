"""A lock that neither Ctrl-C nor a fork can leave held."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from .forks import notice_fork, renew_after_fork
from .native import Signal, new_signal, notify, wait_for

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Mutex:
    """Runs one piece of work at a time, in the order of arrival. It is not reentrant.

    The work is passed in because a `with` block is not safe. Ctrl-C can land at the start of an `__exit__` written in
    Python, and in Python 3.14 also between any `__enter__` and the block. Here the first in the queue holds the lock,
    so one call into C gives it up, whether it was held or still awaited.

    Args:
        wait: By default a waiter blocks its whole thread, so the work must never switch to another greenlet.
    """

    def __init__(self, wait: Callable[[Signal], None] = wait_for) -> None:
        self._wait = wait
        self._queue: list[Signal] = []
        renew_after_fork(self)

    def hold(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        notice_fork()
        queue, my_turn = self._queue, new_signal()
        try:
            queue.append(my_turn)
            while queue[0] is not my_turn:
                self._wait(my_turn)
            return work(*arguments)
        finally:
            if my_turn in queue:
                queue.remove(my_turn)
            if queue:
                _wake_first(queue)

    def renew(self) -> None:
        self._queue = []


def _wake_first(queue: list[Signal]) -> None:
    for turn in queue[:1]:  # it may have left meanwhile
        notify(turn)
