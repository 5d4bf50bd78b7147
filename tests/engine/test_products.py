"""The primitives that differ by instruction set, at their extremes, against plain numpy."""

import numpy as np
import pytest

from adaptive_index.engine.kernels.language import (
    HAS_SHORT_SUMS,
    INSTRUCTION_SET,
    LARGEST_QUERY_CODE,
)
from tests.engine.kernels import primitives

RNG = np.random.default_rng
ROW_BIAS = 128 if INSTRUCTION_SET.name.startswith("avx") else 0
pytestmark = pytest.mark.usefixtures("primitive_kernels")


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


def results(rows, query):
    out = np.empty((4, 64), np.int32)
    primitives.each_product(words(rows), words(query), out)
    return out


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
    primitives.sum_products(words(rows), words(query), found := np.empty(16, np.int32))
    np.testing.assert_array_equal(found, expected)


def test_both_halves_of_every_byte_are_looked_up():
    table, found = RNG(0).permutation(256)[:16].astype(np.uint8), np.empty(128, np.uint8)
    for line in RNG(1).permutation(256).astype(np.uint8).reshape(4, 64):
        primitives.look_up(table, line, found)
        np.testing.assert_array_equal(found, table[np.r_[line & 15, line >> 4]])


def test_every_float16_is_widened_to_its_own_value():
    bits, found = np.arange(2**16).astype(np.uint16), np.empty(2**16, np.float32)
    primitives.widen_float16(bits, found)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, bits.view(np.float16).astype(np.float32))
