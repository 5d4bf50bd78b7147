"""The integer products of the pruned scan: all that differs between instruction sets.

Each operand is a vector of int32 *words*. A word packs four signed bytes, or for `pair_products` two int16 values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .processor import INSTRUCTION_SET, REGISTER_LANES
from .simd import (
    I8,
    I16,
    I32,
    Definition,
    Vector,
    emit_call,
    emit_join,
    emit_repeat,
    emit_shuffle,
    emit_split,
    lanewise,
    llvm_suffix,
)

_X86 = INSTRUCTION_SET in ("avx2", "avx-vnni", "avx512-vnni")
_LANES = {"avx512-vnni": 16, "avx-vnni": 8, "avx2": 8}.get(INSTRUCTION_SET, 4)  # of one product instruction

# x86 multiplies unsigned bytes by signed ones, so there the rows' codes are multiplied with this added.
ROW_BIAS = 128 if _X86 else 0
# Whether `partial_products` sums in two 16-bit halves a word: one for bytes 0 and 1, the other for bytes 2 and 3.
HAS_SHORT_SUMS = INSTRUCTION_SET == "avx2"
# The largest magnitude of a query's byte. AVX2 would saturate beyond it.
LARGEST_QUERY_CODE = 63 if HAS_SHORT_SUMS else 127
# Six vectors of this many sums fill most of the registers.
TILE_LANES = 64 if INSTRUCTION_SET == "avx512-vnni" else 16
FLOAT_TILE_LANES = 32 if REGISTER_LANES == 16 else 16

# Which byte of the four lines goes to each word of `interleave`'s result. This order takes the fewest shuffles.
INTERLEAVED_BYTES = np.arange(64).reshape(4, 4, 4).transpose(1, 0, 2).flatten()


def _as(builder: Any, words: Any, element: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(element, words.type.count * words.type.element.width // element.width))


def _each_register(emit: Callable[..., Any], builder: Any, *operands: Any) -> Any:
    parts = zip(*(emit_split(builder, operand, _LANES) for operand in operands), strict=True)
    return emit_join(builder, [emit(builder, *part) for part in parts])


def _by_register(emit: Callable[..., Any]) -> Any:
    return lanewise(partial(_each_register, emit))


def _multiply_pairs(builder: Any, a: Any, b: Any) -> Any:
    """Multiply lanes, and add neighbouring products into lanes of twice the size. On x86, bytes of `a` are unsigned."""
    count, bits = a.type.count, a.type.element.width
    wide = ir.IntType(2 * bits)
    if _X86:
        names = ("avx2.pmadd.ub.sw", "avx2.pmadd.wd") if _LANES == 8 else ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        name = names[bits == 16]
        return emit_call(builder, f"llvm.x86.{name}", ir.VectorType(wide, count // 2), a, b)
    products = builder.mul(*(builder.sext(factor, ir.VectorType(wide, count)) for factor in (a, b)))
    return builder.add(*(emit_shuffle(builder, range(first, count, 2), products) for first in (0, 1)))


def _add_halves(builder: Any, halves: Any) -> Any:
    return _multiply_pairs(builder, halves, halves.type([1] * halves.type.count))


def _byte_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    rows, query = _as(builder, rows, I8), _as(builder, query, I8)
    if INSTRUCTION_SET in ("avx-vnni", "avx512-vnni"):
        return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", sums.type, sums, rows, query)
    if INSTRUCTION_SET == "sdot":
        return emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, rows, query)
    return builder.add(sums, _add_halves(builder, _multiply_pairs(builder, rows, query)))


def _short_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    pairs = _multiply_pairs(builder, _as(builder, rows, I8), _as(builder, query, I8))
    return _as(builder, builder.add(_as(builder, sums, I16), pairs), I32)


def _whole_sums(builder: Any, sums: Any) -> Any:
    return _add_halves(builder, _as(builder, sums, I16)) if HAS_SHORT_SUMS else sums


def _magnitudes(builder: Any, signed: Any) -> Any:
    return emit_call(builder, f"llvm.abs.{llvm_suffix(signed.type)}", signed.type, signed, ir.IntType(1)(0))


def _byte_squares(builder: Any, sums: Any, rows: Any) -> Any:
    rows = _flip_signs(builder, rows)
    if _X86:
        rows = _as(builder, _magnitudes(builder, _as(builder, rows, I8)), I32)
    return _byte_products(builder, sums, rows, rows)


def _flip_signs(builder: Any, vector: Any) -> Any:
    bytes_ = _as(builder, vector, I8)
    return builder.bitcast(builder.xor(bytes_, bytes_.type([-128] * bytes_.type.count)), vector.type)


# as_factors(rows): stored bytes, which are codes plus 128, as the product below takes them: plus ROW_BIAS.
as_factors = lanewise(lambda builder, rows: rows if ROW_BIAS else _flip_signs(builder, rows))
# partial_products(sums, factors, query): each sum gains the dot product of its four bytes and the query's. The sums
# must go through `whole_sums` in the end. Short ones may wrap on the way, so long as each half ends within an int16.
partial_products = _by_register(_short_products if HAS_SHORT_SUMS else _byte_products)
whole_sums = _by_register(_whole_sums)
# byte_squares(sums, rows): each sum gains the squares of the codes in its four stored bytes.
byte_squares = _by_register(_byte_squares)
# pair_products(sums, a, b): each sum gains the dot product of its two int16 values of a and of b.
pair_products = _by_register(
    lambda builder, sums, a, b: builder.add(sums, _multiply_pairs(builder, _as(builder, a, I16), _as(builder, b, I16)))
)


@intrinsic
def negated_total(typing: Any, sums: Any) -> Definition:
    """Return the one partial sum that cancels all those of a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = _as(builder, values[0], I16) if HAS_SHORT_SUMS else values[0]
        while rest.type.count * rest.type.element.width > 32:
            rest = builder.add(*emit_split(builder, rest, rest.type.count // 2))
        return builder.bitcast(builder.sub(rest.type(None), rest), I32)

    return types.int32(sums), generate


def _zipped(builder: Any, first: Any, second: Any) -> list[Any]:
    """Alternate the lanes of two registers. That is done within each 16 bytes, as the processors' instructions do."""
    count, half = first.type.count, 64 // first.type.element.width
    places = [[start + i for start in range(low, count, 2 * half) for i in range(half)] for low in (0, half)]
    return [emit_shuffle(builder, [i + side for i in some for side in (0, count)], first, second) for some in places]


def _pairs_of_lines(builder: Any, a: Any, b: Any) -> list[Any]:
    """Return registers of 16-bit lanes, each of which holds one row's byte of both lines."""
    registers = zip(emit_split(builder, a, 4 * _LANES), emit_split(builder, b, 4 * _LANES), strict=True)
    return [_as(builder, pairs, I16) for both in registers for pairs in _zipped(builder, *both)]


def _words_of_pairs(builder: Any, low: list[Any], high: list[Any]) -> Any:
    quarters = [_as(builder, words, I32) for both in zip(low, high, strict=True) for words in _zipped(builder, *both)]
    return emit_join(builder, [words for quarter in range(4) for words in quarters[quarter::4]])


def _interleave(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return _words_of_pairs(builder, _pairs_of_lines(builder, a, b), _pairs_of_lines(builder, c, d))


@intrinsic
def interleave(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """Turn four lines of 64 bytes into 64 words. Word i holds byte INTERLEAVED_BYTES[i] of each line."""
    return Vector(types.int32, 64)(a, b, c, d), lambda context, builder, _, values: _interleave(builder, *values)


# A lone query compares two lines at a time, and keeps an unsigned 16-bit sum for each row, which stops at 65,535.
# The sums lie in the order of `_pairs_of_lines`.
_SUMMED_BYTES = [
    register + start + low + i
    for register in range(0, 64, 4 * _LANES)
    for low in (0, 8)
    for start in range(0, 4 * _LANES, 16)
    for i in range(8)
]


def _emit(builder: Any, name: str, *operands: Any) -> Any:
    return emit_call(builder, f"llvm.{name}.{llvm_suffix(operands[0].type)}", operands[0].type, *operands)


def _half_gap_squares(builder: Any, rows: Any, query: Any) -> Any:
    wide = ir.VectorType(I16, rows.type.count)
    ones = wide([1] * wide.count)
    sums = builder.add(builder.add(builder.zext(rows, wide), builder.zext(query, wide)), ones)
    means = builder.trunc(builder.lshr(sums, ones), rows.type)
    sizes = _magnitudes(builder, _flip_signs(builder, means))
    return _multiply_pairs(builder, sizes, sizes)


def _gaps(builder: Any, rows: Any, query: Any) -> Any:
    sizes = builder.sub(_emit(builder, "umax", rows, query), _emit(builder, "umin", rows, query))
    if _X86:
        return _multiply_pairs(builder, sizes, sizes.type([1] * sizes.type.count))
    wide = builder.zext(sizes, ir.VectorType(I16, sizes.type.count))
    return builder.add(*(emit_shuffle(builder, range(first, sizes.type.count, 2), wide) for first in (0, 1)))


def _line_adder(terms: Callable[..., Any]) -> Any:
    def define(typing: Any, sums: Any, a: Any, b: Any, query: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pair = _as(builder, emit_repeat(builder, values[3], _LANES), I8)
            added = [terms(builder, _as(builder, rows, I8), pair) for rows in _pairs_of_lines(builder, *values[1:3])]
            return _emit(builder, "uadd.sat", values[0], emit_join(builder, added))

        return sums(sums, a, b, types.int32), generate

    return intrinsic(define)


# add_half_gap_squares(sums, a, b, query): the bytes are unsigned, and the rows' are not 0. The word `query` holds the
# bytes for lines a and b, twice. Each row's sum gains ((row + query + 1) // 2 - 128) ** 2 for both lines.
add_half_gap_squares = _line_adder(_half_gap_squares)
# add_gaps is the same with |row - query|.
add_gaps = _line_adder(_gaps)
# add_shifted(sums, more, bits): sums + (more >> bits).
add_shifted = lanewise(lambda builder, sums, more, bits: _emit(builder, "uadd.sat", sums, builder.lshr(more, bits)))


@intrinsic
def bytes_within(typing: Any, sums: Any, limit: Any) -> Definition:
    """Return a bit for each byte of a line, set if its row's sum is at most the limit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        within = builder.icmp_unsigned("<=", values[0], emit_repeat(builder, values[1], 64))
        bytes_ = builder.trunc(builder.sext(within, values[0].type), ir.VectorType(I8, 64))
        ordered = emit_shuffle(builder, np.argsort(_SUMMED_BYTES).tolist(), bytes_)
        return builder.bitcast(builder.icmp_signed("<", ordered, ordered.type(None)), ir.IntType(64))

    return types.int64(sums, types.uint16), generate


_SUM_OF_WORD = np.argsort(_SUMMED_BYTES)[INTERLEAVED_BYTES]
# Reorder 64 lanes between the order of the sums and that of `interleave`'s words.
in_word_order = lanewise(lambda builder, sums: emit_shuffle(builder, _SUM_OF_WORD.tolist(), sums))
in_sum_order = lanewise(lambda builder, words: emit_shuffle(builder, np.argsort(_SUM_OF_WORD).tolist(), words))
