"""The bundles that kernels take, and the numba type for each annotation.

A kernel's argument is a number, an array, a NamedTuple or a `Struct`. A NamedTuple is quick to make, but is taken apart
in every call, so it suits a few fields. A Struct is packed once and then passed by address, whatever its size.
"""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, cast, dataclass_transform, get_args, get_type_hints

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from .views import I64, View, emit_view, require_array

_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
_WORD = 8


@cache
def annotations_of(owner: Any) -> dict[str, Any]:
    """Return the fields of a class, or the parameters of a function."""
    hints = get_type_hints(owner, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return" and not name.startswith("_")}


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def _format_of(annotation: Any) -> str:
    """An array is packed as its address and its shape, and a struct inside another as itself."""
    if annotation in _SCALARS:
        return "d" if annotation is float else "q"
    return f"{annotation._packer.size}s" if _is_struct(annotation) else "Q" + "q" * get_args(annotation)[2]


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct:
    """A subclass is a frozen dataclass of numbers, arrays and other structs. Its arrays are checked as it is made."""

    _packer: ClassVar[struct.Struct]
    _array_types: ClassVar[dict[str, tuple]]
    _packed: ClassVar[bytes]  # set on each instance

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        fields = annotations_of(cast(Any, cls))
        cls._packer = struct.Struct("".join(map(_format_of, fields.values())))
        cls._array_types = {name: get_args(hint)[1:] for name, hint in fields.items()}

    def __post_init__(self) -> None:
        words: list[Any] = []
        values = self.__dict__
        for name, array_type in self._array_types.items():
            value = values[name]
            if array_type:
                require_array(value, array_type[0], array_type[1], name)
                words += (value.ctypes.data, *value.shape)
            else:
                words.append(value._packed if isinstance(value, Struct) else value)
        values["_packed"] = self._packer.pack(*words)

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy has other arrays, and so must be packed anew."""
        return type(self), tuple(self.as_dict().values())

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._array_types}

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in self.as_dict().values())


def numba_type(annotation: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(list(map(numba_type, annotations_of(annotation).values())), annotation)
    return _StructType(annotation) if _is_struct(annotation) else View.of(annotation)


def require_type(value: Any, annotation: Any, name: str) -> None:
    """Raise TypeError unless a kernel can take the value for that annotation."""
    if hasattr(annotation, "_fields"):
        for (field, hint), part in zip(annotations_of(annotation).items(), value, strict=True):
            require_type(part, hint, f"{name}.{field}")
    elif _is_struct(annotation):
        if type(value) is not annotation:
            raise TypeError(f"{name} must be a {annotation.__name__}")
    elif annotation not in _SCALARS:
        _, dtype, dimensions = get_args(annotation)
        require_array(value, dtype, dimensions, name)


class _StructType(types.Type):
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        super().__init__(f"Struct({owner.__module__}.{owner.__qualname__})")


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, cgutils.voidptr_t)


@unbox(_StructType)
def _unbox_struct(kind: _StructType, value: Any, boxing: Any) -> Any:
    packed = boxing.pyapi.object_getattr_string(value, "_packed")
    address = boxing.pyapi.bytes_as_string(packed)
    boxing.pyapi.decref(packed)  # the struct holds it for as long as the call lasts
    return NativeValue(address)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        fields = annotations_of(kind.owner)
        return numba_type(fields[name]) if name in fields else None


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, kind: _StructType, address: Any, name: str) -> Any:
    fields = annotations_of(kind.owner)
    earlier = list(fields.values())[: list(fields).index(name)]
    start, field = struct.calcsize("".join(map(_format_of, earlier))), numba_type(fields[name])

    def word(number: int, llvm_type: Any) -> Any:
        place = builder.gep(address, [I64(start + _WORD * number)])
        value = builder.load(builder.bitcast(place, llvm_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets it be moved out of loops
        return value

    if isinstance(field, _StructType):
        return builder.gep(address, [I64(start)])
    if isinstance(field, View):
        shape = [word(1 + axis, I64) for axis in range(field.ndim)]
        return emit_view(context, builder, field, word(0, cgutils.voidptr_t), shape)
    if field == types.float64:
        return word(0, ir.DoubleType())
    return context.cast(builder, word(0, I64), types.int64, field)
