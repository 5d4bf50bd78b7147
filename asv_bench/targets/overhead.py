"""The fixed costs of the index: a small search, a small add, the start of a process, and compiling.

The data is generated, so the folder that the other scripts read is accepted and not used.
"""

import os
import subprocess
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import faiss
import numpy as np
from common import K, measuring, parser, show

from adaptive_index import AdaptiveFlatIndex
from adaptive_index.harness.timing import interleaved, seconds

ROWS, FULL_ROWS, D, CALLS = 1000, 200_000, 64, 200
FIRST_SEARCH = f"""
import numpy as np
from adaptive_index import faiss
rows = np.random.default_rng(0).random(({ROWS}, {D}), np.float32)
index = faiss.IndexFlatL2({D})
index.add(rows)
index.search(rows[:1], {K})
"""


def show_extra_time(label, rows, call, arguments, repeats, target=None):
    """Print by how many microseconds our `call(index, argument)` is slower than faiss's, on an index of `rows`."""

    def job(index):
        for argument in arguments:
            call(index, argument)

    jobs = {}
    for name, index in {"faiss": faiss.IndexFlatL2(D), "ours": AdaptiveFlatIndex(D)}.items():
        index.add(rows)
        jobs[name] = partial(job, index)
        jobs[name]()
    theirs, ours = (median(times) / len(arguments) * 1e6 for times in interleaved(jobs, repeats).values())
    show(f"{label}: us more than faiss", ours - theirs, target, f"{ours:.1f} - {theirs:.1f}", at_most=True)


def calls(options):
    rng, repeats = np.random.default_rng(0), 8 * options.repeats + 1
    rows = rng.random((options.count(FULL_ROWS), D), np.float32)
    queries, additions = (list(rng.random((CALLS, count, D), np.float32)) for count in (1, 10))
    show_extra_time(
        f"one query on {ROWS} x {D}", rows[:ROWS], lambda i, query: i.search(query, K), queries, repeats, 30
    )
    show_extra_time(f"add 10 rows to {len(rows):,} x {D}", rows, lambda i, more: i.add(more), additions, repeats)


def python_seconds(*arguments, **variables):
    command = [sys.executable, *arguments]
    return seconds(partial(subprocess.run, command, env=os.environ | variables, check=True, capture_output=True))


def start_up(options):
    with TemporaryDirectory() as empty:
        fresh = python_seconds("-c", FIRST_SEARCH, NUMBA_CACHE_DIR=empty)
    show("seconds to import and search once, in a fresh install", fresh, 15, at_most=True)
    cached = median(python_seconds("-c", FIRST_SEARCH) for _ in range(options.repeats))
    show("the same with the kernels cached", cached, 2, at_most=True)


def compiling(options):
    with TemporaryDirectory() as empty:
        cache = {} if options.tiny else {"NUMBA_CACHE_DIR": empty}  # compiling cannot be made tiny
        show("seconds for `adaptive-index warm`", python_seconds("-m", "adaptive_index.cli", "warm", **cache))


def main():
    parts = {part.__name__: part for part in (calls, start_up, compiling)}
    with measuring(parser(__doc__, parts, sets=())) as options:
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()
