"""Memory on the four sets, and how preparing, memory and query time grow with ten times the rows."""

import tracemalloc
from functools import partial

import numpy as np
from common import K, compile_kernels, load, parser, per_query, show

import adaptive_index as ai
from adaptive_index.harness.timing import held_to, seconds

SMALL, LARGE, D = 500_000, 5_000_000, 128


def traced(job):
    """Return the bytes that a job leaves allocated, and its peak. numpy's and numba's arrays count; faiss's do not."""
    tracemalloc.start()
    job()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held, peak


def holding(base):
    index = ai.AdaptiveFlatIndex(base.shape[1])
    index.add(base)
    return index


def memory(name, base, queries):
    index = holding(base)
    held, peak = traced(index.prepare)
    show(f"{name}: held / raw bytes", 1 + held / base.nbytes, 1.6, at_most=True)
    show(f"{name}: peak / raw bytes", 1 + peak / base.nbytes, 2, at_most=True)
    for copies in (1, 10):
        many = np.tile(queries, (copies, 1))
        show(f"{name}: MB at the peak of {len(many)} queries", traced(partial(index.search, many, K))[1] / 1e6)


def growth(repeats):
    rng = np.random.default_rng(0)
    base, queries = rng.standard_normal((LARGE, D), np.float32), rng.standard_normal((1000, D), np.float32)
    sizes = [base[:SMALL], base]
    held = [rows.nbytes + traced(holding(rows).prepare)[0] for rows in sizes]
    indexes = [holding(rows) for rows in sizes]
    figures = {"bytes held": held, "seconds to prepare": [seconds(index.prepare) for index in indexes]}
    for mode, size in (("alone", 1), ("in a batch", 1000)):
        calls = [(partial(index.search, k=K), queries[: max(size, 30)], size) for index in indexes]
        figures[f"seconds a query {mode}"] = per_query(calls, repeats)
    for label, (small, large) in figures.items():
        show(f"normal rows, 5M / 500k: {label}", large / small, 13, f"{large:.3g} / {small:.3g}", at_most=True)


def main():
    options = parser(__doc__).parse_args()
    compile_kernels()
    with held_to(1):
        for name in options.sets:
            memory(name, *load(options.folder, name))
        growth(options.repeats)


if __name__ == "__main__":
    main()
