"""The faiss interface on top of the engine.

Each index is a thin front (`base`, `index`, `id_map`) for a plain faiss index that holds its rows. A `store` keeps the
engine's layout true to those rows, `swig` is the only module that knows how faiss's Python layer works, and
`file_format` and `files` save and load.

Pickles name the classes in `index` and `id_map`, so those must stay importable from there.
"""

from adaptive_index.flat.adoption import from_faiss
from adaptive_index.flat.files import read_index, write_index
from adaptive_index.flat.index import AdaptiveFlatIndex

__all__ = ["AdaptiveFlatIndex", "from_faiss", "read_index", "write_index"]
