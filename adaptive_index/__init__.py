"""Exact nearest-neighbour search with the interface of a faiss flat index."""

from adaptive_index.hooks import backends, hookimpl, make_index, orderings

__all__ = ["backends", "hookimpl", "make_index", "orderings"]
