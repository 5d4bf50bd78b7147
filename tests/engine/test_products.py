"""The primitives that differ by instruction set, at their extremes, against plain numpy."""

import os

import numpy as np
import pytest
from numba import njit

from adaptive_index.engine.kernels import products, simd
from adaptive_index.engine.kernels.products import HAS_SHORT_SUMS, LARGEST_QUERY_CODE, ROW_BIAS
from adaptive_index.engine.runtime.processor import INSTRUCTION_SET

RNG = np.random.default_rng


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


@njit
def each_product(rows, query, out):
    rows, query, start = simd.load(rows, 0, 64), simd.load(query, 0, 64), simd.repeat(np.int32(1000), 64)
    simd.store(out[0], 0, products.small_products(start, rows, query))
    simd.store(out[1], 0, products.byte_squares(start, rows))
    simd.store(out[2], 0, products.gaps(rows, query))
    simd.store(out[3], 0, products.pair_products(start, rows, query))
    simd.store(out[4], 0, products.halved(rows))
    zeros = simd.repeat(np.int32(0), 64)
    simd.store(out[5], 0, products.whole_sums(products.partial_products(zeros, products.as_factors(rows), query)))


def results(rows, query):
    out = np.empty((6, 64), np.int32)
    each_product(words(rows), words(query), out)
    return out


@njit
def summed_products(rows, query):
    """The products of 16 rows with one query, word by word, from a start that cancels the bias."""
    zeros = simd.repeat(np.int32(0))
    start = products.negated_total(products.partial_products(zeros, products.as_factors(zeros), simd.load(query, 0)))
    sums = simd.repeat(start)
    for word in range(16):
        sums = products.partial_products(sums, products.as_factors(simd.load(rows, 16 * word)), query[word])
    out = np.empty(16, np.int32)
    simd.store(out, 0, products.whole_sums(sums))
    return out


@njit
def interleaved(lines):
    out = np.empty(64, np.int32)
    a, b, c, d = simd.load(lines, 0, 64), simd.load(lines, 64, 64), simd.load(lines, 128, 64), simd.load(lines, 192, 64)
    simd.store(out, 0, products.interleave(a, b, c, d))
    return out


@pytest.mark.skipif("EXPECTED_INSTRUCTION_SET" not in os.environ, reason="set by the make targets for other processors")
def test_the_instruction_set_is_the_one_asked_for():
    assert os.environ["EXPECTED_INSTRUCTION_SET"] == INSTRUCTION_SET


@pytest.mark.parametrize("seed", range(1, 7))
def test_byte_products_and_squares(seed):
    rows, query = extremes(0, 127), extremes(seed, LARGEST_QUERY_CODE)
    found, wide = results(rows, query), rows.astype(int)
    np.testing.assert_array_equal(found[5], ((wide + ROW_BIAS) * query).sum(axis=1))
    np.testing.assert_array_equal(found[1], 1000 + (wide**2).sum(axis=1))


@pytest.mark.parametrize("seed", range(1, 4))
def test_small_products(seed):
    a, b = np.abs(extremes(0, 127)), np.abs(extremes(seed, 127))
    np.testing.assert_array_equal(results(a, b)[0], 1000 + (a.astype(int) * b).sum(axis=1))


def test_gaps_and_halves_of_every_byte():
    rows = np.arange(-128, 128).astype(np.int8)
    for value in range(-127, 128):
        found = results(rows, np.full(256, value, np.int8))
        differences = np.clip(rows.astype(int) - value, -128, 127)
        np.testing.assert_array_equal(found[2].view(np.int8), np.maximum(np.abs(differences) - 1, 0))
    np.testing.assert_array_equal(found[4].view(np.int8), rows // 2)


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
    np.testing.assert_array_equal(summed_products(words(rows), words(query)), expected)


def test_interleave_keeps_the_stored_order():
    lines = np.arange(256, dtype=np.uint8).view(np.int8).reshape(4, 64)
    expected = lines[:, [16 * (i // 4 % 4) + 4 * (i // 16) + i % 4 for i in range(64)]].T
    np.testing.assert_array_equal(interleaved(lines.ravel()).view(np.int8).reshape(64, 4), expected)
    np.testing.assert_array_equal(lines[:, products.INTERLEAVED_BYTES].T, expected)
