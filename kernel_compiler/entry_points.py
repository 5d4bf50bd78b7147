"""Makes each kernel a function of Python's `METH_FASTCALL` form, which unpacks its arguments and releases the GIL.

It uses only Python's stable ABI and two fields of numpy's array, so one library serves every Python with a GIL.
"""

from collections.abc import Mapping
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernel_compiler.primitives.simd import I32, emit_call
from kernel_compiler.primitives.structs import StructType
from kernel_compiler.primitives.views import I64, View, emit_view

_POINTER = cgutils.voidptr_t
_METH_FASTCALL = 0x80
# Where an array keeps the addresses of its elements and of its shape. numpy's ABI fixes both.
_DATA, _SHAPE = object.__basicsize__, object.__basicsize__ + 16


def entry_points(kernels: Mapping[str, Any], sources: bytes) -> ir.Module:
    """Return a module with `kernels`, a table for `PyModule_AddFunctions`, and the text `sources`."""
    module, definition = ir.Module(), ir.LiteralStructType([_POINTER, _POINTER, I32, _POINTER])
    table = []
    for name, compiled in kernels.items():
        text, function = _constant(module, f"{name}.name", name.encode() + b"\0"), _entry_point(module, name, compiled)
        table.append(definition([text.bitcast(_POINTER), function.bitcast(_POINTER), _METH_FASTCALL, _POINTER(None)]))
    _constant(module, "kernels", ir.Constant.literal_array([*table, definition(None)]))
    _constant(module, "sources", sources)
    return module


def _constant(module: ir.Module, name: str, value: Any) -> ir.GlobalVariable:
    value = cgutils.make_bytearray(value) if isinstance(value, bytes) else value
    variable = ir.GlobalVariable(module, value.type, name)
    variable.initializer, variable.global_constant = value, True
    return variable


def _entry_point(module: ir.Module, name: str, compiled: Any) -> ir.Function:
    context, signature = compiled.target_context, compiled.signature
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER, I64]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    given = [_word(builder, function.args[1], 8 * place, _POINTER) for place in range(len(signature.args))]
    arguments = [_unpacked(context, builder, *each) for each in zip(signature.args, given, strict=True)]
    body = context.declare_function(module, compiled.fndesc)
    thread = emit_call(builder, "PyEval_SaveThread", _POINTER)
    status, result = context.call_conv.call_function(builder, body, signature.return_type, signature.args, arguments)
    emit_call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    with cgutils.if_unlikely(builder, status.is_error):  # a bounds check has failed
        emit_call(builder, "PyErr_BadInternalCall", ir.VoidType())
        builder.ret(_POINTER(None))
    if signature.return_type == types.float64:
        builder.ret(emit_call(builder, "PyFloat_FromDouble", _POINTER, result))
    else:
        is_none = signature.return_type == types.none
        number = I64(0) if is_none else context.cast(builder, result, signature.return_type, types.int64)
        builder.ret(emit_call(builder, "PyLong_FromLongLong", _POINTER, number))
    return function


def _word(builder: ir.IRBuilder, address: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
    return builder.load(builder.bitcast(builder.gep(address, [I64(offset)]), kind.as_pointer()))


def _unpacked(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    if isinstance(kind, View):
        shape = _word(builder, value, _SHAPE, _POINTER)
        sizes = [_word(builder, shape, 8 * axis, I64) for axis in range(kind.ndim)]
        return emit_view(context, builder, kind, _word(builder, value, _DATA, _POINTER), sizes)
    if isinstance(kind, types.BaseTuple):
        items = [emit_call(builder, "PyTuple_GetItem", _POINTER, value, I64(place)) for place in range(len(kind))]
        parts = [_unpacked(context, builder, *each) for each in zip(kind, items, strict=True)]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, StructType):
        address = cgutils.alloca_once_value(builder, _POINTER(None))
        with builder.if_then(_unpacked(context, builder, types.boolean, value)):  # it is not None
            builder.store(emit_call(builder, "PyBytes_AsString", _POINTER, value), address)
        return builder.load(address)
    if kind == types.float64:
        return emit_call(builder, "PyFloat_AsDouble", ir.DoubleType(), value)
    if kind == types.boolean:
        return builder.trunc(emit_call(builder, "PyObject_IsTrue", I32, value), ir.IntType(1))
    return emit_call(builder, "PyLong_AsLongLong", I64, value)
