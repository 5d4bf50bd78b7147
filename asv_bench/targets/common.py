"""What the engine's target scripts share: their arguments, their data, and one way to time and print a ratio."""

import argparse
from pathlib import Path
from statistics import median

import faiss
import numpy as np

import adaptive_index as ai
from adaptive_index.harness.timing import interleaved

SETS = ("fashion", "sift", "minilm", "gauss")
K = 10
OUR_QUERIES, PEER_QUERIES = 1000, 20  # a peer is slow, and its time depends little on the query


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("folder", type=Path, help="where asv_bench/make_sets.py wrote the sets")
    arguments.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    arguments.add_argument("--repeats", type=int, default=5)
    return arguments


def load(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        return arrays["base"], arrays["queries"]


def filled(index, base):
    """Return the index holding the rows, with whatever it can build ahead of a search already built."""
    index.train(base)
    index.add(base)
    getattr(index, "prepare", lambda: None)()
    return index


def pair(base, metric=faiss.METRIC_L2):
    """Return faiss's flat index and ours, prepared."""
    return [filled(ai.make_index(name, base.shape[1], metric), base) for name in ("faiss-flat", "adaptive")]


def compile_kernels():
    rows = np.random.default_rng(0).random((20_000, 64), np.float32)
    index = ai.AdaptiveFlatIndex(64, auto_prepare=False)
    index.add(rows)
    for _ in range(2):
        index.search(rows[:1], K)
        index.search(rows[:100], K)
        index.prepare()


def per_query(calls, repeats):
    """Return the median seconds per query of each `(search, queries, size)`, which takes them `size` at a time."""

    def job(search, queries, size):
        return lambda: [search(queries[start : start + size]) for start in range(0, len(queries), size)]

    for search, queries, size in calls:
        search(queries[: min(size, 32)])
    times = interleaved({position: job(*call) for position, call in enumerate(calls)}, repeats)
    return [median(times[position]) / len(call[1]) for position, call in enumerate(calls)]


def search_times(indexes, queries, size, repeats, k=K, **options):
    """Return the seconds per query of each index, in calls of `size` queries."""
    counts = [OUR_QUERIES if isinstance(index, ai.AdaptiveFlatIndex) else PEER_QUERIES for index in indexes]
    counts = [max(size, count // size * size) for count in counts]
    searches = [lambda some, index=index: index.search(some, k, **options) for index in indexes]
    return per_query([(search, queries[:count], size) for search, count in zip(searches, counts, strict=True)], repeats)


def show(label, value, target=None, detail="", at_most=False):
    verdict = ""
    if target is not None:
        met = value <= target if at_most else value >= target
        verdict = f"{'<=' if at_most else '>='} {target:<5.3g}{'' if met else 'MISSED'}"
    print(f"{label:<52}{value:>8.2f}  {verdict:<16}{detail}", flush=True)


def show_ratio(label, times, target=None):
    """Print the peer's time over ours, and return it."""
    theirs, ours = times
    show(label, theirs / ours, target, f"{theirs * 1e6:.1f} / {ours * 1e6:.1f} us a query")
    return theirs / ours
