"""How a kernel sees a numpy array: as a view, which is an address and a shape.

A view is C-contiguous. It takes `v[i]`, `v[i, j]`, `v[start:stop]`, `len(v)` and `v.shape`. Unlike numba's own arrays
it has no strides and no negative indices, which would cost time both to compile and to run. A build that checks
bounds checks every access.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
from llvmlite import ir
from numba import config, from_dtype, types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from adaptive_index.engine.kernels.arguments import CACHE_LINE

# What an intrinsic returns to numba: a signature and a code generator.
Definition = tuple[Any, Callable[..., Any]]
I64 = ir.IntType(64)


class View(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"View({dtype}, {ndim})")

    @classmethod
    def of(cls, annotation: Any) -> "View":
        _, dtype, dimensions = get_args(annotation)
        return cls(from_dtype(np.dtype(dtype)), dimensions)


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        members = [("data", types.voidptr), ("shape", types.UniTuple(types.intp, view.ndim))]
        super().__init__(manager, view, members)


make_attribute_wrapper(View, "shape", "shape")


def emit_view(context: Any, builder: Any, view: View, address: Any, shape: Sequence[Any]) -> Any:
    fields = cgutils.create_struct_proxy(view)(context, builder)
    fields.data, fields.shape = builder.bitcast(address, cgutils.voidptr_t), cgutils.pack_array(builder, shape)
    return fields._getvalue()


def _emit_shape(builder: Any, value: Any) -> list[Any]:
    return list(cgutils.unpack_tuple(builder, builder.extract_value(value, 1)))


def _emit_product(builder: Any, factors: Sequence[Any]) -> Any:
    return builder.mul(factors[0], _emit_product(builder, factors[1:])) if factors else I64(1)


def _emit_check(context: Any, builder: Any, start: Any, count: Any, size: Any) -> None:
    if config.BOUNDSCHECK:
        beyond = builder.icmp_signed(">", builder.add(start, count), size)
        with cgutils.if_unlikely(builder, builder.or_(beyond, builder.icmp_signed("<", start, I64(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("a kernel reached outside an array",))


def emit_address(context: Any, builder: Any, view: View, value: Any, offset: Any, count: Any = None) -> Any:
    """Return the address of the element at a flat offset. `count` elements from there on must exist, if it is given."""
    if count is not None:
        _emit_check(context, builder, offset, count, _emit_product(builder, _emit_shape(builder, value)))
    first = builder.bitcast(builder.extract_value(value, 0), context.get_data_type(view.dtype).as_pointer())
    return builder.gep(first, [offset])


def _item_type(view: Any, index: Any) -> Any:
    if not isinstance(view, View):
        return None
    if isinstance(index, types.SliceType):
        return view
    left = view.ndim - (len(index) if isinstance(index, types.BaseTuple) else 1)
    return View(view.dtype, left) if left else view.dtype


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """Return the address and the shape of the item that an index names."""
    view, kind = signature.args[:2]
    shape = _emit_shape(builder, values[0])
    if isinstance(kind, types.SliceType):
        bounds = context.make_helper(builder, kind, values[1])
        stop = builder.select(builder.icmp_signed("<", bounds.stop, shape[0]), bounds.stop, shape[0])
        _emit_check(context, builder, bounds.start, I64(0), stop)
        offset = builder.mul(bounds.start, _emit_product(builder, shape[1:]))
        return emit_address(context, builder, view, values[0], offset), [builder.sub(stop, bounds.start), *shape[1:]]
    is_tuple = isinstance(kind, types.BaseTuple)
    kinds, indices = (kind, cgutils.unpack_tuple(builder, values[1])) if is_tuple else ([kind], [values[1]])
    offset = I64(0)
    for index_kind, index in zip(kinds, indices, strict=True):
        position, size = context.cast(builder, index, index_kind, types.intp), shape.pop(0)
        _emit_check(context, builder, position, I64(1), size)
        offset = builder.add(builder.mul(offset, size), position)
    return emit_address(context, builder, view, values[0], builder.mul(offset, _emit_product(builder, shape))), shape


type_callable(operator.getitem)(lambda context: lambda view, index: _item_type(view, index))
type_callable(operator.setitem)(lambda context: lambda view, index, value: _item_type(view, index) and types.none)
type_callable(len)(lambda context: lambda view: types.intp if isinstance(view, View) else None)


@lower_builtin(operator.getitem, View, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, shape = _locate(context, builder, signature, values)
    if shape:
        return emit_view(context, builder, signature.return_type, address, shape)
    return context.unpack_value(builder, signature.return_type, address)


@lower_builtin(operator.setitem, View, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.cast(builder, values[2], signature.args[2], dtype)
    context.pack_value(builder, dtype, value, _locate(context, builder, signature, values)[0])
    return context.get_dummy_value()


@lower_builtin(len, View)
def _length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _emit_shape(builder, values[0])[0]


@intrinsic
def viewed_as(typing: Any, view: Any, dtype: Any) -> Definition:
    """Return a flat view of the same memory as elements of another type."""
    result = View(dtype.instance_type, 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old, new = (I64(context.get_abi_sizeof(context.get_data_type(each.dtype))) for each in (view, result))
        size = builder.udiv(_emit_product(builder, [old, *_emit_shape(builder, values[0])]), new)
        return emit_view(context, builder, result, builder.extract_value(values[0], 0), [size])

    return result(view, dtype), generate


@intrinsic
def address(typing: Any, view: Any) -> Definition:
    return types.int64(view), lambda _, builder, __, values: builder.ptrtoint(builder.extract_value(values[0], 0), I64)


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, size: Any, dtype: Any) -> Definition:
    """Return a view of new memory of a constant size, which lasts until the calling function returns."""
    result = View(dtype.instance_type, 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, context.get_data_type(result.dtype), size.literal_value)
        memory.align = CACHE_LINE
        return emit_view(context, builder, result, memory, [I64(size.literal_value)])

    return result(size, dtype), generate
