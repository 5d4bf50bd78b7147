"""All that this package knows of faiss's SWIG layer. A "native" is a plain faiss index, which only we refer to.

SWIG finds the C++ object behind a Python one by reading its `this` attribute. Our indexes answer with their native's,
so each such read is a hand-over to C++, which may keep the pointer and change the rows unseen at any later time.
"""

import sys
from typing import Any

import faiss
import numpy as np

# faiss's type stubs leave out the `*_c` methods, most fields and several classes.
Native = Any
untyped: Any = faiss

NATIVE_FLAT = (faiss.IndexFlat, faiss.IndexFlatL2, faiss.IndexFlatIP)
NATIVE_ID_MAP = (faiss.IndexIDMap, faiss.IndexIDMap2)

# These change no row and keep no pointer. Should a faiss release reach `this` some other way, only speed is lost.
_GENERATED = sys.modules[faiss.Index.__module__]
_BORROWERS = tuple(
    function.__code__
    for function in (
        _GENERATED.write_index,
        _GENERATED.clone_index,
        # Code that serves several types of index tries these on each. They find nothing to keep or tune in a flat one.
        _GENERATED.extract_index_ivf,
        _GENERATED.try_extract_index_ivf,
        _GENERATED.ParameterSpace.set_index_parameter,
        _GENERATED.ParameterSpace.set_index_parameters,
    )
)


def taker_of_this() -> str | None:
    """Name the function that is reading `this`, or return None if it only borrows. Call from the getter itself."""
    code = sys._getframe(2).f_code
    return None if code in _BORROWERS else code.co_qualname


def flat_part(index: Native) -> Native | None:
    """Return the native flat index that `index` is, or that it directly maps ids over. Subtypes do not count."""
    if type(index) not in NATIVE_ID_MAP:
        return index if type(index) in NATIVE_FLAT else None
    inner = index.index and untyped.downcast_index(index.index)
    if type(inner) not in NATIVE_FLAT:
        return None
    inner.referenced_objects = [index]  # the id map may own it
    return inner


def same_object(one: Any, other: Any) -> bool:
    return int(one.this) == int(other.this)


def rows_view(flat: Native) -> np.ndarray:
    """Return the rows, read-only. The view is valid until the next change, and does not keep `flat` alive."""
    d = flat.d
    # Code that fills `codes` by hand sets `ntotal` apart from it.
    count = min(flat.ntotal, flat.codes.size() // (4 * d)) if d > 0 else flat.ntotal
    rows = _view(flat.get_xb(), count * d, np.float32).reshape(count, d)
    rows.flags.writeable = False
    return rows


def ids_view(id_map: Native) -> np.ndarray:
    """Return the id of each row, valid as `rows_view` is."""
    vector = id_map.id_map
    return _view(vector.data(), vector.size(), np.int64)


def is_mapped(flat: Native) -> bool:
    return not flat.codes.is_owned


def own_rows(flat: Native) -> None:
    """Replace mapped rows by a copy. faiss ends the process if it is asked to change mapped ones."""
    mapped, empty = untyped.clone_index(flat), untyped.IndexFlat()  # the clone shares the mapping
    try:
        flat.codes, flat.ntotal = empty.codes, 0
        flat.add_c(mapped.ntotal, mapped.get_xb())
    except BaseException:
        flat.codes, flat.ntotal = mapped.codes, mapped.ntotal
        raise


def own_ids(id_map: Native) -> None:
    """Replace ids that may be mapped by a copy."""
    vector = id_map.id_map
    if not getattr(vector, "is_owned", True):  # releases that never map ids lack the field
        copy = type(vector)()
        faiss.copy_array_to_vector(ids_view(id_map), copy)
        id_map.id_map = copy


def typed_selector(holder: Any, field: str) -> Any:
    """Return the selector in a field of search parameters or of another selector, as the type it was made with.

    SWIG gives the base class, with no downcast, but faiss keeps the Python object alive in the holder. Where that is
    not found the base class is returned, which only costs time.
    """
    selector = getattr(holder, field)
    if selector is not None:
        kept = vars(holder)
        for entry in (*kept.get("_sp_field_refs", {}).values(), *kept.get("referenced_objects", ())):
            for candidate in entry if isinstance(entry, tuple) else (entry,):
                if isinstance(candidate, untyped.IDSelector) and same_object(candidate, selector):
                    return candidate
    return selector


def listed_ids(selector: Any) -> np.ndarray:
    """Return a view of the ids of an IDSelectorArray."""
    return _view(selector.ids, selector.n, np.int64)


def bitmap_bytes(selector: Any, most: int) -> np.ndarray:
    """Return a view of an IDSelectorBitmap. Its stated length is often in bits, so ask for no more than is needed."""
    return _view(selector.bitmap, min(selector.n, most), np.uint8)


def ask_selector(selector: Any, count: int, id_map: Native | None) -> np.ndarray:
    """Return the positions that any selector accepts, by having C++ ask it about each row."""
    may_raise = type(selector) not in (faiss.IDSelectorBatch, faiss.IDSelectorBitmap)
    if id_map is not None:
        selector = untyped.IDSelectorTranslated(id_map.id_map, selector)
    return _by_removal(selector, count) if may_raise else _by_range_search(selector, count)


def _by_range_search(selector: Any, count: int) -> np.ndarray:
    """In no dimensions every row is at distance 0, so a range search lists the members and reads no data."""
    nothing, found = np.zeros(1, np.float32), untyped.RangeSearchResult(1)
    threads = faiss.omp_get_max_threads()
    try:
        faiss.omp_set_num_threads(1)  # an OpenMP team hangs in a forked child
        untyped.range_search_L2sqr(faiss.swig_ptr(nothing), faiss.swig_ptr(nothing), 0, 1, count, 1, found, selector)
    finally:
        faiss.omp_set_num_threads(threads)
    return _view(found.labels, int(_view(found.lims, 2, np.uint64)[1]), np.int64).copy()


def _by_removal(selector: Any, count: int) -> np.ndarray:
    """Slower, but free of OpenMP, inside which an exception from a Python callback would end the process."""
    positions, as_rows = untyped.IndexFlat(2), np.arange(count, dtype=np.int64).view(np.float32)
    positions.add_c(count, faiss.swig_ptr(as_rows))
    positions.remove_ids_c(untyped.IDSelectorNot(selector))
    return rows_view(positions).view(np.int64).flatten()


def _view(pointer: Any, count: int, dtype: type) -> np.ndarray:
    return faiss.rev_swig_ptr(pointer, count) if count > 0 else np.empty(0, dtype)
