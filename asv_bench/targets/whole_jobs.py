"""Never a bad swap: faiss flat time / ours over whole jobs, with no call to `prepare`."""

from functools import partial

import numpy as np
from common import K, measuring, parser, show

import adaptive_index as ai
from adaptive_index.harness.timing import seconds


def step_times(backend, base, steps):
    """Return the time to add the rows to a new index, and then that of each step."""
    index = ai.make_index(backend, base.shape[1])
    return [seconds(partial(index.add, base)), *(seconds(partial(step, index)) for step in steps)]


def running_ratios(base, steps, faiss_steps=1, count_add=True):
    """Return the ratio of the total times after each step.

    Our steps follow each other with no pause, in which a background build would get on for free. faiss takes only the
    first `faiss_steps`, and their median stands for the others, since its work is the same in each.
    """
    theirs, ours = step_times("faiss-flat", base, steps[:faiss_steps]), step_times("adaptive", base, steps)
    theirs += [np.median(theirs[1:])] * (len(ours) - len(theirs))
    totals = np.cumsum(np.array([theirs, ours])[:, 0 if count_add else 1 :], axis=1)
    return (totals[0] / totals[1])[-len(steps) :]


def search(queries, index):
    index.search(queries, K)


def add_and_search(rows, query, index):
    index.add(rows)
    index.search(query[None], K)


def one_search(name, base, queries, repeats):
    """first_calls.py has the larger calls."""
    for count in (1, 10):
        ratios = [running_ratios(base, [partial(search, queries[:count])]) for _ in range(repeats)]
        show(f"{name}: add, one search of {count}", np.median(ratios), 0.8)


def many_searches(name, base, queries, repeats):
    ratios = running_ratios(base, [partial(search, queries)] * 20, repeats)
    show(f"{name}: add, 20 searches of 1000", ratios[-1], 1.5 if name == "gauss" else 2)
    show(f"{name}: the lowest running total among them", ratios.min(), 0.5)


def growing(name, base, queries, repeats):
    count = min(500, len(queries), len(base) // 20)
    full, later = np.split(base, [-10 * count])
    rounds = [partial(add_and_search, *both) for both in zip(np.split(later, count), queries, strict=False)]
    show(f"{name}: {count} rounds of add 10, search 1", running_ratios(full, rounds, 50, count_add=False)[-1], 1)


def main():
    parts = {part.__name__: part for part in (one_search, many_searches, growing)}
    with measuring(parser(__doc__, parts)) as options:
        for name, base, queries in options.each_set():
            for part in options.only:
                parts[part](name, base, queries, options.repeats)


if __name__ == "__main__":
    main()
