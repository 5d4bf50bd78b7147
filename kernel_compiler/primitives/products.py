"""The whole-number products, which differ between instruction sets.

Each operand is a vector of int32 *words*. A word packs four signed bytes, or for `pair_products` two int16 values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adaptive_index.engine.kernels.language import HAS_SHORT_SUMS, INSTRUCTION_SET

from .simd import (
    I8,
    I16,
    I32,
    emit_call,
    emit_join,
    emit_shuffle,
    emit_split,
    lanewise,
    llvm_suffix,
)
from .views import Definition

_X86 = INSTRUCTION_SET.name.startswith("avx")
_VNNI = INSTRUCTION_SET.name.endswith("vnni")
_LANES = INSTRUCTION_SET.lanes  # of one product instruction
# x86 multiplies unsigned bytes by signed ones, so there the rows' codes are multiplied with this added.
_ROW_BIAS = 128 if _X86 else 0


def emit_cast(builder: Any, words: Any, element: Any) -> Any:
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
    rows, query = emit_cast(builder, rows, I8), emit_cast(builder, query, I8)
    if _VNNI:
        return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", sums.type, sums, rows, query)
    if INSTRUCTION_SET.name == "sdot":
        return emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, rows, query)
    return builder.add(sums, _add_halves(builder, _multiply_pairs(builder, rows, query)))


def _short_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    pairs = _multiply_pairs(builder, emit_cast(builder, rows, I8), emit_cast(builder, query, I8))
    return emit_cast(builder, builder.add(emit_cast(builder, sums, I16), pairs), I32)


_partial_products = _short_products if HAS_SHORT_SUMS else _byte_products


def _accumulate(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    if sums.type.element == I32:
        return _each_register(_partial_products, builder, sums, rows, query)
    return emit_call(builder, f"llvm.fmuladd.{llvm_suffix(sums.type)}", sums.type, rows, query, sums)


def _whole_sums(builder: Any, sums: Any) -> Any:
    return _add_halves(builder, emit_cast(builder, sums, I16)) if HAS_SHORT_SUMS else sums


def _each_byte(words: Any, value: int) -> Any:
    return words.type([int(np.full(4, value, np.int8).view(np.int32)[0])] * words.type.count)


def _byte_squares(builder: Any, sums: Any, rows: Any) -> Any:
    if _X86:
        codes = emit_cast(builder, rows, I8)
        is_negative = builder.icmp_signed("<", codes, codes.type(None))
        rows = builder.select(is_negative, builder.sub(codes.type(None), codes), codes)
    return _byte_products(builder, sums, rows, rows)


def _weighted_pairs(builder: Any, values: Any, weights: Any) -> Any:
    values, weights = emit_cast(builder, values, I8), emit_cast(builder, weights, I8)
    if _X86:
        return emit_cast(builder, _multiply_pairs(builder, values, weights), I32)
    wide = ir.VectorType(I16, values.type.count)
    products = builder.mul(builder.zext(values, wide), builder.zext(weights, wide))
    halves = [emit_shuffle(builder, range(first, wide.count, 2), products) for first in (0, 1)]
    return emit_cast(builder, builder.add(*halves), I32)


def _pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if _VNNI:
        return emit_call(builder, f"llvm.x86.avx512.vpdpwssd.{32 * _LANES}", sums.type, sums, a, b)
    return builder.add(sums, _multiply_pairs(builder, emit_cast(builder, a, I16), emit_cast(builder, b, I16)))


# as_factors(rows): codes as the product below takes them, plus their bias.
as_factors = lanewise(lambda builder, rows: builder.xor(rows, _each_byte(rows, -_ROW_BIAS)))
# partial_products(sums, factors, query): each sum gains the dot product of its four bytes and the query's. The sums
# must go through `whole_sums` in the end. Short ones may wrap on the way, so long as each half ends within an int16.
partial_products = _by_register(_partial_products)
whole_sums = _by_register(_whole_sums)
# accumulate(sums, rows, query): `partial_products` for words of codes, and a multiply-add for floats.
accumulate = lanewise(_accumulate)
# byte_squares(sums, rows): each sum gains the squares of its four codes.
byte_squares = _by_register(_byte_squares)
# weighted_pairs(values, weights): each 16 bits become the dot product of their two unsigned bytes and two weights. The
# weights add up to at most 127.
weighted_pairs = _by_register(_weighted_pairs)
# pair_products(sums, a, b): each sum gains the dot product of its two int16 values of a and of b.
pair_products = _by_register(_pair_products)


@intrinsic
def negated_total(typing: Any, sums: Any) -> Definition:
    """Return the one partial sum that cancels all those of a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = emit_cast(builder, values[0], I16) if HAS_SHORT_SUMS else values[0]
        while rest.type.count * rest.type.element.width > 32:
            rest = builder.add(*emit_split(builder, rest, rest.type.count // 2))
        return builder.bitcast(builder.sub(rest.type(None), rest), I32)

    return types.int32(sums), generate
