"""Small indexes, where fixed costs decide: faiss's time / ours, on one thread.

The data is generated, so the folder that the other scripts read is accepted and not used.
"""

from dataclasses import replace
from functools import partial

import faiss
import numpy as np
from common import measuring, median_seconds, parser, show_ratio

import adaptive_index as ai
import adaptive_index.faiss as swap
from adaptive_index.harness.jobs import JOBS, Assignment, GrowingCache, IndexPerRequest, Library, OneAtATime

TARGETS = {Assignment: 0.9, OneAtATime: 0.7, GrowingCache: 0.5, IndexPerRequest: 0.4}
# Either may be faiss at its best. The second always multiplies a batch, but pays for a wrapper in Python.
PEERS = [Library(flat, faiss.IndexIDMap) for flat in (faiss.IndexFlatL2, partial(ai.make_index, "faiss-flat"))]
OURS = Library(swap.IndexFlatL2, swap.IndexIDMap)


def race(job, repeats):
    rng = np.random.default_rng(0)
    rows, queries = (rng.standard_normal((count, job.columns), np.float32) for count in (job.rows, job.queries))
    runs = [job.start(library, rows, queries) for library in (*PEERS, OURS)]
    for run in runs:
        run()
    *theirs, ours = median_seconds(runs, repeats)
    show_ratio(job.describe(rows), (min(theirs) / job.queries, ours / job.queries), TARGETS[type(job)])


def main():
    jobs = {name.replace(" ", "_"): job for name, job in JOBS["small_index"].items()}
    with measuring(parser(__doc__, jobs, sets=(), repeats=9)) as options:
        for job in map(jobs.get, options.only):
            race(replace(job, queries=options.count(job.queries, 200)), options.repeats)


if __name__ == "__main__":
    main()
