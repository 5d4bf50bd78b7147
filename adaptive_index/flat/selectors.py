"""Turns a faiss IDSelector into one bool per row.

faiss asks a selector about every row in turn. The kinds whose contents can be read are done in bulk instead.
"""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import faiss
import numpy as np

from adaptive_index.engine import Allowed
from adaptive_index.flat import swig
from adaptive_index.flat.deferred import ids_of_batch
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.id_lookup import scan_for_ids
from adaptive_index.flat.ids import as_ids
from adaptive_index.flat.stand_in import StandIn


class IDSelectorArray(faiss.IDSelectorArray, metaclass=StandIn):
    """Selects the given ids, as `faiss.IDSelectorArray` does, and works wherever that does.

    Args:
        *arguments: A sequence of ids, or a count and a `faiss.swig_ptr` to that many int64 ids.

    Raises:
        InputError: It is given booleans, fractions or a matrix, from which faiss would make other ids.
    """

    _replaces: type = faiss.IDSelectorArray

    def __init__(self, *arguments: Any) -> None:
        if len(arguments) == 1:
            arguments = (as_ids(arguments[0], "the selector's argument", ordered=False),)
        super().__init__(*arguments)


# By name, so that a kind that a faiss release has renamed is simply asked about every row.
_KINDS = {kind: name for name, kind in vars(swig.real).items() if name.startswith("IDSelector")}
_KINDS[IDSelectorArray] = "IDSelectorArray"
_COMBINATIONS = {"IDSelectorAnd": np.logical_and, "IDSelectorOr": np.logical_or, "IDSelectorXOr": np.logical_xor}
_NEVER_FAIL = ("IDSelectorAll", "IDSelectorRange", "IDSelectorArray", "IDSelectorBatch", "IDSelectorBitmap")


class MaskCache:
    """The masks of the last few IDSelectorBatch objects, which cannot change."""

    def __init__(self) -> None:
        self._entries: deque[tuple[weakref.ref[Any], np.ndarray]] = deque(maxlen=8)

    def get(self, selector: Any) -> np.ndarray | None:
        return next((mask for known, mask in tuple(self._entries) if known() is selector), None)

    def put(self, selector: Any, mask: np.ndarray) -> None:
        self._entries.append((weakref.ref(selector), mask))


