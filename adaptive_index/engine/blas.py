"""How the engine calls numpy's BLAS: on a stated number of threads, and never across a fork."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, TypeVarTuple

from threadpoolctl import ThreadpoolController

from .forks import between_forks
from .interrupts import run_to_the_end

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_lock = threading.Lock()  # only ever held between forks
_holders: set[object] = set()
_usual_limits: list[tuple[Any, int]] = []  # while there are holders


@cache
def _libraries() -> list[Any]:
    # A BLAS built on OpenMP, such as faiss's own, is left alone: its limit is the caller's OpenMP setting.
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if getattr(library, "threading_layer", None) != "openmp"]


def with_blas_threads(count: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """The limit is process-wide, so the work should be short, and the last holder to leave restores it."""
    ticket = object()

    def leave() -> None:
        with _lock:
            _holders.discard(ticket)
            if not _holders:
                for library, limit in _usual_limits:
                    library.set_num_threads(limit)
                _usual_limits.clear()

    def limited() -> Result:
        try:
            with _lock:
                _holders.add(ticket)
                if not _usual_limits:
                    _usual_limits[:] = [(library, library.num_threads) for library in _libraries()]
                for library in _libraries():
                    library.set_num_threads(count)
            return work(*arguments)
        finally:
            run_to_the_end(leave)

    return between_forks(limited)
