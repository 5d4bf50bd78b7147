"""What the kernels are written in: numba's Python, compiled by `kernel_compiler` when the package is built.

No compiled code allocates. So it pays for no reference counting, cannot run out of memory, and returns no array,
which Ctrl-C could interrupt in the making.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..runtime.library import ENTRY_POINTS, INSTRUCTION_SET

# The primitives, which only a kernel's body uses. The compiler fills each from its own module of that name.
atomics: Any = ModuleType("atomics")
lookups: Any = ModuleType("lookups")
products: Any = ModuleType("products")
simd: Any = ModuleType("simd")
views: Any = ModuleType("views")

Lanes = Any  # the annotation of a vector
LANES = 16  # the length of a vector, where none is given
# The rows that are multiplied at once. Six vectors of this many sums fill most of the registers.
SLICE = 64 if INSTRUCTION_SET.lanes == 16 else 16
HAS_SHORT_SUMS = INSTRUCTION_SET.has_short_sums
# The largest magnitude of a query's byte. Short sums would saturate beyond it.
LARGEST_QUERY_CODE = 63 if HAS_SHORT_SUMS else 127

KERNELS: dict[str, Callable[..., Any]] = {}  # the source of each, by name


class Part:
    """A function that kernels call. Python can call it too, if it uses no primitive."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        self.function, self.is_inlined = function, is_inlined

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that Python calls. It is compiled for the types in its annotations, and runs free of the GIL."""
    name = f"{function.__module__}.{function.__name__}"
    KERNELS[name] = function

    def call(*arguments: Any) -> Any:
        return ENTRY_POINTS[name](*arguments)

    call.__name__ = name
    return call


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a part of a kernel that is copied into each of its callers."""
    return Part(function, True)


def subroutine(function: Callable[..., Any]) -> Any:
    """Mark a part of a kernel that is large enough to be worth a call."""
    return Part(function, False)


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple
