"""Annotations for the kernels' arrays. A kernel is compiled once, for the types that its annotations give.

Every array is C-contiguous and of native byte order. It may be read-only, unless the kernel writes to it.
"""

from typing import Annotated, Any, get_args, get_type_hints

import numpy as np
from numba import from_dtype, types

Bools = Annotated[np.ndarray, np.bool_, 1]
Bytes = Annotated[np.ndarray, np.int8, 1]
Ints = Annotated[np.ndarray, np.int32, 1]
Longs = Annotated[np.ndarray, np.int64, 1]
Floats = Annotated[np.ndarray, np.float32, 1]
Doubles = Annotated[np.ndarray, np.float64, 1]
ByteMatrix = Annotated[np.ndarray, np.int8, 2]
IntMatrix = Annotated[np.ndarray, np.int32, 2]
LongMatrix = Annotated[np.ndarray, np.int64, 2]
FloatMatrix = Annotated[np.ndarray, np.float32, 2]
DoubleMatrix = Annotated[np.ndarray, np.float64, 2]

_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}


def field_annotations(owner: Any) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(owner, include_extras=True).items() if name != "return"}


def numba_type(annotation: Any) -> Any:
    """Translate bool, int, float, one of the arrays above, or a NamedTuple of such."""
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(
            [numba_type(hint) for hint in field_annotations(annotation).values()], annotation
        )
    _, dtype, dimensions = get_args(annotation)
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "C")


def require_type(value: Any, annotation: Any, name: str) -> None:
    """Raise TypeError unless a kernel can take the value for that annotation."""
    if hasattr(annotation, "_fields"):
        for (field, hint), part in zip(field_annotations(annotation).items(), value, strict=True):
            require_type(part, hint, f"{name}.{field}")
    elif annotation not in _SCALARS:
        _, dtype, dimensions = get_args(annotation)
        if (value.dtype, value.ndim, value.flags.c_contiguous) != (dtype, dimensions, True):
            raise TypeError(f"{name} must be a contiguous {dimensions}-D array of {np.dtype(dtype)}")


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return an array that starts on a cache line. Its pages cost nothing until they are used."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
