"""Keeps Ctrl-C from leaving work of several steps half done."""

from collections.abc import Callable
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")


def run_to_the_end(work: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """Run work that is safe to repeat. If it is interrupted, run it again before passing the exception on."""
    try:
        work(*arguments)
    except BaseException:
        work(*arguments)
        raise
