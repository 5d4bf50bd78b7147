"""How near a whole search comes to one core's limits: memory bandwidth alone, and byte multiply-adds in a batch."""

import numpy as np
from common import K, measuring, pair, parser, search_times, share_of, show
from numba import njit

from adaptive_index.engine.kernels import simd
from adaptive_index.engine.kernels.products import TILE_LANES, partial_products
from adaptive_index.harness.timing import seconds

ROUNDS, CHAINS = 10_000_000, 6


@njit
def multiply_adds(words, rounds):
    """Run six chains in registers. Each feeds on its own result, so that the compiler can hoist nothing."""
    query = words[0]
    a, b, c = simd.load(words, 1, TILE_LANES), simd.load(words, 2, TILE_LANES), simd.load(words, 3, TILE_LANES)
    d, e, f = simd.load(words, 4, TILE_LANES), simd.load(words, 5, TILE_LANES), simd.load(words, 6, TILE_LANES)
    for _ in range(rounds):
        a, b, c = partial_products(a, a, query), partial_products(b, b, query), partial_products(c, c, query)
        d, e, f = partial_products(d, d, query), partial_products(e, e, query), partial_products(f, f, query)
    simd.store(words, 0, a + b + c + d + e + f)


def peak_multiply_adds(rounds, repeats):
    words = np.arange(1, 2 + CHAINS + TILE_LANES, dtype=np.int32)
    multiply_adds(words, 1)
    least = min(seconds(lambda: multiply_adds(words, rounds)) for _ in range(repeats))
    return rounds * CHAINS * TILE_LANES * words.itemsize / least


def measure(name, base, queries, repeats):
    flat, ours = pair(base)
    theirs, alone = search_times([flat, ours], queries, 1, repeats)
    (batched,) = search_times([ours], queries, len(queries), repeats)
    read_alone = np.mean([ours.explain(q[None], K).fraction_read for q in share_of(ours, queries, 1)]) * base.size
    read_batched = ours.explain(queries, K).fraction_read * base.size
    show(f"{name}: GB/s of floats, faiss alone", base.nbytes / theirs / 1e9)
    show(f"{name}: GB/s of codes, ours alone", read_alone / alone / 1e9)
    show(f"{name}: billion multiply-adds/s, our batch", read_batched / batched / 1e9)


def main():
    with measuring(parser(__doc__)) as options:
        peak = peak_multiply_adds(options.count(ROUNDS, 100_000), options.repeats)
        show("billion multiply-adds/s in a bare loop", peak / 1e9)
        for name, base, queries in options.each_set():
            measure(name, base, queries, options.repeats)


if __name__ == "__main__":
    main()
