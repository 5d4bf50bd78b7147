"""Reads and changes the C++ objects behind faiss's Python classes. A "native" is such an object, as faiss made it."""

import ctypes
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import faiss
import numpy as np

from adaptive_index.flat import stored_types
from adaptive_index.flat.openmp import on_one_openmp_thread

# faiss's type stubs leave out the `*_c` methods, most fields and several classes.
Native = Any
# faiss's own names, which `patch_faiss` does not touch. A function must reach every name that the swap replaces
# through this, or it would call itself in a patched process.
real: Any = SimpleNamespace(**vars(faiss))

NATIVE_FLOAT32 = (real.IndexFlat, real.IndexFlatL2, real.IndexFlatIP)
NATIVE_ID_MAP = (real.IndexIDMap, real.IndexIDMap2)


def layers(index: Native) -> list[Native]:
    """Return `index` and the indexes inside it, outermost first, or nothing if it is not one that we replace.

    We replace a flat index inside any number of IndexPreTransform and at most one id map. Subtypes do not count.
    """
    found = [index]
    while type(outer := found[-1]) in (*NATIVE_ID_MAP, real.IndexPreTransform) and outer.index is not None:
        inner = real.downcast_index(outer.index)
        inner.referenced_objects = [outer]  # which may own it
        found.append(inner)
    id_maps = sum(type(layer) in NATIVE_ID_MAP for layer in found)
    return found if _is_flat(found[-1]) and id_maps <= 1 else []


def _is_flat(index: Native) -> bool:
    if type(index) is real.IndexScalarQuantizer:
        return index.sq.qtype in stored_types.BY_QTYPE
    return type(index) in NATIVE_FLOAT32


def stored_type(flat: Native) -> stored_types.StoredType:
    if type(flat) is not real.IndexScalarQuantizer:
        return stored_types.FULL
    if not _is_flat(flat):
        raise RuntimeError("sq.qtype was changed to a kind that needs training: make a new index of that kind")
    return stored_types.BY_QTYPE[flat.sq.qtype]


def transforms(index: Native) -> list[Any]:
    """Return the transforms of one layer, in the order in which they are applied."""
    if type(index) is not real.IndexPreTransform:
        return []
    chain = index.chain
    return [real.downcast_VectorTransform(chain.at(position)) for position in range(chain.size())]


def same_object(one: Any, other: Any) -> bool:
    return int(one.this) == int(other.this)


def cloned(index: Native) -> Native:
    """Return a copy of an index that has `layers`."""
    if not any(map(transforms, layers(index))):
        return real.clone_index(index)
    # faiss cannot clone some transforms, L2norm among them, and its files leave out what an untrained OPQ needs.
    if not index.is_trained:
        with suppress(RuntimeError):
            return real.clone_index(index)
    writer, reader = real.VectorIOWriter(), real.VectorIOReader()
    real.write_index(index, writer)
    reader.data.swap(writer.data)
    return real.read_index(reader)


