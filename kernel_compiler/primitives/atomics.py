"""What threads inside kernels share: counters, flags and locks, each an element of a view."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adaptive_index.engine.runtime.library import SYSTEM

from .simd import I32, emit_call
from .views import I64, Definition, emit_address


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return emit_address(context, builder, signature.args[0], values[0], values[1], I64(1))


@intrinsic
def fetch_add(typing: Any, counters: Any, index: Any, amount: Any) -> Definition:
    """Add to an int64, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _element(context, builder, signature, values), values[2], "seq_cst")

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def read(typing: Any, counters: Any, index: Any) -> Definition:
    """Read an int64. All threads see these reads and those additions in one order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_element(context, builder, signature, values), "seq_cst", 8)

    return types.int64(counters, types.intp), generate


@intrinsic
def is_raised(typing: Any, flags: Any, index: Any) -> Definition:
    """Read a flag afresh, even in a loop that writes nothing."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flag = builder.load_atomic(_element(context, builder, signature, values), "monotonic", 1)
        return builder.icmp_unsigned("!=", flag, flag.type(0))

    return types.boolean(flags, types.intp), generate


@intrinsic
def try_lock(typing: Any, locks: Any, index: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        before = builder.atomic_rmw("xchg", _element(context, builder, signature, values), I64(1), "acquire")
        return builder.icmp_unsigned("==", before, I64(0))

    return types.boolean(locks, types.intp), generate


@intrinsic
def unlock(typing: Any, locks: Any, index: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(I64(0), _element(context, builder, signature, values), "release", 8)

    return types.void(locks, types.intp), generate


@intrinsic
def yield_processor(typing: Any) -> Definition:
    """Let another thread run. With more threads than cores, it may be the one that holds a lock."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return emit_call(builder, "SwitchToThread" if SYSTEM == "win32" else "sched_yield", I32)

    return types.int32(), generate


@intrinsic
def sleep(typing: Any, microseconds: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if SYSTEM == "win32":  # in milliseconds
            emit_call(builder, "Sleep", ir.VoidType(), builder.udiv(values[0], I32(1000)))
        else:
            emit_call(builder, "usleep", I32, values[0])

    return types.void(types.int32), generate
