"""The faiss interface on top of the engine.

Each index is a thin front for a "native", a plain faiss index that holds its rows. `index` and `scalar_quantizer` hold
rows, and build on `flat_base`. `id_map` and `pre_transform` hold another index, and build on `wrapper`. All have `base`
in common. They subclass faiss's classes and call its raw `*_c` methods, so the whole package depends on faiss's Python
layer. The most delicate dependencies are gathered in three modules: `swig` reads and changes the C++ objects,
`hand_over` notices when C++ gets hold of one, and `deferred` puts off making one.

A `store` keeps the engine's layout true to the rows, under a `lock`, and `openmp` keeps faiss's threads safe. `inputs`
and `ids` check arguments. `stored_types` lists the types of rows, and `encoding` converts to them. `selectors` and
`id_lookup` turn selectors into masks, `filters` reads those for each query, and `self_join` searches the rows against
themselves. `row_memory` holds many rows, and `compacting` removes some. `files` saves and loads, through `file_format`,
`checksums` and `replacing`.

Pickles name the classes in `index`, `scalar_quantizer`, `id_map` and `pre_transform`, so those must stay importable
from there.
"""

from adaptive_index.flat import id_map, pre_transform, timeouts  # noqa: F401 (each registers itself when imported)
from adaptive_index.flat.adoption import from_faiss
from adaptive_index.flat.errors import IndexFileError, InputError
from adaptive_index.flat.files import read_index, write_index
from adaptive_index.flat.index import AdaptiveFlatIndex

__all__ = ["AdaptiveFlatIndex", "IndexFileError", "InputError", "from_faiss", "read_index", "write_index"]
