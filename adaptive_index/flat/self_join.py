"""The searches of an index's rows against themselves."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Engine
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat.filters import IdLists, as_filters
from adaptive_index.flat.inputs import as_integer
from adaptive_index.flat.selectors import Keys
from adaptive_index.flat.store import Store

_TRANSLATED_AT_ONCE = 2**20  # pairs, so that none is held twice and Ctrl-C need not wait


class SelfJoins:
    """Mixed into every index. The engine answers in positions, which are turned into the caller's ids here."""

    _store: Store
    _ids_at: Callable[..., np.ndarray]
    _keys: Callable[..., Keys]

    def search_self(
        self, k: int, *, exclude: IdLists = None, groups: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` nearest other rows of every row. A row is never its own neighbour, though its copies are.

        Args:
            k: How many neighbours to return for each row, at least 1.
            exclude: As for `search`, with the rows as the queries, in the order stored.
            groups: As for `search`. The other rows of a row's own group count like any others.

        Returns:
            D and I as `search` returns them, of shape (ntotal, k), with one line for each row in the order stored.

        Raises:
            InputError: An argument has the wrong shape, type or value.
            RuntimeError: The metric is one of those that are left to faiss.
        """
        return self._store.lock.read(self._search_self, as_integer(k, "k", 1), exclude, groups)

    def _search_self(self, k: int, exclude: IdLists, groups: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        filters = as_filters(keys := self._keys(), keys.count, exclude, None, groups)
        distances, positions = self._run_on_rows("search_self", k, rounded=True, filters=filters)
        return distances, self._ids_at(positions)

    def pairs(self, thresh: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find each pair of rows that `range_search` would find, once.

        The answer grows with the square of the number of copies of a row. That of `duplicates` does not.

        Args:
            thresh: As for `range_search`: squared under L2, and a least score under inner product.

        Returns:
            The ids i and j and the distances D, with i < j, ordered by i and then by j. Two rows to which an id map
            gives the same id have i = j.

        Raises:
            RuntimeError: The metric is one of those that are left to faiss.
        """
        return self._store.lock.read(self._pairs, with_subnormals(float, thresh))

    def _pairs(self, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ids, labels = self._ids_at(np.arange(len(self._store.rows()))), None
        if not (ids[:-1] < ids[1:]).all():
            ids, labels = np.unique(ids, return_inverse=True)
        first, second, distances = self._run_on_rows("pairs", radius, rounded=True, labels=labels)
        for start in range(0, len(first), _TRANSLATED_AT_ONCE):
            for part in (first[start : start + _TRANSLATED_AT_ONCE], second[start : start + _TRANSLATED_AT_ONCE]):
                part[:] = ids[part]
        return first, second, distances

    def duplicates(self, thresh: float) -> np.ndarray:
        """Tell for each row which row it repeats, in memory that grows only with the number of rows.

        The rows are taken in the order stored. One is kept if no earlier kept row is within the threshold. Equal rows
        are duplicates at any threshold. Under inner product that holds only if it is a cosine: all rows have length 1.

        Args:
            thresh: As for `pairs`.

        Returns:
            One int64 id for each row, in the order stored: its own if it is kept, and otherwise that of the first kept
            row within the threshold.

        Raises:
            RuntimeError: The metric is one of those that are left to faiss.
        """
        radius = with_subnormals(float, thresh)
        return self._store.lock.read(lambda: self._ids_at(self._run_on_rows("duplicates", radius)))

    def _run_on_rows(self, method: str, limit: float, **options: Any) -> Any:
        store = self._store
        rows = store.rows()
        engine = store.scan_for(rows)
        if not isinstance(engine, Engine):
            raise RuntimeError(
                f"{method} needs L2, inner product, L1, Linf or Lp and at least one column, "
                f"but the index has metric_type = {store.flat.metric_type} and d = {store.flat.d}"
            )
        return getattr(engine, method)(rows, limit, faiss.omp_get_max_threads(), **options)
