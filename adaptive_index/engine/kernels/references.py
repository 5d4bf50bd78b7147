"""Passes a large NamedTuple between steps by address. By value, each of its hundreds of words costs compile time."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from .simd import Definition


class Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target.instance_class.__qualname__})")


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@intrinsic
def by_reference(typing: Any, value: Any) -> Definition:
    """Return what reads like the tuple, for as long as the calling kernel runs."""
    return Reference(value)(value), lambda context, builder, _, values: cgutils.alloca_once_value(builder, values[0])


def _field_type(reference: Reference, name: str) -> Any:
    field = reference.target[reference.target.fields.index(name)]
    return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return _field_type(reference, name) if name in reference.target.fields else None


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    field = cgutils.gep_inbounds(builder, address, 0, reference.target.fields.index(name))
    return field if isinstance(_field_type(reference, name), Reference) else builder.load(field)
