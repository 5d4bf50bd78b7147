"""The jobs that people give a flat index, for `compare --jobs` and for the asv suite.

The suite runs this file on other commits' libraries, so it imports nothing from this package.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import faiss
import numpy as np

Run = Callable[[], np.ndarray]  # the timed part of a job, which returns the ids that each query found


class Library(NamedTuple):
    """Whose indexes do a job: `flat(d)` makes an empty one, and `id_map(index)` wraps it."""

    flat: Callable[[int], Any]
    id_map: Callable[[Any], Any]


@dataclass(frozen=True)
class Job:
    """Some queries put to some rows. `rows` and `columns` cut the data down, and None takes all."""

    queries: int
    k: int = 10
    rows: int | None = None
    columns: int | None = None
    threads: int | None = None  # None leaves their number to the caller

    changes_index: ClassVar[bool] = False  # if so, each run needs a `start` of its own
    # Only a batch gains from faiss's tuned wrapper, whose Python would slow the other jobs' small calls.
    is_batch: ClassVar[bool] = False

    def data(self, base: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and queries to give to `start`. Where there are too few queries, they are repeated."""
        rows = np.ascontiguousarray(base[: self.rows, : self.columns])
        return rows, np.resize(queries[:, : self.columns], (self.queries, rows.shape[1]))

    def describe(self, rows: np.ndarray) -> str:
        raise NotImplementedError

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        """Do the part of the job that is not timed, and return the rest."""
        raise NotImplementedError

    def searched(self, query: int, rows: int) -> np.ndarray:
        """Return the ids, in rising order, among which that query looks for its neighbours."""
        return np.arange(rows)


class FirstCall(Job):
    is_batch = True

    def describe(self, rows: np.ndarray) -> str:
        return f"first call, {self.queries:,} queries, k = {self.k}"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        return lambda: _filled(library, rows).search(queries, self.k)[1]


class Assignment(FirstCall):
    """A step of k-means, which makes a new index of its centres."""

    def describe(self, rows: np.ndarray) -> str:
        return f"assign {self.queries:,} points to {_shape(rows)}"


class PreparedBatch(Job):
    is_batch = True

    def describe(self, rows: np.ndarray) -> str:
        return f"prepared, {self.queries:,} queries, k = {self.k}" + f", {self.threads} threads" * bool(self.threads)

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        index = _prepared(_filled(library, rows))
        return lambda: index.search(queries, self.k)[1]


class OneAtATime(Job):
    def describe(self, rows: np.ndarray) -> str:
        return f"{self.queries:,} lone queries on {_shape(rows)}"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        index = _filled(library, rows)
        return lambda: np.vstack([index.search(query, self.k)[1] for query in queries[:, None]])


@dataclass(frozen=True)
class SmallCalls(Job):
    """An index in steady use, as in most retrieval programs. From 10,000 rows on it is prepared."""

    size: int = 1  # queries in a call

    @property
    def is_batch(self) -> bool:  # type: ignore[override]
        return self.size > 16

    def describe(self, rows: np.ndarray) -> str:
        return f"calls of {self.size} on {_shape(rows)}"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        index = _filled(library, rows) if len(rows) < 10_000 else _prepared(_filled(library, rows))
        calls = [queries[first : first + self.size] for first in range(0, len(queries), self.size)]
        return lambda: np.concatenate([index.search(some, self.k)[1] for some in calls])


class IndexPerRequest(Job):
    def describe(self, rows: np.ndarray) -> str:
        return f"make, fill and search {_shape(rows)}, {self.queries:,} times"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        return lambda: np.vstack([_filled(library, rows).search(query, self.k)[1] for query in queries[:, None]])


class GrowingCache(Job):
    def describe(self, rows: np.ndarray) -> str:
        return f"add a row of {rows.shape[1]} and search, {self.queries:,} times"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        return lambda: _add_and_search(library.flat(rows.shape[1]), rows[: len(queries)], queries, self.k)

    def searched(self, query: int, rows: int) -> np.ndarray:
        return np.arange(min(query + 1, rows))


