"""Costs that must grow no faster than the job, and data with many copies. The rows are generated."""

import signal
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from common import K, filled, measuring, median_seconds, parser, show, show_ratio, unprepared
from scale import peak_bytes

import adaptive_index as ai
import adaptive_index.faiss as swap
from adaptive_index.harness import datasets
from adaptive_index.harness.jobs import FirstCall, Library
from adaptive_index.harness.timing import held_to, seconds

USUAL_ROWS, D = 50_000, 32


def clustered(count):
    return datasets.load("clusters", count, D, 1)[0]


def copies(options):
    base, queries = datasets.load("patches", options.count(120_000))
    libraries = [Library(partial(ai.make_index, name), None) for name in ("faiss-flat", "adaptive")]
    runs = [FirstCall(len(queries)).start(library, base, queries) for library in libraries]
    show_ratio("a first call on the demo's patches: faiss / ours", median_seconds(runs, options.repeats), 1.5)
    rows = np.random.default_rng(0).standard_normal((options.count(20_000), D), np.float32)
    rows[::2] = 0
    theirs = filled(ai.make_index("faiss-flat", D), rows)
    runs = [partial(theirs.search, rows, K + 1), lambda: unprepared(rows).search_self(K)]
    show_ratio("search_self with half of the rows zero: faiss / ours", median_seconds(runs, options.repeats), 0.5)


def large_k(options):
    rows = clustered(options.count(100_000))
    queries, k = rows[: options.count(13_000, 50)], 1000
    for state, index in {"unprepared": unprepared(rows), "prepared": filled(ai.AdaptiveFlatIndex(D), rows)}.items():
        with held_to(32):
            peak = peak_bytes(partial(index.search, queries, k))
        show(f"k = {k} on 32 threads, {state}: peak / answer", peak / (len(queries) * k * 12), 3, at_most=True)


def radius_for(index, rows, neighbours):
    return float(np.median(index.search(rows[:200], neighbours + 1)[0][:, -1]))


def duplicates(options):
    rows = clustered(options.count(1_000_000))
    index = filled(ai.AdaptiveFlatIndex(D), rows)
    for share in (0.3, 1):
        radius = share * radius_for(index, rows, 1)
        ours, pairs = median_seconds([partial(index.duplicates, radius), partial(index.pairs, radius)], 1)
        show(f"duplicates / pairs, at {share} of the usual squared gap", ours / pairs, 2, f"{ours:.1f} s", at_most=True)


def updates(options):
    rows = clustered(options.count(1_000_000))
    index = filled(ai.AdaptiveFlatIndex(D, auto_prepare=False), rows)
    before = median_seconds([partial(index.update_vectors, [5], rows[:1])], 51)[0]
    index.update_vectors(np.arange(0, len(rows), 4), rows[::4])
    after = np.median([seconds(partial(index.update_vectors, [4 * row + 1], rows[:1])) for row in range(51)])
    show("one update, after a quarter were updated / before", after / before, 2, f"{after * 1e6:.0f} us", at_most=True)


def interrupts(options):
    """A handler runs whenever Ctrl-C could land, so the longest gap between its runs is the longest wait."""
    rows, moments = clustered(options.count(100_000)), []
    index = filled(ai.AdaptiveFlatIndex(D), rows)
    radius = radius_for(index, rows, options.count(650, 5))
    signal.signal(signal.SIGALRM, lambda *_: moments.append(perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    count = len(index.pairs(radius)[0])
    signal.setitimer(signal.ITIMER_REAL, 0)
    show(f"longest wait for Ctrl-C in {count:,} pairs, in seconds", np.diff(moments).max(), 1, at_most=True)


def public_calls(rows, folder):
    """Each is a job whose work is in proportion to the rows."""
    ids, few = np.arange(len(rows)) * 3, rows[:100]
    index = swap.IndexIDMap2(swap.IndexFlatL2(D))
    yield "add_with_ids", partial(index.add_with_ids, rows, ids)
    yield "search, unprepared", partial(index.search, few, K)
    yield "prepare", index.prepare
    yield "range_search", partial(index.range_search, few, radius_for(index, rows, len(rows) // 1000))
    yield "search, exclude", partial(index.search, few, K, exclude=ids.reshape(100, -1))
    yield "search, among", partial(index.search, few, K, among=ids.reshape(100, -1))
    yield "search, groups", partial(index.search, few, K, groups=ids // 30)
    yield (
        "search, selector",
        partial(index.search, few, K, params=swap.SearchParameters(sel=swap.IDSelectorBatch(ids[::2]))),
    )
    yield "reconstruct_batch", partial(index.reconstruct_batch, ids[::10])
    yield "update_vectors", partial(index.update_vectors, ids[::100], rows[::100])
    yield "write_index", partial(swap.write_index, index, f"{folder}/index")
    yield "read_index", partial(swap.read_index, f"{folder}/index")
    yield "clone_index", partial(swap.clone_index, index)
    yield "merge_from", partial(swap.clone_index(index).merge_from, swap.clone_index(index))
    yield "remove_ids", partial(index.remove_ids, ids[::10])
    yield "knn", partial(swap.knn, few, rows, K)
    yield "normalize_L2", partial(swap.normalize_L2, rows.copy())
    yield "Kmeans.train", partial(swap.Kmeans(D, 64, max_points_per_centroid=len(rows)).train, rows)


def ten_times(options):
    def times(count):
        with TemporaryDirectory() as folder:
            return {name: seconds(call) for name, call in public_calls(clustered(count), folder)}

    usual = options.count(USUAL_ROWS)
    small, large = ([times(count) for _ in range(options.repeats)] for count in (usual, 10 * usual))
    for name in small[0]:
        few, many = (min(run[name] for run in runs) for runs in (small, large))
        show(f"{name}: {10 * usual:,} rows / {usual:,}", many / few, 25, f"{many * 1e3:.1f} ms", at_most=True)


def main():
    parts = {part.__name__: part for part in (copies, large_k, duplicates, updates, interrupts, ten_times)}
    with measuring(parser(__doc__, parts, sets=())) as options:
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()
