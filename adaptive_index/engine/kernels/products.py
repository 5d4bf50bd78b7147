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

from ..runtime.processor import INSTRUCTION_SET, REGISTER_LANES
from .simd import (
    I8,
    I16,
    I32,
    Definition,
    Vector,
    emit_call,
    emit_join,
    emit_shuffle,
    emit_split,
    lanewise,
    llvm_suffix,
)

_X86 = INSTRUCTION_SET in ("avx2", "avx-vnni", "avx512", "avx512-vnni")
_VNNI = INSTRUCTION_SET in ("avx-vnni", "avx512-vnni")
# The lanes of one product instruction.
_LANES = {"avx512-vnni": 16, "avx512": 16, "avx-vnni": 8, "avx2": 8}.get(INSTRUCTION_SET, 4)

# x86 multiplies unsigned bytes by signed ones, so there the rows' codes are multiplied with this added.
ROW_BIAS = 128 if _X86 else 0
# Whether `partial_products` sums in two 16-bit halves a word: one for bytes 0 and 1, the other for bytes 2 and 3.
HAS_SHORT_SUMS = _X86 and not _VNNI
# The largest magnitude of a query's byte. Without VNNI, x86 would saturate beyond it.
LARGEST_QUERY_CODE = 63 if HAS_SHORT_SUMS else 127
# Six vectors of this many sums fill most of the registers.
TILE_LANES = 64 if _LANES == 16 else 16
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
        names = (
            ("avx2.pmadd.ub.sw", "avx2.pmadd.wd") if _LANES == 8 else ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        )
        name = names[bits == 16]
        return emit_call(builder, f"llvm.x86.{name}", ir.VectorType(wide, count // 2), a, b)
    products = builder.mul(*(builder.sext(factor, ir.VectorType(wide, count)) for factor in (a, b)))
    return builder.add(*(emit_shuffle(builder, range(first, count, 2), products) for first in (0, 1)))


def _add_halves(builder: Any, halves: Any) -> Any:
    return _multiply_pairs(builder, halves, halves.type([1] * halves.type.count))


def _byte_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    rows, query = _as(builder, rows, I8), _as(builder, query, I8)
    if _VNNI:
        return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", sums.type, sums, rows, query)
    if INSTRUCTION_SET == "sdot":
        return emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, rows, query)
    return builder.add(sums, _add_halves(builder, _multiply_pairs(builder, rows, query)))


def _short_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    pairs = _multiply_pairs(builder, _as(builder, rows, I8), _as(builder, query, I8))
    return _as(builder, builder.add(_as(builder, sums, I16), pairs), I32)


def _whole_sums(builder: Any, sums: Any) -> Any:
    return _add_halves(builder, _as(builder, sums, I16)) if HAS_SHORT_SUMS else sums


def _bytewise(builder: Any, name: str, *words: Any) -> Any:
    operands = [_as(builder, some, I8) for some in words]
    kind, flags = operands[0].type, [ir.IntType(1)(0)] if name == "abs" else []
    return _as(builder, emit_call(builder, f"llvm.{name}.{llvm_suffix(kind)}", kind, *operands, *flags), I32)


def _each_byte(words: Any, value: int) -> Any:
    return words.type([int(np.full(4, value, np.int8).view(np.int32)[0])] * words.type.count)


def _byte_squares(builder: Any, sums: Any, rows: Any) -> Any:
    rows = _bytewise(builder, "abs", rows) if _X86 else rows
    return _byte_products(builder, sums, rows, rows)


def _gaps(builder: Any, rows: Any, query: Any) -> Any:
    sizes = _bytewise(builder, "abs", _bytewise(builder, "ssub.sat", rows, query))
    return _bytewise(builder, "usub.sat", sizes, _each_byte(rows, 1))


def _pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if _VNNI:
        return emit_call(builder, f"llvm.x86.avx512.vpdpwssd.{32 * _LANES}", sums.type, sums, a, b)
    return builder.add(sums, _multiply_pairs(builder, _as(builder, a, I16), _as(builder, b, I16)))


# as_factors(rows): codes as the product below takes them, plus ROW_BIAS.
as_factors = lanewise(lambda builder, rows: builder.xor(rows, _each_byte(rows, -ROW_BIAS)))
# partial_products(sums, factors, query): each sum gains the dot product of its four bytes and the query's. The sums
# must go through `whole_sums` in the end. Short ones may wrap on the way, so long as each half ends within an int16.
partial_products = _by_register(_short_products if HAS_SHORT_SUMS else _byte_products)
whole_sums = _by_register(_whole_sums)
# byte_squares(sums, rows): each sum gains the squares of its four codes.
byte_squares = _by_register(_byte_squares)
# gaps(rows, query): for each byte, |row - query| - 1, but not below 0. The difference first stops at -128 and 127.
gaps = _by_register(_gaps)
# halved(rows): each byte divided by two, and rounded down.
halved = _by_register(
    lambda builder, rows: _as(builder, builder.ashr(_as(builder, rows, I8), _as(builder, _each_byte(rows, 1), I8)), I32)
)
# small_products(sums, a, b): each sum gains the dot product of its four bytes of a and of b, none of them negative.
small_products = _by_register(_byte_products)
# pair_products(sums, a, b): each sum gains the dot product of its two int16 values of a and of b.
pair_products = _by_register(_pair_products)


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


def _interleave(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    pairs = zip(_pairs_of_lines(builder, a, b), _pairs_of_lines(builder, c, d), strict=True)
    quarters = [_as(builder, words, I32) for both in pairs for words in _zipped(builder, *both)]
    return emit_join(builder, [words for quarter in range(4) for words in quarters[quarter::4]])


@intrinsic
def interleave(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """Turn four lines of 64 bytes into 64 words. Word i holds byte INTERLEAVED_BYTES[i] of each line."""
    return Vector(types.int32, 64)(a, b, c, d), lambda context, builder, _, values: _interleave(builder, *values)