@dataclass
class Keys:
    """The numbers that a selector is asked about, one per row.

    Attributes:
        ids: The numbers, or None if they are the positions.
        id_map: The native that holds `ids`, if one does.
        find: Returns the positions at which `ids` has one of the wanted values.
    """

    count: int
    cache: MaskCache = field(default_factory=MaskCache)
    ids: np.ndarray | None = None
    id_map: swig.Native | None = None
    find: Callable[[np.ndarray, np.ndarray], np.ndarray] = scan_for_ids

    def values(self) -> np.ndarray:
        return np.arange(self.count) if self.ids is None else self.ids

    def rows_of(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return some positions, and where those of each wanted id start and stop among them. Each id's ascend."""
        ids, order = self.values(), np.argsort(wanted)
        positions = np.sort(self.find(ids, wanted))
        positions = positions[np.diff(positions, prepend=-1) > 0]
        positions = positions[np.argsort(ids[positions], kind="stable")]
        found, (starts, stops) = ids[positions], np.empty((2, len(wanted)), np.int64)
        # Searching in order is several times as fast.
        starts[order], stops[order] = found.searchsorted(wanted[order]), found.searchsorted(wanted[order], "right")
        return positions, starts, stops


def selector_in(params: Any) -> Any:
    if not isinstance(params, swig.real.SearchParameters):
        raise InputError(f"params must be a faiss.SearchParameters, not {params!r}")
    return swig.typed_field(params, "sel")


def allowed_rows(selector: Any, keys: Keys) -> Allowed:
    """`members` in the form that the engine reads fastest: a range of positions needs no flags."""
    if keys.ids is None and _KINDS.get(type(selector)) == "IDSelectorRange":
        start = min(max(selector.imin, 0), keys.count)
        return range(start, min(max(selector.imax, start), keys.count))
    return members(selector, keys)


def members(selector: Any, keys: Keys) -> np.ndarray:
    """Return which rows are selected. The result may be shared: never write to it."""
    kind, count, ids = _kind(selector), keys.count, keys.ids
    if kind == "IDSelectorAll" or count == 0:
        return np.ones(count, bool)
    if kind == "IDSelectorNot":
        return ~members(swig.typed_field(selector, "sel"), keys)
    if kind in _COMBINATIONS:
        return _combined(kind, swig.typed_field(selector, "lhs"), swig.typed_field(selector, "rhs"), keys)
    if kind == "IDSelectorTranslated":
        return members(swig.typed_field(selector, "sel"), _translated(keys.values(), swig.ids_view(selector)))
    if kind == "IDSelectorRange":
        return _in_range(selector.imin, selector.imax, count, ids)
    if kind == "IDSelectorArray":
        return listed(swig.listed_ids(selector), keys)
    if kind == "IDSelectorBitmap" and ids is None:
        bitmap = swig.bitmap_bytes(selector, (count + 7) // 8)
        return (
            np.unpackbits(bitmap, count=count, bitorder="little").view(bool) if len(bitmap) else np.zeros(count, bool)
        )
    mask = keys.cache.get(selector)
    if mask is None:
        wanted = ids_of_batch(selector)
        mask = _asked(selector, keys) if wanted is None else listed(wanted, keys)
        if kind == "IDSelectorBatch":
            keys.cache.put(selector, mask)
    return mask


def listed(wanted: np.ndarray, keys: Keys) -> np.ndarray:
    """Return which rows have one of the wanted ids. Absent and repeated ones are ignored."""
    if keys.ids is not None:
        return _mask(keys.find(keys.ids, wanted), keys.count)
    return _mask(wanted[wanted.view(np.uint64) < keys.count], keys.count)  # a negative id turns huge


def selector_for(mask: np.ndarray) -> Any:
    """Return a faiss selector of the positions that are true."""
    return swig.real.IDSelectorBitmap(np.packbits(mask, bitorder="little"))


def _kind(selector: Any) -> str | None:
    return _KINDS.get(type(selector)) if ids_of_batch(selector) is None else "IDSelectorBatch"


def _mask(positions: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    mask[positions] = True
    return mask


def _asked(selector: Any, keys: Keys) -> np.ndarray:
    id_map = keys.id_map if keys.id_map is not None or keys.ids is None else swig.id_map_of(keys.ids)
    return _mask(swig.ask_selector(selector, keys.count, id_map), keys.count)


def _combined(kind: str, left: Any, right: Any, keys: Keys) -> np.ndarray:
    mask = members(left, keys)
    if kind == "IDSelectorXOr" or not _may_fail(right):
        return _COMBINATIONS[kind](mask, members(right, keys))
    # faiss asks the right side only where the left leaves the answer open, so the left may be guarding it.
    undecided = np.flatnonzero(mask if kind == "IDSelectorAnd" else ~mask)
    mask = mask.copy()
    mask[undecided] = members(right, Keys(len(undecided), ids=keys.values()[undecided]))
    return mask


def _may_fail(selector: Any) -> bool:
    kind = _kind(selector)
    if kind == "IDSelectorNot":
        return _may_fail(swig.typed_field(selector, "sel"))
    if kind in _COMBINATIONS:
        return any(_may_fail(swig.typed_field(selector, side)) for side in ("lhs", "rhs"))
    return kind not in _NEVER_FAIL


def _translated(values: np.ndarray, table: np.ndarray) -> Keys:
    outside = values[values.view(np.uint64) >= len(table)]
    if len(outside):
        raise InputError(
            f"an IDSelectorTranslated with {len(table)} entries was asked about {outside[0]}; an id map translates "
            "positions to ids by itself, so give it the selector inside"
        )
    return Keys(len(values), ids=table[values])


def _in_range(start: int, stop: int, count: int, ids: np.ndarray | None) -> np.ndarray:
    if ids is not None:
        return (ids >= start) & (ids < stop)
    mask = np.zeros(count, bool)
    mask[max(start, 0) : max(stop, 0)] = True
    return mask
