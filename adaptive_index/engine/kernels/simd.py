"""Explicit vector instructions for the kernels: a numba type backed by an LLVM vector, and its operations.

Everything here is generic LLVM IR, which runs on any processor; `products` has what differs between them.
Offsets count elements from the start of a C-contiguous array, and no access needs alignment. Under NUMBA_BOUNDSCHECK=1
every load and store is checked against its array.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..runtime.processor import REGISTER_LANES

LANES = 16  # the length of a vector, where none is given

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))

# What the kernels see, and what a definition below returns to numba: a signature and a code generator.
Lanes = Any
Definition = tuple[Any, Callable[..., Any]]

_with_literals = intrinsic(prefer_literal=True)


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


# Helpers that emit IR


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_shuffle(builder: Any, lanes: Sequence[int], first: Any, second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, indices)


def emit_split(builder: Any, vector: Any, lanes: int) -> list[Any]:
    return [emit_shuffle(builder, range(start, start + lanes), vector) for start in range(0, vector.type.count, lanes)]


def emit_join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [emit_shuffle(builder, both, *pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def llvm_suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def emit_repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, [0] * lanes, single)


def _operands(context: Any, builder: Any, kinds: Sequence[Any], values: Any) -> list[Any]:
    """Return the arguments, with each scalar repeated to the shape of the first, which is a vector."""
    like = kinds[0]
    return [
        value
        if isinstance(kind, Vector)
        else emit_repeat(builder, context.cast(builder, value, kind, like.dtype), like.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any, count: Any) -> Any:
    """Return the address of `count` elements from `values[1]` on in the array `values[0]`. None is not checked."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    if config.BOUNDSCHECK and count is not None:
        beyond = builder.icmp_signed(">", builder.add(offset, count), array.nitems)
        with cgutils.if_unlikely(builder, builder.or_(beyond, builder.icmp_signed("<", offset, I64(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("a vector lies outside its array",))
    return builder.bitcast(builder.gep(array.data, [offset]), pointee.as_pointer())


def _compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    integers = isinstance(left.type.element, ir.IntType)
    return (builder.icmp_signed if integers else builder.fcmp_ordered)(symbol, left, right)


def _constant(lanes: Any) -> Any:
    """Return the type of an argument that is known when compiling, be it given or left out."""
    return types.literal(lanes) if isinstance(lanes, int) else lanes


# Memory


@_with_literals
def load(typing: Any, array: Any, offset: Any, lanes: Any = LANES) -> Definition:
    vector = Vector(array.dtype, _constant(lanes).literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, context.get_value_type(vector), I64(vector.lanes))
        return builder.load(address, align=1)

    return vector(array, types.intp, _constant(lanes)), generate


@_with_literals
def load_apart(typing: Any, array: Any, offset: Any, lanes: Any, stride: Any) -> Definition:
    """Load a vector in parts of LANES, which start `stride` elements apart."""
    vector = Vector(array.dtype, _constant(lanes).literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        part_type, start, parts = context.get_value_type(Vector(array.dtype, LANES)), values[1], []
        for _ in range(vector.lanes // LANES):
            address = _address(context, builder, signature, (values[0], start), part_type, I64(LANES))
            parts.append(builder.load(address, align=1))
            start = builder.add(start, values[3])
        return emit_join(builder, parts)

    return vector(array, types.intp, lanes, types.intp), generate


@intrinsic
def element(typing: Any, array: Any, offset: Any) -> Definition:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_value_type(array.dtype), I64(1)))

    return array.dtype(array, types.intp), generate


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Definition:
    """Load up to `count` elements. The other lanes are zero, and their memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        positions = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
        mask = builder.icmp_signed("<", positions, emit_repeat(builder, builder.trunc(values[2], I32), LANES))
        address = _address(context, builder, signature, values, vector_type, _smaller(builder, values[2], I64(LANES)))
        name = f"llvm.masked.load.{llvm_suffix(vector_type)}.p0"
        return emit_call(builder, name, vector_type, address, I32(1), mask, vector_type(None))

    return Vector(array.dtype, LANES)(array, types.intp, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Definition | None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, values[2].type, I64(vector.lanes))
        builder.store(values[2], address, align=1)

    return (types.void(array, types.intp, vector), generate) if vector.dtype == array.dtype else None


@_with_literals
def store_apart(typing: Any, array: Any, offset: Any, vector: Any, lanes: Any, stride: Any) -> Definition:
    """Store the vector in parts of `lanes`, which start `stride` elements apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = values[1]
        for part in emit_split(builder, values[2], _constant(lanes).literal_value):
            address = _address(context, builder, signature, (values[0], start), part.type, I64(part.type.count))
            builder.store(part, address, align=1)
            start = builder.add(start, values[4])

    return types.void(array, types.intp, vector, lanes, types.intp), generate


@intrinsic
def store_not_above(typing: Any, bytes_: Any, offset: Any, vector: Any, limit: Any) -> Definition:
    """Store the bits of `not_above`. A register at a time is cheaper than joining them first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes, start = max(REGISTER_LANES, 8), values[1]
        sides = _operands(context, builder, signature.args[2:], values[2:])
        for left, right in zip(*(emit_split(builder, side, lanes) for side in sides), strict=True):
            bits = builder.bitcast(builder.not_(_compare(builder, ">", left, right)), ir.IntType(lanes))
            address = _address(context, builder, signature, (values[0], start), bits.type, I64(lanes // 8))
            builder.store(bits, address, align=1)
            start = builder.add(start, I64(lanes // 8))

    return types.void(bytes_, types.intp, vector, types.unliteral(limit)), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Definition:
    """Fetch a line into the cache. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, I8, None)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), generate


# Making and converting


@_with_literals
def repeat(typing: Any, scalar: Any, lanes: Any = LANES) -> Definition:
    vector = Vector(types.unliteral(scalar), _constant(lanes).literal_value)
    return vector(vector.dtype, _constant(lanes)), lambda context, builder, _, values: emit_repeat(
        builder, values[0], vector.lanes
    )


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Definition:
    return vector.dtype(vector, types.int32), lambda context, builder, _, values: builder.extract_element(*values)


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Definition:
    """The same bits as lanes of another type."""
    result = Vector(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)
    return result(vector, dtype), lambda context, builder, _, v: builder.bitcast(v[0], context.get_value_type(result))


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Definition:
    """Convert to floats; or to integers of at most 32 bits, from floats that fit or from narrower unsigned ones."""
    source, target = vector.dtype, dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        if source == target:
            return values[0]
        if isinstance(target, types.Integer) and isinstance(source, types.Integer):
            return builder.zext(values[0], result)
        if isinstance(target, types.Integer):
            # Frozen, so that a NaN or a value out of range gives some number, and not undefined behaviour.
            whole = builder.fptosi(values[0], ir.VectorType(I32, vector.lanes))
            frozen = ir.Instruction(builder.block, whole.type, "freeze", [whole])
            builder._insert(frozen)
            return builder.trunc(frozen, result)
        if isinstance(source, types.Integer):
            return (builder.sitofp if source.signed else builder.uitofp)(values[0], result)
        return (builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc)(values[0], result)

    return Vector(target, vector.lanes)(vector, dtype), generate


# Lane by lane. Any operand but the first may be a scalar.


def _define_operator(function: Any, on_floats: str, on_integers: str) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(function, Vector, types.Any)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        instruction = on_integers if isinstance(signature.return_type.dtype, types.Integer) else on_floats
        return getattr(builder, instruction)(*_operands(context, builder, signature.args, values))


# Without fast-math flags, so LLVM neither fuses nor reorders these.
_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")


def lanewise(emit: Callable[..., Any]) -> Any:
    """Make an operation whose result has the type of its first operand."""

    def operation(typing: Any, *arguments: Any) -> Definition:
        packed = types.StarArgTuple.from_types([types.unliteral(argument) for argument in arguments])

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *_operands(context, builder, list(packed), cgutils.unpack_tuple(builder, values[0])))

        return packed[0](packed), generate

    return intrinsic(operation)


