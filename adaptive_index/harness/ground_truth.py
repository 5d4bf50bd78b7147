"""Exact neighbours for a file of queries in a file of rows, which may be larger than memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import numpy as np
from tqdm import tqdm

from adaptive_index.engine import Kind
from adaptive_index.harness.parts import Nearest, Part, merge, nothing_yet, rounded
from adaptive_index.harness.vector_files import Rows, open_vectors
from adaptive_index.harness.workload import chosen_metric, read_queries, require_same_width, unit_length

_CHUNK_VALUES = 2**25
_QUERIES_AT_ONCE = 10_000  # enough to repay preparing a chunk, few enough to keep the progress bar moving


def write_ground_truth(
    base: Path, queries: Path, out: Path, k: int, metric: str | None, chunk_rows: int | None = None
) -> tuple[int, int]:
    """Write the k nearest rows of each query to `out`, whole or not at all. Return the numbers of rows and queries."""
    if out.suffix.lower() not in (".npz", ".ivecs"):
        raise ValueError(f"{out}: the output must end in .npz or .ivecs")
    probes = read_queries(queries)
    with open_vectors(base) as file, TemporaryDirectory(dir=out.parent, prefix=".adaptive-index-") as aside:
        for path, count in ((base, len(file.base)), (queries, len(probes))):
            if not count:
                raise ValueError(f"{path}: the file holds no vectors")
        require_same_width(file.base.shape[1], probes.shape[1])
        as_ivecs = out.suffix.lower() == ".ivecs"
        largest_id = len(file.base) - 1 if file.ids is None else np.abs(file.ids).max()
        if as_ivecs and largest_id > np.iinfo(np.int32).max:
            raise ValueError(f"{out}: id {largest_id} does not fit .ivecs; write .npz")

        chunk_rows = chunk_rows or max(1, _CHUNK_VALUES // probes.shape[1])
        distances, ids = _stream(file.base, probes, k, chosen_metric(metric, file.metric), chunk_rows)
        if file.ids is not None:
            ids = np.where(ids < 0, -1, file.ids[ids])

        draft = Path(aside, out.name)
        with draft.open("wb") as stream:
            if as_ivecs:
                stream.write(np.insert(ids, 0, k, axis=1).astype("<i4").data)
            else:
                np.savez(stream, ids=ids, distances=distances)
        draft.replace(out)
        return len(file.base), len(probes)


def _stream(base: Rows, queries: np.ndarray, k: int, metric: str, chunk_rows: int) -> tuple[np.ndarray, np.ndarray]:
    kind = Kind.L2 if metric == "l2" else Kind.INNER_PRODUCT
    scaled = unit_length if metric == "cosine" else np.asarray
    queries, best = scaled(queries), nothing_yet(len(queries), k)
    layout = "searching {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} to go"
    with tqdm(total=len(base) * len(queries), bar_format=layout, leave=False) as progress:
        for start in range(0, len(base), chunk_rows):
            part = Part(scaled(base[start : start + chunk_rows]), kind)
            for first in range(0, len(queries), _QUERIES_AT_ONCE):
                span = slice(first, first + _QUERIES_AT_ONCE)
                found = part.search(queries[span], k, start, faiss.omp_get_max_threads())
                best.scores[span], best.ids[span] = merge(Nearest(best.scores[span], best.ids[span]), found, kind)
                progress.update(len(part.rows) * len(found.ids))
            del part  # or two chunks would be held while the next is read
    return rounded(best, kind)
