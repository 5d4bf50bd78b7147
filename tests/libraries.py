"""The libraries that only tests use. `python -m tests.libraries NAME:SET...` builds some ahead, side by side."""

import ctypes
import sys
from types import UnionType
from typing import get_type_hints

from kernel_compiler import building

FOLDER = building.ROOT / "build"
CHECKING_BOUNDS = {"checked": building.KERNEL_SOURCES, "reaching": ("tests/kernel_compiler/reaching.py",)}
# The kernels that have reached outside an array. An error alone could be lost, since background work survives one.
OUT_OF_BOUNDS = []


def described(name, instruction_set):
    """A library that does not check bounds has the kernels of its namesake in tests/engine/kernels."""
    sources = CHECKING_BOUNDS.get(name, (f"tests/engine/kernels/{name}.py",))
    return building.Library(instruction_set, FOLDER / name, sources, checks_bounds=name in CHECKING_BOUNDS)


def load(name):
    """Build a library if it is stale. Use it from now on, and check the arguments of each call of it."""
    from adaptive_index.engine.runtime import library

    wanted, before = described(name, library.INSTRUCTION_SET), library.ENTRY_POINTS.copy()
    building.build([wanted])
    library.add_kernels(ctypes.CDLL(str(wanted.path)))
    for kernel, entry_point in library.ENTRY_POINTS.items():
        if entry_point is not before.get(kernel):
            library.ENTRY_POINTS[kernel] = checking(kernel, entry_point)


def parameters_of(kernel):
    from adaptive_index.engine.kernels.language import KERNELS

    hints = get_type_hints(KERNELS[kernel], include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return"}


def checking(kernel, entry_point):
    parameters = {}

    def call(*arguments):
        parameters.update(parameters or parameters_of(kernel))
        for (name, annotation), argument in zip(parameters.items(), arguments, strict=True):
            require_type(argument, annotation, name)
        try:
            return entry_point(*arguments)
        except SystemError:
            OUT_OF_BOUNDS.append(kernel)
            raise IndexError(f"{kernel} reached outside an array") from None

    return call


def require_type(value, annotation, name):
    from adaptive_index.engine.kernels.arguments import Struct, require_array

    if hasattr(annotation, "__metadata__"):
        require_array(value, annotation, name)
    elif isinstance(annotation, UnionType) or issubclass(annotation, Struct):
        assert isinstance(value, annotation), name
    elif issubclass(annotation, tuple):
        for (field, hint), part in zip(annotation.__annotations__.items(), value, strict=True):
            require_type(part, hint, f"{name}.{field}")


if __name__ == "__main__":
    orders = [word.split(":") for word in sys.argv[1:]]
    building.build(
        [described(name, each) for name, set_name, *rest in orders for each in building.sets_named([set_name], *rest)]
    )
