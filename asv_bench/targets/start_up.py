"""What a short program pays: the start of a process with its first search, and compiling.

The data is generated, so the folder that the other scripts read is accepted and not used.
"""

import os
import subprocess
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from common import K, measuring, parser, show

from adaptive_index.harness.timing import seconds

ROWS, D = 1000, 64
FIRST_SEARCH = f"""
import numpy as np
from adaptive_index import faiss
rows = np.random.default_rng(0).random(({ROWS}, {D}), np.float32)
index = faiss.IndexFlatL2({D})
index.add(rows)
index.search(rows[:1], {K})
"""


def python_seconds(*arguments, **variables):
    command = [sys.executable, *arguments]
    return seconds(partial(subprocess.run, command, env=os.environ | variables, check=True, capture_output=True))


def first_search(options):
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
    parts = {part.__name__: part for part in (first_search, compiling)}
    with measuring(parser(__doc__, parts, sets=())) as options:
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()
