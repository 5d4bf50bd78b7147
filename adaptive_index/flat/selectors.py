"""Turns a faiss IDSelector into one bool per row.

faiss asks a selector about every row in turn. The kinds whose contents can be read are done in bulk instead.
"""

import weakref
from collections import deque
from typing import Any

import faiss
import numpy as np

from adaptive_index.flat import swig

COMBINATIONS = {
    faiss.IDSelectorAnd: np.logical_and,
    faiss.IDSelectorOr: np.logical_or,
    faiss.IDSelectorXOr: np.logical_xor,
}


class BatchMemory:
    """The masks of the last few IDSelectorBatch objects, which hide their ids but cannot change."""

    def __init__(self) -> None:
        self._entries: deque[tuple[weakref.ref[Any], np.ndarray]] = deque(maxlen=8)

    def recall(self, selector: Any) -> np.ndarray | None:
        return next((mask for known, mask in tuple(self._entries) if known() is selector), None)

    def remember(self, selector: Any, mask: np.ndarray) -> None:
        self._entries.append((weakref.ref(selector), mask))


def members(selector: Any, count: int, id_map: swig.Native | None, memory: BatchMemory) -> np.ndarray:
    """Return which of `count` rows are selected, by position or by id. The result may be shared: never write to it."""
    kind = type(selector)
    if kind is faiss.IDSelectorAll or count == 0:
        return np.ones(count, bool)
    if kind is faiss.IDSelectorNot:
        return ~members(swig.typed_selector(selector, "sel"), count, id_map, memory)
    if kind in COMBINATIONS:
        sides = (members(swig.typed_selector(selector, side), count, id_map, memory) for side in ("lhs", "rhs"))
        return COMBINATIONS[kind](*sides)
    ids = None if id_map is None else swig.ids_view(id_map)
    if kind is faiss.IDSelectorRange:
        return _in_range(selector.imin, selector.imax, count, ids)
    if kind is faiss.IDSelectorArray:
        return listed(swig.listed_ids(selector), count, ids)
    if kind is faiss.IDSelectorBitmap and ids is None:
        bitmap = swig.bitmap_bytes(selector, (count + 7) // 8)
        return (
            np.unpackbits(bitmap, count=count, bitorder="little").view(bool) if len(bitmap) else np.zeros(count, bool)
        )
    mask = memory.recall(selector)
    if mask is None:
        mask = np.zeros(count, bool)
        mask[swig.ask_selector(selector, count, id_map)] = True
        if kind is faiss.IDSelectorBatch:
            memory.remember(selector, mask)
    return mask


def listed(wanted: np.ndarray, count: int, ids: np.ndarray | None) -> np.ndarray:
    """Return which rows have one of the wanted ids. Absent and repeated ones are ignored."""
    if ids is not None:
        return np.isin(ids, wanted)
    mask = np.zeros(count, bool)
    mask[wanted[wanted.view(np.uint64) < count]] = True  # a negative id turns huge
    return mask


def selector_for(mask: np.ndarray) -> Any:
    """Return a faiss selector of the positions that are true."""
    return swig.untyped.IDSelectorBitmap(np.packbits(mask, bitorder="little"))


def _in_range(start: int, stop: int, count: int, ids: np.ndarray | None) -> np.ndarray:
    if ids is not None:
        return (ids >= start) & (ids < stop)
    mask = np.zeros(count, bool)
    mask[max(start, 0) : max(stop, 0)] = True
    return mask
