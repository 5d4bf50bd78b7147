"""Kernels that compile in a moment. A compiler's process can be held up in one, to stand for a long compile."""

import os
import time
from pathlib import Path

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adaptive_index.engine.runtime.loading import KernelGroup

SAMPLES = KernelGroup()


@intrinsic
def _when_allowed(_, value):
    """Return the value. Compiling this waits while the file named by COMPILER_GATE exists, and marks that it does."""
    gate = Path(os.environ.get("COMPILER_GATE", ""))
    while gate.is_file():
        gate.with_name("reached").touch()
        time.sleep(0.01)
    return value(value), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def _arm_dot_product(_, left, right):
    def generate(context, builder, signature, arguments):
        sums, factors = ir.VectorType(ir.IntType(32), 4), ir.VectorType(ir.IntType(8), 16)
        name, first = "llvm.aarch64.neon.sdot.v4i32.v16i8", ir.IntType(32)(0)
        instruction = ir.Function(builder.module, ir.FunctionType(sums, [sums, factors, factors]), name)
        words = [builder.insert_element(sums(None), builder.trunc(word, sums.element), first) for word in arguments]
        result = builder.call(instruction, [sums(None), *(builder.bitcast(word, factors) for word in words)])
        return builder.sext(builder.extract_element(result, first), ir.IntType(64))

    return types.int64(left, right), generate


@SAMPLES.kernel
def double(value: int) -> int:
    return 2 * value


@SAMPLES.kernel
def triple(value: int) -> int:
    return 3 * value


@SAMPLES.kernel
def negate_slowly(value: int) -> int:
    return -_when_allowed(value)


@SAMPLES.kernel
def faulty(value: int) -> int:
    return value.no_such_attribute


@SAMPLES.kernel
def arm_dot_product(left: int, right: int) -> int:
    """Of the four low bytes of each."""
    return _arm_dot_product(left, right)


def new_group(sample=double, *needs):
    """Return a group of one kernel, as a new process would have it."""
    group = KernelGroup(*needs)
    group.kernel(sample.function)
    return group
