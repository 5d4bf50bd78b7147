"""Fair timing: every contender gets the same threads and takes turns with the others."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter

import faiss
from threadpoolctl import threadpool_limits

_MOST_THREADS = 4096  # OpenMP ends the process when it cannot start as many as it is asked for


def seconds(job: Callable[[], object]) -> float:
    """Run `job` once and return the wall-clock time that it took."""
    start = perf_counter()
    job()
    return perf_counter() - start


def interleaved(jobs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Return `repeats` times for each job, in seconds.

    The jobs take turns, so that a slow spell of the machine falls on all of them. Nothing is warmed up here.
    """
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            times[name].append(seconds(job))
    return times


@contextmanager
def held_to(threads: int) -> Iterator[None]:
    """Hold faiss, OpenMP and every BLAS to `threads` threads.

    Only libraries that are already loaded can be held, so make the contenders before entering.
    """
    if threads > _MOST_THREADS:
        raise ValueError(f"threads must be at most {_MOST_THREADS}, not {threads}")
    before = faiss.omp_get_max_threads()
    with threadpool_limits(threads):
        faiss.omp_set_num_threads(threads)
        try:
            yield
        finally:
            faiss.omp_set_num_threads(before)
