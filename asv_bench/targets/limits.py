"""How near a whole search comes to one core's limits: memory bandwidth alone, and byte multiply-adds in a batch."""

import numpy as np
from common import K, compile_kernels, load, pair, parser, search_times, show
from numba import njit

from adaptive_index.engine import simd
from adaptive_index.harness.timing import held_to, seconds

ROUNDS, CHAINS = 20_000_000, 8


@njit
def multiply_adds(words, rounds):
    """Run eight chains in registers. Each feeds on its own result, so that the compiler can hoist nothing."""
    query = simd.load(words, 0)
    a, b, c, d = simd.load(words, 1), simd.load(words, 2), simd.load(words, 3), simd.load(words, 4)
    e, f, g, h = simd.load(words, 5), simd.load(words, 6), simd.load(words, 7), simd.load(words, 8)
    for _ in range(rounds):
        a, b = simd.add_byte_products(a, a, query), simd.add_byte_products(b, b, query)
        c, d = simd.add_byte_products(c, c, query), simd.add_byte_products(d, d, query)
        e, f = simd.add_byte_products(e, e, query), simd.add_byte_products(f, f, query)
        g, h = simd.add_byte_products(g, g, query), simd.add_byte_products(h, h, query)
    for chain, sums in enumerate((a, b, c, d, e, f, g, h)):
        simd.store(words, chain, sums)


def peak_multiply_adds(repeats):
    words = np.arange(CHAINS + simd.LANES, dtype=np.int32)
    multiply_adds(words, 1)
    least = min(seconds(lambda: multiply_adds(words, ROUNDS)) for _ in range(repeats))
    return ROUNDS * CHAINS * 4 * simd.LANES / least


def measure(name, base, queries, repeats):
    flat, ours = pair(base)
    theirs, alone = search_times([flat, ours], queries, 1, repeats)
    (batched,) = search_times([ours], queries, len(queries), repeats)
    read_alone = np.mean([ours.explain(query[None], K).fraction_read for query in queries]) * base.size
    read_batched = ours.explain(queries, K).fraction_read * base.size
    show(f"{name}: GB/s of floats, faiss alone", base.nbytes / theirs / 1e9)
    show(f"{name}: GB/s of codes, ours alone", read_alone / alone / 1e9)
    show(f"{name}: billion multiply-adds/s, our batch", read_batched / batched / 1e9)


def main():
    options = parser(__doc__).parse_args()
    compile_kernels()
    show("billion multiply-adds/s in a bare loop", peak_multiply_adds(options.repeats) / 1e9)
    with held_to(1):
        for name in options.sets:
            measure(name, *load(options.folder, name), options.repeats)


if __name__ == "__main__":
    main()
