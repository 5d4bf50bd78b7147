"""Data that is hard to prune, against faiss flat, and data of few dimensions, against scikit-learn's best.

The data is generated. Sets named with --sets, such as the embeddings of another model, are held to the same target.
"""

from functools import partial
from pathlib import Path

import numpy as np
from common import (
    BATCH,
    LEAST_GAIN,
    MODES,
    TINY_QUERIES,
    K,
    filled,
    measuring,
    pair,
    parser,
    per_query,
    search_times,
    share_of,
    show_ratio,
)

import adaptive_index as ai
from adaptive_index.harness.timing import held_to

ROWS, D = 100_000, 128
WIDE_ROWS = {768: 40_000, 1536: 40_000, 3072: 20_000}
SCIKIT_LEARN = ("sklearn-kd-tree", "sklearn-ball-tree", "sklearn-brute")
DEFEATED_TARGET = dict.fromkeys(MODES, 0.9)


class Generator:
    """Draws matrices whose last rows are the queries."""

    def __init__(self, options):
        self.rng = np.random.default_rng(0)
        self.rows, self.queries = options.count(ROWS), options.count(BATCH, TINY_QUERIES)
        self.size = self.rows + self.queries

    def normal(self, rows=None, d=D):
        return self.rng.standard_normal((rows or self.size, d), np.float32)

    def unit(self, rows=None):
        vectors = self.normal(rows)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def picks(self, choices):
        return choices[self.rng.integers(len(choices), size=self.size)]

    def split(self, rows):
        return np.split(np.ascontiguousarray(rows, np.float32), [-self.queries])


def race(name, base, queries, repeats, targets=LEAST_GAIN):
    indexes = pair(base)
    for mode, size in MODES.items():
        times = search_times(indexes, queries, size, repeats)
        work = indexes[1].explain(queries[:size], K)
        note = f"; {work.path}, {work.rows_verified / len(queries[:size]):.0f} rows verified"
        show_ratio(f"{name}, {mode}", times, targets[mode], note)


def odd_shapes(draw):
    yield "heavy tails in each coordinate", draw.rng.standard_t(2, (draw.size, D))
    yield "heavy tails in length", draw.normal() * draw.rng.lognormal(0, 1.5, (draw.size, 1))
    for clusters in (3, 100):
        yield f"{clusters} tight clusters far apart", draw.normal() + 1e4 * draw.picks(draw.normal(clusters))
    yield "a few huge outliers", draw.normal() * np.where(np.arange(draw.size) % 5000 == 1, 1e6, 1)[:, None]
    for distinct in (10, 1000):
        yield f"copies of {distinct} rows", draw.picks(draw.normal(distinct))
    present = draw.rng.random((draw.size, 256)) < 0.03
    yield "sparse non-negative rows", draw.rng.exponential(size=present.shape) * present
    falling = draw.normal(draw.rows) / np.arange(1, D + 1) ** 0.5
    yield "queries with another spectrum", np.vstack([falling, draw.normal(draw.queries)])
    yield "queries far away", np.vstack([falling, 3 * draw.normal(draw.queries) + 20])


def shapes(draw, options):
    for name, rows in odd_shapes(draw):
        race(name, *draw.split(rows), options.repeats)


def flat_spectra(draw, options):
    for d, rows in WIDE_ROWS.items():
        rows = options.count(rows, 1200)
        race(f"flat spectrum, {rows:,} x {d}", *draw.split(draw.normal(rows + draw.queries, d)), options.repeats)


def near_ties(draw, options):
    """A fifth of the rows lie in four dense groups. A query is near one, and within 1% as far from all its rows."""
    centres = draw.picks(draw.unit(4))
    rows = np.where(draw.rng.random((draw.size, 1)) < 0.2, centres + 0.01 * draw.unit(), draw.unit())
    rows[-draw.queries :] = centres[-draw.queries :] + 0.3 * draw.unit(draw.queries)
    race("dense near-ties", *draw.split(rows), options.repeats)


def defeated(draw, options):
    """Rows on a sphere, and queries so near its centre that all distances differ by less than the codes' error."""
    rows = np.vstack([draw.unit(draw.rows), 0.01 * draw.unit(draw.queries)])
    race("no bound can prune", *draw.split(rows), options.repeats, DEFEATED_TARGET)


def named_sets(draw, options):
    for name, base, queries in options.each_set():
        race(name, base, queries, options.repeats)


def narrow_tables(draw, folder):
    for d in (2, 4, 8, 16, 23):
        yield f"uniform, d = {d}", draw.rng.random((draw.size, d))
    for path in sorted(folder.glob("*.npz")) if folder else []:
        with np.load(path) as table:
            if "X" in table and table["X"].shape[1] <= 23:
                yield f"{path.stem}, d = {table['X'].shape[1]}", draw.rng.permutation(table["X"])


def few_dimensions(draw, options):
    for name, rows in narrow_tables(draw, options.tables):
        base, queries = draw.split(rows)
        *peers, ours = (filled(ai.make_index(backend, base.shape[1]), base) for backend in (*SCIKIT_LEARN, "adaptive"))
        with held_to(1):  # again, for the libraries that scikit-learn has just loaded
            for mode, size in MODES.items():
                # A tree in many dimensions takes minutes, so only the peers that do well in a short trial race.
                calls = [(partial(peer.search, k=K), share_of(peer, queries, size)[:100], size) for peer in peers]
                trial = per_query(calls, 1)
                able = [peer for peer, taken in zip(peers, trial, strict=True) if taken <= 2 * min(trial)]
                *theirs, our_time = search_times([*able, ours], queries, size, options.repeats)
                show_ratio(f"{name}, {mode}", (min(theirs), our_time), 1)


def main():
    parts = {part.__name__: part for part in (shapes, flat_spectra, near_ties, defeated, named_sets, few_dimensions)}
    arguments = parser(__doc__, parts, sets=())
    meaning = "a folder of .npz tables for few_dimensions, each with its rows as X"
    arguments.add_argument("--tables", type=Path, metavar="FOLDER", help=meaning)
    with measuring(arguments) as options:
        for name in options.only:
            parts[name](Generator(options), options)


if __name__ == "__main__":
    main()
