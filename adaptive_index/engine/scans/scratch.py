"""Keeps working memory from one search for the next, since making it takes longer than a small search does.

Whoever borrows some has it alone until it is given back. What an exception keeps from being given back is just freed.
"""

from collections.abc import Callable
from typing import Any

from ..runtime.memory import MEGABYTE

_MOST_KEPT = 48 * MEGABYTE  # of one kind, and of all other kinds together when a new one is made
_MOST_KINDS = 64

# A function that makes scratch, and its arguments.
Kind = tuple[Any, ...]

_spare: dict[Kind, list[Any]] = {}
_sizes: dict[Kind, int] = {}


def borrow(kind: Kind) -> Any:
    try:
        return _spare[kind].pop()
    except (KeyError, IndexError):
        pass
    if (
        len(_spare) >= _MOST_KINDS
        or sum(len(some) * _sizes.get(key, 0) for key, some in list(_spare.items())) > _MOST_KEPT
    ):
        _spare.clear()
        _sizes.clear()
    make: Callable[..., Any] = kind[0]
    scratch = make(*kind[1:])
    _sizes[kind] = scratch.nbytes
    return scratch


def give_back(kind: Kind, scratch: Any) -> None:
    kept = _spare.setdefault(kind, [])
    if (len(kept) + 1) * _sizes.get(kind, _MOST_KEPT + 1) <= _MOST_KEPT:
        kept.append(scratch)


def rounded_up(count: int) -> int:
    """Return one of a few sizes, so that calls of similar size can share scratch."""
    unit = 1 << max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit
