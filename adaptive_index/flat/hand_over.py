"""Notices when faiss's C++ gets lasting access to an index, and tells the user what that costs.

SWIG finds the C++ object behind a Python one by reading its `this` attribute. Our indexes answer with their native's,
so each such read is a hand-over to C++, which may keep the pointer and change the rows unseen at any later time. The
only exceptions are a few functions that are known to change nothing.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import attrgetter
from types import CodeType
from typing import Any

from adaptive_index.flat import swig

_GENERATED = sys.modules[swig.real.Index.__module__]


def _code_of(module: Any, *names: str) -> set[CodeType]:
    """A function that a faiss release has renamed is left out. Calling it is then a hand-over, which costs speed."""
    found = set()
    for name in names:
        with suppress(AttributeError):
            found.add(attrgetter(name)(module).__code__)
    return found


_READ_ONLY_FUNCTIONS = _code_of(swig.real, "vector_to_array") | _code_of(
    _GENERATED,
    "write_index",
    "clone_index",
    # Code that serves several types of index tries these on each. They find nothing to keep or tune in a flat one.
    "extract_index_ivf",
    "try_extract_index_ivf",
    "ParameterSpace.set_index_parameter",
    "ParameterSpace.set_index_parameters",
)


def possible_writer() -> str | None:
    """Name the caller's caller, which is asking for a pointer, or return None if it is known only to read."""
    frame = sys._getframe(2)
    code = frame.f_code
    if frame.f_globals is not vars(_GENERATED):
        return (
            None if code in _READ_ONLY_FUNCTIONS else f"{code.co_qualname} in {code.co_filename}, line {frame.f_lineno}"
        )
    # faiss wraps this constructor, so only its name identifies it. It keeps a pointer, but only ever reads the ids.
    only_reads = code in _READ_ONLY_FUNCTIONS or code.co_qualname == "IDSelectorTranslated.__init__"
    return None if only_reads else code.co_qualname


def safe_to_read(instance: Any) -> list[str]:
    """Return `dir` without the fields that read `this`: debuggers and `inspect.getmembers` read all that it lists."""

    def reads_this(name: str) -> bool:
        owner = next((kind for kind in type(instance).__mro__ if name in vars(kind)), object)
        return name == "this" or (owner.__module__ == _GENERATED.__name__ and isinstance(vars(owner)[name], property))

    return [name for name in object.__dir__(instance) if not reads_this(name)]


def reason(writer: str) -> str:
    return (
        f"the index was handed over to faiss's C++ (by {writer}), which can change its rows unseen, so searches read "
        "every row; adaptive_index.from_faiss(index) gives a copy that can be pruned again"
    )


def warn(writer: str) -> None:
    """Warn at the line of the user's program that is searching."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("adaptive_index."):
        level, frame = level + 1, frame.f_back
    warnings.warn(reason(writer), stacklevel=level)


class _WatchedVector:
    """Mixed in ahead of the class of a C++ vector. Whatever it does not override reads `this`."""

    def __init__(self, vector: Any, on_hand_over: Callable[[str | None], None]) -> None:
        self._vector, self._on_hand_over = vector, on_hand_over

    @property
    def this(self) -> Any:
        self._on_hand_over(possible_writer())
        return self._vector.this

    def data(self) -> Any:
        self._on_hand_over(possible_writer())
        return self._vector.data()

    def size(self) -> int:
        return self._vector.size()

    def at(self, n: int) -> int:
        return self._vector.at(n)

    @property
    def is_owned(self) -> bool:
        return not swig.is_mapped(self._vector)

    def __repr__(self) -> str:
        return repr(self._vector)

    def __dir__(self) -> list[str]:
        return safe_to_read(self)


@cache
def _watched_class(kind: type) -> type:
    return type(kind.__name__, (_WatchedVector, kind), {})  # faiss's helpers go by the name of the class


def watched(vector: Any, on_hand_over: Callable[[str | None], None]) -> Any:
    """Return a stand-in for a C++ vector, which calls `on_hand_over` with `possible_writer` before C++ gets it."""
    kind: type = type(vector)
    return _watched_class(kind)(vector, on_hand_over)
