"""This index beside faiss's flat one on each of the usual jobs, with a user's own vectors."""

from contextlib import nullcontext
from functools import partial
from itertools import product
from statistics import median
from time import process_time
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptive_index import hooks
from adaptive_index.flat import AdaptiveFlatIndex, swig
from adaptive_index.flat.id_map import IndexIDMap
from adaptive_index.harness import machine
from adaptive_index.harness.blas import warn_of_slow_blas
from adaptive_index.harness.jobs import JOBS, Job, Library
from adaptive_index.harness.oracle import Oracle
from adaptive_index.harness.progress import STEPS_LAYOUT, progress_bar
from adaptive_index.harness.racing import BASELINE
from adaptive_index.harness.timing import held_to, seconds
from adaptive_index.harness.workload import Workload

if TYPE_CHECKING:
    import pandas as pd

_JUDGED_QUERIES = 4  # each needs a float64 scan of its own, since it may see other rows than the rest


def compare_jobs(workload: Workload, rotation: str | None, threads: int, repeats: int) -> "pd.DataFrame":
    """Return one row for each job, with the median seconds of each side and the neighbours that ours missed."""
    import pandas as pd

    warn_of_slow_blas()
    ours = Library(partial(AdaptiveFlatIndex, metric=workload.faiss_metric, rotation=rotation), IndexIDMap)
    tuned = Library(partial(hooks.make_index, BASELINE, metric=workload.faiss_metric), swig.real.IndexIDMap)
    plain = Library(lambda d: swig.real.IndexFlat(d, workload.faiss_metric), swig.real.IndexIDMap)
    jobs, records = [job for family in JOBS.values() for job in family.values()], []
    with progress_bar(len(jobs), STEPS_LAYOUT) as bar:
        for job in jobs:
            rows, queries = job.data(workload.base, workload.queries)
            bar.set_description_str(name := job.describe(rows))
            with held_to(threads):
                libraries = {"": ours, "faiss_": tuned if job.is_batch else plain}
                times, found = _race(job, libraries, rows, queries, repeats)
                missed = _missed(job, found[""], rows, queries, workload.metric != "l2")
            speedup = times["faiss_seconds"] / times["seconds"]
            records.append(
                {"job": name, **times, "speedup": speedup, "missed": missed, "threads": job.threads or threads}
            )
            bar.update()
    conditions = workload.conditions() | {"rotation": rotation or "none", "repeats": repeats} | machine.description()
    table = pd.DataFrame(records).assign(**conditions)
    table.attrs["title"] = f"{workload}, {threads} thread{'s' * (threads > 1)} unless a job names more"
    table.attrs["files_read"] = workload.files_read
    return table


def _race(
    job: Job, libraries: dict[str, Library], rows: np.ndarray, queries: np.ndarray, repeats: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Let the libraries take turns, after one untimed run. Their keys start the names of their times."""
    runs = {side: job.start(library, rows, queries) for side, library in libraries.items()}
    times: dict[str, list[float]] = {}
    # Preparing is over by now. Its BLAS would crawl on more threads than there are cores.
    with held_to(job.threads) if job.threads else nullcontext():
        found = {side: run() for side, run in runs.items()}
        for _, (side, library) in product(range(repeats), libraries.items()):
            if job.changes_index:
                runs[side] = job.start(library, rows, queries)
            before = process_time()
            times.setdefault(f"{side}seconds", []).append(seconds(runs[side]))
            times.setdefault(f"{side}processor_seconds", []).append(process_time() - before)
    return {name: median(values) for name, values in times.items()}, found


def _missed(job: Job, found: np.ndarray, rows: np.ndarray, queries: np.ndarray, inner_product: bool) -> int:
    missed = 0
    for query in np.linspace(0, len(queries) - 1, _JUDGED_QUERIES).astype(int).tolist():
        ids = job.searched(query, len(rows))
        positions = np.flatnonzero(np.isin(ids, found[query]))
        missed += Oracle(rows[ids], queries[query][None], job.k, inner_product).missed(positions[None])
    return missed
