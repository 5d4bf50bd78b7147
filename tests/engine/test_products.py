"""The primitives that differ by instruction set, at their extremes, against plain numpy."""

import os

import numpy as np
import pytest

from adaptive_index.engine.kernels.primitives import lookups, products, simd
from adaptive_index.engine.kernels.primitives.products import HAS_SHORT_SUMS, LARGEST_QUERY_CODE, ROW_BIAS
from adaptive_index.engine.kernels.primitives.views import Floats, IntMatrix, Ints, UnsignedBytes, UnsignedShorts
from adaptive_index.engine.runtime.processor import INSTRUCTION_SET
from tests.engine.kernel_cache import new_kernel_group

RNG = np.random.default_rng
kernel = new_kernel_group(__file__)


def extremes(seed, largest, dtype=np.int8):
    """Return 64 words that hold every mix of the extreme values, and as many of random ones."""
    count = 4 // np.dtype(dtype).itemsize
    corners = np.stack(np.meshgrid(*[[-largest, largest]] * count), axis=-1).reshape(-1, count)
    mixes = np.vstack(
        [corners[RNG(seed).permutation(32) % len(corners)], RNG(seed).integers(-largest, largest, (32, count))]
    )
    mixes[:2] = [[largest], [(-1) ** seed * largest]]
    return mixes.astype(dtype)


def words(values):
    return values.reshape(-1).view(np.int32)


@kernel
def each_product(row_words: Ints, query_words: Ints, out: IntMatrix) -> None:
    rows, query = simd.load(row_words, 0, 64), simd.load(query_words, 0, 64)
    start, zeros = simd.repeat(np.int32(1000), 64), simd.repeat(np.int32(0), 64)
    simd.store(out[0], 0, products.whole_sums(products.partial_products(zeros, products.as_factors(rows), query)))
    simd.store(out[1], 0, products.byte_squares(start, rows))
    simd.store(out[2], 0, products.weighted_pairs(rows, query))
    simd.store(out[3], 0, products.pair_products(start, rows, query))


def results(rows, query):
    out = np.empty((4, 64), np.int32)
    each_product(words(rows), words(query), out)
    return out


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


@pytest.mark.skipif("EXPECTED_INSTRUCTION_SET" not in os.environ, reason="set by the make targets for other processors")
def test_the_instruction_set_is_the_one_asked_for():
    assert os.environ["EXPECTED_INSTRUCTION_SET"] == INSTRUCTION_SET


@pytest.mark.parametrize("seed", range(1, 7))
def test_byte_products_and_squares(seed):
    rows, query = extremes(0, 127), extremes(seed, LARGEST_QUERY_CODE)
    found, wide = results(rows, query), rows.astype(int)
    np.testing.assert_array_equal(found[0], ((wide + ROW_BIAS) * query).sum(axis=1))
    np.testing.assert_array_equal(found[1], 1000 + (wide**2).sum(axis=1))


@pytest.mark.parametrize("weights", [(127, 0), (0, 127), (63, 64), (1, 2)])
def test_weighted_pairs_of_unsigned_bytes(weights):
    values = RNG(0).integers(256, size=(128, 2)).astype(np.uint8)
    values[:4] = [[255, 255], [255, 0], [0, 255], [128, 128]]
    found = results(values, np.tile(np.array(weights, np.uint8), 128))[2].view(np.uint16)
    np.testing.assert_array_equal(found, values.astype(int) @ weights)


@pytest.mark.parametrize("seed", range(1, 4))
def test_pair_products(seed):
    a, b = extremes(0, 32767, np.int16), extremes(seed, 32767, np.int16)
    np.testing.assert_array_equal(results(a, b)[3], 1000 + (a.astype(int) * b).sum(axis=1))


@pytest.mark.parametrize("sign", [1, -1])
def test_partial_sums_may_wrap_on_the_way_and_end_at_their_limit(sign):
    query = np.full((16, 4), sign * LARGEST_QUERY_CODE, np.int8)
    rows = np.full((16, 16, 4), 127, np.int8)  # word, row, byte
    if HAS_SHORT_SUMS:
        rows[9:] = -127  # far beyond an int16 after nine words, and 32,004 in the end
    rows[:, 1::2] *= -1
    expected = np.einsum("wrb,wb->r", rows.astype(int), query.astype(int))
    assert np.abs(expected).min() > 64_000
    sum_products(words(rows), words(query), found := np.empty(16, np.int32))
    np.testing.assert_array_equal(found, expected)


def test_both_halves_of_every_byte_are_looked_up():
    table, found = RNG(0).permutation(256)[:16].astype(np.uint8), np.empty(128, np.uint8)
    for line in RNG(1).permutation(256).astype(np.uint8).reshape(4, 64):
        look_up(table, line, found)
        np.testing.assert_array_equal(found, table[np.r_[line & 15, line >> 4]])


def test_every_float16_is_widened_to_its_own_value():
    bits, found = np.arange(2**16).astype(np.uint16), np.empty(2**16, np.float32)
    widen_float16(bits, found)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, bits.view(np.float16).astype(np.float32))
