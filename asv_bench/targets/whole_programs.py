"""Whole programs, timed from outside with an empty home folder, on every core: plain faiss's time / ours.

Each imports, fills an `IndexFlatIP` from a mapped file, and searches. The two differ only in their import.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import K, measuring, median_seconds, parser, show_ratio

PROGRAM = """
import numpy as np
{}
rows, queries = np.load("rows.npy", mmap_mode="r")[:{}], np.load("queries.npy")
index = faiss.IndexFlatIP(rows.shape[1])
index.add(rows)
for call in range({}):
    index.search(queries[call * {size} % len(queries) :][:{size}], {K})
"""
IMPORTS = "import faiss", "from adaptive_index import faiss"
# The rows, the calls, the queries in each, and the target.
JOBS = {
    "one query on 1000 rows": (1000, 1, 1, 0.5),
    "1000 queries": (None, 1, 1000, 1.2),
    "500 lone queries": (None, 500, 1, 2.5),
    "20 batches": (None, 20, 1000, 2.8),
}


def run(code, folder, threads):
    environment = os.environ | {"HOME": str(folder / "home"), "OMP_NUM_THREADS": str(threads)}
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True)


def race(name, folder, repeats):
    cores = os.cpu_count()
    for job, (rows, calls, size, target) in JOBS.items():
        theirs, ours = (PROGRAM.format(line, rows, calls, size=size, K=K) for line in IMPORTS)
        # faiss can be faster on one thread than on all, for lone queries.
        runs = [partial(run, code, folder, threads) for code, threads in ((theirs, 1), (theirs, cores), (ours, cores))]
        *their_times, our_time = median_seconds(runs, repeats)
        show_ratio(f"{name}: {job}", (min(their_times), our_time), target if name == "minilm" else None)


def main():
    with measuring(parser(__doc__, sets=("minilm",), repeats=5)) as options:
        for name, base, queries in options.each_set():
            with TemporaryDirectory() as temporary:
                folder = Path(temporary)
                (folder / "home").mkdir()
                np.save(folder / "rows.npy", base)
                np.save(folder / "queries.npy", queries)
                race(name, folder, options.repeats)
                if left := [*(folder / "home").iterdir()]:
                    sys.exit(f"a program wrote {left[0]}")


if __name__ == "__main__":
    main()
