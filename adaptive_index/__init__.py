"""Exact nearest-neighbour search with the interface of a faiss flat index."""
