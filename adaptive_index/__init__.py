"""Exact nearest-neighbour search with the interface of a faiss flat index."""

from faiss import METRIC_INNER_PRODUCT, METRIC_L1, METRIC_L2, METRIC_Linf, METRIC_Lp

from adaptive_index.flat import AdaptiveFlatIndex, from_faiss, read_index, write_index
from adaptive_index.hooks import backends, hookimpl, make_index, orderings

__all__ = [
    "METRIC_INNER_PRODUCT",
    "METRIC_L1",
    "METRIC_L2",
    "AdaptiveFlatIndex",
    "METRIC_Linf",
    "METRIC_Lp",
    "backends",
    "from_faiss",
    "hookimpl",
    "make_index",
    "orderings",
    "read_index",
    "write_index",
]
