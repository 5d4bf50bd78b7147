"""Shields the engine from flush-to-zero, which a library built with -ffast-math can switch on for a whole thread."""

import ctypes
import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_LEAST_NORMAL = sys.float_info.min
_ENVIRONMENT_BYTES = 64  # more than any fenv_t


def with_subnormals(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Run the work in standard arithmetic, and leave the thread's setting as it was. On Windows nothing is changed."""
    if _LEAST_NORMAL / 2 > 0 or sys.platform == "win32":
        return work(*arguments)
    libm, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    standard = (
        ctypes.byref(ctypes.c_char.in_dll(libm, "_FE_DFL_ENV")) if sys.platform == "darwin" else ctypes.c_void_p(-1)
    )
    libm.fegetenv(saved)
    try:
        libm.fesetenv(standard)
        return work(*arguments)
    finally:
        libm.fesetenv(saved)
