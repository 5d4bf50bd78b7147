"""Makes our indexes out of faiss's."""

import copy
from typing import Any

import faiss

from adaptive_index.flat import swig
from adaptive_index.flat.base import IndexBase, native_of
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.id_map import IndexIDMap, IndexIDMap2
from adaptive_index.flat.index import flat_around
from adaptive_index.flat.settings import Settings


def from_faiss(index: faiss.Index) -> Any:
    """Return our copy of a flat index, or of an id map over one. The original is left as it is."""
    native = native_of(index)
    if swig.flat_part(native) is None:
        raise InputError(f"only a flat index or an id map over one can be adopted, not a {type(native).__name__}")
    return clone_index(index)


def clone_index(index: faiss.Index) -> Any:
    """Return a copy of any index: ours if it is flat or an id map over a flat one."""
    return copy.copy(index) if isinstance(index, IndexBase) else adopted(faiss.clone_index(index), Settings())


def adopted(native: swig.Native, settings: Settings) -> Any:
    """Wrap a faiss index that nobody else refers to. One of a type that we do not replace is returned as it is."""
    if swig.flat_part(native) is None:
        return native
    if type(native) in swig.NATIVE_FLAT:
        return flat_around(native, settings)
    return (IndexIDMap2 if type(native) is faiss.IndexIDMap2 else IndexIDMap)._around(native, settings)
