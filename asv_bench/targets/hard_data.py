"""Data that is hard to prune, against faiss flat, and data of few dimensions, against scikit-learn's best."""

import argparse
from pathlib import Path

import numpy as np
from common import compile_kernels, filled, pair, search_times, show_ratio

import adaptive_index as ai
from adaptive_index.harness.timing import held_to

ROWS, D, QUERIES = 100_000, 128, 1000
SCIKIT_LEARN = ("sklearn-kd-tree", "sklearn-ball-tree", "sklearn-brute")


def hard_kinds(rng):
    """Yield a name and rows. The last rows are the queries."""
    size = ROWS + QUERIES

    def normal(rows=size, d=D):
        return rng.standard_normal((rows, d), np.float32)

    yield "heavy tails in each coordinate", rng.standard_t(2, (size, D))
    yield "heavy tails in length", normal() * rng.lognormal(0, 1.5, (size, 1))
    for clusters in (3, 100):
        yield (
            f"{clusters} tight clusters far apart",
            normal() + 1e4 * normal(clusters)[rng.integers(clusters, size=size)],
        )
    yield "a few huge outliers", normal() * np.where(np.arange(size) % 5000 == 1, 1e6, 1)[:, None]
    for distinct in (10, 1000):
        yield f"copies of {distinct} rows", normal(distinct)[rng.integers(distinct, size=size)]
    yield "sparse non-negative rows", rng.exponential(size=(size, 256)) * (rng.random((size, 256)) < 0.03)
    for d in (768, 1536):
        yield f"flat spectrum, d = {d}", normal(40_000 + QUERIES, d)
    falling = normal(ROWS) / np.arange(1, D + 1) ** 0.5
    yield "queries with another spectrum", np.vstack([falling, normal(QUERIES)])
    yield "queries far away", np.vstack([falling, 3 * normal(QUERIES) + 20])


def few_dimensions(rng, tables):
    for d in (2, 4, 8, 16, 23):
        yield f"uniform, d = {d}", rng.random((ROWS + QUERIES, d))
    for path in sorted(tables.glob("*.npz")) if tables else []:
        with np.load(path) as table:
            if "X" in table and table["X"].shape[1] <= 23:
                yield f"{path.stem}, d = {table['X'].shape[1]}", rng.permutation(table["X"])


def split(rows):
    return np.split(np.ascontiguousarray(rows, np.float32), [-QUERIES])


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("tables", type=Path, nargs="?", help="a folder of .npz tables, each with its rows as X")
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    rng = np.random.default_rng(0)
    compile_kernels()
    with held_to(1):
        for name, rows in hard_kinds(rng):
            base, queries = split(rows)
            indexes = pair(base)
            for mode, size in (("alone", 1), ("batch", QUERIES)):
                show_ratio(f"{name}, {mode}", search_times(indexes, queries, size, options.repeats), 0.9)
    for name, rows in few_dimensions(rng, options.tables):
        base, queries = split(rows)
        indexes = [filled(ai.make_index(backend, base.shape[1]), base) for backend in (*SCIKIT_LEARN, "adaptive")]
        with held_to(1):
            for mode, size in (("alone", 1), ("batch", QUERIES)):
                *theirs, ours = search_times(indexes, queries, size, options.repeats)
                show_ratio(f"{name}, {mode}", (min(theirs), ours), 1)


if __name__ == "__main__":
    main()
