"""An IndexPreTransform in which faiss applies the transforms and our flat index searches."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Allowed
from adaptive_index.flat import swig
from adaptive_index.flat.fields import plain_field
from adaptive_index.flat.inputs import as_vectors
from adaptive_index.flat.openmp import between_forks
from adaptive_index.flat.stand_in import StandIn
from adaptive_index.flat.wrapper import Wrapper


class IndexPreTransform(Wrapper, faiss.IndexPreTransform, metaclass=StandIn):
    """Passes rows and queries through faiss's transforms. Searches are exact for the transformed float32 vectors.

    Args:
        *arguments: A `faiss.VectorTransform` and an index, or an index alone, for use with `prepend_transform`.
            Unless the index is one of ours, the result is faiss's own class.

    Raises:
        RuntimeError: The transform's output does not have the index's `d` columns.
    """

    _replaces: Any = faiss.IndexPreTransform

    chain = plain_field("chain")  # the transforms are read afresh for each search, so the caller may change them

    def prepend_transform(self, ltrans: faiss.VectorTransform) -> None:
        """Put a transform ahead of the others. Rows that were added earlier stay as they are."""
        self._store.lock.write(between_forks, self._native.prepend_transform, ltrans)
        self.referenced_objects.append(ltrans)

    def _transformed(self, vectors: np.ndarray) -> np.ndarray:
        return self._inner._transformed(self._through_chain(vectors))

    def _encoded(self, x: ArrayLike, name: str = "x") -> np.ndarray:
        # All at once, as in faiss: the last bits of a matrix transform depend on the size of the batch.
        return self._inner._encoded(self._through_chain(as_vectors(x, self.d, name)), "the transformed x")

    def _through_chain(self, vectors: np.ndarray) -> np.ndarray:
        if not self._native.is_trained:
            raise RuntimeError("the index's transforms must be trained first: is_trained is false")
        for transform in swig.transforms(self._native):
            vectors = between_forks(transform.apply, vectors)
        return as_vectors(vectors, self._inner._input_d(), "the result of the transforms")

    def _restored(self, rows: np.ndarray) -> np.ndarray:
        return self._reversed(super()._restored(rows))

    def _reversed(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, self.d), np.float32)
        for transform in reversed(swig.transforms(self._native)):
            rows = between_forks(transform.reverse_transform, rows)
        return rows

    def _allowed(self, params: Any) -> Allowed:
        if is_for_transforms(params):
            params = swig.typed_field(params, "index_params")
        return None if params is None else self._inner._allowed(params)

    def _vectors_of(self, keys: np.ndarray) -> np.ndarray:
        return self._reversed(self._inner._vectors_of(keys))


def is_for_transforms(params: Any) -> bool:
    """Whether these parameters only carry others, for the index behind the transforms."""
    return hasattr(params, "index_params")
