"""The metaclass of the classes that replace faiss's."""

from abc import ABCMeta
from typing import Any

_STAND_INS: dict[type, Any] = {}


class StandIn(ABCMeta):
    """Makes a class that names one of faiss's in `_replaces` count faiss's own instances as its own.

    It derives from ABCMeta only so that a user's subclass can have an abstract base too, as one of faiss's can.
    """

    def __init__(cls, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if "_replaces" in vars(cls):
            _STAND_INS[vars(cls)["_replaces"]] = cls

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        # A user's subclass has no `_replaces` of its own, and gets the usual rule.
        return type.__subclasscheck__(vars(cls).get("_replaces", cls), subclass)


def stand_in_for(kind: type) -> Any:
    """Return our class for one of faiss's."""
    return _STAND_INS[kind]
