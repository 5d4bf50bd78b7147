"""Looks up 4-bit codes in a table of 16 bytes, which differs between instruction sets."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adaptive_index.engine.kernels.language import INSTRUCTION_SET

from .products import emit_cast
from .simd import I8, I16, emit_call, emit_join, emit_shuffle, emit_split
from .views import Definition

# The instruction, and the bytes that it takes at once.
_INSTRUCTION, _BYTES = {
    "avx2": ("llvm.x86.avx2.pshuf.b", 32),
    "avx-vnni": ("llvm.x86.avx2.pshuf.b", 32),
    "avx512": ("llvm.x86.avx512.pshuf.b.512", 64),
    "avx512-vnni": ("llvm.x86.avx512.pshuf.b.512", 64),
    "sdot": ("llvm.aarch64.neon.tbl1.v16i8", 16),
}.get(INSTRUCTION_SET.name, ("", 0))


def _each(vector: Any, value: int) -> Any:
    return vector.type([value] * vector.type.count)


def _by_halving(builder: Any, table: Any, codes: Any) -> Any:
    """With no such instruction, each bit of a code chooses half of the entries that are left."""
    entries = [emit_shuffle(builder, [code] * codes.type.count, table) for code in range(16)]
    for bit in (1, 2, 4, 8):
        is_set = builder.icmp_unsigned("!=", builder.and_(codes, _each(codes, bit)), codes.type(None))
        entries = [builder.select(is_set, odd, even) for even, odd in zip(entries[::2], entries[1::2], strict=True)]
    return entries[0]


def _look_up(builder: Any, table: Any, codes: Any) -> Any:
    """Only the low half of each byte counts."""
    if not _INSTRUCTION:
        return _by_halving(builder, table, codes)
    repeated = emit_shuffle(builder, [i % 16 for i in range(_BYTES)], table)
    parts = emit_split(builder, builder.and_(codes, _each(codes, 15)), _BYTES)
    return emit_join(builder, [emit_call(builder, _INSTRUCTION, part.type, repeated, part) for part in parts])


@intrinsic
def look_up(typing: Any, table: Any, line: Any) -> Definition:
    """Return the table's entries for the low halves of a line's bytes, and for the high halves."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        pairs = emit_cast(builder, values[1], I16)  # x86 cannot shift single bytes
        high = emit_cast(builder, builder.lshr(pairs, _each(pairs, 4)), I8)
        entries = [_look_up(builder, values[0], codes) for codes in (values[1], high)]
        return context.make_tuple(builder, signature.return_type, entries)

    return types.UniTuple(line, 2)(table, line), generate
