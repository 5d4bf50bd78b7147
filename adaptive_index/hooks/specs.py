"""What a plugin may offer. A plugin is a module named by an entry point in the group "adaptive_index"."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import pluggy

from adaptive_index.engine.ordering import Ordering

GROUP = "adaptive_index"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class Backend(Protocol):
    """An index in faiss's convention. It may also have `prepare()`, `explain(x, k)` and a true `approximate`."""

    def train(self, x: np.ndarray, /) -> object: ...

    def add(self, x: np.ndarray, /) -> object: ...

    def search(self, x: np.ndarray, k: int, /) -> tuple[np.ndarray, np.ndarray]: ...


@hookspec
def adaptive_index_orderings() -> Mapping[str, Callable[[], Ordering]] | None:
    """Return this plugin's orderings: by name, a callable that makes a new unfitted one.

    Called once per process, when the plugin is loaded. None offers nothing.
    """


@hookspec
def adaptive_index_backends() -> Mapping[str, Callable[[int, int], Backend]] | None:
    """Return this plugin's backends: by name, a `factory(d, metric)` that makes an empty index.

    Called once per process, when the plugin is loaded. None offers nothing. `metric` is a faiss metric number, and a
    factory that cannot serve it raises ValueError.
    """
