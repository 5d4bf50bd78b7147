"""One side of revision.py: `contender.py FOLDER` does the jobs that it is sent with the package in that folder.

It uses only what every revision of the package offers. Jobs and results are pickles on standard input and output.
"""

import importlib
import pickle
import sys
from time import perf_counter

import numpy as np

WARM_UP_ROWS = 8192


class Jobs:
    def __init__(self, folder):
        sys.path.insert(0, folder)
        self._package = importlib.import_module("adaptive_index")
        if not self._package.__file__.startswith(folder):
            sys.exit(f"adaptive_index came from {self._package.__file__}, and not from {folder}")

    def build(self, base, metric):
        """Return the seconds that preparing takes, once a rehearsal has compiled what it needs."""
        for rows in (base[:WARM_UP_ROWS], base):
            self._index = self._package.AdaptiveFlatIndex(base.shape[1], metric)
            self._index.add(rows)
            start = perf_counter()
            self._index.prepare()
        return perf_counter() - start

    def search(self, queries, size, k):
        """Return the seconds that calls of `size` queries take, and the bits of their distances beside their ids."""
        start = perf_counter()
        answers = [self._index.search(queries[first : first + size], k) for first in range(0, len(queries), size)]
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
