"""How the engine calls numpy's BLAS: on a stated number of threads, with room to work in, and never across a fork."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from .forks import between_forks
from .memory import MEGABYTE, require_room

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Found at import, since in some versions the search deadlocks with another thread that is loading a library.
# A BLAS built on OpenMP, such as faiss's own, is left alone: its limit is the caller's OpenMP setting.
_LIBRARIES = [
    library
    for library in ThreadpoolController().select(user_api="blas").lib_controllers
    if getattr(library, "threading_layer", None) != "openmp"
]

_lock = threading.Lock()  # only ever held between forks
_holders: set[object] = set()
_limits: dict[Any, tuple[int, int]] = {}  # while there are holders: each library's usual limit, and the present one


def with_blas_threads(count: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """The limit is process-wide, so the work should be short, and the last holder to leave restores it."""
    ticket = object()

    def leave() -> None:
        with _lock:
            _holders.discard(ticket)
            if not _holders:
                for library, (usual, ours) in _limits.items():
                    if library.num_threads == ours:  # or else the program has set one of its own since
                        _set_limit(library, usual)
                _limits.clear()

    def limited() -> Result:
        # Not `finally`: Ctrl-C could land at the start of the call that restores the limit.
        try:
            with _lock:
                _holders.add(ticket)
                for library in _LIBRARIES:
                    usual = _limits[library][0] if library in _limits else library.num_threads
                    _limits[library] = usual, min(usual, count)
                    _set_limit(library, min(usual, count))
            _require_working_room()
            result = work(*arguments)
            leave()
        except BaseException:
            leave()
            raise
        return result

    return between_forks(limited)


def _set_limit(library: Any, count: int) -> None:
    """From threadpoolctl 3.8 on, `set_num_threads` claims OpenBLAS for one thread, and ignores the program's others."""
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right.T`, without BLAS if there is no room for that."""
    products = np.empty((len(left), len(right)), left.dtype)
    try:
        between_forks(_require_working_room)
    except MemoryError:
        return np.einsum("ik,jk->ij", left, right, out=products)
    return between_forks(np.matmul, left, right.T, products)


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
