"""The integer products of the pruned scan: all that differs between instruction sets.

Each operand is a vector of int32 *words*. A word packs four signed bytes, or for `pair_products` two int16 values.
"""

from collections.abc import Callable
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
    emit_shuffle,
    emit_split,
    lanewise,
    llvm_suffix,
)

_X86 = INSTRUCTION_SET in ("avx2", "avx-vnni", "avx512-vnni")
_LANES = {"avx512-vnni": 16, "avx-vnni": 8, "avx2": 8}.get(INSTRUCTION_SET, 4)  # of one product instruction

# x86 multiplies unsigned bytes by signed ones, so there `biased` adds this to the rows' bytes.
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


def _by_register(emit: Callable[..., Any]) -> Any:
    def emit_all(builder: Any, *operands: Any) -> Any:
        parts = zip(*(emit_split(builder, operand, _LANES) for operand in operands), strict=True)
        return emit_join(builder, [emit(builder, *part) for part in parts])

    return lanewise(emit_all)


def _multiply_pairs(builder: Any, a: Any, b: Any) -> Any:
    """Multiply lanes, and add neighbouring products into lanes of twice the size. On x86, bytes of `a` are unsigned."""
    count, bits = a.type.count, a.type.element.width
    wide = ir.IntType(2 * bits)
    if _X86:
        name = "avx2.pmadd.ub.sw" if bits == 8 else "avx2.pmadd.wd" if _LANES == 8 else "avx512.pmaddw.d.512"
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


def _byte_squares(builder: Any, sums: Any, rows: Any) -> Any:
    if _X86:
        signed = _as(builder, rows, I8)
        name = f"llvm.abs.{llvm_suffix(signed.type)}"
        rows = _as(builder, emit_call(builder, name, signed.type, signed, ir.IntType(1)(0)), I32)
    return _byte_products(builder, sums, rows, rows)


def _flip_signs(builder: Any, words: Any) -> Any:
    return builder.xor(words, words.type([0x80808080] * words.type.count))


def _byte_gaps(builder: Any, rows: Any, query: Any) -> Any:
    sides = _as(builder, rows, I8), _as(builder, query, I8)
    kind = sides[0].type
    high, low = (emit_call(builder, f"llvm.{name}.{llvm_suffix(kind)}", kind, *sides) for name in ("smax", "smin"))
    return _flip_signs(builder, _as(builder, builder.sub(high, low), I32))


# biased(rows): each byte plus ROW_BIAS, which is the form in which the two products below take the rows.
biased = lanewise(lambda builder, rows: _flip_signs(builder, rows) if ROW_BIAS else rows)
# byte_products(sums, biased rows, query): each sum gains the dot product of its four bytes and the query's.
byte_products = _by_register(_byte_products)
# partial_products is the same, but its sums must go through `whole_sums` in the end. Where they are short they may
# wrap around on the way, so long as each half ends within an int16.
partial_products = _by_register(_short_products if HAS_SHORT_SUMS else _byte_products)
whole_sums = _by_register(
    lambda builder, sums: _add_halves(builder, _as(builder, sums, I16)) if HAS_SHORT_SUMS else sums
)
# byte_squares(sums, rows): each sum gains the squares of its four bytes, which lie within +-127.
byte_squares = _by_register(_byte_squares)
# byte_gaps(rows, query): |row - query| - 128 for each byte.
byte_gaps = lanewise(_byte_gaps)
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


@intrinsic
def interleave(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """Turn four lines of 64 bytes into 64 words. Word i holds byte INTERLEAVED_BYTES[i] of each line."""

    def zipped(builder: Any, first: Any, second: Any) -> list[Any]:
        # Within each 16 bytes, as the processors' own instructions work.
        count, half = first.type.count, 64 // first.type.element.width
        return [
            emit_shuffle(
                builder,
                [start + i + side for start in range(low, count, 2 * half) for i in range(half) for side in (0, count)],
                first,
                second,
            )
            for low in (0, half)
        ]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = []
        for lines in zip(*(emit_split(builder, line, 4 * _LANES) for line in values), strict=True):
            halves = zip(zipped(builder, *lines[:2]), zipped(builder, *lines[2:]), strict=True)
            quarters = [q for ab, cd in halves for q in zipped(builder, _as(builder, ab, I16), _as(builder, cd, I16))]
            registers.append([_as(builder, quarter, I32) for quarter in quarters])
        return emit_join(builder, [register[quarter] for quarter in range(4) for register in registers])

    return Vector(types.int32, 64)(a, b, c, d), generate
