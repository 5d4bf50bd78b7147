"""An IndexPreTransform in which faiss applies the transforms and our flat index searches."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.engine import Allowed
from adaptive_index.engine.runtime.arithmetic import with_subnormals
from adaptive_index.flat import swig
from adaptive_index.flat.encoding import as_float32_rows, wiped_out
from adaptive_index.flat.errors import InputError
from adaptive_index.flat.fields import plain_field, reading_method
from adaptive_index.flat.inputs import as_vectors
from adaptive_index.flat.openmp import between_forks, require_blas_buffer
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
    apply_chain = reading_method("apply_chain")
    reverse_chain = reading_method("reverse_chain")

    def prepend_transform(self, ltrans: faiss.VectorTransform) -> None:
        """Put a transform ahead of the others. Rows that were added earlier stay as they are."""
        self._store.lock.write(between_forks, self._native.prepend_transform, ltrans)
        self.referenced_objects.append(ltrans)

    def _transformed(self, vectors: np.ndarray) -> np.ndarray:
        return self._inner._transformed(self._through_chain(vectors))

    def _encoded(self, x: ArrayLike, name: str = "x") -> np.ndarray:
        # All at once, as in faiss: the last bits of a matrix transform depend on the size of the batch.
        rows = with_subnormals(self._through_chain, as_float32_rows(x, self.d, name), name)
        return self._inner._encoded(rows, "the transformed x")

    def _stores_as_given(self) -> bool:
        return False

    def _through_chain(self, vectors: np.ndarray, name: str | None = None) -> np.ndarray:
        """Vectors that have a name are rows, and are refused if they are wiped out."""
        if not self._native.is_trained:
            raise RuntimeError("the index's transforms must be trained first: is_trained is false")
        for transform in swig.transforms(self._native):
            given = as_vectors(vectors, transform.d_in, "a transform's input")
            vectors = _applied(transform, transform.apply_noalloc, given, transform.d_out)
            if name and isinstance(transform, faiss.NormalizationTransform) and len(lost := wiped_out(given, vectors)):
                raise InputError(f"row {lost[0]} of {name} would be wiped out, since its length overflows float32")
        return as_vectors(vectors, self._inner._input_d(), "the result of the transforms")

    def _restored(self, rows: np.ndarray) -> np.ndarray:
        return self._reversed(super()._restored(rows))

    def _reversed(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, self.d), np.float32)
        for transform in reversed(swig.transforms(self._native)):
            rows = _applied(transform, transform.reverse_transform_c, as_vectors(rows, transform.d_out), transform.d_in)
        return rows

    def _allowed(self, params: Any) -> Allowed:
        if is_for_transforms(params):
            params = swig.typed_field(params, "index_params")
        return None if params is None else self._inner._allowed(params)

    def _vectors_of(self, keys: np.ndarray) -> np.ndarray:
        return self._reversed(self._inner._vectors_of(keys))


def _applied(transform: Any, method: Callable[..., None], vectors: np.ndarray, d: int) -> np.ndarray:
    """The result is allocated first, so that it cannot take the room that was found for faiss's threads."""
    result = np.empty((len(vectors), d), np.float32)
    require_blas_buffer(transform)
    between_forks(method, len(vectors), faiss.swig_ptr(vectors), faiss.swig_ptr(result))
    return result


def is_for_transforms(params: Any) -> bool:
    """Whether these parameters only carry others, for the index behind the transforms."""
    return hasattr(params, "index_params")
