"""Exact neighbours for a file of queries in files of rows, which may be larger than memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import numpy as np

from adaptive_index.datafiles import FileOptions, VectorFile, open_base, open_queries
from adaptive_index.datafiles.answers import GroundTruth, writer_for
from adaptive_index.datafiles.contents import require_same_order
from adaptive_index.datafiles.metrics import chosen_metric, unit_length
from adaptive_index.datafiles.opening import NO_OPTIONS
from adaptive_index.datafiles.parts import Nearest, Part, merge, nothing_yet
from adaptive_index.engine import Kind
from adaptive_index.harness.progress import progress_bar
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
) -> tuple[int, int]:
    """Write the k nearest rows of each query to `out`, whole or not at all. Return the numbers of rows and queries."""
    base_options, query_options = options.divided(base, queries)
    with open_queries(queries, query_options) as rows:
        probes, columns = rows[:], rows.stored.columns
    with open_base(base, base_options) as file, TemporaryDirectory(dir=out.parent, prefix=".adaptive-index-") as aside:
        for source, count in ((file.base.source, len(file.base)), (queries, len(probes))):
            if not count:
                raise ValueError(f"{source}: the file holds no vectors")
        require_same_width(file.base.shape[1], probes.shape[1])
        require_same_order(columns, str(queries), file.base.stored.columns, file.base.source)
        write, metric = writer_for(out, file), chosen_metric(metric, file.metric)
        nearest = _stream(file, probes, k, metric, chunk_rows)
        draft = Path(aside, out.name)
        write(draft, GroundTruth(file, probes, metric, nearest))
        draft.replace(out)
        return len(file.base), len(probes)


def _parts(file: VectorFile, kind: Kind, is_cosine: bool, chunk_rows: int | None) -> Iterator[tuple[int, Part]]:
    """Yield each part's first row and the part: a whole mapped file where its layout serves, and otherwise a chunk."""
    base, done = file.base, 0
    step = chunk_rows or max(1, _CHUNK_VALUES // base.shape[1])
    scaled = unit_length if is_cosine else np.asarray

    def chunks(first: int, stop: int) -> Iterator[tuple[int, Part]]:
        for start in range(first, stop, step):
            yield start, Part.of(scaled(base[start : min(start + step, stop)]), kind)

    for layout in file.layouts:
        if layout.kind == kind and not is_cosine and (chunk_rows is None or layout.shape[0] <= chunk_rows):
            yield from chunks(done, layout.first)
            yield layout.first, Part.saved(layout, mapped=True)
            done = layout.first + layout.shape[0]
    yield from chunks(done, len(base))


def _stream(file: VectorFile, queries: np.ndarray, k: int, metric: str, chunk_rows: int | None) -> Nearest:
    kind, is_cosine = Kind.L2 if metric == "l2" else Kind.INNER_PRODUCT, metric == "cosine"
    queries, best = unit_length(queries) if is_cosine else queries, nothing_yet(len(queries), k, kind)
    layout = "searching {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} to go"
    with progress_bar(len(file.base) * len(queries), layout) as progress:
        for start, part in _parts(file, kind, is_cosine, chunk_rows):
            for first in range(0, len(queries), _QUERIES_AT_ONCE):
                span = slice(first, first + _QUERIES_AT_ONCE)
                found = part.search(queries[span], k, start, faiss.omp_get_max_threads())
                best.scores[span], best.ids[span] = merge(Nearest(best.scores[span], best.ids[span]), found, kind)
                progress.update(len(part.rows) * len(found.ids))
            del part  # or two chunks would be held while the next is read
    return best
