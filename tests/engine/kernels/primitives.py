"""The kernels through which the tests call the primitives that differ by instruction set."""

import numpy as np

from adaptive_index.engine.kernels.arguments import Floats, IntMatrix, Ints, UnsignedBytes, UnsignedShorts
from adaptive_index.engine.kernels.language import (
    kernel,
    lookups,
    products,
    simd,
)


@kernel
def each_product(row_words: Ints, query_words: Ints, out: IntMatrix) -> None:
    rows, query = simd.load(row_words, 0, 64), simd.load(query_words, 0, 64)
    start, zeros = simd.repeat(np.int32(1000), 64), simd.repeat(np.int32(0), 64)
    simd.store(out[0], 0, products.whole_sums(products.partial_products(zeros, products.as_factors(rows), query)))
    simd.store(out[1], 0, products.byte_squares(start, rows))
    simd.store(out[2], 0, products.weighted_pairs(rows, query))
    simd.store(out[3], 0, products.pair_products(start, rows, query))


@kernel
def sum_products(rows: Ints, query: Ints, out: Ints) -> None:
    """The products of 16 rows with one query, word by word, from a start that cancels the bias."""
    zeros = simd.repeat(np.int32(0))
    start = products.negated_total(products.partial_products(zeros, products.as_factors(zeros), simd.load(query, 0)))
    sums = simd.repeat(start)
    for word in range(16):
        sums = products.accumulate(sums, products.as_factors(simd.load(rows, 16 * word)), query[word])
    simd.store(out, 0, products.whole_sums(sums))


@kernel
def look_up(table: UnsignedBytes, line: UnsignedBytes, out: UnsignedBytes) -> None:
    low, high = lookups.look_up(simd.load(table, 0), simd.load(line, 0, 64))
    simd.store(out, 0, low)
    simd.store(out, 64, high)


@kernel
def widen_float16(bits: UnsignedShorts, out: Floats) -> None:
    for start in range(0, len(bits), 16):
        simd.store(out, start, simd.from_float16(simd.load(bits, start)))
