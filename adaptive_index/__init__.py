"""Exact nearest-neighbour search with the interface of a faiss flat index.

There are three ways to use it:

- `from adaptive_index import faiss` replaces `import faiss` in your own code.
- `patch_faiss()` does the same for every library in the process.
- `AdaptiveFlatIndex` is the index itself, with its settings.

`adaptive_index.neighbors` replaces `sklearn.neighbors`, and `adaptive_index.distributed` searches on a Dask cluster.

The `METRIC_` numbers here are faiss's own. `hookimpl` is pluggy's decorator for the hooks of a plugin, which are
`adaptive_index_orderings()` and `adaptive_index_backends()`. Each returns `{name: factory}`.
"""

from faiss import METRIC_INNER_PRODUCT, METRIC_L1, METRIC_L2, METRIC_Linf, METRIC_Lp

from adaptive_index.engine import Explanation, Ordering, OrderingError
from adaptive_index.faiss._patching import patch_faiss, unpatch_faiss
from adaptive_index.flat import AdaptiveFlatIndex, IndexFileError, InputError, from_faiss, read_index, write_index
from adaptive_index.hooks import backends, hookimpl, make_index, orderings

__version__ = "0.4.0"

__all__ = [
    "METRIC_INNER_PRODUCT",
    "METRIC_L1",
    "METRIC_L2",
    "AdaptiveFlatIndex",
    "Explanation",
    "IndexFileError",
    "InputError",
    "METRIC_Linf",
    "METRIC_Lp",
    "Ordering",
    "OrderingError",
    "__version__",
    "backends",
    "from_faiss",
    "hookimpl",
    "make_index",
    "orderings",
    "patch_faiss",
    "read_index",
    "unpatch_faiss",
    "write_index",
]
