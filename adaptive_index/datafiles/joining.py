"""One set of rows from several files or folders of shards. Rows are numbered through them in the order given."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from adaptive_index.datafiles.cells import NUMBER
from adaptive_index.datafiles.contents import FileName, FileOptions, Rows, StoredArray, VectorFile, listed, stamp
from adaptive_index.datafiles.folders import warn_of_shell_order
from adaptive_index.datafiles.ids import joined_ids
from adaptive_index.datafiles.metrics import usual_name
from adaptive_index.datafiles.opening import NO_OPTIONS, files_of, open_file
from adaptive_index.engine import widened

_MOST_BYTES_KEPT = 2**30  # of the tables that were parsed to count their rows; any others are parsed again


@contextmanager
def open_vectors(
    paths: Sequence[FileName], options: FileOptions = NO_OPTIONS, for_queries: bool = False
) -> Iterator[VectorFile]:
    """Open files and folders as one. Only one is open at a time, since there may be more than a process can hold."""
    warn_of_shell_order(paths)
    files, current = [file for path in paths for file in files_of(path, options.format)], dict[Path, VectorFile]()
    stamps, outlines, loaded_bytes = {path: stamp(path) for path in files}, [], 0

    def opened(path: Path, again: bool) -> VectorFile:
        if path not in current:
            current.clear()
            handles.close()
            if stamp(path) != stamps[path]:
                raise ValueError(f"{path}: the file has changed since it was opened")
            current[path] = handles.enter_context(open_file(path, options, for_queries, again))
        return current[path]

    def reopening(path: Path, rows: Rows) -> Rows:
        stored = StoredArray(rows.shape, rows.dtype, lambda start, stop: opened(path, True).base[start:stop])
        return replace(rows, stored=replace(stored, columns=rows.stored.columns))

    with ExitStack() as handles:
        for path in files:
            file = opened(path, again=False)
            loaded_bytes += (size := file.base.stored.loaded_bytes)
            is_kept = len(files) == 1 or (size and loaded_bytes <= _MOST_BYTES_KEPT)
            outlines.append(file if is_kept else replace(file, base=reopening(path, file.base)))
        yield outlines[0] if len(files) == 1 else _joined(outlines, name_of(paths))


def _joined(files: list[VectorFile], source: str) -> VectorFile:
    first, *others = filled = [file for file in files if len(file.base)] or files[:1]
    for other in others:
        _require_alike(other, first)
    d, dtypes = first.base.shape[1], {file.base.dtype for file in filled}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)
    spans = list(pairwise(accumulate((len(file.base) for file in filled), initial=0)))

    def fetch(start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, d), dtype)
        for file, (offset, end) in zip(filled, spans, strict=True):
            if (low := max(start, offset)) < (high := min(stop, end)):
                part = file.base[low - offset : high - offset]
                rows[low - start : high - start] = part if part.dtype == dtype else widened(part)
        return rows

    origins = " and ".join(dict.fromkeys(file.base.origin for file in filled if file.base.origin))
    names = [np.strings.add(f"{Path(file.base.source)}/", file.names) for file in filled if file.names is not None]
    shards = "" if names else f"the files {listed([Path(file.base.source).name for file in files], 6)}"
    stored = StoredArray((spans[-1][1], d), dtype, fetch, first.base.stored.columns)
    return replace(
        first,
        base=Rows(source, stored, " of ".join(filter(None, (origins, shards)))),
        metric=" and ".join(sorted({usual_name(file.metric) for file in files if file.metric})) or None,
        ids=None if first.ids is None else joined_ids([file.ids for file in filled if file.ids is not None]),
        layouts=tuple(x._replace(first=at) for file, (at, _) in zip(filled, spans, strict=True) for x in file.layouts),
        names=np.concatenate(names) if len(names) == len(filled) else None,
        query_name=files[0].query_name,
    )


def _require_alike(file: VectorFile, first: VectorFile) -> None:
    (source, d), (reference, expected) = ((each.base.source, each.base.shape[1]) for each in (file, first))
    if d != expected:
        raise ValueError(f"{source} has {d} dimensions, but {reference} has {expected}")
    if (file.ids is None) != (first.ids is None):
        raise ValueError(f"only one of {reference} and {source} gives its rows ids")
    if file.normalises_queries != first.normalises_queries:
        raise ValueError(f"only one of {reference} and {source} scales its rows with L2norm")
    require_same_order(file.base, first.base)


def require_same_order(rows: Rows, other: Rows) -> None:
    """Coordinates are matched by position, so the same names in another order would give wrong neighbours."""
    names, expected = rows.stored.columns, other.stored.columns
    if names != expected and sorted(names) == sorted(expected):
        raise ValueError(f"{rows.source} has the columns of {other.source} in another order; give them the same order")
    # --header holds for every table of a command, and would cost one that has none its first vector.
    counts = [tuple(map(str, range(start, start + len(names)))) for start in (0, 1)]
    are_values = any(each not in counts and all(map(NUMBER.fullmatch, each)) for each in (names, expected))
    if names and expected and names != expected and are_values:
        raise ValueError(f"the first lines of {rows.source} and {other.source} differ, so one may be no header")


def name_of(paths: Sequence[FileName]) -> str:
    return f"{paths[0]}" + f" and {len(paths) - 1} more" * (len(paths) > 1)
