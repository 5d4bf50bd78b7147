"""Id maps that search through our flat index. faiss's own would call its C++ scan."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.flat import swig
from adaptive_index.flat.base import FLOAT32, IndexBase, plain_field, require_float32
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.index import AdaptiveFlatIndex, StandIn, flat_around
from adaptive_index.flat.inputs import as_ids, as_vectors
from adaptive_index.flat.selectors import BatchMemory
from adaptive_index.flat.settings import Settings


class IDMapStandIn(StandIn):
    """Gives faiss's own id map for any index that is not ours."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        if "_replaces" in vars(cls) and not (given and isinstance(given[0], AdaptiveFlatIndex)):
            return vars(cls)["_replaces"](*given)
        return super().__call__(*arguments, **options)


class IndexIDMap(IndexBase, faiss.IndexIDMap, metaclass=IDMapStandIn):
    """Gives the rows of an empty flat index ids of the caller's choosing. Ties go to the row added first."""

    _replaces: Any = faiss.IndexIDMap
    _inner: AdaptiveFlatIndex = None  # type: ignore[assignment]
    _ids_lent = False

    def __init__(self, index: AdaptiveFlatIndex) -> None:
        self._take_rows_of(index)
        self._native = self._replaces(index._native)

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        self._take_rows_of(flat_around(swig.flat_part(native), settings))
        swig.own_ids(native)
        self._native = native

    def _take_rows_of(self, index: AdaptiveFlatIndex) -> None:
        if not isinstance(index, AdaptiveFlatIndex):
            raise InputError(f"this id map needs an adaptive flat index; use faiss's own for a {type(index).__name__}")
        self._inner, self._store = index, index._store

    own_fields = plain_field("own_fields")

    @property  # type: ignore[override]
    def index(self) -> AdaptiveFlatIndex:
        return self._inner

    @index.setter
    def index(self, index: AdaptiveFlatIndex) -> None:
        taker = self._store.taker
        self._take_rows_of(index)
        self._native.index = index._native
        if taker:
            self._store.hand_over(taker)

    @property
    def id_map(self) -> Any:
        # Searches read the ids afresh, so the caller may write to them, and only remembered masks could go stale.
        self._ids_lent = True
        return self._native.id_map

    @id_map.setter
    def id_map(self, ids: Any) -> None:
        self._store.change(setattr, self._native, "id_map", ids)

    def _batch_memory(self) -> BatchMemory:
        return BatchMemory() if self._ids_lent else super()._batch_memory()

    def _id_map(self) -> swig.Native:
        self._checked_ids()
        return self._native

    def _checked_ids(self) -> np.ndarray:
        ids, count = swig.ids_view(self._native), len(self._store.rows())
        if len(ids) != count:
            raise RuntimeError(f"the id map has {len(ids)} ids, but its index has {count} rows: one was changed alone")
        return ids

    def _ids_at(self, positions: np.ndarray) -> np.ndarray:
        ids = self._checked_ids()
        if not len(ids):
            return positions
        found = ids[positions]
        found[positions < 0] = -1
        return found

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        raise RuntimeError("add does not make sense with IndexIDMap, use add_with_ids")

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append a float32 copy of the rows of `x`, with one int64 id each."""
        require_float32(numeric_type)
        rows = as_vectors(x, self._store.flat.d)
        ids = as_ids(ids, "ids", len(rows))
        self._store.change(self._native.add_with_ids_c, len(rows), faiss.swig_ptr(rows), faiss.swig_ptr(ids))

    def add_sa_codes(self, codes: np.ndarray, ids: ArrayLike | None = None) -> None:
        """Append rows given as their float32 bytes, with one id each."""
        if ids is None:
            raise InputError("an id map needs ids")
        IndexIDMap.add_with_ids(self, self._store.flat.sa_decode(codes), ids)

    def _remove_natively(self, removed: np.ndarray) -> None:
        self._native.remove_ids_c(faiss.IDSelectorBatch(swig.ids_view(self._native)[removed]))

    def _append_from(self, other: swig.Native, add_id: int) -> None:
        IndexIDMap.add_with_ids(self, swig.rows_view(swig.flat_part(other)), swig.ids_view(other) + add_id)

    def _write(self, stream: Any) -> None:
        self._store.lock.read(self._checked_ids)
        super()._write(stream)


class IndexIDMap2(IndexIDMap, faiss.IndexIDMap2):
    """An `IndexIDMap` that can also reconstruct a row from its id."""

    _replaces: Any = faiss.IndexIDMap2

    rev_map = plain_field("rev_map")

    def construct_rev_map(self) -> None:
        self._store.lock.write(self._native.construct_rev_map)

    def check_consistency(self) -> None:
        self._store.lock.read(self._native.check_consistency)

    def _reset(self) -> None:
        super()._reset()
        self._native.construct_rev_map()  # faiss's reset leaves the old ids in it
