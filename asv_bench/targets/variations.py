"""Away from the headline: other metrics, k, call sizes, radii, selectors, and no preparing.

A figure is faiss flat time / ours, unless its line names another ratio.
"""

from functools import cached_property, partial

import faiss
import numpy as np
from common import (
    MODES,
    PEER_QUERIES,
    K,
    filled,
    measuring,
    pair,
    parser,
    per_query,
    search_times,
    share_of,
    show_ratio,
    unprepared,
)

import adaptive_index as ai

EMBEDDINGS = ("minilm", "mpnet", "e5")
INNER_PRODUCT_TARGETS = dict.fromkeys(EMBEDDINGS, 1 / 1.1)
L1_TARGETS = {"fashion": 10, "sift": 6}


class Case:
    """One set, and the two indexes that most parts race."""

    def __init__(self, name, base, queries, repeats):
        self.name, self.base, self.queries, self.repeats = name, base, queries, repeats

    @cached_property
    def indexes(self):
        return pair(self.base)

    def race(self, label, indexes, size, target=None, **options):
        times = search_times(indexes, self.queries, size, self.repeats, **options)
        show_ratio(f"{self.name}: {label}", times, target)


def inner_product(case):
    by_product = filled(ai.AdaptiveFlatIndex(case.base.shape[1], faiss.METRIC_INNER_PRODUCT), case.base)
    indexes, target = (case.indexes[1], by_product), INNER_PRODUCT_TARGETS.get(case.name)
    for mode, size in MODES.items():
        case.race(f"our L2 / our inner product, {mode}", indexes, size, target)


def unequal_lengths(case):
    lengths = np.random.default_rng(0).lognormal(0, 1, (len(case.base), 1)).astype(np.float32)
    indexes = pair(case.base * lengths, faiss.METRIC_INNER_PRODUCT)
    for (mode, size), target in zip(MODES.items(), (2, 1.5), strict=True):
        case.race(f"inner product, log-normal lengths, {mode}", indexes, size, target)


def l1(case):
    flat, ours = pair(case.base, faiss.METRIC_L1)
    for mode, size in MODES.items():
        # faiss takes a batch under L1 one query after another, so a few queries time it as well as all would.
        shares = {flat: case.queries[:PEER_QUERIES], ours: share_of(ours, case.queries, size)}
        calls = [(partial(index.search, k=K), some, size) for index, some in shares.items()]
        show_ratio(f"{case.name}: L1, {mode}", per_query(calls, case.repeats), L1_TARGETS.get(case.name))


def large_k(case):
    """first_calls.py has the batches."""
    for k in (100, 1000):
        case.race(f"k = {k}, alone", case.indexes, 1, 1, k=k)


def call_sizes(case):
    for size in (4, 16, 64, 256):
        case.race(f"calls of {size}", case.indexes, size, 1)


def radius(case):
    tenth = float(np.median(case.indexes[1].search(case.queries, K)[0][:, -1]))
    for mode, size in MODES.items():
        calls = [(partial(i.range_search, thresh=tenth), share_of(i, case.queries, size), size) for i in case.indexes]
        show_ratio(f"{case.name}: range_search, {mode}", per_query(calls, case.repeats), 1)


def selectors(case):
    rows = len(case.base)
    for share in (0.01, 0.5):
        chosen = np.random.default_rng(0).random(rows) < share
        kinds = {
            "bitmap": faiss.IDSelectorBitmap(np.packbits(chosen, bitorder="little")),
            "range": faiss.IDSelectorRange(0, int(share * rows)),
        }
        for kind, selector in kinds.items():
            is_slice, params = (kind, share) == ("range", 0.01), faiss.SearchParameters(sel=selector)
            for mode, size in (("alone", 1), ("batch", 100)):
                # With a bitmap faiss takes one query after another. A small slice is quick, and needs many to time it.
                count = 200 if is_slice else size if (kind, mode) == ("range", "batch") else PEER_QUERIES
                shares = zip(case.indexes, (case.queries[:count], case.queries[:200]), strict=True)
                calls = [(partial(index.search, k=K, params=params), some, size) for index, some in shares]
                label = f"{case.name}: {kind} selector of {share:.0%}, {mode}"
                show_ratio(label, per_query(calls, case.repeats), 1)


def no_preparing(case):
    indexes = case.indexes[0], unprepared(case.base)
    calls = [(partial(index.search, k=K), case.queries[:PEER_QUERIES], 1) for index in indexes]
    show_ratio(f"{case.name}: unprepared, alone", per_query(calls, case.repeats), 0.9)


PARTS = (inner_product, unequal_lengths, l1, large_k, call_sizes, radius, selectors, no_preparing)
# Unless sets are named, these parts leave out those that the performance page has no figure for.
USUAL_SETS = {inner_product: EMBEDDINGS, unequal_lengths: ["minilm"], l1: list(L1_TARGETS)}


def main():
    parts = {part.__name__: part for part in PARTS}
    with measuring(parser(__doc__, parts)) as options:
        for name, base, queries in options.each_set():
            case = Case(name, base, queries, options.repeats)
            for part in map(parts.get, options.only):
                if options.sets or options.tiny or name in USUAL_SETS.get(part, [name]):
                    part(case)


if __name__ == "__main__":
    main()