class Ingest(Job):
    """The last tenth of the rows is added to a prepared index, a few before each query."""

    changes_index = True

    def describe(self, rows: np.ndarray) -> str:
        return f"prepared, {self.queries:,} lone queries while rows are added"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        first, later = np.split(rows, [len(rows) - len(rows) // 10])
        index = _prepared(_filled(library, first))
        return lambda: _add_and_search(index, later, queries, self.k)

    def searched(self, query: int, rows: int) -> np.ndarray:
        later = np.array_split(np.arange(rows // 10), self.queries)
        return np.arange(rows - rows // 10 + sum(map(len, later[: query + 1])))


class BatchFilter(Job):
    """Each query brings a new IDSelectorBatch, of 1% of the ids of an id map."""

    def describe(self, rows: np.ndarray) -> str:
        return f"prepared, {self.queries:,} lone queries, each among 1% of the ids"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        index = library.id_map(library.flat(rows.shape[1]))
        index.add_with_ids(rows, np.arange(len(rows)))
        _prepared(index)
        choices = [self.searched(query, len(rows)) for query in range(len(queries))]
        return lambda: _search_among(index, queries, self.k, map(faiss.IDSelectorBatch, choices))

    def searched(self, query: int, rows: int) -> np.ndarray:
        return np.sort(np.random.default_rng(query).choice(rows, max(1, rows // 100), replace=False))


class RangeFilter(Job):
    """Each query brings a new IDSelectorRange, of 1% of the rows."""

    def describe(self, rows: np.ndarray) -> str:
        return f"prepared, {self.queries:,} lone queries, each in a range of 1%"

    def start(self, library: Library, rows: np.ndarray, queries: np.ndarray) -> Run:
        index = _prepared(_filled(library, rows))
        ends = [self.searched(query, len(rows))[[0, -1]].tolist() for query in range(len(queries))]
        return lambda: _search_among(index, queries, self.k, (faiss.IDSelectorRange(low, top + 1) for low, top in ends))

    def searched(self, query: int, rows: int) -> np.ndarray:
        length = max(1, rows // 100)
        return np.random.default_rng(query).integers(rows - length + 1) + np.arange(length)


def _shape(rows: np.ndarray) -> str:
    return f"{len(rows):,} x {rows.shape[1]}"


def _filled(library: Library, rows: np.ndarray) -> Any:
    index = library.flat(rows.shape[1])
    index.add(rows)
    return index


def _prepared(index: Any) -> Any:
    if hasattr(index, "prepare"):
        index.prepare()
    return index


def _add_and_search(index: Any, rows: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    found = []
    for more, query in zip(np.array_split(rows, len(queries)), queries[:, None], strict=True):
        index.add(more)
        found.append(index.search(query, k)[1])
    return np.vstack(found)


def _search_among(index: Any, queries: np.ndarray, k: int, selectors: Any) -> np.ndarray:
    pairs = zip(queries[:, None], selectors, strict=True)
    parameters: Any = faiss.SearchParameters  # its stub takes no selector
    return np.vstack([index.search(query, k, params=parameters(sel=each))[1] for query, each in pairs])


# By family and name. asv files its results under these, so a job that changes needs a new name.
JOBS: dict[str, dict[str, Job]] = {
    "first_call": {f"{n} queries k={k}": FirstCall(n, k) for n in (100, 1000) for k in (10, 100, 1000)},
    "large_k": {f"k={k}": PreparedBatch(1000, k) for k in (100, 1000)},
    "many_threads": {
        f"{n} queries {threads} threads": PreparedBatch(n, threads=threads)
        for n, threads in ((1000, 16), (1000, 64), (100, 16))
    },
    "small_index": {
        **{f"assign {n}x{d}": Assignment(30_000, 1, n, d) for n, d in ((256, 8), (1024, 16), (4096, 8), (256, 128))},
        "one at a time": OneAtATime(1000, rows=1000, columns=64),
        "growing cache": GrowingCache(2000, rows=2000, columns=64),
        "index per request": IndexPerRequest(200, rows=200, columns=64),
    },
    "small_calls": {
        f"{size} on {n} rows": SmallCalls(256, rows=n, size=size)
        for n in (100, 1000, 10_000)
        for size in (1, 4, 16, 64)
    },
    "filter": {"id batch": BatchFilter(100), "id range": RangeFilter(100), "while adding": Ingest(100)},
}
