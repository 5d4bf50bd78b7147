"""Races faiss on patches of two photographs: a whole program, a prepared index, and k-means. `make demo` runs this."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import faiss
import numpy as np

import adaptive_index.faiss as swap
from adaptive_index.harness import datasets, machine
from adaptive_index.harness.blas import restart_with_best_blas
from adaptive_index.harness.timing import held_to, interleaved

PROGRAM = """
import numpy as np
{}
rows, queries = np.load("rows.npy", mmap_mode="r"), np.load("queries.npy")
index = faiss.IndexFlatL2(rows.shape[1])
index.add(rows)
for batch in range(5):
    index.search(queries, 10)
"""


def race(name, theirs, ours):
    their_time, our_time = map(median, interleaved({"faiss": theirs, "ours": ours}, 3).values())
    print(f"{name:<58}{their_time:>8.3f} s{our_time:>8.3f} s{their_time / our_time:>8.1f}", flush=True)


def whole_program(rows, queries):
    with TemporaryDirectory() as folder:
        np.save(Path(folder, "rows.npy"), rows)
        np.save(Path(folder, "queries.npy"), queries)
        programs = [PROGRAM.format(line) for line in ("import faiss", "from adaptive_index import faiss")]
        runs = [partial(subprocess.run, [sys.executable, "-c", code], cwd=folder, check=True) for code in programs]
        race("A whole program: import, fill, search 5 batches", *runs)


def one_at_a_time(index, queries):
    for query in queries[:, None]:
        index.search(query, 10)


def prepared_index(rows, queries):
    indexes = [module.IndexFlatL2(rows.shape[1]) for module in (faiss, swap)]
    for index in indexes:
        index.add(rows)
    indexes[1].prepare()
    race("A prepared index: 100 single queries", *(partial(one_at_a_time, index, queries[:100]) for index in indexes))
    race("A prepared index: one batch", *(partial(index.search, queries, 10) for index in indexes))


def main(count=None):
    rows, queries = datasets.load("patches", count)
    print(f"{len(rows):,} vectors of {rows.shape[1]} columns; a batch is {len(queries):,} queries, at k = 10")
    print(f"{'':<58}{'faiss':>10}{'ours':>10}{'times':>8}")
    whole_program(rows, queries)
    with held_to(1):
        prepared_index(rows, queries)
        runs = [partial(module.Kmeans(rows.shape[1], 256).train, rows) for module in (faiss, swap)]
        race("k-means: 256 centroids", *runs)
    print("The whole program uses every core, and the others one thread.")
    print("Measured on {processor}, {instruction_set}. faiss's BLAS is {blas}.".format(**machine.description()))


if __name__ == "__main__":
    restart_with_best_blas()
    main()
