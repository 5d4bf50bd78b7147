"""Never a bad swap: faiss flat time / ours over whole jobs, with no call to `prepare`."""

from functools import partial

import numpy as np
from common import K, compile_kernels, load, parser, show

import adaptive_index as ai
from adaptive_index.harness.timing import held_to, seconds


def running_ratios(base, steps, repeats, count_add=True):
    """Return the ratio of the total times after each step. The two indexes take each step in turn."""
    runs = []
    for _ in range(repeats):
        indexes = [ai.make_index(name, base.shape[1]) for name in ("faiss-flat", "adaptive")]
        adding = [seconds(partial(index.add, base)) for index in indexes]
        taken = np.cumsum([[seconds(partial(step, index)) for index in indexes] for step in steps], axis=0)
        totals = taken + np.multiply(adding, count_add)
        runs.append(totals[:, 0] / totals[:, 1])
    return np.median(runs, axis=0)


def search(queries, index):
    index.search(queries, K)


def add_and_search(rows, query, index):
    index.add(rows)
    index.search(query[None], K)


def main():
    options = parser(__doc__).parse_args()
    compile_kernels()
    with held_to(1):
        for name in options.sets:
            base, queries = load(options.folder, name)
            for count in (1, 10, 100, 1000):
                (ratio,) = running_ratios(base, [partial(search, queries[:count])], options.repeats)
                show(f"{name}: add, one search of {count}", ratio, 0.8)
            ratios = running_ratios(base, [partial(search, queries)] * 20, 1)
            show(f"{name}: add, 20 searches of 1000", ratios[-1], 1.5 if name == "gauss" else 2)
            show(f"{name}: the lowest running total among them", ratios.min(), 0.5)
            full, later = np.split(base, [-5000])
            rounds = [partial(add_and_search, *both) for both in zip(np.split(later, 500), queries, strict=False)]
            show(f"{name}: 500 rounds of add 10, search 1", running_ratios(full, rounds, 1, count_add=False)[-1], 1)


if __name__ == "__main__":
    main()
