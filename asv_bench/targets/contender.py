"""One side of revision.py: `contender.py FOLDER` does the jobs that it is sent with the package in that folder.

It uses only what every revision since 0.2 offers. Jobs and results are pickles on standard input and output.
"""

import pickle
import sys
from importlib import import_module
from time import perf_counter

import numpy as np

REHEARSAL_SHAPE = 4096, 64


class Jobs:
    def __init__(self, folder):
        sys.path.insert(0, folder)
        self._package = import_module("adaptive_index")
        if not self._package.__file__.startswith(folder):
            sys.exit(f"adaptive_index came from {self._package.__file__}, and not from {folder}")
        self._resident_bytes = import_module("adaptive_index.harness.machine").resident_bytes
        self._indexes = {}

    def warm_up(self, metric):
        """Load all that a first index loads. Before 0.4 that means compiling."""
        getattr(import_module("adaptive_index.engine"), "compile_kernels", lambda: None)()
        self.build("adaptive", np.random.default_rng(0).random(REHEARSAL_SHAPE, np.float32), metric)

    def build(self, ordering, base, metric):
        """Return the seconds that preparing takes, and the bytes that the index then holds."""
        self._indexes.pop(ordering, None)
        before = self._resident_bytes()
        index = self._indexes[ordering] = self._package.AdaptiveFlatIndex(base.shape[1], metric, ordering)
        index.add(base)
        start = perf_counter()
        index.prepare()
        return perf_counter() - start, self._resident_bytes() - before

    def search(self, ordering, queries, size, k):
        """Return the seconds that calls of `size` queries take, and the bits of their distances beside their ids."""
        index, start = self._indexes[ordering], perf_counter()
        answers = [index.search(queries[first : first + size], k) for first in range(0, len(queries), size)]
        return perf_counter() - start, np.block([[distances.view(np.int32), ids] for distances, ids in answers])


def main():
    results, sys.stdout = sys.stdout.buffer, sys.stderr
    jobs = Jobs(sys.argv[1])
    while sys.stdin.buffer.peek():
        name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(jobs, name)(*arguments), results)
        results.flush()


if __name__ == "__main__":
    main()
