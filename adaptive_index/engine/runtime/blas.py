"""How the engine calls numpy's BLAS: on a stated number of threads, with room to work in, and never across a fork."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from .forks import between_forks, forget_after_fork
from .memory import MEGABYTE, require_room
from .mutex import Mutex

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Found at import, since in some versions the search deadlocks with another thread that is loading a library.
# A BLAS built on OpenMP, such as faiss's own, is left alone: its limit is the caller's OpenMP setting.
_LIBRARIES = [
    library
    for library in ThreadpoolController().select(user_api="blas").lib_controllers
    if getattr(library, "threading_layer", None) != "openmp"
]
# MKL can limit one thread alone. The others have one limit for the whole process.
_PER_THREAD = [library for library in _LIBRARIES if library.internal_api == "mkl"]
_PROCESS_WIDE = [library for library in _LIBRARIES if library.internal_api != "mkl"]

_changing = Mutex()  # only ever held between forks
_counts: dict[object, int] = {}  # the threads that each call in progress allows
forget_after_fork(_counts.clear)
# Of each library that we have limited: the program's limit, and ours. During a change, either of two may be ours.
_lowered: dict[Any, tuple[int, set[int]]] = {}


def with_blas_threads(count: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work with BLAS on at most that many threads.

    Except under MKL, this slows the program's other threads too, so the work should be no more than its BLAS calls. The
    limit is touched only if it is above `count`, and is back as soon as no call in progress needs it lower.
    """
    ticket = object()
    local_limits: list[int] = []

    def enter() -> None:
        _counts[ticket] = count
        _changing.hold(_update_shared_limits)
        for library in _PER_THREAD:
            # `extend` records the old limit within the same call into C, before Ctrl-C can land.
            local_limits.extend(map(library.dynlib.MKL_Set_Num_Threads_Local, [min(count, library.num_threads)]))

    def leave() -> None:
        _counts.pop(ticket, None)
        _changing.hold(_update_shared_limits)
        for library, limit in zip(_PER_THREAD, local_limits, strict=False):
            library.dynlib.MKL_Set_Num_Threads_Local(limit)

    def limited() -> Result:
        # Not `finally`: Ctrl-C could land at the start of the call that restores the limit.
        try:
            enter()
            _require_working_room()
            result = work(*arguments)
            leave()
        except BaseException:
            leave()
            raise
        return result

    return between_forks(limited)


def _update_shared_limits() -> None:
    counts = list(_counts.values())
    for library in _PROCESS_WIDE:
        present = library.num_threads
        usual, ours = _lowered.get(library, (present, set()))
        if present not in ours:  # the program has set it
            usual = present
        wanted = min([usual, *counts])
        if wanted != present:
            _lowered[library] = usual, {present, wanted}
            _set_limit(library, wanted)
        if wanted == usual:
            _lowered.pop(library, None)
        else:
            _lowered[library] = usual, {wanted}


def _set_limit(library: Any, count: int) -> None:
    """From threadpoolctl 3.8 on, `set_num_threads` claims OpenBLAS for one thread, and ignores the program's others."""
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def _require_working_room() -> None:
    """OpenBLAS ends the process if an allocation fails."""
    _allocate_buffer()
    require_room(4 * MEGABYTE)


@cache
def _allocate_buffer() -> None:
    """The first large product allocates a buffer of 32 MB, which later ones use again."""
    square = np.zeros((160, 160), np.float32)
    require_room(72 * MEGABYTE)
    np.matmul(square, square)
