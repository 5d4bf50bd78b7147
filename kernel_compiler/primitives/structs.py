"""The numba type for each annotation, and how a kernel reads the fields of a `Struct`."""

import operator
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from adaptive_index.engine.kernels.arguments import Struct

from .views import I64, View, emit_view

_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}


@cache
def annotations_of(owner: Any) -> dict[str, Any]:
    """Return the fields of a class, or the parameters of a function."""
    hints = get_type_hints(owner, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return" and not name.startswith("_")}


def numba_type(annotation: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if isinstance(annotation, UnionType):  # a struct or None
        return numba_type(get_args(annotation)[0])
    if get_origin(annotation) is tuple:
        return View(numba_type(get_args(annotation)[0]), 1)
    if hasattr(annotation, "__metadata__"):
        return View.of(annotation)
    if issubclass(annotation, Struct):
        return StructType(annotation)
    return types.BaseTuple.from_types(list(map(numba_type, annotations_of(annotation).values())), annotation)


class StructType(types.Type):
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        super().__init__(f"Struct({owner.__module__}.{owner.__qualname__})")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, cgutils.voidptr_t)


type_callable(bool)(lambda context: lambda struct: types.boolean if isinstance(struct, StructType) else None)
type_callable(operator.not_)(lambda context: lambda struct: types.boolean if isinstance(struct, StructType) else None)
lower_builtin(bool, StructType)(lambda context, builder, _, values: cgutils.is_not_null(builder, values[0]))
lower_builtin(operator.not_, StructType)(lambda context, builder, _, values: cgutils.is_null(builder, values[0]))


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        fields = annotations_of(kind.owner)
        return numba_type(fields[name]) if name in fields else None


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, kind: StructType, address: Any, name: str) -> Any:
    fields = {each: numba_type(annotation) for each, annotation in annotations_of(kind.owner).items()}
    earlier = list(fields.values())[: list(fields).index(name)]
    start, field = sum(1 + getattr(each, "ndim", 0) for each in earlier), fields[name]

    def word(number: int, llvm_type: Any) -> Any:
        place = builder.gep(address, [I64(8 * (start + number))])
        value = builder.load(builder.bitcast(place, llvm_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets it be moved out of loops
        return value

    if isinstance(field, StructType):
        return word(0, cgutils.voidptr_t)
    if isinstance(field, View):
        shape = [word(1 + axis, I64) for axis in range(field.ndim)]
        return emit_view(context, builder, field, word(0, cgutils.voidptr_t), shape)
    if field == types.float64:
        return word(0, ir.DoubleType())
    return context.cast(builder, word(0, I64), types.int64, field)
