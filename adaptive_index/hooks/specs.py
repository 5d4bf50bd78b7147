"""What a plugin may offer. A plugin is a module named by an entry point in the group "adaptive_index"."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import pluggy

from adaptive_index.engine import Ordering

GROUP = "adaptive_index"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class Backend(Protocol):
    """An index in faiss's convention: `search` returns squared L2, best first, padded with id -1.

    These members are optional:

    - `prepare()` finishes the build, and is timed with it.
    - `explain(x, k)` returns an object whose `fraction_read` is the share of coordinates read.
    - `approximate` is true if the index may miss neighbours.
    - `efforts(k)` returns `{label: search}`, from the least effort to the most. Each `search(x, k)` answers as the
      index's own does, at one setting of its trade between speed and recall.
    """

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
