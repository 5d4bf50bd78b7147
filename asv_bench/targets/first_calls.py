"""A first call: faiss's time / ours to make an index, fill it and search it once, on one thread.

Beside it stand the search of a prepared index, and `faiss.knn`. The targets depend on the instruction set.
"""

from functools import partial

import faiss
from common import INSTRUCTION_SET, K, filled, measuring, median_seconds, parser, show_ratio

import adaptive_index as ai
import adaptive_index.faiss as swap
from adaptive_index.harness.jobs import JOBS

ROWS = 100_000
EMBEDDINGS = ("minilm", "mpnet", "e5")
LARGE_K_JOB = 1000, 1000
# By the number of queries and k.
AVX2_TARGETS = {(100, 10): 2, (1000, 10): 1.4, (1000, 100): 1.2, LARGE_K_JOB: 1.2}
VNNI_TARGETS = {(100, 10): 2, (1000, 10): 2.4, (1000, 100): 1.6, LARGE_K_JOB: 1.2}
TARGETS = dict.fromkeys(("avx2", "avx-vnni", "avx512"), AVX2_TARGETS) | {"avx512-vnni": VNNI_TARGETS}
AVX2_LARGE_K_TARGET_ON_FEWER_ROWS = 0.8
KNN_TARGET = 1.25  # for 100 queries. It fills nothing, so huge pages gain nothing


def target_of(job, name, rows):
    targets = TARGETS.get(INSTRUCTION_SET.name)
    if name not in EMBEDDINGS or targets is None or rows > ROWS:
        return None
    if targets is AVX2_TARGETS and (job.queries, job.k) == LARGE_K_JOB and rows < ROWS:
        return AVX2_LARGE_K_TARGET_ON_FEWER_ROWS
    return targets.get((job.queries, job.k))


class FirstCall:
    """Its two halves are timed apart, so that the same run also gives the search to set a prepared index against."""

    def __init__(self, backend, base, queries, k):
        self._backend, self._base, self._queries, self._k = backend, base, queries, k

    def fill(self):
        self._index = ai.make_index(self._backend, self._base.shape[1])
        self._index.add(self._base)

    def search(self):
        self._index.search(self._queries, self._k)

    def free(self):
        del self._index


def indexes(name, base, queries, repeats):
    prepared = filled(ai.AdaptiveFlatIndex(base.shape[1]), base)
    for job in JOBS["first_call"].values():
        some, target = queries[: job.queries], target_of(job, name, len(base))
        theirs, ours = (FirstCall(backend, base, some, job.k) for backend in ("faiss-flat", "adaptive"))
        steps = [step for call in (theirs, ours) for step in (call.fill, call.search, call.free)]
        steps.append(partial(prepared.search, some, job.k))
        their_fill, their_search, _, our_fill, our_search, _, prepared_search = median_seconds(steps, repeats)
        label = f"{name}: {job.queries} queries, k = {job.k}"
        show_ratio(f"{label}, first call", (their_fill + their_search, our_fill + our_search), target)
        prepared_target = target if (job.queries, job.k) == LARGE_K_JOB else None
        show_ratio(f"{label}, prepared", (their_search, prepared_search), prepared_target)
        show_ratio(f"{label}, our fresh / prepared search", (our_search, prepared_search), 1)


def faiss_knn_by_product(queries, base, k):
    """Left alone, faiss would scan a hundred queries one by one, which is several times slower."""
    usual, faiss.cvar.distance_compute_blas_threshold = faiss.cvar.distance_compute_blas_threshold, 0
    try:
        faiss.knn(queries, base, k)
    finally:
        faiss.cvar.distance_compute_blas_threshold = usual


def knn(name, base, queries, repeats):
    for job in JOBS["first_call"].values():
        if job.k == K:
            calls = [partial(each, queries[: job.queries], base, K) for each in (faiss_knn_by_product, swap.knn)]
            label = f"{name}: {job.queries} queries, k = {K}, faiss.knn"
            target = target_of(job, name, len(base))
            target = KNN_TARGET if target and job.queries == 100 else target
            show_ratio(label, median_seconds(calls, repeats), target)


def main():
    parts = {part.__name__: part for part in (indexes, knn)}
    arguments = parser(__doc__, parts, sets=(*EMBEDDINGS, "sift"))
    arguments.add_argument("--rows", type=int, default=ROWS, help=f"the most to take from a set (default: {ROWS})")
    with measuring(arguments) as options:
        for name, base, queries in options.each_set():
            for part in options.only:
                parts[part](name, base[: options.rows], queries, options.repeats)


if __name__ == "__main__":
    main()
