"""What a flat index and an id map have in common: searching, removing, copying, and posing as their native."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Explanation, Ordering
from adaptive_index.flat import file_format, selectors, swig
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.inputs import answered_in_kind, as_ids, as_integer, as_output, as_vectors
from adaptive_index.flat.scans import nearest, rounded
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.store import Store

FLOAT32, FLOAT16 = faiss.Float32, faiss.Float16


def _plain(value: Any) -> Any:
    """SWIG refuses numpy's scalars."""
    return value.item() if isinstance(value, np.generic) else value


def plain_field(name: str) -> Any:
    """Forward a field that has no bearing on answers."""
    return property(lambda self: getattr(self._native, name), lambda self, value: setattr(self._native, name, value))


def metric_field(name: str) -> Any:
    def assign(self: "IndexBase", value: Any) -> None:
        self._store.forget_layout()
        setattr(self._native, name, _plain(value))

    return plain_field(name).setter(lambda self, value: self._store.lock.write(assign, self, value))


def shape_field(name: str) -> Any:
    """Forward a field that is only set by code that goes on to fill the index by hand."""

    def assign(self: "IndexBase", value: Any) -> None:
        self._store.hand_over(f"an assignment to {name}")
        self._store.change(setattr, self._native, name, value)

    return plain_field(name).setter(assign)


def reading_method(name: str) -> Any:
    """Forward a method that changes no row and keeps no pointer."""

    def method(self: "IndexBase", *arguments: Any, **options: Any) -> Any:
        plain_options = {key: _plain(value) for key, value in options.items()}
        return self._store.lock.read(lambda: getattr(self._native, name)(*map(_plain, arguments), **plain_options))

    method.__name__ = name
    method.__doc__ = f"faiss's own `{name}`."
    return method


def require_float32(numeric_type: int) -> None:
    if numeric_type != FLOAT32:
        raise RuntimeError(f"a flat index does not support numeric_type {numeric_type} here")


