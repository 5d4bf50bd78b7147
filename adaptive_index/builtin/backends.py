"""The built-in backends: this project's index and its peers, each behind train, add and search."""

from collections.abc import Callable, Mapping
from typing import Any

import faiss

from adaptive_index.hooks import hookimpl


def adaptive(d: int, metric: int) -> Any:
    from adaptive_index.flat import AdaptiveFlatIndex

    return AdaptiveFlatIndex(d, metric)


@hookimpl
def adaptive_index_backends() -> Mapping[str, Callable[[int, int], Any]]:
    return {"adaptive": adaptive, "faiss-flat": faiss.IndexFlat}
