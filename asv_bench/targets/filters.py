"""A filter for each query, and groups: the other way's time / ours, on 100,000 prepared rows and one thread."""

from functools import partial

import numpy as np
from common import K, filled, measuring, median_seconds, parser, show_ratio

import adaptive_index as ai

ROWS = 100_000
NEAREST_SEEN, MOST_OTHERS_SEEN, CANDIDATES, GROUP_SIZE = 20, 2000, 100, 10


def exclude(name, index, rows, queries, repeats):
    rng, nearest = np.random.default_rng(0), index.search(queries, NEAREST_SEEN)[1]
    seen = [np.append(near, rng.integers(len(rows), size=rng.integers(MOST_OTHERS_SEEN + 1))) for near in nearest]
    calls = [partial(index.search, queries, K + NEAREST_SEEN), partial(index.search, queries, K, exclude=seen)]
    show_ratio(f"{name}: our search for 30 / excluding 20 and up to 2000", median_seconds(calls, repeats), 0.75)


def by_numpy(rows, queries, candidates, step):
    ids = np.empty((len(queries), K), np.int64)
    for start in range(0, len(queries), step):
        gaps = rows[some := candidates[start : start + step]]
        gaps -= queries[start : start + step, None]
        ids[start : start + step] = np.take_along_axis(some, np.einsum("ijk,ijk->ij", gaps, gaps).argsort()[:, :K], 1)
    return ids


def among(name, index, rows, queries, repeats):
    candidates = index.search(queries, CANDIDATES)[1]
    calls = [partial(by_numpy, rows, queries, candidates, step) for step in (2, 8, 32)]
    *theirs, ours = median_seconds([*calls, partial(index.search, queries, K, among=candidates)], repeats)
    show_ratio(f"{name}: numpy / among {CANDIDATES} candidates", (min(theirs), ours), 1.5)


def by_index_of_each(indexes, owned, tenants, queries):
    ids = np.empty((len(queries), K), np.int64)
    order = np.argsort(tenants, kind="stable")
    for asking in np.split(order, np.flatnonzero(np.diff(tenants[order])) + 1):
        ids[asking] = owned[tenant := tenants[asking[0]]][indexes[tenant].search(queries[asking], K)[1]]
    return ids


def tenants(name, index, rows, queries, repeats):
    for count in (10, 1000):
        rng = np.random.default_rng(count)
        owned = [np.sort(part) for part in np.array_split(rng.permutation(len(rows)), count)]
        indexes = [filled(ai.make_index("faiss-flat", rows.shape[1]), rows[ids]) for ids in owned]
        asking = rng.integers(count, size=len(queries))
        ours = partial(index.search, queries, K, among=[owned[tenant] for tenant in asking])
        calls = [partial(by_index_of_each, indexes, owned, asking, queries), ours]
        show_ratio(f"{name}: a faiss index for each / {count} tenants", median_seconds(calls, repeats), 0.8)


def groups(name, index, rows, queries, repeats):
    """Each row joins the nearest of some rows, as the chunks of one document resemble each other."""
    leaders = filled(ai.AdaptiveFlatIndex(rows.shape[1]), rows[::GROUP_SIZE])
    calls = [partial(index.search, queries, K), partial(index.search, queries, K, groups=leaders.assign(rows)[:, 0])]
    show_ratio(f"{name}: our plain search / groups of about ten", median_seconds(calls, repeats), 0.5)


def main():
    parts = {part.__name__: part for part in (exclude, among, tenants, groups)}
    with measuring(parser(__doc__, parts, sets=("minilm", "sift"), repeats=7)) as options:
        for name, base, queries in options.each_set():
            index = filled(ai.AdaptiveFlatIndex(base.shape[1]), rows := base[:ROWS])
            for part in options.only:
                parts[part](name, index, rows, queries, options.repeats)


if __name__ == "__main__":
    main()