class IndexBase:
    """Mixed in ahead of a faiss class. Whatever it does not override reads `this`, which is safe but ends pruning.

    Public methods never call each other through `self`: faiss's run in C++, where a user's override has no effect.
    """

    # faiss refuses to set an attribute that the class does not declare.
    _native: swig.Native = None
    _store: Store = None  # type: ignore[assignment]

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        """Become the index that `native` holds. Nobody else may refer to it."""
        raise NotImplementedError

    def _id_map(self) -> swig.Native | None:
        """Return the native that gives the rows their ids, or None if they go by position."""
        return None

    def _remove_natively(self, removed: np.ndarray) -> None:
        raise NotImplementedError

    @classmethod
    def _around(cls, native: swig.Native, settings: Settings) -> Self:
        index = cls.__new__(cls)
        index._bind(native, settings)
        return index

    @property
    def this(self) -> Any:
        self._store.hand_over(swig.taker_of_this())
        return self._native.this

    d = shape_field("d")
    ntotal = shape_field("ntotal")
    metric_type = metric_field("metric_type")
    metric_arg = metric_field("metric_arg")
    is_trained = plain_field("is_trained")
    verbose = plain_field("verbose")
    thisown = plain_field("thisown")

    reconstruct = reading_method("reconstruct")
    reconstruct_n = reading_method("reconstruct_n")
    reconstruct_batch = reading_method("reconstruct_batch")
    sa_code_size = reading_method("sa_code_size")
    sa_encode = reading_method("sa_encode")
    sa_decode = reading_method("sa_decode")
    compute_residual = reading_method("compute_residual")
    compute_residual_n = reading_method("compute_residual_n")

    @property
    def ordering(self) -> str | Ordering | type[Ordering]:
        return self._store.settings.ordering

    @property
    def rotation(self) -> str | None:
        return self._store.settings.rotation

    @property
    def auto_prepare(self) -> bool:
        return self._store.settings.auto_prepare

    def __repr__(self) -> str:
        return f"<adaptive_index {type(self).__name__} d={self.d} ntotal={self.ntotal} metric_type={self.metric_type}>"

    def train(self, x: ArrayLike, *, numeric_type: int = FLOAT32, xq_train: ArrayLike | None = None) -> None:
        """Check `x` and do nothing else: a flat index needs no training."""
        as_vectors(x, self.d)

    def prepare(self) -> None:
        """Build the fast layout now, not when it starts to pay. Searches go on meanwhile."""
        self._store.lock.read(self._prepare)

    def _prepare(self) -> None:
        store = self._store
        if not store.taker:
            store.scan().prepare(store.rows(), faiss.omp_get_max_threads())

    def search(
        self,
        x: ArrayLike,
        k: int,
        *,
        params: faiss.SearchParameters | None = None,
        D: np.ndarray | None = None,
        I: np.ndarray | None = None,  # noqa: E741 (faiss's name)
        numeric_type: int = FLOAT32,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return D (float32) and I (int64), both (len(x), k), best first. Missing neighbours have id -1."""
        store = self._store
        queries = as_vectors(x, store.flat.d)
        if numeric_type == FLOAT16:
            queries = as_vectors(np.asarray(x, np.float16), None)
        elif numeric_type != FLOAT32:
            require_float32(numeric_type)
        found = store.lock.read(self._search, queries, as_integer(k, "k", 1), params)
        if queries is not x:
            found = answered_in_kind(x, found)
        return found if D is None and I is None else _filled(found, D=D, I=I)

    def _search(self, queries: np.ndarray, k: int, params: Any) -> tuple[np.ndarray, np.ndarray]:
        distances, positions = self._nearest(queries, k, params)
        return distances, self._ids_at(positions)

    def _nearest(self, queries: np.ndarray, k: int, params: Any) -> tuple[np.ndarray, np.ndarray]:
        store = self._store
        rows = store.rows()
        return nearest(store.scan(), rows, queries, k, None if params is None else self._allowed(params, len(rows)))

    def search_and_reconstruct(
        self,
        x: ArrayLike,
        k: int,
        *,
        params: faiss.SearchParameters | None = None,
        D: np.ndarray | None = None,
        I: np.ndarray | None = None,  # noqa: E741
        R: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `search`'s D and I, and R (len(x), k, d): the rows found, NaN where there is none."""
        queries, k = as_vectors(x, self._store.flat.d), as_integer(k, "k", 1)

        def work() -> tuple[np.ndarray, ...]:
            distances, positions = self._nearest(queries, k, params)
            vectors = np.full((*positions.shape, queries.shape[1]), np.nan, np.float32)
            present = positions >= 0
            vectors[present] = self._store.rows()[positions[present]]
            return distances, self._ids_at(positions), vectors

        return _filled(answered_in_kind(x, self._store.lock.read(work)), D=D, I=I, R=R)

    def assign(self, x: ArrayLike, k: int = 1, labels: np.ndarray | None = None) -> Any:
        """Return `search`'s I."""
        return _filled(IndexBase.search(self, x, k)[1:], labels=labels)[0]

    def range_search(
        self, x: ArrayLike, thresh: float, *, params: faiss.SearchParameters | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return lims, D and I: query i has the rows `lims[i]:lims[i + 1]`, those strictly better than `thresh`."""
        limits, scores, ids = self._store.lock.read(self._range_search, as_vectors(x, self.d), float(thresh), params)
        return answered_in_kind(x, (limits.astype(np.uint64), rounded(scores), ids))

    def _range_search(self, queries: np.ndarray, radius: float, params: Any) -> tuple[np.ndarray, ...]:
        limits, scores, positions = self._scanned(self._store.scan().range_search, queries, radius, params)
        return limits, scores, self._ids_at(positions.astype(np.int64, copy=False))

    def explain(self, x: ArrayLike, k: int, *, params: faiss.SearchParameters | None = None) -> Explanation:
        """Run `search`, and return an account of its work in place of its result."""
        store = self._store
        queries, k = as_vectors(x, store.flat.d), as_integer(k, "k", 1)
        explanation = store.lock.read(lambda: self._scanned(store.scan().explain, queries, k, params))
        if store.taker and explanation.path != "faiss":
            reason = (
                f"the index was handed over to faiss's C++ (by {store.taker}), which can change its rows unseen, so no "
                "layout is kept; a copy made with from_faiss can be prepared again"
            )
            return dataclasses.replace(explanation, reason=reason)
        return explanation

    def _scanned(self, method: Callable[..., Any], queries: np.ndarray, limit: float, params: Any) -> Any:
        rows = self._store.rows()
        allowed = None if params is None else self._allowed(params, len(rows))
        return method(rows, queries, limit, faiss.omp_get_max_threads(), allowed)

    def _allowed(self, params: Any, count: int) -> np.ndarray | None:
        if not isinstance(params, faiss.SearchParameters):
            raise InputError(f"params must be a faiss.SearchParameters, not {params!r}")
        selector = swig.typed_selector(params, "sel")
        return None if selector is None else self._members(selector, count)

    def _members(self, selector: Any, count: int) -> np.ndarray:
        return selectors.members(selector, count, self._id_map(), self._batch_memory())

    def _batch_memory(self) -> selectors.BatchMemory:
        return self._store.batch_memory(self._native)

    def _ids_at(self, positions: np.ndarray) -> np.ndarray:
        return positions

    def remove_ids(self, x: ArrayLike | set[int] | faiss.IDSelector) -> int:
        """Remove the rows with these ids, or those that a selector accepts, and return how many there were."""
        return self._store.lock.write(self._remove, x if isinstance(x, faiss.IDSelector) else as_ids(x, "x"))

    def _remove(self, wanted: np.ndarray | faiss.IDSelector) -> int:
        store, id_map = self._store, self._id_map()
        count = len(store.rows())
        if isinstance(wanted, np.ndarray):
            removed = selectors.listed(wanted, count, None if id_map is None else swig.ids_view(id_map))
        else:
            removed = self._members(wanted, count)
        if removed.any():
            store.change(store.remove, removed, lambda: self._remove_natively(removed))
        return int(np.count_nonzero(removed))

    def reset(self) -> None:
        """Remove every row."""
        self._store.change(self._reset)

    def _reset(self) -> None:
        self._store.forget_layout()
        self._native.reset()

    def check_compatible_for_merge(self, otherIndex: Any) -> None:
        """Raise RuntimeError unless `merge_from` would take the other index."""
        other = native_of(otherIndex)
        if swig.flat_part(other) is None or isinstance(other, faiss.IndexIDMap) != isinstance(self, faiss.IndexIDMap):
            raise RuntimeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        if other.d != self.d:
            raise RuntimeError(f"cannot merge an index with d = {other.d} into one with d = {self.d}")
        if swig.same_object(swig.flat_part(other), self._store.flat):
            raise RuntimeError("cannot merge an index into itself")

    def merge_from(self, otherIndex: Any, add_id: int = 0) -> None:
        """Move the rows of another index, ours or faiss's, to the end of this one."""
        IndexBase.check_compatible_for_merge(self, otherIndex)
        add_id = as_integer(add_id, "add_id", -(2**63))

        def move() -> None:
            other = native_of(otherIndex)
            self._append_from(other, add_id)
            if isinstance(otherIndex, IndexBase):
                IndexBase.reset(otherIndex)
            else:
                other.reset()

        if isinstance(otherIndex, IndexBase):
            # Always the same order, or merges in opposite directions would wait for each other.
            first, second = sorted((self._store.lock, otherIndex._store.lock), key=id)
            first.write(second.write, move)
        else:
            self._store.lock.write(move)

    def _append_from(self, other: swig.Native, add_id: int) -> None:
        raise NotImplementedError

    def _write(self, stream: io.BufferedIOBase) -> None:
        self._store.lock.read(file_format.write, self._native, self._store.settings.stored(), stream)

    def __copy__(self) -> Self:
        return self._around(self._store.lock.read(faiss.clone_index, self._native), self._store.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, bytes]:
        stream = io.BytesIO()
        self._write(stream)
        return {"file": stream.getvalue()}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        native, stored = file_format.read(io.BytesIO(state["file"]), "the pickled index")
        self._bind(native, Settings.from_stored(stored))


def native_of(index: Any) -> swig.Native:
    """Return the plain faiss object behind any index, as its own type, without a hand-over."""
    if isinstance(index, IndexBase):
        return index._native
    if not isinstance(index, faiss.Index):
        raise InputError(f"expected a faiss index, not {index!r}")
    return faiss.downcast_index(index)


def _filled(results: tuple[np.ndarray, ...], **outputs: Any) -> Any:
    """Copy each result into the caller's array for it, where one was given. All are checked before any is written."""
    named = dict(zip(outputs, results, strict=True))
    given = {name: output for name, output in outputs.items() if output is not None}
    sources = {name: np.asarray(named[name]) for name in given}
    targets = {name: as_output(given[name], name, source.shape, source.dtype) for name, source in sources.items()}
    for name, target in targets.items():
        target[...] = sources[name]
    return tuple((named | given).values())
