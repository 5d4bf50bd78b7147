"""The fixed costs of the index: a small search, a small add, and the start of a process.

The data is generated, so the folder that the other benchmarks read is accepted and not used.
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import faiss
import numpy as np

from adaptive_index import AdaptiveFlatIndex
from adaptive_index.harness.timing import held_to, interleaved, seconds

ROWS, D, K, CALLS, REPEATS = 1000, 64, 10, 200, 25
FULL_ROWS = 200_000
FIRST_SEARCH = f"""
import numpy as np
from adaptive_index import faiss
rows = np.random.default_rng(0).random(({ROWS}, {D}), np.float32)
index = faiss.IndexFlatL2({D})
index.add(rows)
index.search(rows[:1], {K})
"""


def microseconds_per_call(rows, call, arguments):
    """Return the median time of `call(index, argument)` on an index of `rows`: faiss's, and ours."""

    def job(index):
        for argument in arguments:
            call(index, argument)

    jobs = {}
    for name, index in {"faiss": faiss.IndexFlatL2(D), "ours": AdaptiveFlatIndex(D)}.items():
        index.add(rows)
        jobs[name] = partial(job, index)
        jobs[name]()
    with held_to(1):
        return [median(times) / len(arguments) * 1e6 for times in interleaved(jobs, REPEATS).values()]


def start_up_seconds():
    """Return the time of import plus first search in a new process: with no compiled kernels, and then with them."""
    with TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        start = partial(subprocess.run, [sys.executable, "-c", FIRST_SEARCH], env=environment, check=True)
        return seconds(start), median(seconds(start) for _ in range(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.parse_args()
    rng = np.random.default_rng(0)
    rows, queries = rng.random((FULL_ROWS, D), np.float32), rng.random((CALLS, 1, D), np.float32)
    additions = rng.random((CALLS, 10, D), np.float32)

    search = microseconds_per_call(rows[:ROWS], lambda index, query: index.search(query, K), list(queries))
    add = microseconds_per_call(rows, lambda index, more: index.add(more), list(additions))
    print(f"{'microseconds a call':<36}{'faiss':>8}{'ours':>8}{'more':>8}{'target':>8}")
    for label, (theirs, ours), target in [
        (f"one query on {ROWS} x {D}", search, "<= 30"),
        (f"add 10 rows to {FULL_ROWS:,} x {D}", add, ""),
    ]:
        print(f"{label:<36}{theirs:>8.1f}{ours:>8.1f}{ours - theirs:>8.1f}{target:>8}")

    print(f"\n{'import plus first search':<36}{'seconds':>8}{'target':>8}")
    for label, taken, limit in zip(("fresh install", "afterwards"), start_up_seconds(), (15, 2), strict=True):
        print(f"{label:<36}{taken:>8.1f}{f'<= {limit}':>8}")


if __name__ == "__main__":
    main()
