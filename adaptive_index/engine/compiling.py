"""The two decorators under which all of the engine's machine code is compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

# numba notices an edit only in the file of the cached function itself. Naming the cache after every source file
# keeps a kernel from outliving a change to a callee or a constant elsewhere.
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point: serial, free of the GIL, and cached on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST:08x}"
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found no usable cache folder
        return njit(nogil=True, **_OPTIONS)(function)


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel. It cannot allocate, and so pays for no reference counting."""
    return njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
