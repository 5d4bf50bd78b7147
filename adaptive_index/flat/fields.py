"""Forwards the fields and the simple methods of an index to its native."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adaptive_index.flat.openmp import between_forks, with_safe_openmp


def _plain(value: Any) -> Any:
    """SWIG refuses numpy's scalars."""
    return value.item() if isinstance(value, np.generic) else value


def plain_field(name: str) -> Any:
    """Forward a field that has no bearing on answers."""
    return property(lambda self: getattr(self._native, name), lambda self, value: setattr(self._native, name, value))


def metric_field(name: str) -> Any:
    def assign(self: Any, value: Any) -> None:
        self._store.forget_layout()
        setattr(self._native, name, _plain(value))

    return plain_field(name).setter(lambda self, value: self._store.lock.write(assign, self, value))


def shape_field(name: str) -> Any:
    """Forward a field that is only set by code that goes on to fill the index by hand."""

    def assign(self: Any, value: Any) -> None:
        self._store.hand_over(f"an assignment to {name}")
        self._store.change(setattr, self._native, name, value)

    return plain_field(name).setter(assign)


def reading_method(name: str) -> Any:
    """Forward a method that changes no row and keeps no pointer."""
    return _method(name, lambda self, call: self._store.lock.read(between_forks, call))


def appending_method(name: str) -> Any:
    """Forward a method that keeps no pointer, and at most appends rows or trains a transform."""
    return _method(name, lambda self, call: self._store.change(with_safe_openmp, call))


def handing_over_method(name: str) -> Any:
    """Forward a method whose result points at the rows. If faiss refuses the call, nothing is handed over."""

    def run(self: Any, call: Callable[[], Any]) -> Any:
        self._store.lock.read(call)
        return getattr(type(self._native), name)(self)  # again, since a hand-over moves mapped rows

    return _method(name, run)


def _method(name: str, run: Callable[[Any, Callable[[], Any]], Any]) -> Any:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        given, named = [*map(_plain, arguments)], {key: _plain(value) for key, value in options.items()}
        return run(self, lambda: getattr(self._native, name)(*given, **named))

    method.__name__ = name
    method.__doc__ = f"faiss's own `{name}`."
    return method
