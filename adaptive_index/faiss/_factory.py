"""The swap's `index_factory`."""

from typing import Any

from adaptive_index.clustering.ivf import adopted_if_ivf
from adaptive_index.flat import swig
from adaptive_index.flat.adoption import adopted
from adaptive_index.flat.inputs import as_integer
from adaptive_index.flat.settings import Settings


def index_factory(d: int, description: str, *arguments: Any) -> Any:
    """Build what `faiss.index_factory` builds: ours if it is flat, with or without transforms and an id map.

    "IVF1024,Flat", "IVF1024,SQ8", "IVF1024,PQ16" and their like are trained and filled through our k-means.

    Args:
        d: The length of a vector.
        description: A faiss factory string, such as "Flat" or "IDMap,L2norm,Flat". In place of "Flat" it may end in
            "SQfp16", "SQbf16", "SQ8_direct" or "SQ8_direct_signed".
        *arguments: faiss's further arguments, of which the first is the metric.

    Raises:
        RuntimeError: faiss cannot parse the description.
    """
    return adopted_if_ivf(adopted(swig.real.index_factory(as_integer(d, "d", 0), description, *arguments), Settings()))
