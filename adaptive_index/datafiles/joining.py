"""One base from several files, whose rows are numbered through the files in the order given."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from adaptive_index.datafiles.contents import Rows, SavedLayout, StoredArray, VectorFile, require_same_order
from adaptive_index.datafiles.metrics import usual_name
from adaptive_index.datafiles.opening import NO_OPTIONS, FileName, FileOptions, open_vectors


@contextmanager
def open_base(paths: Sequence[FileName], options: FileOptions = NO_OPTIONS) -> Iterator[VectorFile]:
    """Open one or more files as one. Its queries are those of the first file."""
    with ExitStack() as handles:
        files = _OneOpenAtATime(paths, options, handles)
        yield files[0] if len(paths) == 1 else _joined(files)


class _OneOpenAtATime:
    """A base can have more files than a process may hold open, and a text file stays in memory while it is open."""

    def __init__(self, paths: Sequence[FileName], options: FileOptions, handles: ExitStack) -> None:
        self.paths, self._options, self._handles = paths, options, handles
        self._open: dict[int, VectorFile] = {}

    def __getitem__(self, position: int) -> VectorFile:
        if position not in self._open:
            self._open.clear()
            self._handles.close()
            options = replace(self._options, query_array=None) if position else self._options
            self._open[position] = self._handles.enter_context(open_vectors(self.paths[position], options))
        return self._open[position]


class _Outline(NamedTuple):
    """What is remembered of a file while it is closed."""

    source: str
    rows: int
    d: int
    dtype: np.dtype
    columns: tuple[str, ...]
    metric: str | None
    ids: np.ndarray | None
    layouts: tuple[SavedLayout, ...]

    @classmethod
    def of(cls, file: VectorFile) -> "_Outline":
        base = file.base
        return cls(
            base.source, len(base), base.shape[1], base.dtype, base.stored.columns, file.metric, file.ids, file.layouts
        )

    def require_like(self, first: "_Outline") -> None:
        if self.d != first.d:
            raise ValueError(f"{self.source} has {self.d} dimensions, but {first.source} has {first.d}")
        if (self.ids is None) != (first.ids is None):
            raise ValueError(f"only one of {first.source} and {self.source} gives its rows ids")
        require_same_order(self.columns, self.source, first.columns, first.source)


def _joined(files: _OneOpenAtATime) -> VectorFile:
    queries = _first_queries(files)
    outlines = [_Outline.of(files[position]) for position in range(len(files.paths))]
    first, *others = filled = [outline for outline in outlines if outline.rows] or outlines[:1]
    for other in others:
        other.require_like(first)
    dtype = np.result_type(*{outline.dtype for outline in filled})
    spans = list(pairwise(accumulate((outline.rows for outline in outlines), initial=0)))

    def fetch(start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, first.d), dtype)
        for position, (offset, end) in enumerate(spans):
            low, high = max(start, offset), min(stop, end)
            if low < high:
                rows[low - start : high - start] = files[position].base[low - offset : high - offset]
        return rows

    return VectorFile(
        Rows(name_of(files.paths), StoredArray((spans[-1][1], first.d), dtype, fetch, first.columns)),
        queries,
        " and ".join(sorted({usual_name(outline.metric) for outline in outlines if outline.metric})) or None,
        None if first.ids is None else np.concatenate([outline.ids for outline in filled if outline.ids is not None]),
        tuple(
            layout._replace(first=offset)
            for outline, (offset, _) in zip(outlines, spans, strict=True)
            for layout in outline.layouts
        ),
    )


def _first_queries(files: _OneOpenAtATime) -> Rows | None:
    def fetch(start: int, stop: int) -> np.ndarray:
        reopened = files[0].queries
        assert reopened is not None
        return reopened[start:stop]

    queries = files[0].queries
    return None if queries is None else Rows(queries.source, StoredArray(queries.shape, queries.dtype, fetch))


def name_of(paths: Sequence[FileName]) -> str:
    return f"{paths[0]}" + f" and {len(paths) - 1} more" * (len(paths) > 1)
