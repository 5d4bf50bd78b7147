"""One base from several files, whose rows are numbered through the files in the order given."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adaptive_index.datafiles.contents import (
    Rows,
    SavedLayout,
    Stamp,
    StoredArray,
    VectorFile,
    require_same_order,
    stamp,
)
from adaptive_index.datafiles.metrics import usual_name
from adaptive_index.datafiles.opening import NO_OPTIONS, FileName, FileOptions, open_vectors
from adaptive_index.engine import widened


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
        self._verified: dict[int, Stamp] = {}

    def __getitem__(self, position: int) -> VectorFile:
        if position not in self._open:
            self._open.clear()
            self._handles.close()
            options = replace(self._options, query_array=None) if position else self._options
            path, verified = self.paths[position], self._verified.get(position)
            self._verified[position] = verified or stamp(path)
            self._open[position] = self._handles.enter_context(open_vectors(path, options, verified))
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
    origin: str
    names: np.ndarray | None
    normalises_queries: bool

    @classmethod
    def of(cls, file: VectorFile) -> "_Outline":
        base = file.base
        return cls(
            base.source,
            len(base),
            base.shape[1],
            base.dtype,
            base.stored.columns,
            file.metric,
            file.ids,
            file.layouts,
            base.origin,
            None if file.names is None else np.strings.add(f"{Path(base.source)}/", file.names),
            file.normalises_queries,
        )

    def require_like(self, first: "_Outline") -> None:
        if self.d != first.d:
            raise ValueError(f"{self.source} has {self.d} dimensions, but {first.source} has {first.d}")
        if (self.ids is None) != (first.ids is None):
            raise ValueError(f"only one of {first.source} and {self.source} gives its rows ids")
        if self.normalises_queries != first.normalises_queries:
            raise ValueError(f"only one of {first.source} and {self.source} scales its rows with L2norm")
        require_same_order(self.columns, self.source, first.columns, first.source)


def _joined(files: _OneOpenAtATime) -> VectorFile:
    queries = _first_queries(files)
    outlines = [_Outline.of(files[position]) for position in range(len(files.paths))]
    first, *others = filled = [outline for outline in outlines if outline.rows] or outlines[:1]
    for other in others:
        other.require_like(first)
    dtypes = {outline.dtype for outline in filled}
    dtype = first.dtype if len(dtypes) == 1 else np.dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)
    origins = dict.fromkeys(outline.origin for outline in filled if outline.origin)
    names = [outline.names for outline in filled if outline.names is not None]
    spans = list(pairwise(accumulate((outline.rows for outline in outlines), initial=0)))

    def fetch(start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, first.d), dtype)
        for position, (offset, end) in enumerate(spans):
            low, high = max(start, offset), min(stop, end)
            if low < high:
                part = files[position].base[low - offset : high - offset]
                rows[low - start : high - start] = part if part.dtype == dtype else widened(part)
        return rows

    return VectorFile(
        Rows(
            name_of(files.paths),
            StoredArray((spans[-1][1], first.d), dtype, fetch, first.columns),
            " and ".join(origins),
        ),
        queries,
        " and ".join(sorted({usual_name(outline.metric) for outline in outlines if outline.metric})) or None,
        None if first.ids is None else np.concatenate([outline.ids for outline in filled if outline.ids is not None]),
        tuple(
            layout._replace(first=offset)
            for outline, (offset, _) in zip(outlines, spans, strict=True)
            for layout in outline.layouts
        ),
        np.concatenate(names) if len(names) == len(filled) else None,
        first.normalises_queries,
    )


def _first_queries(files: _OneOpenAtATime) -> Rows | None:
    def fetch(start: int, stop: int) -> np.ndarray:
        reopened = files[0].queries
        assert reopened is not None
        return reopened[start:stop]

    queries = files[0].queries
    return None if queries is None else replace(queries, stored=StoredArray(queries.shape, queries.dtype, fetch))


def name_of(paths: Sequence[FileName]) -> str:
    return f"{paths[0]}" + f" and {len(paths) - 1} more" * (len(paths) > 1)
