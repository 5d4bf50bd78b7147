"""Makes our indexes out of faiss's."""

import copy
import dataclasses
from types import EllipsisType
from typing import Any

import faiss

from adaptive_index.engine import Ordering
from adaptive_index.flat import swig
from adaptive_index.flat.base import is_ours, native_of
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.openmp import between_forks
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.stand_in import stand_in_for


def from_faiss(
    index: faiss.Index,
    *,
    ordering: str | Ordering | type[Ordering] | EllipsisType = ...,
    rotation: str | EllipsisType | None = ...,
    auto_prepare: bool | EllipsisType = ...,
) -> Any:
    """Return our copy of a flat index. The original is left as it is.

    A setting that is left out keeps its value if `index` is one of ours, and otherwise has its default.

    Args:
        index: A flat index, faiss's or ours, with or without an `IndexPreTransform` and an id map around it.
        ordering: As for `AdaptiveFlatIndex`.
        rotation: As for `AdaptiveFlatIndex`.
        auto_prepare: As for `AdaptiveFlatIndex`.

    Raises:
        InputError: The index is of another type, or `rotation` is not valid.
        ValueError: No installed plugin offers the ordering.
    """
    native = native_of(index)
    if not swig.layers(native):
        kind = type(native).__name__
        raise InputError(f"only a flat index, with or without transforms and an id map, can be adopted: got {kind}")
    given: dict[str, Any] = {"ordering": ordering, "rotation": rotation, "auto_prepare": auto_prepare}
    changes = {name: value for name, value in given.items() if value is not ...}
    if is_ours(index):
        return index._copy(dataclasses.replace(index._store.settings, **changes))
    settings = Settings(**changes)
    return adopted(between_forks(swig.cloned, native), settings)


def clone_index(index: faiss.Index) -> Any:
    """Return a copy of any index: one of ours if `from_faiss` can adopt it, and otherwise faiss's."""
    if is_ours(index):
        return copy.copy(index)
    can_adopt = isinstance(index, faiss.Index) and swig.layers(native_of(index))
    return from_faiss(index) if can_adopt else swig.real.clone_index(index)


def downcast_index(index: faiss.Index) -> Any:
    """Return an index as its full type. One of ours has that already, and is returned as it is."""
    return index if is_ours(index) else swig.real.downcast_index(index)


def adopted(native: swig.Native, settings: Settings) -> Any:
    """Wrap a faiss index that nobody else refers to. One of a type that we do not replace is returned as it is."""
    return stand_in_for(type(native))._from_native(native, settings) if swig.layers(native) else native
