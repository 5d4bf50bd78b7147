"""Peaks of memory on each set, a range search with a very large answer, and the costs of ten times the rows."""

import tracemalloc
from functools import partial

import faiss
import numpy as np
from common import BATCH, MODES, TINY_QUERIES, K, filled, measuring, parser, per_query, show, show_ratio, unprepared

import adaptive_index as ai
from adaptive_index.harness.machine import resident_bytes
from adaptive_index.harness.timing import seconds

SMALL, D = 500_000, 128
ANSWER_ROWS, ANSWER_D, ANSWER_SHARE = 100_000, 32, 0.2  # 20 million hits for 1000 queries


def peak_bytes(job):
    """Return the most bytes that a job had allocated at once. numpy's arrays count, and faiss's do not."""
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def normal(options, rows, d):
    rng = np.random.default_rng(0)
    return (rng.standard_normal((count, d), np.float32) for count in (rows, options.count(BATCH, TINY_QUERIES)))


def memory(options):
    for name, base, queries in options.each_set():
        index = unprepared(base)
        show(
            f"{name}: peak of preparing / the vectors' bytes",
            1 + peak_bytes(index.prepare) / base.nbytes,
            2,
            at_most=True,
        )
        for copies in (1, 10):
            many = np.tile(queries, (copies, 1))
            show(f"{name}: MB at the peak of {len(many)} queries", peak_bytes(partial(index.search, many, K)) / 1e6)


def large_answer(options):
    base, queries = normal(options, options.count(ANSWER_ROWS), ANSWER_D)
    radius = float(np.quantile(np.square(queries[:, None] - base[:200]).sum(axis=2), ANSWER_SHARE))
    # faiss with and without its matrix product: either may be the faster with so many hits.
    peers = [filled(index, base) for index in (ai.make_index("faiss-flat", ANSWER_D), faiss.IndexFlatL2(ANSWER_D))]
    indexes = {
        "unprepared": unprepared(base),
        "prepared": filled(ai.AdaptiveFlatIndex(ANSWER_D), base),
    }
    for state, index in indexes.items():
        search = partial(index.range_search, thresh=radius)
        limits, distances, ids = search(queries)
        label, size = f"range_search, {limits[-1] / 1e6:.1f} million hits, {state}", distances.nbytes + ids.nbytes
        del distances, ids
        peak = peak_bytes(partial(search, queries))
        show(f"{label}: peak / answer", peak / size, 3, f"{peak / 1e6:.0f} / {size / 1e6:.0f} MB", at_most=True)
        calls = [(partial(each.range_search, thresh=radius), queries, BATCH) for each in (*peers, index)]
        *theirs, ours = per_query(calls, options.repeats)
        show_ratio(f"{label}: faiss / ours", (min(theirs), ours), 0.8)


def growth(options):
    small = options.count(SMALL)
    base, queries = normal(options, 10 * small, D)
    indexes, figures = [], {"bytes held": [], "seconds to prepare": []}
    for rows in (base[:small], base):
        before = resident_bytes()
        indexes.append(unprepared(rows))
        figures["seconds to prepare"].append(seconds(indexes[-1].prepare))
        figures["bytes held"].append(max(resident_bytes() - before, 1))
    for mode, size in MODES.items():
        calls = [(partial(index.search, k=K), queries[: max(size, 30)], size) for index in indexes]
        figures[f"seconds a query, {mode}"] = per_query(calls, options.repeats)
    for label, (few, many) in figures.items():
        show(f"{len(base):,} / {small:,} normal rows: {label}", many / few, 13, f"{many:.3g} / {few:.3g}", at_most=True)


def main():
    parts = {part.__name__: part for part in (memory, large_answer, growth)}
    with measuring(parser(__doc__, parts)) as options:
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()
