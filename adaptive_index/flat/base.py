"""What all our indexes have in common: searching, removing, merging, copying, and posing as their native."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any, Self, TypeGuard

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Allowed, Explanation, Ordering, widened
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat import file_format, hand_over, selectors, swig
from adaptive_index.flat.encoding import encoded
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.fields import (
    appending_method,
    handing_over_method,
    metric_field,
    plain_field,
    reading_method,
    shape_field,
)
from adaptive_index.flat.filters import IdLists, as_filters
from adaptive_index.flat.ids import as_ids
from adaptive_index.flat.inputs import answered_in_kind, as_integer, as_vectors, filled, output_for, rounded_to_float16
from adaptive_index.flat.openmp import between_forks
from adaptive_index.flat.self_join import SelfJoins
from adaptive_index.flat.settings import Settings
from adaptive_index.flat.store import Store

FLOAT32, FLOAT16 = getattr(faiss, "Float32", 0), getattr(faiss, "Float16", 1)


def require_float32(numeric_type: int) -> None:
    if numeric_type != FLOAT32:
        raise RuntimeError(f"a flat index does not support numeric_type {numeric_type} here")


class IndexBase(SelfJoins):
    """Mixed in ahead of a faiss class. Whatever it does not override reads `this`, which is safe but ends pruning.

    Public methods never call each other through `self`: faiss's run in C++, where a user's override has no effect.
    The private methods that a wrapper must extend come first, and here do what a flat index needs.
    """

    # faiss refuses to set an attribute that the class does not declare.
    _native: swig.Native = None
    _store: Store = None  # type: ignore[assignment]

    def _bind(self, native: swig.Native, settings: Settings) -> None:
        """Become the index that `native` holds. Nobody else may refer to it."""
        raise NotImplementedError

    def _input_d(self) -> int:
        return self._native.d

    def _transformed(self, vectors: np.ndarray) -> np.ndarray:
        """Return the caller's vectors as the flat index would be given them."""
        return vectors

    def _encoded(self, x: ArrayLike, name: str = "x") -> np.ndarray:
        """Check the caller's vectors, and return them transformed and in the stored type."""
        return encoded(self._native, x, name)

    def _stores_as_given(self) -> bool:
        """Whether float32 vectors are stored unchanged, so that faiss's own `add` can lose nothing."""
        return not self._store.is_narrow

    def _restored(self, rows: np.ndarray) -> np.ndarray:
        """Undo `_transformed`, as far as faiss can."""
        return rows

    def _ids_at(self, positions: np.ndarray) -> np.ndarray:
        """It may overwrite the positions."""
        return positions

    def _vectors_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the vectors that the caller knows by these numbers."""
        return widened(self._store.rows()[self._positions_of(keys)])

    def _positions_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the position of the one row that the caller knows by each number."""
        count = len(self._store.rows())
        outside = keys[keys.view(np.uint64) >= count]  # a negative key turns huge
        if len(outside):
            raise RuntimeError(f"there is no row {outside[0]} in an index of {count} rows")
        return keys

    def _keys(self) -> selectors.Keys:
        """Return the numbers by which the caller knows the rows."""
        return selectors.Keys(len(self._store.rows()), self._store.mask_cache(self._native))

    def _allowed(self, params: Any) -> Allowed:
        selector = selectors.selector_in(params)
        return None if selector is None else selectors.allowed_rows(selector, self._keys())

    def _extend(self, rows: np.ndarray, ids: np.ndarray | None) -> None:
        """Append rows that are already encoded. The caller must `_truncate` if this fails."""
        raise NotImplementedError

    def _truncate(self, count: int) -> None:
        """Undo an addition, or any part of one, to an index that had `count` rows."""
        raise NotImplementedError

    def _removal(self, kept: np.ndarray) -> Callable[[], None]:
        """Take the memory that a removal needs, and return the rest of the work, which is safe to repeat."""
        raise NotImplementedError

    def _clear(self) -> None:
        swig.clear(self._native)

    def _update_rev_map(self) -> None:
        """Bring up to date the reverse map of any IndexIDMap2 among the layers, which C++ may be about to read."""

    @classmethod
    def _from_native(cls, native: swig.Native, settings: Settings) -> Self:
        index = cls.__new__(cls)
        index._bind(native, settings)
        return index

    @property
    def this(self) -> Any:
        self._store.hand_over(hand_over.possible_writer())
        self._update_rev_map()
        return self._native.this

    d = shape_field("d")
    ntotal = shape_field("ntotal")
    metric_type = metric_field("metric_type")
    metric_arg = metric_field("metric_arg")
    is_trained = plain_field("is_trained")
    verbose = plain_field("verbose")
    thisown = plain_field("thisown")

    sa_code_size = reading_method("sa_code_size")
    _sa_decode = reading_method("sa_decode")
    compute_residual = reading_method("compute_residual")
    compute_residual_n = reading_method("compute_residual_n")
    # These take raw pointers, and faiss refuses many of them on a flat index. Inherited, each would be a hand-over.
    search1 = reading_method("search1")
    search_ex = reading_method("search_ex")
    search_subset = reading_method("search_subset")
    add_dataset = appending_method("add_dataset")
    add_ex = appending_method("add_ex")
    add_with_ids_ex = appending_method("add_with_ids_ex")
    train_dataset = appending_method("train_dataset")
    train_ex = appending_method("train_ex")
    train_with_queries = appending_method("train_with_queries")
    get_distance_computer = handing_over_method("get_distance_computer")

    @property
    def dtype(self) -> str:
        """The name of the type in which the rows are stored, such as "float32"."""
        return swig.stored_type(self._store.flat).name

    @property
    def ordering(self) -> str | Ordering | type[Ordering]:
        """The `ordering` that the index was made with."""
        return self._store.settings.ordering

    @property
    def rotation(self) -> str | None:
        """The `rotation` that the index was made with."""
        return self._store.settings.rotation

    @property
    def auto_prepare(self) -> bool:
        """Whether searches start building the fast layout once it pays. Assigning False also ends a build under way."""
        return self._store.settings.auto_prepare

    @auto_prepare.setter
    def auto_prepare(self, auto_prepare: bool) -> None:
        self._store.lock.write(self._store.set_auto_prepare, auto_prepare)

    @property
    def is_prepared(self) -> bool:
        """Whether the fast layout is in use. It may lack the last 1024 rows added, or the last 3% if that is more."""
        return self._store.lock.read(self._store.is_prepared)

    def __repr__(self) -> str:
        return f"<adaptive_index {type(self).__name__} d={self.d} ntotal={self.ntotal} metric_type={self.metric_type}>"

    def __dir__(self) -> list[str]:
        return hand_over.safe_to_read(self)

    def train(self, x: ArrayLike, *, numeric_type: int = FLOAT32, xq_train: ArrayLike | None = None) -> None:
        """Check `x` and do nothing else: a flat index needs no training."""
        as_vectors(x, self._input_d())

    def prepare(self) -> None:
        """Build the fast layout now, not when it starts to pay. Other threads' searches and changes go on meanwhile.

        Raises:
            OrderingError: The ordering failed. The index still answers, by the plain scan.
            MemoryError: There is no room for the layout. The index is as it was.
        """
        self._store.prepare()

    def search(
        self,
        x: ArrayLike,
        k: int,
        *,
        params: faiss.SearchParameters | None = None,
        D: np.ndarray | None = None,
        I: np.ndarray | None = None,  # noqa: E741 (faiss's name)
        numeric_type: int = FLOAT32,
        exclude: IdLists = None,
        among: IdLists = None,
        groups: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` nearest rows of each query.

        Args:
            x: The queries, of shape (n, d). They are rounded to float32.
            k: How many neighbours to return for each, at least 1.
            params: Search parameters, whose selector `sel` restricts the search to some rows.
            D: An array to fill and return in place of a new one.
            I: The same for the ids.
            numeric_type: `faiss.Float16` rounds the queries to half precision first.
            exclude: For each query, the ids that it must not get: a sequence with an array or list for each query, a
                matrix padded with -1, or a scipy sparse matrix of queries by ids. Ids may repeat, or be absent.
            among: For each query, the only ids that it may get, in the same forms. Queries that are given the same
                array share their work.
            groups: One integer for each row, in the order stored. The answer is then the best row of each of the `k`
                best groups.

        Returns:
            D, the float32 distances, and I, the int64 ids, both of shape (n, k) and best first. A missing neighbour
            has id -1.

        Raises:
            InputError: An argument has the wrong shape, type or value.
        """
        queries = as_vectors(x, self._input_d())
        if numeric_type == FLOAT16:
            queries = rounded_to_float16(x)
        elif numeric_type != FLOAT32:
            require_float32(numeric_type)
        found = self._store.lock.read(self._search, queries, as_integer(k, "k", 1), params, exclude, among, groups)
        if queries is not x:
            found = answered_in_kind(x, found)
        return found if D is None and I is None else filled(found, D=D, I=I)

    def _search(self, queries: np.ndarray, k: int, params: Any, exclude: IdLists, among: IdLists, groups: Any) -> Any:
        search = self._store.scan_for(queries).search
        distances, positions = self._scanned(search, queries, k, params, exclude, among, groups)
        return distances, self._ids_at(positions)

    def _scanned(
        self,
        method: Callable[..., Any],
        queries: np.ndarray,
        limit: float,
        params: Any,
        exclude: IdLists = None,
        among: IdLists = None,
        groups: ArrayLike | None = None,
    ) -> Any:
        allowed, filters = None if params is None else self._allowed(params), None
        if exclude is not None or among is not None or groups is not None:
            filters = as_filters(self._keys(), len(queries), exclude, among, groups)
        rows, threads = self._store.rows(), faiss.omp_get_max_threads()
        return method(rows, self._transformed(queries), limit, threads, allowed, True, filters)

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
        """Return `search`'s D and I, and R of shape (n, k, d): the rows found, or NaN where there is none."""
        queries, k = as_vectors(x, self._input_d()), as_integer(k, "k", 1)

        def work() -> tuple[np.ndarray, ...]:
            distances, positions = self._scanned(self._store.scan_for(queries).search, queries, k, params)
            vectors = np.full((*positions.shape, queries.shape[1]), np.nan, np.float32)
            present = positions >= 0
            vectors[present] = self._restored(widened(self._store.rows()[positions[present]]))
            return distances, self._ids_at(positions), vectors

        return filled(answered_in_kind(x, self._store.lock.read(work)), D=D, I=I, R=R)

    def assign(self, x: ArrayLike, k: int = 1, labels: np.ndarray | None = None) -> Any:
        """Run `search`, and return only the ids, of shape (n, k). `labels` is an array to fill with them."""
        return filled(IndexBase.search(self, x, k)[1:], labels=labels)[0]

    def range_search(
        self,
        x: ArrayLike,
        thresh: float,
        *,
        params: faiss.SearchParameters | None = None,
        exclude: IdLists = None,
        among: IdLists = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find every row that is strictly nearer to a query than `thresh`.

        Args:
            x: The queries, of shape (n, d).
            thresh: The radius, which is squared under L2. Under inner product, rows must score above it.
            params: As for `search`.
            exclude: As for `search`.
            among: As for `search`.

        Returns:
            lims, of shape (n + 1,), and the flat arrays D and I. Query i has the distances and ids at
            `lims[i]:lims[i + 1]`, in the order in which their rows are stored.

        Raises:
            InputError: An argument has the wrong shape or type.
        """
        queries, radius = as_vectors(x, self._input_d()), with_subnormals(float, thresh)
        limits, scores, ids = self._store.lock.read(self._range_search, queries, radius, params, exclude, among)
        return answered_in_kind(x, (limits.astype(np.uint64), scores, ids))

    def _range_search(self, queries: np.ndarray, *arguments: Any) -> tuple[np.ndarray, ...]:
        limits, scores, positions = self._scanned(self._store.scan_for(queries).range_search, queries, *arguments)
        return limits, scores, self._ids_at(positions.astype(np.int64, copy=False))

    def explain(
        self,
        x: ArrayLike,
        k: int,
        *,
        params: faiss.SearchParameters | None = None,
        exclude: IdLists = None,
        among: IdLists = None,
        groups: ArrayLike | None = None,
    ) -> Explanation:
        """Run `search` with these arguments, and return an `Explanation` of its work in place of its result."""
        store, search = self._store, (as_vectors(x, self._input_d()), as_integer(k, "k", 1), params)
        explanation = store.lock.read(lambda: self._scanned(store.scan().explain, *search, exclude, among, groups))
        if store.handed_over_by and explanation.path != "faiss":
            return dataclasses.replace(explanation, reason=hand_over.reason(store.handed_over_by))
        return explanation

    def reconstruct_batch(self, key: ArrayLike, x: Any = None) -> Any:
        """Return the vectors with these ids, in the array `x` if given. Raise RuntimeError if an id is absent."""
        return filled((self._store.lock.read(self._vectors_of, as_ids(key, "key")),), x=x)[0]

    def sa_encode(self, x: ArrayLike, codes: Any = None) -> Any:
        """Return the bytes that `add` would store for `x`, of shape (n, `sa_code_size()`), in `codes` if given."""
        rows = self._store.lock.read(self._encoded, x)
        return filled(answered_in_kind(x, (rows.view(np.uint8).copy(),)), codes=codes)[0]

    def sa_decode(self, codes: Any, x: Any = None) -> Any:
        """Return the vectors that these codes stand for, in the array `x` if given."""
        vectors = self._sa_decode(np.asarray(codes), output_for(x, "x", (len(codes), self.d), np.float32))
        return answered_in_kind(codes, (vectors,))[0] if x is None else x

    def update_vectors(self, ids: ArrayLike, x: ArrayLike) -> None:
        """Replace the rows with these ids, in place. The index goes on pruning, and a call that fails changes nothing.

        Args:
            ids: The n ids. Of an id that is given more than once, the last vector counts.
            x: The new vectors, of shape (n, d), which are stored as `add` would store them.

        Raises:
            InputError: An argument has the wrong shape or type, or the stored type cannot hold a value.
            RuntimeError: No row has one of the ids, or an id map gives it to several rows.
        """
        rows = self._store.lock.read(self._encoded, x)
        self._store.lock.write(self._update, as_ids(ids, "ids", len(rows)), rows)

    def _update(self, keys: np.ndarray, rows: np.ndarray) -> None:
        positions, from_the_end = np.unique(self._positions_of(keys)[::-1], return_index=True)
        if len(positions):
            self._store.change_rows(self._store.update, positions, rows[::-1][from_the_end])

    def remove_ids(self, x: ArrayLike | set[int] | faiss.IDSelector) -> int:
        """Remove the rows with these ids, or those that a selector accepts, and return how many there were.

        Ids that the index lacks are ignored. Without an id map the later rows move up, so their ids change.

        Raises:
            InputError: `x` is neither a flat sequence of ids nor a selector. A boolean mask is refused.
        """
        return self._store.lock.write(
            self._remove, x if isinstance(x, faiss.IDSelector) else as_ids(x, "x", ordered=False)
        )

    def _remove(self, wanted: np.ndarray | faiss.IDSelector) -> int:
        keys = self._keys()
        if isinstance(wanted, np.ndarray):
            # A removal reads every id anyway, so a lookup table is not worth building for it.
            removed = selectors.listed(wanted, selectors.Keys(keys.count, ids=keys.ids))
        else:
            removed = selectors.members(wanted, keys)
        count = int(np.count_nonzero(removed))
        if count:
            kept = ~removed
            self._store.change_rows(self._store.remove, kept, self._removal(kept))
        return count

    def reset(self) -> None:
        """Remove every row."""
        self._store.clear(self._clear)

    def check_compatible_for_merge(self, otherIndex: Any) -> None:
        """Raise RuntimeError unless `merge_from` would take the other index."""
        other = native_of(otherIndex)
        mine, theirs = swig.layers(self._native), swig.layers(other)
        if _structure(mine) != _structure(theirs):
            raise RuntimeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__} of another form")
        for my_layer, their_layer in zip(mine, theirs, strict=True):
            if their_layer.d != my_layer.d:
                raise RuntimeError(f"cannot merge an index with d = {their_layer.d} into one with d = {my_layer.d}")
            for transform, their_transform in zip(swig.transforms(my_layer), swig.transforms(their_layer), strict=True):
                transform.check_identical(their_transform)
        my_type, their_type = swig.stored_type(mine[-1]).name, swig.stored_type(theirs[-1]).name
        if their_type != my_type:
            raise RuntimeError(f"cannot merge an index of {their_type} rows into one of {my_type} rows")
        if swig.same_object(theirs[-1], mine[-1]):
            raise RuntimeError("cannot merge an index into itself")

    def merge_from(self, otherIndex: Any, add_id: int = 0) -> None:
        """Move the rows of another index, ours or faiss's, to the end of this one, adding `add_id` to any ids.

        Raises:
            RuntimeError: The other index has another `d`, another `dtype` or other wrappers, or there are no ids to
                add `add_id` to.
        """
        IndexBase.check_compatible_for_merge(self, otherIndex)
        add_id = as_integer(add_id, "add_id", -(2**63))
        if is_ours(otherIndex):
            otherIndex._store.verify()
            # Always the same order, or merges in opposite directions would wait for each other.
            first, second = sorted((self._store.lock, otherIndex._store.lock), key=id)
            first.write(second.write, self._merge, otherIndex._native, add_id, lambda: IndexBase.reset(otherIndex))
        else:
            other = native_of(otherIndex)
            self._store.lock.write(self._merge, other, add_id, lambda: swig.clear(other))

    def _merge(self, other: swig.Native, add_id: int, empty_other: Callable[[], None]) -> None:
        layers = swig.layers(other)
        rows, ids = swig.rows_view(layers[-1]), None
        for layer in layers:
            if type(layer) in swig.NATIVE_ID_MAP:
                ids = _shifted(as_ids(swig.ids_view(layer), "the other index's ids", len(rows)), add_id)
        if ids is None and add_id:
            raise RuntimeError(f"a flat index numbers its own rows, so add_id must be 0, not {add_id}")
        self._store.change_rows(self._append, rows, ids, empty_other)

    def _append(self, rows: np.ndarray, ids: np.ndarray | None, afterwards: Callable[[], None] = lambda: None) -> None:
        """Do both `_extend` and `afterwards`, which must be safe to repeat, or neither."""
        count, extended = self._store.flat.ntotal, False
        try:
            self._extend(rows, ids)
            extended = True
            afterwards()
        except BaseException:
            afterwards() if extended else self._truncate(count)
            raise

    def _write(self, stream: io.BufferedIOBase, with_layout: bool = False) -> None:
        def write(store: Store) -> None:
            self._keys()  # refuses an index whose parts no longer match, and whose file could not be read
            file_format.write(self._native, store.settings.stored(), stream, store.layout() if with_layout else None)

        self._store.verify()
        self._store.lock.read(write, self._store)

    def _copy(self, settings: Settings) -> Self:
        self._store.verify()
        return self._from_native(self._store.lock.read(self._cloned_native), settings)

    def _cloned_native(self) -> swig.Native:
        return between_forks(self._store.cloned, self._native)

    def __copy__(self) -> Self:
        return self._copy(self._store.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, bytes]:
        stream = io.BytesIO()
        self._write(stream)
        return {"file": stream.getvalue()}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        # faiss's key turns up when a patched process loads a pickle of a user's subclass.
        content = state["this"] if "this" in state else state["file"]
        loaded = file_format.read(io.BytesIO(content), "the pickled index")
        self._bind(loaded.native, Settings.from_stored(loaded.settings))


def is_ours(index: Any) -> TypeGuard[IndexBase]:
    """A user's subclass of one of our wrappers is not ours if it holds some other type of index."""
    return isinstance(index, IndexBase) and index._native is not None


def native_of(index: Any) -> swig.Native:
    """Return the plain faiss object behind any index, as its own type, without a hand-over."""
    if is_ours(index):
        return index._native
    if not isinstance(index, faiss.Index):
        raise InputError(f"expected a faiss index, not {index!r}")
    return swig.real.downcast_index(index)


def _shifted(ids: np.ndarray, add_id: int) -> np.ndarray:
    shifted = ids + add_id
    wrapped = ids[(shifted < ids) != (add_id < 0)]
    if len(wrapped):
        raise InputError(f"add_id = {add_id} takes the id {wrapped[0]} out of the range of int64")
    return shifted


def _structure(layers: list[swig.Native]) -> list[tuple[bool, int]]:
    return [(type(layer) in swig.NATIVE_ID_MAP, len(swig.transforms(layer))) for layer in layers]
