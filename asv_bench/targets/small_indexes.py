"""Small indexes and small calls, where fixed costs decide: faiss's time / ours."""

from dataclasses import replace
from functools import partial
from itertools import product
from time import sleep

import faiss
import numpy as np
from common import measuring, median_seconds, parser, show_ratio

import adaptive_index as ai
import adaptive_index.faiss as swap
from adaptive_index.harness.jobs import JOBS, Assignment, GrowingCache, IndexPerRequest, Library, OneAtATime
from adaptive_index.harness.timing import held_to

TARGETS = {Assignment: 0.9, OneAtATime: 0.7, GrowingCache: 0.5, IndexPerRequest: 0.4}
# By the rows and then the threads.
GRID_TARGETS = {100: {1: 0.7, 2: 0.45}, 1000: {1: 1.0, 2: 0.7}, 10_000: {1: 1.3, 2: 1.3}}
SPINNING = 0.02  # seconds, for which OpenMP's idle threads keep their cores
# Either may be faiss at its best. The second always multiplies a batch, but pays for a wrapper in Python.
PEERS = [Library(flat, faiss.IndexIDMap) for flat in (faiss.IndexFlatL2, partial(ai.make_index, "faiss-flat"))]
OURS = Library(swap.IndexFlatL2, swap.IndexIDMap)


def short_jobs(options):
    """On generated rows, and one thread."""
    for usual in JOBS["small_index"].values():
        job, rng = replace(usual, queries=options.count(usual.queries, 200)), np.random.default_rng(0)
        rows, queries = (rng.standard_normal((count, job.columns), np.float32) for count in (job.rows, job.queries))
        runs = [job.start(library, rows, queries) for library in (*PEERS, OURS)]
        for run in runs:
            run()
        *theirs, ours = median_seconds(runs, options.repeats)
        show_ratio(job.describe(rows), (min(theirs) / job.queries, ours / job.queries), TARGETS[type(job)])


def steady_seconds(run, repeats, blas_threshold=0):
    usual, faiss.cvar.distance_compute_blas_threshold = faiss.cvar.distance_compute_blas_threshold, blas_threshold
    sleep(SPINNING)
    try:
        run()
        return median_seconds([run], repeats)[0]
    finally:
        faiss.cvar.distance_compute_blas_threshold = usual


def grid(options):
    """faiss runs with and without its matrix product, and the faster counts."""
    for (name, base, queries), threads in product(options.each_set(), (1, 2)):
        for job in JOBS["small_calls"].values():
            with held_to(threads):
                theirs, ours = (job.start(library, *job.data(base, queries)) for library in (PEERS[0], OURS))
                their_time = min(steady_seconds(theirs, options.repeats, threshold) for threshold in (0, 2**30))
                times = np.array([their_time, steady_seconds(ours, options.repeats)]) * job.size / job.queries
            label = f"{name}: calls of {job.size} on {job.rows:,} rows, threads = {threads}"
            show_ratio(label, times, GRID_TARGETS[job.rows][threads])


def main():
    parts = {part.__name__: part for part in (short_jobs, grid)}
    with measuring(parser(__doc__, parts, sets=("minilm", "sift", "e5"), repeats=9)) as options:
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()
