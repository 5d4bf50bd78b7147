"""Explicit vector instructions for the kernels: a numba type backed by an LLVM vector, and its operations.

Everything here is generic LLVM IR, which runs on any processor. What differs is in `products` and `lookups`.
Offsets count elements from the start of a view, whatever its shape, and no access needs alignment.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from adaptive_index.engine.kernels.language import INSTRUCTION_SET, LANES

from .views import I64, Definition, emit_address

I1, I8, I16, I32 = (ir.IntType(bits) for bits in (1, 8, 16, 32))

_with_literals = intrinsic(prefer_literal=True)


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
    """Return the address of `count` elements from offset `values[1]` on in the view `values[0]`."""
    first = emit_address(context, builder, signature.args[0], values[0], values[1], count)
    return builder.bitcast(first, pointee.as_pointer())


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
def load_transposed(typing: Any, words: Any, offset: Any, stride: Any) -> Definition:
    """Load four 32-bit words of each of 16 rows, which start `stride` elements apart. Return a vector for each word."""
    vector = Vector(words.dtype, LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        piece_type = context.get_value_type(Vector(words.dtype, 4))

        def piece(row: int) -> Any:
            start = builder.add(values[1], builder.mul(values[2], I64(row)))
            return builder.load(_address(context, builder, signature, (values[0], start), piece_type, I64(4)), align=1)

        def mixed(pattern: Sequence[int], first: Any, second: Any) -> Any:
            """The same shuffle within each 16 bytes, which is one instruction on every processor."""
            lanes = [start + i % 4 + i // 4 * LANES for start in range(0, LANES, 4) for i in pattern]
            return emit_shuffle(builder, lanes, first, second)

        a, b, c, d = (emit_join(builder, [piece(row) for row in range(first, LANES, 4)]) for first in range(4))
        pairs = [(mixed(pattern, a, b), mixed(pattern, c, d)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [mixed(pattern, *pair) for pair in pairs for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(vector, 4)(words, types.intp, types.intp), generate


@_with_literals
def load_first(typing: Any, array: Any, offset: Any, count: Any, lanes: Any = LANES) -> Definition:
    """Load up to `count` elements. The other lanes are zero, and their memory is not touched."""
    size = _constant(lanes).literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        positions = ir.Constant(ir.VectorType(I32, size), list(range(size)))
        mask = builder.icmp_signed("<", positions, emit_repeat(builder, builder.trunc(values[2], I32), size))
        address = _address(context, builder, signature, values, vector_type, _smaller(builder, values[2], I64(size)))
        name = f"llvm.masked.load.{llvm_suffix(vector_type)}.p0"
        return emit_call(builder, name, vector_type, address, I32(1), mask, vector_type(None))

    return Vector(array.dtype, size)(array, types.intp, types.int64, _constant(lanes)), generate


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
        lanes, start = max(INSTRUCTION_SET.lanes, 8), values[1]
        sides = _operands(context, builder, signature.args[2:], values[2:])
        for left, right in zip(*(emit_split(builder, side, lanes) for side in sides), strict=True):
            bits = builder.bitcast(builder.not_(_compare(builder, ">", left, right)), ir.IntType(lanes))
            address = _address(context, builder, signature, (values[0], start), bits.type, I64(lanes // 8))
            builder.store(bits, address, align=1)
            start = builder.add(start, I64(lanes // 8))

    return types.void(bytes_, types.intp, vector, types.unliteral(limit)), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Definition:
    """Fetch a line into the second-level cache, which can wait for more at once than the first. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, I8, None)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    return types.void(array, types.intp), generate


# Making and converting


@_with_literals
def repeat(typing: Any, scalar: Any, lanes: Any = LANES) -> Definition:
    vector = Vector(types.unliteral(scalar), _constant(lanes).literal_value)
    return vector(vector.dtype, _constant(lanes)), lambda context, builder, _, values: emit_repeat(
        builder, values[0], vector.lanes
    )


def _known_vector(values: Sequence[float]) -> Any:
    """Make an operation that returns these numbers as a float32 vector."""
    vector = Vector(types.float32, len(values))
    return intrinsic(lambda typing: (vector(), lambda context, *_: context.get_value_type(vector)(list(values))))


lane_numbers = _known_vector(range(LANES))
first_halves = _known_vector([1, 1, 0, 0] * 4)  # marks the first two of each four lanes


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Definition:
    return vector.dtype(vector, types.int32), lambda context, builder, _, values: builder.extract_element(*values)


