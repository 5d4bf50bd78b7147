"""faiss, with its flat indexes replaced by ours: `from adaptive_index import faiss`.

It replaces the flat indexes, the scalar quantizers that need no training, their wrappers, k-means, and the building of
three IVF indexes. It also replaces the functions that make, save or filter those, and those that write to an array in
place. Every other name is faiss's own.

`isinstance` against a replaced class also accepts faiss's instances, but `type(x) is` does not. The `contrib` modules
are faiss's own, so the indexes that they make are ours only after `patch_faiss`.
"""

from typing import Any as _Any

import faiss as _faiss

from adaptive_index.clustering.ivf import IndexIVFFlat, IndexIVFPQ, IndexIVFScalarQuantizer
from adaptive_index.clustering.kmeans import Clustering, Kmeans
from adaptive_index.faiss._factory import index_factory
from adaptive_index.faiss._in_place import matrix_bucket_sort_inplace, normalize_L2
from adaptive_index.faiss._knn import knn
from adaptive_index.flat.adoption import clone_index, downcast_index
from adaptive_index.flat.deferred import IDSelectorBatch, SearchParameters
from adaptive_index.flat.files import deserialize_index, read_index, write_index
from adaptive_index.flat.id_map import IndexIDMap, IndexIDMap2
from adaptive_index.flat.index import IndexFlat, IndexFlatIP, IndexFlatL2
from adaptive_index.flat.pre_transform import IndexPreTransform
from adaptive_index.flat.scalar_quantizer import IndexScalarQuantizer
from adaptive_index.flat.selectors import IDSelectorArray

__all__ = [
    "Clustering",
    "IDSelectorArray",
    "IDSelectorBatch",
    "IndexFlat",
    "IndexFlatIP",
    "IndexFlatL2",
    "IndexIDMap",
    "IndexIDMap2",
    "IndexIVFFlat",
    "IndexIVFPQ",
    "IndexIVFScalarQuantizer",
    "IndexPreTransform",
    "IndexScalarQuantizer",
    "Kmeans",
    "SearchParameters",
    "clone_index",
    "deserialize_index",
    "downcast_index",
    "index_factory",
    "knn",
    "matrix_bucket_sort_inplace",
    "normalize_L2",
    "read_index",
    "write_index",
]
_REPLACEMENTS = {name: globals()[name] for name in __all__}
__all__ += [name for name in dir(_faiss) if not name.startswith("_") and name not in __all__]


def __getattr__(name: str) -> _Any:
    # This package has a `__path__` of its own. With faiss's, `adaptive_index.faiss.swigfaiss` would load faiss twice.
    return getattr(_faiss, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *dir(_faiss)})
