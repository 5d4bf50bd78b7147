"""faiss flat time / ours away from the headline: other k, call sizes, radii, selectors, inner product and threads."""

from functools import partial

import faiss
import numpy as np
from common import K, compile_kernels, load, pair, parser, per_query, search_times, show, show_ratio

from adaptive_index.harness.timing import held_to

MODES = {"alone": 1, "batch": 1000}


def other_k_and_sizes(name, indexes, queries, repeats):
    for mode, size in MODES.items():
        usual = show_ratio(f"{name}: k = 10, {mode}", search_times(indexes, queries, size, repeats))
        show_ratio(f"{name}: k = 100, {mode}", search_times(indexes, queries, size, repeats, 100), usual / 3)
        show_ratio(f"{name}: k = 1000, {mode}", search_times(indexes, queries, size, repeats, 1000), 1)
    for size in (4, 16, 64, 256):
        show_ratio(f"{name}: calls of {size}", search_times(indexes, queries, size, repeats), 1)


def radii(name, indexes, queries, repeats):
    radius = float(np.median(indexes[1].search(queries, K)[0][:, -1]))
    for mode, size in MODES.items():
        calls = [(partial(index.range_search, thresh=radius), queries[: max(size, 20)], size) for index in indexes]
        show_ratio(f"{name}: range_search, {mode}", per_query(calls, repeats), 1)


def selectors(name, indexes, queries, repeats):
    rows = indexes[0].ntotal
    for share in (0.01, 0.5):
        chosen = np.random.default_rng(0).random(rows) < share
        kinds = {
            "bitmap": faiss.IDSelectorBitmap(np.packbits(chosen, bitorder="little")),
            "range": faiss.IDSelectorRange(0, int(share * rows)),
        }
        for kind, selector in kinds.items():
            # With a bitmap faiss never takes its matrix product, and 1000 queries would take it minutes.
            for mode, size in (("alone", 1), ("batch", 100)):
                times = search_times(indexes, queries, size, repeats, params=faiss.SearchParameters(sel=selector))
                show_ratio(f"{name}: {kind} selector of {share:.0%}, {mode}", times, 1)


def two_threads(name, index, queries, repeats):
    def search(threads, some):
        faiss.omp_set_num_threads(threads)
        return index.search(some, K)

    for (mode, size), target in zip(MODES.items(), (1, 1.7), strict=True):
        calls = [(partial(search, threads), queries[: max(size, 200)], size) for threads in (1, 2)]
        show_ratio(f"{name}: our one thread / our two, {mode}", per_query(calls, 3 * repeats), target)
    faiss.omp_set_num_threads(1)


def inner_product(base, queries, repeats):
    lengths = np.random.default_rng(0).lognormal(0, 1, (len(base), 1)).astype(np.float32)
    by_distance, by_product = pair(base), pair(base, faiss.METRIC_INNER_PRODUCT)
    unequal = pair(base * lengths, faiss.METRIC_INNER_PRODUCT)
    for (mode, size), target in zip(MODES.items(), (2, 1.5), strict=True):
        theirs, ours = search_times(by_distance, queries, size, repeats)
        times = search_times(by_product, queries, size, repeats)
        show_ratio(f"minilm: inner product, {mode}", times, 0.8 * theirs / ours)
        show(f"minilm: L2 in the same run, {mode}", theirs / ours)
        show_ratio(
            f"minilm: inner product, unequal norms, {mode}", search_times(unequal, queries, size, repeats), target
        )


def main():
    options = parser(__doc__).parse_args()
    compile_kernels()
    with held_to(1):
        for name in options.sets:
            base, queries = load(options.folder, name)
            indexes = pair(base)
            for variation in (other_k_and_sizes, radii, selectors):
                variation(name, indexes, queries, options.repeats)
            two_threads(name, indexes[1], queries, options.repeats)
            if name == "minilm":
                inner_product(base, queries, options.repeats)


if __name__ == "__main__":
    main()
