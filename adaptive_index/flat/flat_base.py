"""What the indexes that hold the rows themselves have in common, whatever type they store."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.flat import hand_over, swig
from adaptive_index.flat.base import FLOAT32, IndexBase
from adaptive_index.flat.encoding import rows_from_codes
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.fields import handing_over_method, reading_method, shape_field
from adaptive_index.flat.ids import as_id, as_ids
from adaptive_index.flat.inputs import as_integer, as_reconstructed, output_for
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.store import Store


class FlatBase(IndexBase):
    def _bind(self, native: swig.Native, settings: Settings) -> None:
        vars(self).update(_native=native, _store=Store(native, settings))  # past faiss's slow check of each name

    def _input_d(self) -> int:
        return self._native.d if self._store.handed_over_by else self._store.first_d  # SWIG is slow to ask

    code_size = shape_field("code_size")
    codes = shape_field("codes").getter(lambda self: hand_over.watched(self._native.codes, self._store.hand_over))

    _reconstruct = reading_method("reconstruct")
    _reconstruct_n = reading_method("reconstruct_n")
    get_CodePacker = reading_method("get_CodePacker")
    get_FlatCodesDistanceComputer = handing_over_method("get_FlatCodesDistanceComputer")

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike, numeric_type: int = FLOAT32) -> None:
        """Raise RuntimeError, as faiss does: only an id map takes ids."""
        raise RuntimeError("add_with_ids not implemented for this type of index; wrap it in an IndexIDMap")

    def add_sa_codes(self, codes: np.ndarray, ids: np.ndarray | None = None) -> None:
        """Append rows given as `sa_encode` returns them. `ids` is ignored, as in faiss."""
        self._store.change_rows(self._extend, rows_from_codes(self._native, codes), None)

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        """Return a copy of row number `key`, in the array `x` if given. Raise RuntimeError if there is no such row."""
        key = as_id(key, "key")
        # Before 1.16.1, faiss reads outside its rows for a negative key.
        if not 0 <= key < self.ntotal:
            raise RuntimeError(f"there is no row {key} in an index of {self.ntotal} rows")
        row = self._reconstruct(key, output_for(x, "x", (self.d,), np.float32))
        return as_reconstructed(row) if x is None else x

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Any:
        """Return a copy of `ni` rows from number `n0` on, or by default of all the rest, in the array `x` if given."""
        first, count = as_id(n0, "n0"), as_integer(ni, "ni", -1)
        count = self.ntotal - first if count == -1 else count
        rows = self._reconstruct_n(first, count, output_for(x, "x", (count, self.d), np.float32))
        return as_reconstructed(rows) if x is None else x

    def permute_entries(self, perm: ArrayLike) -> None:
        """Make row i what row `perm[i]` was. The index must then be prepared again."""
        self._store.lock.write(self._permute, perm)

    def _permute(self, perm: ArrayLike) -> None:
        sources = as_ids(perm, "perm", self.ntotal)
        outside = sources[(sources < 0) | (sources >= len(sources))]
        if len(outside):
            raise InputError(f"perm holds {outside[0]}, but the index has {len(sources)} rows")
        self._store.change(self._store.reorder, lambda: self._native.permute_entries_c(faiss.swig_ptr(sources)))

    def _extend(self, rows: np.ndarray, ids: np.ndarray | None) -> None:
        self._store.append(rows)

    def _truncate(self, count: int) -> None:
        self._store.truncate(count)

    def _removal(self, kept: np.ndarray) -> Callable[[], None]:
        return self._store.removal(kept)
