"""Exact neighbours for a file of queries in files of rows, which may be larger than memory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import faiss
import numpy as np

from adaptive_index.datafiles import FileOptions, VectorFile, open_vectors
from adaptive_index.datafiles.joining import require_same_order
from adaptive_index.datafiles.metrics import chosen_metric, kind_of, unit_length
from adaptive_index.datafiles.opening import NO_OPTIONS, divided
from adaptive_index.datafiles.parts import Nearest, Part, merge, nothing_yet
from adaptive_index.engine import Kind
from adaptive_index.harness.answers import GroundTruth, writer_for
from adaptive_index.harness.finite import rows_not_finite, warn_of_rows_not_finite
from adaptive_index.harness.outputs import whole_or_not_at_all
from adaptive_index.harness.progress import TIME_LAYOUT, progress_bar
from adaptive_index.harness.workload import require_same_width

_CHUNK_VALUES = 2**25
_QUERIES_AT_ONCE = 10_000  # enough to repay preparing a chunk, few enough to keep the progress bar moving


def write_ground_truth(
    base: Sequence[Path],
    queries: Path,
    out: Path,
    k: int,
    metric: str | None,
    chunk_rows: int | None = None,
    options: FileOptions = NO_OPTIONS,
    hdf5_for: str | None = None,
    say: Callable[[str], object] = lambda line: None,
) -> tuple[int, int]:
    """Write the k nearest rows of each query to `out`, whole or not at all. Return the numbers of rows and queries.

    `say` is told what was read, before the search begins.
    """
    base_options, query_options = divided(options, base, queries)
    with open_vectors([queries], query_options, for_queries=True) as asking:
        probes = asking.base.floats()
    with open_vectors(base, base_options) as file, whole_or_not_at_all(out) as draft:
        for rows in (file.base, asking.base):
            if not len(rows):
                raise ValueError(f"{rows.source}: the file holds no vectors")
        require_same_width(file.base.shape[1], probes.shape[1])
        require_same_order(asking.base, file.base)
        metric = chosen_metric(metric, file.metric)
        write = writer_for(out, file, metric, k, hdf5_for, wants_ids=options.ids is not None)
        nearest = nothing_yet(len(probes), k, kind_of(metric))
        say(f"{file.base}\n{asking.base}")
        warn_of_rows_not_finite(asking, rows_not_finite(probes), "queries", "get no true neighbours")
        probes = file.as_searched(probes)
        _stream(file, probes, metric, chunk_rows, nearest)
        write(draft, GroundTruth(file, probes, metric, nearest, asking.ids))
        return len(file.base), len(probes)


def _parts(file: VectorFile, kind: Kind, is_cosine: bool, chunk_rows: int | None) -> Iterator[tuple[int, Part]]:
    """Yield each part's first row and the part: a whole mapped file where its layout serves, and otherwise a chunk."""
    base, done = file.base, 0
    step = chunk_rows or max(1, _CHUNK_VALUES // base.shape[1])

    def chunks(first: int, stop: int) -> Iterator[tuple[int, Part]]:
        for start in range(first, stop, step):
            end = min(start + step, stop)
            yield start, Part.of(unit_length(base.floats(start, end)) if is_cosine else base[start:end], kind)

    for layout in file.layouts:
        if layout.kind == kind and not is_cosine and (chunk_rows is None or layout.shape[0] <= chunk_rows):
            yield from chunks(done, layout.first)
            yield layout.first, Part.saved(layout, mapped=True)
            done = layout.first + layout.shape[0]
    yield from chunks(done, len(base))


def _stream(file: VectorFile, queries: np.ndarray, metric: str, chunk_rows: int | None, best: Nearest) -> None:
    """Merge the nearest rows of each part into `best`."""
    kind, is_cosine, k = kind_of(metric), metric == "cosine", best.ids.shape[1]
    queries = unit_length(queries) if is_cosine else queries
    not_finite = []
    with progress_bar(len(file.base) * len(queries), f"searching {TIME_LAYOUT}") as progress:
        for start, part in _parts(file, kind, is_cosine, chunk_rows):
            not_finite.append(start + rows_not_finite(part.rows))
            for first in range(0, len(queries), _QUERIES_AT_ONCE):
                span = slice(first, first + _QUERIES_AT_ONCE)
                found = part.search(queries[span], k, start, faiss.omp_get_max_threads())
                best.scores[span], best.ids[span] = merge(Nearest(best.scores[span], best.ids[span]), found, kind)
                progress.update(len(part.rows) * len(found.ids))
            del part  # or two chunks would be held while the next is read
    warn_of_rows_not_finite(file, np.concatenate(not_finite), "rows", "have no true distance")
