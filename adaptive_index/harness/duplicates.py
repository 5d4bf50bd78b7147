"""Which rows of some files repeat an earlier row."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from adaptive_index.datafiles import FileOptions, VectorFile, open_vectors
from adaptive_index.datafiles.metrics import chosen_metric, kind_of, unit_length
from adaptive_index.datafiles.opening import NO_OPTIONS
from adaptive_index.datafiles.parts import Part
from adaptive_index.harness.finite import rows_not_finite, warn_of_rows_not_finite
from adaptive_index.harness.outputs import columns_writer, whole_or_not_at_all
from adaptive_index.harness.progress import TIME_LAYOUT, progress_bar

_VALUES_AT_ONCE = 2**22


class Threshold(NamedTuple):
    """How near two rows must be to count as the same. The limit itself counts."""

    metric: str
    limit: float

    @classmethod
    def of(cls, metric: str, max_distance: float | None, min_similarity: float | None) -> "Threshold":
        """Each metric has its own option, so that a number meant for one is never applied to another."""
        if metric == "l2":
            if min_similarity is not None:
                raise ValueError("--min-similarity needs --metric cosine or ip; under l2, give --max-distance")
            if not 0 <= (max_distance or 0) < math.inf:
                raise ValueError(f"--max-distance must be a finite number of at least 0, not {max_distance}")
            return cls(metric, max_distance or 0)
        if min_similarity is None or max_distance is not None:
            raise ValueError(f"the metric is {metric}, so give --min-similarity; --max-distance needs --metric l2")
        if metric == "cosine" and not -1 <= min_similarity <= 1:
            raise ValueError(f"a cosine lies between -1 and 1, but --min-similarity is {min_similarity}")
        if not math.isfinite(min_similarity):
            raise ValueError(f"--min-similarity must be a finite number, not {min_similarity}")
        return cls(metric, min_similarity)

    def radius(self, d: int) -> float:
        """Return the score that the engine's must strictly beat."""
        if self.metric == "l2":
            return math.nextafter(self.limit * self.limit, math.inf)
        if self.metric == "ip":
            return math.nextafter(self.limit, -math.inf)
        return self.limit - (d + 4) * math.ulp(1)  # rounding can leave a row's cosine with its copy below 1

    def __str__(self) -> str:
        if self.metric == "l2":
            return f"a Euclidean distance (not squared) of at most {self.limit:.15g}"
        return f"{'a cosine' if self.metric == 'cosine' else 'an inner product'} of at least {self.limit:.15g}"


def write_duplicates(
    paths: Sequence[Path],
    out: Path,
    metric: str | None,
    max_distance: float | None,
    min_similarity: float | None,
    options: FileOptions = NO_OPTIONS,
    say: Callable[[str], object] = lambda line: None,
) -> tuple[int, int]:
    """Write for each row whether to keep it and which it repeats. Return the numbers of rows and of duplicates.

    `say` is told what was read and what counts as a duplicate, before the search begins.
    """
    write = columns_writer(out)
    with open_vectors(paths, options) as file, whole_or_not_at_all(out) as draft:
        n, d = file.base.shape
        if not n:
            raise ValueError(f"{file.base.source}: the file holds no vectors")
        threshold = Threshold.of(chosen_metric(metric, file.metric), max_distance, min_similarity)
        say(f"{file.base}\nA row is a duplicate if it has {threshold} with an earlier kept row")
        with progress_bar(n, f"comparing {TIME_LAYOUT}") as progress:
            part = _all_rows(file, threshold.metric)
            repeats = part.engine.duplicates(
                part.rows, threshold.radius(d), faiss.omp_get_max_threads(), progress.update
            )
        ids, keep = np.arange(n) if file.ids is None else file.ids, repeats == np.arange(n)
        columns = {"id": ids, "keep": keep, "repeats": ids[repeats]}
        warn_of_rows_not_finite(file, rows_not_finite(part.rows), "rows", "have no true distance")
        write(draft, columns if file.names is None else columns | {"name": file.names})
        return n, n - int(keep.sum())


def _all_rows(file: VectorFile, metric: str) -> Part:
    base, kind = file.base, kind_of(metric)
    if metric == "cosine":
        rows, step = np.empty(base.shape), max(1, _VALUES_AT_ONCE // base.shape[1])
        for start in range(0, len(base), step):
            rows[start : start + step] = unit_length(base.floats(start, start + step))
        return Part.of(rows, kind)
    if file.layouts and (file.layouts[0].kind, file.layouts[0].shape) == (kind, base.shape):
        return Part.saved(file.layouts[0], mapped=True)
    return Part.of(base[:], kind)
