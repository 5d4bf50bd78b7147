"""Makes our calls into faiss's C++ safe after a fork and when memory is short.

GNU OpenMP hangs in a child when it looks for the threads that the parent had started, and ends the process if it cannot
start a thread. In both cases the work runs on the caller's thread alone.
"""

import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, TypeVarTuple

import faiss
import numpy as np

from adaptive_index.engine.runtime import forks
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.engine.runtime.memory import MEGABYTE, require_room

if sys.platform != "win32":
    import resource

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_BLAS_BUFFER = 136 * MEGABYTE  # of each thread, with some to spare
_WITHOUT_BLAS = (faiss.NormalizationTransform, faiss.CenteringTransform, faiss.RemapDimensionsTransform)

_in_forked_child = False


def between_forks(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """The engine's `between_forks`, for work that may use faiss's OpenMP."""
    return forks.between_forks(lambda: with_safe_openmp(work, *arguments))


def with_safe_openmp(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that may use faiss's OpenMP, and that a fork need not wait for."""
    forks.notice_fork()
    if _in_forked_child or not _has_room_for_threads():
        return with_subnormals(lambda: on_one_openmp_thread(work, *arguments))
    return with_subnormals(work, *arguments)


def require_blas_buffer(transform: Any) -> None:
    """Raise MemoryError where a matrix transform would crash, as faiss's OpenBLAS does if it is refused its buffer."""
    if not isinstance(transform, _WITHOUT_BLAS):
        _allocate_blas_buffer()


@cache
def _allocate_blas_buffer() -> None:
    """The first large product allocates it, and later ones use it again."""
    square = np.zeros((160, 160), np.float32)
    require_room(_BLAS_BUFFER)
    forks.between_forks(lambda: on_one_openmp_thread(faiss.pairwise_distances, square, square))


def _has_room_for_threads() -> bool:
    others = faiss.omp_get_max_threads() - 1
    try:
        if others and _may_be_refused_memory():
            require_room(others * (_stack_size() + _BLAS_BUFFER))
    except MemoryError:
        return False
    return True


@cache
def _stack_size() -> int:
    """Return no less than the stack of one of OpenMP's threads, whichever setting decides it."""
    sizes = [32 * MEGABYTE, _stack_limit()]
    for variable in ("OMP_STACKSIZE", "GOMP_STACKSIZE"):
        if size := re.fullmatch(r"\s*(\d+)\s*([BKMG]?)\s*", os.environ.get(variable, "").upper()):
            sizes.append(int(size[1]) * 1024 ** "BKMG".index(size[2] or "K"))
    return max(sizes)


def _may_be_refused_memory() -> bool:
    """Whether a modest allocation can fail at all. This is far quicker than `require_room`."""
    if sys.platform == "win32" or _is_never_overcommitted():
        return True
    limits = resource.getrlimit(resource.RLIMIT_AS)[0], resource.getrlimit(resource.RLIMIT_DATA)[0]
    return limits != (resource.RLIM_INFINITY, resource.RLIM_INFINITY)


def _stack_limit() -> int:
    """Return the size that the C library gives a new thread's stack, or 0 if no limit decides that."""
    if sys.platform == "win32":
        return 0
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return 0 if limit == resource.RLIM_INFINITY else limit


@cache
def _is_never_overcommitted() -> bool:
    try:
        with open("/proc/sys/vm/overcommit_memory") as setting:
            return setting.read().strip() == "2"
    except OSError:
        return False


def on_one_openmp_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    threads = faiss.omp_get_max_threads()
    # Not `finally`: Ctrl-C could land at the start of the call that restores the limit.
    try:
        faiss.omp_set_num_threads(1)
        result = work(*arguments)
        faiss.omp_set_num_threads(threads)
    except BaseException:
        faiss.omp_set_num_threads(threads)
        raise
    return result


def _after_fork_in_child() -> None:
    global _in_forked_child
    _in_forked_child = True


forks.forget_after_fork(_after_fork_in_child)
