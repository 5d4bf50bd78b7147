"""Threads: the work that 16 and 64 of them add, which shows on any machine, and the gain from the cores it has."""

from functools import partial
from statistics import median
from time import process_time

import faiss
from common import MODES, K, measuring, pair, parser, per_query, search_times, share_of, show, show_ratio, unprepared
from joblib import cpu_count

from adaptive_index.harness.jobs import JOBS
from adaptive_index.harness.timing import held_to

MOST_COORDINATES, MOST_PROCESSOR_TIME = 1.25, 1.6  # times one thread's


def on_threads(count, call, *arguments):
    """Our index follows faiss's setting. `held_to` would do more, and take milliseconds over it."""
    faiss.omp_set_num_threads(count)
    try:
        return call(*arguments, K)
    finally:
        faiss.omp_set_num_threads(1)


def work_of(index, queries, threads):
    """Return the share of the coordinates that a search reads, and its processor time."""
    before = process_time()
    return on_threads(threads, index.explain, queries).fraction_read, process_time() - before


def added_work(name, flat, ours, queries, repeats):
    jobs = JOBS["many_threads"].values()
    for state, index in ours.items():
        for size in dict.fromkeys(job.queries for job in jobs):
            counts = [1, *(job.threads for job in jobs if job.queries == size)]
            work_of(index, queries[:size], max(counts))  # starts the threads
            rounds = [[work_of(index, queries[:size], count) for count in counts] for _ in range(repeats)]
            medians = [tuple(map(median, zip(*turns, strict=True))) for turns in zip(*rounds, strict=True)]
            one_read, one_time = medians[0]
            for count, (read, taken) in zip(counts[1:], medians[1:], strict=True):
                label = f"{name}: {state}, {size} queries, {count} threads / 1"
                show(f"{label}, read", read / one_read, MOST_COORDINATES, f"{read:.1%} / {one_read:.1%}", at_most=True)
                detail = f"{taken:.3f} / {one_time:.3f} s"
                show(f"{label}, processor time", taken / one_time, MOST_PROCESSOR_TIME, detail, at_most=True)


def real_cores(name, flat, ours, queries, repeats):
    cores = cpu_count()
    for mode, size in MODES.items():
        for state, index in ours.items():
            some = share_of(index if state == "prepared" else flat, queries, size)
            calls = [(partial(on_threads, count, index.search), some, size) for count in (1, cores)]
            show_ratio(f"{name}: {state}, {mode}, our 1 thread / our {cores}", per_query(calls, repeats))
    with held_to(cores):
        theirs, *our_times = search_times([flat, *ours.values()], queries, MODES["batch"], repeats)
    for state, taken in zip(ours, our_times, strict=True):
        show_ratio(f"{name}: {state}, batch, faiss / ours on {cores} threads", (theirs, taken))


def main():
    parts = {part.__name__: part for part in (added_work, real_cores)}
    with measuring(parser(__doc__, parts, sets=("minilm", "sift"))) as options:
        for name, base, queries in options.each_set():
            flat, prepared = pair(base)
            ours = {"prepared": prepared, "unprepared": unprepared(base)}
            for part in options.only:
                parts[part](name, flat, ours, queries, options.repeats)


if __name__ == "__main__":
    main()
