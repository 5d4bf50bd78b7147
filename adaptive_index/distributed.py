"""Exact search over more vectors than one machine holds. Dask schedules, places and recovers the shards."""

import math
import numbers
import os
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, count, pairwise, repeat
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import ArrayLike

from adaptive_index.datafiles import FORMATS, FileOptions, files_of
from adaptive_index.datafiles.contents import Stamp, stamp
from adaptive_index.datafiles.folders import warn_of_shell_order
from adaptive_index.datafiles.opening import open_file
from adaptive_index.datafiles.parts import Nearest, Part, merge, nothing_yet, rounded
from adaptive_index.engine import BFLOAT16, STORED_TYPES, Kind
from adaptive_index.flat.inputs import as_integer, as_vectors
from adaptive_index.flat.scans import KINDS

try:
    import dask.array
    from distributed import Client, Future, as_completed
except ImportError as error:
    raise ImportError('adaptive_index.distributed needs Dask: pip install "dask[array,distributed]"') from error

__all__ = ["ShardError", "ShardedIndex"]


class ShardError(RuntimeError):
    """A shard cannot be read or rebuilt, or its rows have changed. The message names it."""


class ShardedIndex:
    """An exact index whose rows live on the workers of a Dask cluster.

    Rows of float16, bfloat16, uint8 or int8 keep their type, and all others become float32. The constructor returns
    once every shard is prepared. The workers drop the shards when the index is deleted.

    Args:
        client: A `dask.distributed.Client`.
        vectors: A 2-D Dask array, with one shard for each chunk of rows, or vector files or folders of them that the
            workers can read. Ids count the rows from 0, through the files in the order given. A file's own ids, metric,
            queries and L2norm are not used.
        metric: METRIC_L2 or METRIC_INNER_PRODUCT.
        shard_rows: A file with more rows than this is cut into equal shards. An index file that stays whole keeps
            the layout that was saved in it, if that is for the same metric. A text file is parsed again for each shard.
        format: The format of the files, such as "fvecs", where their names do not tell it.
        array: The array or column that holds the vectors, in files that have several.
        header: Whether the first line of each table is a header, where that is in doubt.
        decimal: The tables' decimal mark, "." or ",", where that is in doubt.

    Attributes:
        ntotal: The number of rows.
        d: The length of a vector.
        metric_type: The metric.

    Raises:
        ShardError: A file or chunk cannot be read, or has another width than the rest.
        ValueError: An argument has a wrong shape or value.
        TypeError: `vectors` is a numpy array, for which AdaptiveFlatIndex is the right class.
    """

    def __init__(
        self,
        client: Client,
        vectors: dask.array.Array | Iterable[str | os.PathLike[str]],
        metric: int = faiss.METRIC_L2,
        *,
        shard_rows: int = 1_000_000,
        format: str | None = None,
        array: str | None = None,
        header: bool | None = None,
        decimal: str | None = None,
    ) -> None:
        if metric not in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT):
            raise ValueError(f"metric must be METRIC_L2 or METRIC_INNER_PRODUCT, got {metric!r}")
        shard_rows = as_integer(shard_rows, "shard_rows", 1)
        self._client, self._kind, self.metric_type = client, KINDS[metric], metric
        if isinstance(vectors, dask.array.Array):
            self._names, self._shards = self._from_array(vectors)
        elif isinstance(vectors, np.ndarray):
            raise TypeError("vectors must be a Dask array or a list of files; rows in memory suit AdaptiveFlatIndex")
        else:
            given = [vectors] if isinstance(vectors, str | os.PathLike) else vectors
            paths = [os.path.abspath(path) for path in given]
            options = FileOptions(format, array, header=header, decimal=decimal)
            self._names, self._shards = self._from_files(paths, options, shard_rows)
        keys = _keys("summary")
        summaries = dict(_results(self._names, [client.submit(_summary, s, key=next(keys)) for s in self._shards]))
        shapes, self._checksums = zip(*(summaries[i] for i in range(len(summaries))), strict=True)
        *self._first_ids, self.ntotal = accumulate((n for n, _ in shapes), initial=0)
        self.d = shapes[0][1]

    def search(self, xq: ArrayLike, k: int, *, timeout: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Find the k nearest rows of each query, bit for bit as one AdaptiveFlatIndex over all rows would.

        Args:
            xq: The queries, of shape (n, d).
            k: Neighbours per query.
            timeout: The most seconds to wait. By default there is no limit, and a search on a cluster that has lost
                all its workers waits until one joins.

        Returns:
            Float32 distances and int64 ids, both of shape (n, k) and best first. Missing neighbours have id -1.

        Raises:
            TimeoutError: Some shards had not answered in time. The search is cancelled, and the index stays usable.
            ShardError: A shard cannot be rebuilt, or its rows have changed.
            ValueError: An argument has a wrong shape or value.
        """
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise ValueError(f"timeout must be a number of seconds above 0, or None, not {timeout!r}")
        deadline = math.inf if timeout is None else time.monotonic() + float(timeout)
        queries, k = as_vectors(xq, self.d, "xq"), as_integer(k, "k", 1)
        # The queries travel inside each task. As a dependency they would draw shards to the worker that holds them.
        keys = _keys("search")
        searches = [
            self._client.submit(_search, shard, checksum, first_id, queries, k, key=next(keys))
            for shard, checksum, first_id in zip(self._shards, self._checksums, self._first_ids, strict=True)
        ]
        best = nothing_yet(len(queries), k, self._kind)
        try:
            for _, found in _results(self._names, searches, deadline):
                best = merge(best, found, self._kind)
        finally:
            for search in searches:
                search.release()  # or a traceback that is kept would keep the tasks on the cluster
        return rounded(best)

    def _from_array(self, array: dask.array.Array) -> tuple[list[str], list[Future]]:
        is_real = array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"
        if array.ndim != 2 or array.shape[1] < 1 or not is_real:
            raise ValueError(f"expected a 2-D array of real numbers, got shape {array.shape} of {array.dtype}")
        blocks, keys = array.rechunk({1: -1}).to_delayed().ravel(), _keys("shard")
        load = dask.delayed(_shard_of_block)
        tasks = [load(block, array.shape[1], self._kind, dask_key_name=next(keys)) for block in blocks]
        return [f"chunk {i} of the array" for i in range(len(tasks))], self._client.compute(tasks)

    def _from_files(self, paths: list[str], options: FileOptions, shard_rows: int) -> tuple[list[str], list[Future]]:
        if not paths:
            raise ValueError("the list of files is empty")
        if options.format not in (None, *FORMATS):
            raise ValueError(f"unknown format {options.format!r}; the known ones are {', '.join(FORMATS)}")
        warn_of_shell_order(paths)
        found = [str(file) for files in self._on_workers(files_of, paths, format=options.format) for file in files]
        # A table without rows does not show its width.
        if not (files := [file for file in self._on_workers(_describe, found, options=options) if file.d]):
            raise ShardError(f"{paths[0]} holds no vectors")
        names, shards, keys = [], [], _keys("shard")
        for file in files:
            if file.d != files[0].d:
                raise ShardError(f"{file.path} has {file.d} dimensions, but {files[0].path} has {files[0].d}")
            cuts = max(1, -(-file.n // shard_rows))
            for start, stop in pairwise(file.n * i // cuts for i in range(cuts + 1)):
                names.append(f"rows {start}:{stop} of {file.path}")
                shards.append(self._client.submit(_shard_of_file, file, start, stop, self._kind, key=next(keys)))
        return names, shards

    def _on_workers(self, job: Callable[..., Any], paths: list[str], **arguments: Any) -> list[Any]:
        """The client need not see the files."""
        results = dict(_results(paths, self._client.map(job, paths, pure=False, **arguments)))
        return [results[i] for i in range(len(paths))]


def _keys(job: str) -> Iterator[tuple[str, int]]:
    """Name a new group of tasks. Dask places the tasks of a group that keeps growing with no regard to their data."""
    return zip(repeat(f"{job}-{uuid.uuid4().hex}"), count())


def _results(names: Sequence[str], futures: Sequence[Future], deadline: float = math.inf) -> Iterator[tuple[int, Any]]:
    """Yield positions and results as they arrive. The first failure raises, under its shard's name."""

    def seconds_left() -> float | None:
        return None if math.isinf(deadline) else max(deadline - time.monotonic(), 1e-3)

    waiting = {future.key: i for i, future in enumerate(futures)}
    # Left alone, it needs a default client.
    arrivals = as_completed(futures, loop=futures[0].client.loop, timeout=seconds_left())
    try:
        for future in arrivals:
            try:
                result = future.result(seconds_left())  # it waits again if the worker has died with the result
            except Exception as error:
                if isinstance(error, TimeoutError) and math.isfinite(deadline) and future.status != "error":
                    raise
                raise ShardError(f"{names[waiting[future.key]]}: {type(error).__name__}: {error}") from error
            yield waiting.pop(future.key), result
    except TimeoutError:
        first = names[min(waiting.values())]
        raise TimeoutError(f"{len(waiting)} of {len(futures)} shards did not answer in time, first {first}") from None


class _File(NamedTuple):
    path: str
    options: FileOptions
    n: int
    d: int
    stamp: Stamp

    def require_unchanged(self) -> None:
        if stamp(self.path) != self.stamp:
            raise ValueError("the file has changed since the index was made")


class _Shard:
    def __init__(self, part: Part, kind: Kind, file: _File | None) -> None:
        self.part, self.kind, self.file, self.checksum = part, kind, file, zlib.crc32(part.rows.data)

    @classmethod
    def of(cls, rows: np.ndarray, kind: Kind, file: _File | None) -> "_Shard":
        return cls(Part.of(rows, kind), kind, file)

    def prepared(self) -> "_Shard":
        self.part.engine.prepare(self.part.rows, 1)  # one thread a task: Dask fills a worker's threads with tasks
        return self

    def __sizeof__(self) -> int:
        return self.part.rows.nbytes + self.part.engine.nbytes

    def __reduce__(self) -> tuple[Any, tuple]:
        """A spilled or moved shard is prepared again when it is searched."""
        # Dask sends an array's memory without copying it, perhaps after an owner has been dropped.
        rows = self.part.rows.copy() if self.part.owner else self.part.rows
        return _Shard.of, (rows, self.kind, self.file)


def _describe(path: str, options: FileOptions) -> _File:
    """Opening verifies the file's checksum, once for all its shards."""
    verified = stamp(path)
    with open_file(path, options) as vectors:
        return _File(path, options, len(vectors.base), vectors.base.shape[1], verified)


def _shard_of_file(file: _File, start: int, stop: int, kind: Kind) -> _Shard:
    file.require_unchanged()
    with open_file(file.path, file.options, again=True) as vectors:
        # Both ways make a copy, or the shard would follow the mapped file.
        if stop - start == file.n and vectors.layouts and vectors.layouts[0].kind == kind:
            part = Part.saved(vectors.layouts[0], mapped=False)
        else:
            part = Part.of(_shard_rows(vectors.base[start:stop]), kind)
    file.require_unchanged()
    return _Shard(part, kind, file).prepared()


def _shard_of_block(block: np.ndarray, d: int, kind: Kind) -> _Shard:
    # Dask never checks a chunk against the shape and type that its array declares.
    if np.shape(block)[1:] != (d,):
        raise ValueError(f"the chunk has shape {np.shape(block)}, but its array has {d} columns")
    return _Shard.of(_shard_rows(block), kind, None).prepared()


def _shard_rows(rows: np.ndarray) -> np.ndarray:
    """Return a copy in the rows' own type if that is narrower than float32, and otherwise as float32."""
    rows = np.asarray(rows)
    if rows.dtype.name == "bfloat16":  # the type that ml_dtypes adds to numpy
        rows = rows.view(BFLOAT16)
    is_narrow = rows.dtype in STORED_TYPES and rows.itemsize < 4
    return np.array(rows if is_narrow else as_vectors(rows, None, "the chunk"), order="C")


def _summary(shard: _Shard) -> tuple[tuple[int, ...], int]:
    return shard.part.rows.shape, shard.checksum


def _search(shard: _Shard, checksum: int, first_id: int, queries: np.ndarray, k: int) -> Nearest:
    if shard.file:
        shard.file.require_unchanged()
    if shard.checksum != checksum:
        raise ValueError("it was rebuilt, and its rows have changed since the index was made")
    return shard.prepared().part.search(queries, k, first_id, 1)
