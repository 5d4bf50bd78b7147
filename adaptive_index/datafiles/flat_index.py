"""A faiss flat index as a file of vectors, with or without an id map. Its rows are mapped, not loaded."""

import faiss
import numpy as np

from adaptive_index.datafiles.contents import Contents, Request, SavedLayout, StoredArray
from adaptive_index.flat import AdaptiveFlatIndex, read_index
from adaptive_index.flat.file_format import FLAT_TAGS, ID_MAP_TAGS
from adaptive_index.flat.scans import KINDS

TAGS = (*FLAT_TAGS, *ID_MAP_TAGS)
_METRIC_NAMES = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "ip"}


def read_flat_index(request: Request) -> Contents:
    index = read_index(request.path, faiss.IO_FLAG_MMAP)
    has_ids = isinstance(index, faiss.IndexIDMap)
    if not isinstance(index.index if has_ids else index, AdaptiveFlatIndex):
        raise ValueError("the index inside the id map is not flat")

    def fetch(start: int, stop: int) -> np.ndarray:
        return (index.index if has_ids else index).reconstruct_n(start, stop - start)

    shape, has_layout = (index.ntotal, index.d), index._store.layout() is not None
    return Contents(
        {"": StoredArray(shape, np.dtype(np.float32), fetch)},
        _METRIC_NAMES.get(index.metric_type, f"faiss metric {index.metric_type}"),
        faiss.vector_to_array(index.id_map) if has_ids else None,
        (SavedLayout(request.path, KINDS[index.metric_type], 0, shape),) if has_layout else (),
    )
