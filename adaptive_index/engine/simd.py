"""Explicit vector instructions for the kernels: a numba type backed by an LLVM vector, and its operations.

Everything is generic LLVM IR, which runs on any CPU, except the x86 multiply-adds in `add_byte_products`.
Offsets count elements from the start of a C-contiguous array, and no access needs alignment.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
ALL_LANES = (1 << LANES) - 1
_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
# Six accumulators of this many floats fill most of the register file without spilling.
PANEL_LANES = 32 if "+avx512f" in _FEATURES else 16
HAS_BYTE_PRODUCTS = "+avx512vnni" in _FEATURES  # `add_byte_products` is one instruction

_I1, _I8, _I16, _I32 = (ir.IntType(bits) for bits in (1, 8, 16, 32))

# What the kernels see, and what a definition below returns to numba: a signature and a code generator.
Lanes = Any
Definition = tuple[Any, Callable[..., Any]]


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _pick(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, indices)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined), scalar, _I32(0))
    return _pick(builder, [0] * lanes, single)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return the arguments, with each scalar repeated to the shape of the first, which is a vector."""
    like = signature.args[0]
    return [
        value
        if isinstance(kind, Vector)
        else _repeat(builder, context.cast(builder, value, kind, like.dtype), like.lanes)
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """Return the address of element `values[1]` of the array `values[0]`."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def _compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    integers = isinstance(left.type.element, ir.IntType)
    return (builder.icmp_signed if integers else builder.fcmp_ordered)(symbol, left, right)


# Memory


def _loader(lanes: int) -> Any:
    def load(typing: Any, array: Any, offset: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector_type = context.get_value_type(signature.return_type)
            return builder.load(_address(context, builder, signature, values, vector_type), align=1)

        return Vector(array.dtype, lanes)(array, offset), generate

    return intrinsic(load)


load = _loader(LANES)
load_panel = _loader(PANEL_LANES)


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Definition:
    """Load up to `count` elements. The other lanes are zero, and their memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        positions = ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))
        mask = builder.icmp_signed("<", positions, _repeat(builder, values[2], LANES))
        address = _address(context, builder, signature, values, vector_type)
        name = f"llvm.masked.load.{_suffix(vector_type)}.p0"
        return _call(builder, name, vector_type, address, _I32(1), mask, vector_type(None))

    return Vector(array.dtype)(array, offset, types.int32), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Definition | None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=1)

    return (types.void(array, offset, vector), generate) if vector.dtype == array.dtype else None


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Definition:
    """Fetch a line as far as the second-level cache: a block's band would overflow the first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, offset), generate


# Making and converting


def _repeater(lanes: int) -> Any:
    def repeat(typing: Any, scalar: Any) -> Definition:
        return Vector(scalar, lanes)(scalar), lambda context, builder, _, values: _repeat(builder, values[0], lanes)

    return intrinsic(repeat)


repeat = _repeater(LANES)
repeat_panel = _repeater(PANEL_LANES)


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Definition:
    """Convert to floats; or to integers, from whole floats that fit or from narrower unsigned integers."""
    source, target = vector.dtype, dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if source == target:
            return values[0]
        resize = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
        to_integer = builder.zext if isinstance(source, types.Integer) else builder.fptosi
        to_float = builder.sitofp if isinstance(source, types.Integer) else resize
        instruction = to_integer if isinstance(target, types.Integer) else to_float
        return instruction(values[0], context.get_value_type(signature.return_type))

    return Vector(target, vector.lanes)(vector, dtype), generate


# Lane by lane. Any operand but the first may be a scalar.


def _define_operator(function: Any, instruction: str) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(function, Vector, types.Any)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values))


# Floats only, and without fast-math flags: LLVM neither fuses nor reorders these.
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _lanewise(emit: Callable[..., Any]) -> Any:
    def operation(typing: Any, *arguments: Any) -> Definition:
        packed = types.StarArgTuple.from_types([types.unliteral(argument) for argument in arguments])

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            unpacked = cgutils.unpack_tuple(builder, values[0])
            return emit(builder, *_operands(context, builder, packed[0](*packed), unpacked))

        return packed[0](packed), generate

    return intrinsic(operation)


def _llvm(name: str) -> Any:
    return _lanewise(lambda builder, a, *rest: _call(builder, f"llvm.{name}.{_suffix(a.type)}", a.type, a, *rest))


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, "<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, ">", a, b), a, b)


magnitude, nearest_whole, logarithm, power = _llvm("fabs"), _llvm("rint"), _llvm("log"), _llvm("pow")
multiply_add = _llvm("fmuladd")  # fused only where the CPU can, so for filters alone
smaller, larger = _lanewise(_smaller), _lanewise(_larger)
# if_positive(test, a, b) is a where test > 0, else b.
if_positive = _lanewise(lambda builder, test, a, b: builder.select(_compare(builder, ">", test, test.type(None)), a, b))


# Across lanes


def _folder(combine: Callable[..., Any]) -> Any:
    """Make a reduction that combines lane i with i + 8, then with i + 4, and so on."""

    def fold(typing: Any, vector: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rest = values[0]
            while (half := rest.type.count // 2) > 0:
                rest = combine(builder, _pick(builder, range(half), rest), _pick(builder, range(half, 2 * half), rest))
            return builder.extract_element(rest, _I32(0))

        return vector.dtype(vector), generate

    return intrinsic(fold)


total = _folder(lambda builder, a, b: builder.fadd(a, b))
smallest, largest = _folder(_smaller), _folder(_larger)


@intrinsic
def not_above(typing: Any, vector: Any, limit: Any) -> Definition:
    """Return one bit per lane, set unless the lane is above the limit. So a NaN sets its bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kept = builder.not_(_compare(builder, ">", *_operands(context, builder, signature, values)))
        return builder.zext(builder.bitcast(kept, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector, limit), generate


@intrinsic
def bit_count(typing: Any, bits: Any) -> Definition:
    return bits(bits), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Definition:
    return bits(bits), lambda context, builder, _, values: builder.cttz(values[0], _I1(1))


# The inner instructions of the pruned scan


def _multiply_pairs(builder: Any, a: Any, b: Any) -> Any:
    """Multiply lanes, those of `a` not negative, and add neighbouring products into lanes of twice the size."""
    count, bits = a.type.count, a.type.element.width
    wide = ir.IntType(2 * bits)
    if "+avx512bw" in _FEATURES:
        name = "llvm.x86.avx512.pmaddubs.w.512" if bits == 8 else "llvm.x86.avx512.pmaddw.d.512"
        return _call(builder, name, ir.VectorType(wide, count // 2), a, b)
    if "+avx2" in _FEATURES:
        name = "llvm.x86.avx2.pmadd.ub.sw" if bits == 8 else "llvm.x86.avx2.pmadd.wd"
        halves = (
            _call(builder, name, ir.VectorType(wide, count // 4), _pick(builder, half, a), _pick(builder, half, b))
            for half in (range(count // 2), range(count // 2, count))
        )
        return _pick(builder, range(count // 2), *halves)
    products = builder.mul(*(builder.sext(factor, ir.VectorType(wide, count)) for factor in (a, b)))
    return builder.add(_pick(builder, range(0, count, 2), products), _pick(builder, range(1, count, 2), products))


def _add_byte_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    rows, query = (builder.bitcast(packed, ir.VectorType(_I8, 4 * LANES)) for packed in (rows, query))
    if HAS_BYTE_PRODUCTS:
        return _call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, rows, query)
    pairs = _multiply_pairs(builder, rows, query)
    return builder.add(sums, _multiply_pairs(builder, pairs, pairs.type([1] * pairs.type.count)))


def _half_squares(builder: Any, *lines: Any) -> Any:
    # A byte is x + 64, and with its top bit set it reads as x - 64, so their product is x^2 - 64^2.
    sums, top_bits = lines[0].type([4 * len(lines) * 64**2] * LANES), lines[0].type([0x80808080] * LANES)
    for line in lines:
        sums = _add_byte_products(builder, sums, line, builder.or_(line, top_bits))
    return builder.lshr(sums, sums.type([1] * LANES))


# add_byte_products(sums, rows, query): every int32 lane of `rows` packs four bytes from 0 to 127, and `query` four
# within +-127. Each lane of `sums` gains their dot product. At those sizes no 16-bit step saturates.
add_byte_products = _lanewise(_add_byte_products)
add_weighted = _lanewise(lambda builder, sums, terms, weight: builder.add(sums, builder.mul(terms, weight)))
# half_squares(*lines): per lane, half the sum of (byte - 64)^2 over the lines' packed bytes, rounded down.
half_squares = _lanewise(_half_squares)
