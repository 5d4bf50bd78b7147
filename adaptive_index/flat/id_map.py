"""Id maps that search through our flat index. faiss's own would call its C++ scan."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import faiss
import numpy as np

from adaptive_index.engine import Allowed, widened
from adaptive_index.flat import hand_over, swig
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.id_lookup import IdLookup
from adaptive_index.flat.openmp import between_forks
from adaptive_index.flat.pre_transform import IndexPreTransform, is_for_transforms
from adaptive_index.flat.selectors import Keys, members, selector_in
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.stand_in import StandIn
from adaptive_index.flat.wrapper import Wrapper

_TRANSLATED_AT_ONCE = 2**16  # ids


class IndexIDMap(Wrapper, faiss.IndexIDMap, metaclass=StandIn):
    """Gives the rows of an index ids of the caller's choosing. Ties go to the row added first.

    Selectors see the ids. As in faiss, an `IDSelectorTranslated` that is given directly to a search sees positions;
    inside another selector, or in `remove_ids`, it sees ids and translates them once more.

    Args:
        index: An empty index. Unless it is one of ours, flat or behind transforms, the result is faiss's own id map.

    Raises:
        RuntimeError: The index is not empty.
    """

    _replaces: Any = faiss.IndexIDMap
    _lookup: IdLookup | None = None
    _ids_exposed = False

    def _can_hold(self, index: Any) -> bool:
        return super()._can_hold(index) and not any(
            type(layer) in swig.NATIVE_ID_MAP for layer in swig.layers(index._native)
        )

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        swig.copy_mapped_ids(native)
        super()._bind(native, settings)

    @property
    def id_map(self) -> Any:
        """The C++ vector of the rows' ids. `faiss.vector_to_array` copies it.

        Once your code has had the means to write to it, as from `data()`, each lookup of an id reads every id.
        """
        return hand_over.watched(self._native.id_map, self._expose_ids)

    @id_map.setter
    def id_map(self, ids: Any) -> None:
        def assign() -> None:
            self._lookup = None
            self._native.id_map = ids

        self._store.change(assign)

    def _expose_ids(self, writer: str | None) -> None:
        # Searches read the ids afresh, so others may write to them, and only what is derived from them is lost.
        if writer:
            self._ids_exposed = True
            self._update_rev_map()

    def _is_exposed(self) -> bool:
        return self._ids_exposed or self._store.handed_over_by is not None

    def _input_d(self) -> int:
        return self._inner._input_d()  # its own `d` does not follow an assignment to `index`

    def _checked_ids(self) -> np.ndarray:
        ids, count = swig.ids_view(self._native), len(self._store.rows())
        if len(ids) != count:
            raise RuntimeError(f"the id map has {len(ids)} ids, but its index has {count} rows: one was changed alone")
        return ids

    def _keys(self) -> Keys:
        ids = self._checked_ids()
        if self._is_exposed():
            return Keys(len(ids), ids=ids, id_map=self._native)
        lookup = self._lookup = self._lookup or IdLookup()
        return Keys(len(ids), self._store.mask_cache(self._native), ids, self._native, lookup.find)

    def _allowed(self, params: Any) -> Allowed:
        if isinstance(self._inner, IndexPreTransform) and is_for_transforms(params):
            return self._inner._allowed(params)  # faiss passes these on, so their selector sees positions
        selector = selector_in(params)
        if selector is None:
            return None
        # As in faiss's searches, a selector that translates positions by itself is not given the ids.
        return members(selector, self._inner._keys() if swig.is_translated(selector) else self._keys())

    def _ids_at(self, positions: np.ndarray) -> np.ndarray:
        ids = self._checked_ids()
        if not len(ids):
            return positions
        if positions.size <= _TRANSLATED_AT_ONCE:
            found = ids[positions]
            found[positions < 0] = -1
            return found
        # A large result is rewritten a piece at a time, so that it is not held twice.
        found = np.ascontiguousarray(positions)
        cells = found.reshape(-1)
        for start in range(0, len(cells), _TRANSLATED_AT_ONCE):
            piece = cells[start : start + _TRANSLATED_AT_ONCE]
            np.copyto(piece, ids[piece], where=piece >= 0)
        return found

    def _vectors_of(self, keys: np.ndarray) -> np.ndarray:
        _, last = self._first_and_last_positions(keys)
        return self._restored(widened(self._store.rows()[last]))

    def _positions_of(self, keys: np.ndarray) -> np.ndarray:
        first, last = self._first_and_last_positions(keys)
        shared = keys[first != last]
        if len(shared):
            raise RuntimeError(f"several rows have the id {shared[0]}; use remove_ids and add_with_ids to replace them")
        return first

    def _first_and_last_positions(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Several rows may have one id."""
        positions, starts, ends = self._keys().rows_of(keys)
        missing = keys[starts == ends]
        if len(missing):
            raise RuntimeError(f"key {missing[0]} not found")
        return positions[starts], positions[ends - 1]

    def _extend(self, rows: np.ndarray, ids: np.ndarray | None) -> None:
        if ids is None:
            raise InputError("an id map needs ids")
        super()._extend(rows, None)
        vector = self._native.id_map
        count = vector.size()
        vector.resize(count + len(ids))
        swig.ids_view(self._native)[count:] = ids
        self._ids_changed(len(ids))

    def _truncate(self, count: int) -> None:
        super()._truncate(count)
        swig.truncate(self._native.id_map, count)

    def _removal(self, kept: np.ndarray) -> Callable[[], None]:
        remove_rows, ids = super()._removal(kept), self._checked_ids()[kept]
        lookup = self._lookup.without(kept) if self._lookup and not self._is_exposed() else None

        def remove() -> None:
            remove_rows()
            self._lookup = lookup
            faiss.copy_array_to_vector(ids, self._native.id_map)
            self._ids_changed(len(kept) - len(ids))

        return remove

    def _ids_changed(self, count: int) -> None:
        """Called once `count` ids have been added or removed without the native's own methods."""

    def _clear(self) -> None:
        self._lookup = None
        super()._clear()


