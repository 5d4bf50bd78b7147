"""What Python gives to a kernel: numbers, arrays, NamedTuples and structs. A kernel checks none of them.

A NamedTuple is quick to make, but is taken apart in every call, so it suits a few fields. A `Struct` is packed once and
then passed by address, whatever its size.
"""

import math
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np

CACHE_LINE = 64

# `SomeStruct | Absent` may be None. Where a kernel's caller has made sure that it is not, mypy cannot follow.
if TYPE_CHECKING:
    Absent = Any
else:
    Absent = None

# An array's annotation gives its type and its number of dimensions. It must be C-contiguous.
Bools = Annotated[np.ndarray, np.bool_, 1]
Bytes = Annotated[np.ndarray, np.int8, 1]
UnsignedBytes = Annotated[np.ndarray, np.uint8, 1]
UnsignedShorts = Annotated[np.ndarray, np.uint16, 1]
Ints = Annotated[np.ndarray, np.int32, 1]
Longs = Annotated[np.ndarray, np.int64, 1]
Floats = Annotated[np.ndarray, np.float32, 1]
Doubles = Annotated[np.ndarray, np.float64, 1]
IntMatrix = Annotated[np.ndarray, np.int32, 2]
LongMatrix = Annotated[np.ndarray, np.int64, 2]
FloatMatrix = Annotated[np.ndarray, np.float32, 2]
DoubleMatrix = Annotated[np.ndarray, np.float64, 2]


def aligned_empty(shape: int | tuple[int, ...], dtype: Any, allocate: Callable[..., Any] = np.empty) -> np.ndarray:
    """Return an array that starts on a cache line. Its pages cost nothing until they are used."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = allocate(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    return aligned_empty(shape, dtype, np.zeros)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def require_array(array: np.ndarray, annotation: Any, name: str) -> None:
    dtype, dimensions = annotation.__metadata__
    if array.dtype != dtype or array.ndim != dimensions or not array.flags.c_contiguous:
        raise TypeError(f"{name} must be a contiguous {dimensions}-D array of {np.dtype(dtype)}")


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct(bytes):
    """A subclass is a frozen record of numbers, arrays and other structs. Its bytes are what a kernel reads.

    A number is one 64-bit word, and an array its address and then its shape. A struct inside another is the address of
    its bytes, or zero for None. A tuple of structs is the address of an array of such addresses, and its length.
    """

    _fields: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        cls._fields = cls.__annotations__

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        values = dict(zip(cls._fields, arguments, strict=False), **named)
        if not values.keys() <= cls._fields.keys():
            raise TypeError(f"a {cls.__name__} has no field {min(values.keys() - cls._fields.keys())}")
        words, kept = [], []
        for name, annotation in cls._fields.items():
            value = values[name] if name in values else getattr(cls, name)
            if isinstance(value, np.ndarray):
                require_array(value, annotation, name)
                words += [value.ctypes.data, *value.shape]
            elif isinstance(value, tuple):
                kept.append(np.array([each._address() for each in value], np.int64))
                words += [kept[-1].ctypes.data, len(value)]
            elif annotation is float:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(value._address() if isinstance(value, Struct) else int(value or 0))
        made = super().__new__(cls, struct.pack(f"{len(words)}q", *words))
        vars(made).update(values, _kept=kept)
        return made

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy has other arrays, and so must be packed anew."""
        return type(self), tuple(self.as_dict().values())

    def _address(self) -> int:
        return np.frombuffer(self, np.uint8).ctypes.data

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def changed(self, **fields: Any) -> Self:
        return type(self)(**self.as_dict() | fields)

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in self.as_dict().values())
