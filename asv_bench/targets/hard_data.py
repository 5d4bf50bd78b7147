"""Data that is hard to prune, against faiss flat, and data of few dimensions, against scikit-learn's best.

The data is generated. Sets named with --sets, such as the embeddings of another model, are held to the same target.
"""

from functools import partial
from pathlib import Path

import numpy as np
from common import (
    LEAST_GAIN,
    MODES,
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
from hard_sets import FAMILIES, Generator, defeated

import adaptive_index as ai
from adaptive_index.harness.timing import held_to

SCIKIT_LEARN = ("sklearn-kd-tree", "sklearn-ball-tree", "sklearn-brute")
DEFEATED_TARGET = dict.fromkeys(MODES, 0.9)


def race(name, base, queries, repeats, targets=LEAST_GAIN):
    indexes = pair(base)
    for mode, size in MODES.items():
        times = search_times(indexes, queries, size, repeats)
        work = indexes[1].explain(queries[:size], K)
        note = f"; {work.path}, {work.rows_verified / len(queries[:size]):.0f} rows verified"
        show_ratio(f"{name}, {mode}", times, targets[mode], note)


def generated(family, draw, options):
    for name, base, queries in family(draw):
        race(name, base, queries, options.repeats, DEFEATED_TARGET if family is defeated else LEAST_GAIN)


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
    parts = {name: partial(generated, family) for name, family in FAMILIES.items()}
    parts |= {part.__name__: part for part in (named_sets, few_dimensions)}
    arguments = parser(__doc__, parts, sets=())
    meaning = "a folder of .npz tables for few_dimensions, each with its rows as X"
    arguments.add_argument("--tables", type=Path, metavar="FOLDER", help=meaning)
    with measuring(arguments) as options:
        for name in options.only:
            parts[name](Generator(options), options)


if __name__ == "__main__":
    main()
