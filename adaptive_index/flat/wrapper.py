"""What id maps and transforms have in common: each holds another of our indexes, and shares its store."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.flat import swig
from adaptive_index.flat.base import FLOAT32, IndexBase, is_ours, require_float32
from adaptive_index.flat.encoding import as_float32_rows, rows_from_codes
from adaptive_index.flat.fallback import turn_into_faiss
from adaptive_index.flat.fields import plain_field
from adaptive_index.flat.ids import as_id, as_ids
from adaptive_index.flat.inputs import as_integer, as_reconstructed, as_vectors, filled
from adaptive_index.flat.openmp import between_forks, require_blas_buffer
from adaptive_index.flat.selectors import Keys
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.stand_in import stand_in_for
from adaptive_index.flat.store import Store


class Wrapper(IndexBase):
    """Around an index that is not ours, an instance turns into one of faiss's own class."""

    _replaces: Any
    _inner: Any = None
    referenced_objects: Any = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        given = [*arguments, *options.values()]
        if given and self._can_hold(given[-1]):
            self._native = self._replaces(*given[:-1], given[-1]._native)
            self._inner, self.referenced_objects = given[-1], given
        else:
            self._turn_into_faiss(self._replaces(*given))

    def _can_hold(self, index: Any) -> bool:
        return is_ours(index)

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        if layers := swig.layers(native):
            self._native, self._inner = native, stand_in_for(type(layers[1]))._from_native(layers[1], settings)
            self.referenced_objects = [self._inner]
        else:
            self._turn_into_faiss(native)

    def _turn_into_faiss(self, native: swig.Native) -> None:
        self._inner = None
        turn_into_faiss(self, native)

    @property
    def _store(self) -> Store:  # type: ignore[override]
        return self._inner._store

    own_fields = plain_field("own_fields")

    @property
    def index(self) -> Any:
        """The index inside."""
        return self._inner

    @index.setter
    def index(self, index: Any) -> None:
        self._store.verify()
        writer = self._store.handed_over_by
        if self._can_hold(index):
            self._native.index, self._inner = index._native, index
            if writer:
                self._store.hand_over(writer)
        else:
            self._update_rev_map()
            self._native.index = index
            self._turn_into_faiss(self._native)

    def _transformed(self, vectors: np.ndarray) -> np.ndarray:
        return self._inner._transformed(vectors)

    def _encoded(self, x: ArrayLike, name: str = "x") -> np.ndarray:
        return self._inner._encoded(x, name)

    def _stores_as_given(self) -> bool:
        return self._inner._stores_as_given()

    def _restored(self, rows: np.ndarray) -> np.ndarray:
        return self._inner._restored(rows)

    def _ids_at(self, positions: np.ndarray) -> np.ndarray:
        return self._inner._ids_at(positions)

    def _positions_of(self, keys: np.ndarray) -> np.ndarray:
        return self._inner._positions_of(keys)

    def _keys(self) -> Keys:
        return self._inner._keys()

    def _extend(self, rows: np.ndarray, ids: np.ndarray | None) -> None:
        self._inner._extend(rows, ids)
        self._native.ntotal = self._inner.ntotal

    def _truncate(self, count: int) -> None:
        self._inner._truncate(count)
        self._native.ntotal = self._inner.ntotal

    def _removal(self, kept: np.ndarray) -> Callable[[], None]:
        remove_inside = self._inner._removal(kept)

        def remove() -> None:
            remove_inside()
            self._native.ntotal = self._inner.ntotal

        return remove

    def _clear(self) -> None:
        self._inner._clear()
        super()._clear()

    def _update_rev_map(self) -> None:
        self._inner._update_rev_map()

    def _cloned_native(self) -> swig.Native:
        clone = super()._cloned_native()
        for layer in swig.layers(clone):
            if type(layer) is swig.real.IndexIDMap2:
                layer.construct_rev_map()  # the original's may have been out of date
        return clone

    def train(self, x: ArrayLike, *, numeric_type: int = FLOAT32, xq_train: ArrayLike | None = None) -> None:
        """Train the transforms that need it, if there are any, on vectors of shape (n, d)."""
        vectors = as_vectors(x, self._input_d())
        for layer in swig.layers(self._native):
            for transform in swig.transforms(layer):
                require_blas_buffer(transform)
        self._store.lock.write(between_forks, self._native.train_c, len(vectors), faiss.swig_ptr(vectors))

    def add(self, x: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append the vectors of `x`, of shape (n, d). With an id map this raises RuntimeError: use `add_with_ids`."""
        if numeric_type != FLOAT32:
            require_float32(numeric_type)
        if not self._stores_as_given():
            return self._add_encoded(x, None)
        rows = as_float32_rows(x, self._input_d())
        if self._store.would_hold(rows.nbytes):
            return self._add_encoded(rows, None)
        self._store.change(self._add_natively, self._native.add_c, len(rows), faiss.swig_ptr(rows))

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Append the vectors of `x`, of shape (n, d), with one int64 id each.

        Raises:
            InputError: `x` or `ids` has the wrong shape or type, or the stored type cannot hold a value.
            MemoryError: There is no room for the rows. The index is as it was.
            RuntimeError: There is no id map, or a transform is not trained.
        """
        if numeric_type != FLOAT32:
            require_float32(numeric_type)
        if not self._stores_as_given():
            return self._add_encoded(x, as_ids(ids, "ids"))
        rows = as_float32_rows(x, self._input_d())
        ids = as_ids(ids, "ids", len(rows))
        if self._store.would_hold(rows.nbytes):
            return self._add_encoded(rows, ids)
        add = self._native.add_with_ids_c
        self._store.change(self._add_natively, add, len(rows), faiss.swig_ptr(rows), faiss.swig_ptr(ids))

    def _add_encoded(self, x: ArrayLike, ids: np.ndarray | None) -> None:
        """faiss's own `add` would store any value unchecked, and needs all of `x` as float32."""
        has_id_map = any(type(layer) in swig.NATIVE_ID_MAP for layer in swig.layers(self._native))
        if has_id_map and ids is None:
            raise RuntimeError("add does not make sense with an id map: use add_with_ids")
        if ids is not None and not has_id_map:
            raise RuntimeError("add_with_ids not implemented for this type of index; wrap it in an IndexIDMap")
        rows = self._store.lock.read(self._encoded, x)
        self._store.change_rows(self._append, rows, None if ids is None else as_ids(ids, "ids", len(rows)))

    def _add_natively(self, add: Callable[..., None], *arguments: Any) -> None:
        count = self._store.flat.ntotal
        try:
            add(*arguments)
        except MemoryError:  # faiss stops wherever it is, as between the rows and their ids
            self._truncate(count)
            raise

    def add_sa_codes(self, codes: np.ndarray, ids: ArrayLike | None = None) -> None:
        """Append rows given as `sa_encode` returns them. An id map needs one id for each."""
        rows = rows_from_codes(self._store.flat, codes)
        self._store.change_rows(self._append, rows, None if ids is None else as_ids(ids, "ids", len(rows)))

    def reconstruct(self, key: int, x: Any = None) -> Any:
        """Return the vector with this id, or raise RuntimeError. Of several with one id, it is the last added."""
        keys = np.array([as_id(key, "key")], np.int64)
        return filled((as_reconstructed(self._store.lock.read(self._vectors_of, keys)[0]),), x=x)[0]

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Any:
        """Return the vectors with the `ni` ids from `n0` on. By default the last id is `ntotal - 1`."""
        first, count = as_id(n0, "n0"), as_integer(ni, "ni", -1)
        keys = np.arange(first, self.ntotal if count == -1 else first + count, dtype=np.int64)
        return filled((as_reconstructed(self._store.lock.read(self._vectors_of, keys)),), x=x)[0]
