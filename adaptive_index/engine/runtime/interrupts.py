"""Lets Ctrl-C and the program's time limit end a call, without leaving work of several steps half done."""

from collections.abc import Callable
from typing import TypeVarTuple

from .native import in_engine_thread, pause

Arguments = TypeVarTuple("Arguments")

_checks: list[Callable[[], None]] = []


class Interrupted(RuntimeError):
    """The program's time limit has passed. Code that hides failures from the caller must let this one through."""


def add_interrupt_check(check: Callable[[], None]) -> None:
    """Name a function that raises `Interrupted` when the program wants its call to end."""
    _checks.append(check)


def check_interrupt() -> None:
    """Call this every few milliseconds of a long loop. It may give up the GIL. It never ends background work."""
    if not in_engine_thread():
        for check in _checks:
            check()


def wait_until(condition: Callable[[], object]) -> None:
    """Poll for something that may take long, and let the time limit end the wait."""
    while not condition():
        check_interrupt()
        pause()


def run_to_the_end(work: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """Run work that is safe to repeat. If it is interrupted, run it again before passing the exception on."""
    try:
        work(*arguments)
    except BaseException:
        work(*arguments)
        raise