def rows_view(flat: Native, codes: Any = None) -> np.ndarray:
    """Return the rows, read-only. The view is valid until the next change, and does not keep `flat` alive."""
    d, codes, dtype = flat.d, flat.codes if codes is None else codes, stored_type(flat).dtype
    row_size = d * dtype.itemsize
    # Code that fills `codes` by hand sets `ntotal` apart from it.
    count = min(flat.ntotal, codes.size() // row_size) if d > 0 else flat.ntotal
    rows = np.ndarray((count, d), dtype, _view(codes.data(), count * row_size, np.uint8))
    rows.setflags(write=False)
    return rows


def write_rows(flat: Native, positions: np.ndarray, rows: np.ndarray) -> None:
    """Replace some of the rows, which must not be mapped, by C-contiguous ones of the stored type."""
    count, row_size = len(rows_view(flat)), rows[0].nbytes
    codes = _view(flat.codes.data(), count * row_size, np.uint8).reshape(count, row_size)
    codes[positions] = rows.view(np.uint8)
    if type(flat) is real.IndexFlatL2:
        flat.clear_l2norms()  # faiss's own searches would go on using the old ones


def bytes_pointer(rows: np.ndarray) -> Any:
    """Return a pointer to C-contiguous rows of any stored type, as faiss takes its codes."""
    return faiss.swig_ptr(rows.view(np.uint8))


def ids_view(holder: Native) -> np.ndarray:
    """Return the ids of an id map or an IDSelectorTranslated, valid as `rows_view` is."""
    vector = holder.id_map
    return _view(vector.data(), vector.size(), np.int64)


def is_mapped(vector: Any) -> bool:
    return not getattr(vector, "is_owned", True)  # a release that never maps this vector lacks the field


def copy_viewed_rows(flat: Native) -> None:
    """Replace rows that faiss only views by a copy. It ends the process if it is asked to resize a view."""
    mapped, empty = real.clone_index(flat), real.IndexFlat()  # the clone shares the mapping
    try:
        flat.codes, flat.ntotal = empty.codes, 0
        flat.add_sa_codes_c(mapped.ntotal, mapped.codes.data(), None)
    except BaseException:
        flat.codes, flat.ntotal = mapped.codes, mapped.ntotal
        raise


def copy_mapped_ids(id_map: Native) -> None:
    """Replace ids that may be mapped by a copy."""
    vector = id_map.id_map
    if is_mapped(vector):
        copy = type(vector)()
        faiss.copy_array_to_vector(ids_view(id_map), copy)
        id_map.id_map = copy


def clear(index: Native) -> None:
    """Remove every row of an index that has `layers`. Mapped rows and ids are let go, not copied."""
    parts = layers(index)
    for layer in parts:
        field = "codes" if layer is parts[-1] else "id_map"
        vector = getattr(layer, field, None)
        if is_mapped(vector):
            setattr(layer, field, type(vector)())
    index.reset()
    for layer in parts:
        if type(layer) is real.IndexIDMap2:
            layer.construct_rev_map()  # faiss's reset leaves the old ids in it


def truncate(vector: Any, size: int) -> None:
    """Cut a C++ vector to at most `size` items, and give back the rest of its memory if there is room for a copy."""
    vector.resize(min(size, vector.size()))
    if hasattr(vector, "swap"):  # faiss 1.11 lacks it
        with suppress(MemoryError):
            smaller = type(vector)()
            if vector.size():
                faiss.copy_array_to_vector(faiss.rev_swig_ptr(vector.data(), vector.size()), smaller)
            vector.swap(smaller)


def typed_field(holder: Any, field: str) -> Any:
    """Return the selector or the search parameters in a field of another such object, as the type they were made with.

    SWIG gives the base class, with no downcast, but faiss keeps the Python object alive in the holder. Where that is
    not found the base class is returned, which only costs time.
    """
    value = getattr(holder, field)
    if type(value) in (real.IDSelector, real.SearchParameters):
        kept = vars(holder)
        for entry in (*kept.get("_sp_field_refs", {}).values(), *kept.get("referenced_objects", ())):
            for candidate in entry if isinstance(entry, tuple) else (entry,):
                if isinstance(candidate, type(value)) and same_object(candidate, value):
                    return candidate
    return value


def is_translated(selector: Any) -> bool:
    """Whether the C++ object is an IDSelectorTranslated, even if Python knows it only as an IDSelector."""
    if type(selector) is not real.IDSelector:
        return isinstance(selector, real.IDSelectorTranslated)
    # Objects of one C++ class begin with the same pointer, to its table of virtual functions.
    pair = selector, real.IDSelectorTranslated(real.IndexIDMap(real.IndexFlat()), selector)
    return len({ctypes.c_void_p.from_address(int(each.this)).value for each in pair}) == 1


def listed_ids(selector: Any) -> np.ndarray:
    """Return a view of the ids of an IDSelectorArray."""
    return _view(selector.ids, selector.n, np.int64)


def bitmap_bytes(selector: Any, most: int) -> np.ndarray:
    """Return a view of an IDSelectorBitmap. Its stated length is often in bits, so ask for no more than is needed."""
    return _view(selector.bitmap, min(selector.n, most), np.uint8)


def id_map_of(ids: np.ndarray) -> Native:
    """Return an id map with these ids and no rows, for `ask_selector`."""
    id_map = real.IndexIDMap(real.IndexFlat())
    faiss.copy_array_to_vector(ids, id_map.id_map)
    return id_map


def ask_selector(selector: Any, count: int, id_map: Native | None) -> np.ndarray:
    """Return the positions that any selector accepts, by having C++ ask it about each row."""
    cannot_raise = type(selector) in (real.IDSelectorBatch, real.IDSelectorBitmap)
    if id_map is not None:
        selector = real.IDSelectorTranslated(id_map.id_map, selector)
    ask = _by_range_search if cannot_raise and hasattr(real, "range_search_L2sqr") else _by_removal
    return ask(selector, count)


def _by_range_search(selector: Any, count: int) -> np.ndarray:
    """In no dimensions every row is at distance 0, so a range search lists the members and reads no data."""
    nothing, found = np.zeros(1, np.float32), real.RangeSearchResult(1)
    pointer = faiss.swig_ptr(nothing)
    on_one_openmp_thread(real.range_search_L2sqr, pointer, pointer, 0, 1, count, 1, found, selector)
    return _view(found.labels, int(_view(found.lims, 2, np.uint64)[1]), np.int64).copy()


def _by_removal(selector: Any, count: int) -> np.ndarray:
    """Slower, but free of OpenMP, inside which an exception from a Python callback would end the process."""
    positions, as_rows = real.IndexFlat(2), np.arange(count, dtype=np.int64).view(np.float32)
    positions.add_c(count, faiss.swig_ptr(as_rows))
    positions.remove_ids_c(real.IDSelectorNot(selector))
    return rows_view(positions).view(np.int64).flatten()


def _view(pointer: Any, count: int, dtype: type) -> np.ndarray:
    return faiss.rev_swig_ptr(pointer, count) if count > 0 else np.empty(0, dtype)
