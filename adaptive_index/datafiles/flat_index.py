"""A faiss flat index of any stored type as a file of vectors, perhaps inside an id map and L2norm. It is mapped."""

from functools import partial
from pathlib import Path
from typing import Any

import faiss

from adaptive_index.datafiles.contents import Contents, Request, SavedLayout, StoredArray, stamp
from adaptive_index.flat import read_index, swig
from adaptive_index.flat.base import is_ours, native_of
from adaptive_index.flat.file_format import FLAT_TAGS, ID_MAP_TAGS, PRE_TRANSFORM_TAG
from adaptive_index.flat.files import verify_checksum
from adaptive_index.flat.scans import KINDS

TAGS = (*FLAT_TAGS, *ID_MAP_TAGS, PRE_TRANSFORM_TAG)
_METRIC_NAMES = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "ip"}
_MAP = getattr(faiss, "IO_FLAG_MMAP_IFC", 0)


def mapped_index(path: Path) -> Any:
    """The checksum is left to the opening of the file, which reads it only once."""
    return read_index(path, _MAP, verify=False)


def read_flat_index(request: Request) -> Contents:
    opened_at = stamp(request.path)
    index = mapped_index(request.path)
    if not is_ours(index):
        raise ValueError("the index is not flat, and may not hold the vectors as they were given")
    store, layers = index._store, swig.layers(native_of(index))
    transforms = [faiss.downcast_VectorTransform(each) for layer in layers for each in swig.transforms(layer)]
    for transform in transforms:
        if not (isinstance(transform, faiss.NormalizationTransform) and transform.norm == 2):
            raise ValueError(f"its rows have passed a {type(transform).__name__}, and only L2norm can be read")
    id_map = next((layer.id_map for layer in layers if hasattr(layer, "id_map")), None)
    shape, dtype, metric = store.rows().shape, store.rows().dtype, store.flat.metric_type

    def fetch(start: int, stop: int) -> Any:
        return store.rows()[start:stop].copy()  # a view would not keep the mapping alive

    return Contents(
        {"": StoredArray(shape, dtype, fetch, verify=partial(verify_checksum, request.path))},
        _METRIC_NAMES.get(metric, f"faiss metric {metric}"),
        None if id_map is None else faiss.vector_to_array(id_map),
        () if store.layout() is None else (SavedLayout(request.path, opened_at, KINDS[metric], 0, shape),),
        normalises_queries=bool(transforms),
    )
