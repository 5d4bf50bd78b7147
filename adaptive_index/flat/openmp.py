"""Makes our calls into faiss's C++ safe on both sides of a fork.

GNU OpenMP hangs in a child when it looks for the threads that the parent had started.
"""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import faiss

from adaptive_index.engine.runtime import forks

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_in_forked_child = False


def between_forks(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """The engine's `between_forks`, for work that may use faiss's OpenMP."""
    forks.notice_fork()
    if _in_forked_child:
        return forks.between_forks(lambda: on_one_openmp_thread(work, *arguments))
    return forks.between_forks(work, *arguments)


def with_safe_openmp(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run work that may use faiss's OpenMP but not its BLAS, and that a fork need not wait for."""
    forks.notice_fork()
    return on_one_openmp_thread(work, *arguments) if _in_forked_child else work(*arguments)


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
