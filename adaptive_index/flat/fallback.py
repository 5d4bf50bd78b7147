"""Turns an instance of one of our classes into faiss's own, when it is asked to be an index that we do not replace."""

import inspect
from functools import cache
from typing import Any

from adaptive_index.flat import swig
from adaptive_index.flat.stand_in import StandIn


def turn_into_faiss(index: Any, native: swig.Native) -> None:
    """Make `index` the Python object of `native`. An instance of a user's subclass keeps the user's methods."""
    kind: type = type(index)
    index._native = None
    index.__class__ = index._replaces if "_replaces" in vars(kind) else _without_our_methods(kind)
    vars(index).update({"referenced_objects": []} | vars(native))


@cache
def _without_our_methods(subclass: type) -> type:
    """Return a subclass of a user's subclass, in which faiss's methods come ahead of ours but behind the user's."""
    ours = next(kind for kind in subclass.__mro__ if "_replaces" in vars(kind))
    theirs = vars(ours)["_replaces"]
    names = {name for kind in ours.__mro__ if kind not in theirs.__mro__ for name in vars(kind)}
    members: dict[str, Any] = {
        name: inspect.getattr_static(theirs, name, None) for name in names if not name.startswith("_")
    }
    members |= {name: getattr(theirs, name) for name in ("__repr__", "__dir__", "__getstate__")}
    members |= {"__copy__": None, "__deepcopy__": None}
    members["__reduce__"] = lambda self: (object.__new__, (subclass,), self.__getstate__())
    bases = subclass, StandIn(theirs.__name__, (ours,), members)
    return type(subclass)(subclass.__name__, bases, {"__module__": subclass.__module__})