@intrinsic
def join(typing: Any, *vectors: Any) -> Definition:
    """Put two or four vectors end to end."""
    result = Vector(vectors[0].dtype, vectors[0].lanes * len(vectors))
    packed = types.StarArgTuple.from_types(vectors)
    return result(packed), lambda context, builder, _, v: emit_join(builder, cgutils.unpack_tuple(builder, v[0]))


@intrinsic
def interleave(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """Return the first lanes of four vectors, and then their second lanes, and so on."""
    lanes = [i // 4 + i % 4 * a.lanes for i in range(4 * a.lanes)]
    result = Vector(a.dtype, len(lanes))
    return result(a, b, c, d), lambda context, builder, _, v: emit_shuffle(builder, lanes, emit_join(builder, list(v)))


@intrinsic
def alternate(typing: Any, vector: Any) -> Definition:
    """Return the even lanes and the odd ones."""
    result = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [emit_shuffle(builder, range(first, vector.lanes, 2), values[0]) for first in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(vector), generate


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Definition:
    """The same bits as lanes of another type."""
    result = Vector(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)
    return result(vector, dtype), lambda context, builder, _, v: builder.bitcast(v[0], context.get_value_type(result))


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Definition:
    """Convert to floats; or to integers, from narrower ones or from floats that fit 32 bits."""
    source, target = vector.dtype, dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        if source == target:
            return values[0]
        if isinstance(target, types.Integer) and isinstance(source, types.Integer):
            return (builder.sext if source.signed else builder.zext)(values[0], result)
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


@intrinsic
def from_float16(typing: Any, bits: Any) -> Definition:
    """Widen the bits of half-precision numbers to float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, words = context.get_value_type(signature.return_type), ir.VectorType(I32, bits.lanes)
        if INSTRUCTION_SET.name != "generic":
            return builder.fpext(builder.bitcast(values[0], ir.VectorType(ir.HalfType(), bits.lanes)), floats)

        # LLVM would call a library that is not linked. A product with 2^112 corrects the exponent.
        def each(number: int) -> Any:
            return words([number] * bits.lanes)

        wide = builder.zext(values[0], words)
        size = builder.shl(builder.and_(wide, each(0x7FFF)), each(13))
        finite = builder.bitcast(builder.fmul(builder.bitcast(size, floats), floats([2.0**112] * bits.lanes)), words)
        is_finite = builder.icmp_signed("<", size, each(0x7C00 << 13))
        size = builder.select(is_finite, finite, builder.or_(size, each(0x7F800000)))
        return builder.bitcast(builder.or_(size, builder.shl(builder.and_(wide, each(0x8000)), each(16))), floats)

    return Vector(types.float32, bits.lanes)(bits), generate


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
_define_operator(operator.lshift, "", "shl")
_define_operator(operator.and_, "", "and_")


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
add_saturating = _llvm("uadd.sat")  # of unsigned integers
# if_above(a, b, c, d) is c where a > b, else d. So a NaN gives d.
if_above = lanewise(lambda builder, a, b, c, d: builder.select(_compare(builder, ">", a, b), c, d))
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


def _totals_of_fours(builder: Any, floats: Any) -> Any:
    for bit in (1, 2):
        floats = builder.fadd(floats, emit_shuffle(builder, [i ^ bit for i in range(floats.type.count)], floats))
    return floats


totals_of_fours = lanewise(_totals_of_fours)  # each lane gets the total of the four that it is among


@_with_literals
def totals(typing: Any, vector: Any, parts: Any) -> Definition:
    """Return the total of each part of a float vector, in far fewer instructions than one total after another."""
    count = _constant(parts).literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = values[0]
        while (size := rest.type.count // count) > 1:
            lower = [start + i for start in range(0, count * size, size) for i in range(size // 2)]
            upper = [i + size // 2 for i in lower]
            rest = builder.fadd(emit_shuffle(builder, lower, rest), emit_shuffle(builder, upper, rest))
        return rest

    return Vector(vector.dtype, count)(vector, parts), generate


@intrinsic
def not_above(typing: Any, vector: Any, limit: Any) -> Definition:
    """Return one bit per lane, set unless the lane is above the limit. So a NaN sets its bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = _operands(context, builder, signature.args, values)
        is_unsigned = isinstance(vector.dtype, types.Integer) and not vector.dtype.signed
        above = builder.icmp_unsigned(">", *sides) if is_unsigned else _compare(builder, ">", *sides)
        return builder.zext(builder.bitcast(builder.not_(above), ir.IntType(vector.lanes)), I64)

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