class IndexIDMap2(IndexIDMap, faiss.IndexIDMap2):
    """An `IndexIDMap` that also keeps faiss's reverse map from ids to rows, so that C++ can reconstruct by id.

    Args:
        index: As for `IndexIDMap`.
    """

    _replaces: Any = faiss.IndexIDMap2
    # Rebuilding the reverse map is most of the time that faiss takes to remove a row, so it is put off. This counts the
    # ids that have changed since the map was last true.
    _changes_since_rev_map = 0

    @property
    def rev_map(self) -> Any:
        self._update_rev_map()
        return self._native.rev_map

    @rev_map.setter
    def rev_map(self, rev_map: Any) -> None:
        self._store.lock.write(between_forks, setattr, self._native, "rev_map", rev_map)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "rev_map"]  # each read leaks a copy of it

    def construct_rev_map(self) -> None:
        """Rebuild the reverse map, as is needed after writing to `id_map` by hand."""
        self._store.lock.write(between_forks, self._construct_rev_map)

    def _construct_rev_map(self) -> None:
        self._changes_since_rev_map = 1  # in case it fails part way
        self._native.construct_rev_map()
        self._changes_since_rev_map = 0

    def check_consistency(self) -> None:
        """Raise RuntimeError unless the reverse map matches the ids, which it cannot if an id is used twice."""
        self._update_rev_map()
        self._store.lock.read(self._native.check_consistency)

    def _update_rev_map(self) -> None:
        if self._changes_since_rev_map:
            IndexIDMap2.construct_rev_map(self)

    def _ids_changed(self, count: int) -> None:
        self._changes_since_rev_map += count
        if (
            self._is_exposed() or self._changes_since_rev_map > self.ntotal
        ):  # the limit bounds the memory of dead entries
            with suppress(MemoryError):
                self._construct_rev_map()

    def _truncate(self, count: int) -> None:
        super()._truncate(count)
        with suppress(MemoryError):
            self._construct_rev_map()

    def _clear(self) -> None:
        super()._clear()
        self._changes_since_rev_map = 0

    def _vectors_of(self, keys: np.ndarray) -> np.ndarray:
        if self._changes_since_rev_map:
            return super()._vectors_of(keys)
        return between_forks(self._native.reconstruct_batch, keys)