def _llvm(name: str) -> Any:
    return lanewise(
        lambda b, first, *rest: emit_call(b, f"llvm.{name}.{llvm_suffix(first.type)}", first.type, first, *rest)
    )


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    below = _compare(builder, "<", a, b) if isinstance(a.type, ir.VectorType) else builder.icmp_signed("<", a, b)
    return builder.select(below, a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, ">", a, b), a, b)


magnitude, nearest_whole, root = _llvm("fabs"), _llvm("rint"), _llvm("sqrt")
logarithm, power = _llvm("log"), _llvm("pow")
multiply_add = _llvm("fmuladd")  # fused only where the processor can, so for filters alone
smaller, larger = lanewise(_smaller), lanewise(_larger)  # a NaN on either side gives the second operand
is_above = lanewise(lambda builder, a, b: builder.sext(_compare(builder, ">", a, b), a.type))  # integers: -1 or 0
# if_positive(test, a, b) is a where test > 0, else b.
if_positive = lanewise(lambda builder, test, a, b: builder.select(_compare(builder, ">", test, test.type(None)), a, b))


# Across lanes


def _folder(combine: Callable[..., Any]) -> Any:
    """Make a reduction that combines the first half of the lanes with the second, again and again."""

    def fold(typing: Any, vector: Any) -> Definition:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rest = values[0]
            while rest.type.count > 1:
                rest = combine(builder, *emit_split(builder, rest, rest.type.count // 2))
            return builder.extract_element(rest, I32(0))

        return vector.dtype(vector), generate

    return intrinsic(fold)


total = _folder(lambda builder, a, b: (builder.add if isinstance(a.type.element, ir.IntType) else builder.fadd)(a, b))
smallest, largest = _folder(_smaller), _folder(_larger)


@intrinsic
def not_above(typing: Any, vector: Any, limit: Any) -> Definition:
    """Return one bit per lane, set unless the lane is above the limit. So a NaN sets its bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kept = builder.not_(_compare(builder, ">", *_operands(context, builder, signature.args, values)))
        return builder.zext(builder.bitcast(kept, ir.IntType(vector.lanes)), I64)

    return types.int64(vector, types.unliteral(limit)), generate


@intrinsic
def not_zero(typing: Any, vector: Any) -> Definition:
    """Return one bit per lane of integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.icmp_signed("!=", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), I64)

    return types.int64(vector), generate


@intrinsic
def bit_count(typing: Any, bits: Any) -> Definition:
    return bits(bits), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Definition:
    return bits(bits), lambda context, builder, _, values: builder.cttz(values[0], I1(1))
