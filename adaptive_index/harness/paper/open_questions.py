"""What the paper leaves open: other orderings, time by the clock, and whether its correlation law travels."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import faiss
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score

from adaptive_index.engine import OrderingError
from adaptive_index.harness.blas import faiss_blas, warn_of_slow_blas
from adaptive_index.harness.paper import protocol, published
from adaptive_index.harness.paper.protocol import K, fitted, run, speedups
from adaptive_index.harness.paper.scan import SAMPLE_SIZE, SEED, scan
from adaptive_index.harness.paper.tables import fit_law
from adaptive_index.harness.timing import held_to, interleaved
from adaptive_index.hooks import make_index, orderings

LARGE_SAMPLE = 4096  # the most rows that the index shows to an ordering
LAW_BASES = ("Breast Cancer", "Digits", "Iris", "Wine", "Diabetes")
LAW_SEEDS = (SEED, 0, 1, 2, 3)


def further_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    yield "orderings", ordering_speedups()
    yield "wall_clock", wall_clock()
    cases = law_cases()
    yield "law_cases", cases
    yield "law_fits", law_fits(cases)
    yield "law_unpadded", law_unpadded()


def ordering_speedups() -> pd.DataFrame:
    """Each registered ordering at k = 10: as in the paper, with a larger sample, and after a rotation by PCA."""
    plain = protocol.scaled_sets()
    rotated = {name: PCA(svd_solver="full").fit_transform(rows) for name, rows in plain.items()}
    settings = [("none", plain, SAMPLE_SIZE), ("none", plain, LARGE_SAMPLE), ("pca", rotated, SAMPLE_SIZE)]
    table = []
    for (rotation, sets, sample), ordering in product(settings, orderings()):
        try:
            measured = {name: _mean_speedup(rows, ordering, sample) for name, rows in sets.items()}
        except OrderingError as error:
            warnings.warn(f"{error}; it is left out of the table", stacklevel=2)
            continue
        case = {"rotation": rotation, "sample": sample, "ordering": ordering}
        table.append(case | measured | {"mean": np.mean(list(measured.values()))})
    return pd.DataFrame(table)


def _mean_speedup(rows: np.ndarray, ordering: str, sample_size: int = SAMPLE_SIZE) -> float:
    return speedups(rows, run(rows, protocol.standard_queries(rows), fitted(rows, ordering, sample_size))).mean()


def wall_clock() -> pd.DataFrame:
    """Counts beside times, both against a loop that reads everything. One thread; a set's queries in one call."""
    warn_of_slow_blas()
    table = []
    for name, rows in protocol.scaled_sets().items():
        queries = protocol.standard_queries(rows)
        natural = np.indices(queries.shape)[1]
        jobs: dict[str, Callable[[], object]] = {"full-loop": partial(scan, rows, queries, natural, K, abandon=False)}
        read = {"full-loop": 1.0, "faiss-flat": 1.0}
        for backend in ("paper-scan", "faiss-flat", "adaptive"):
            index: Any = make_index(backend, rows.shape[1], faiss.METRIC_L2)
            index.add(rows)
            if backend == "adaptive":
                index.prepare()
            if backend not in read:
                read[backend] = index.explain(queries, K).fraction_read
            jobs[backend] = partial(index.search, queries, K)
        with held_to(1):
            best = {method: min(times) for method, times in interleaved(jobs, repeats=5).items()}
        for method, seconds in best.items():
            table.append((name, method, 1 / read[method], best["full-loop"] / seconds, 1e6 * seconds / len(queries)))
    columns = ["data", "method", "speedup_by_count", "speedup_by_clock", "us_per_query"]
    return pd.DataFrame(table, columns=columns).assign(blas=str(faiss_blas()))


def law_cases() -> pd.DataFrame:
    """The padding experiment on other base sets and with other seeds."""
    cases = []
    for base, seed, kind, columns in product(LAW_BASES, LAW_SEEDS, protocol.PADDING_KINDS, protocol.PADDING_COLUMNS):
        raw = protocol.padded(protocol.raw_sets()[base], kind, columns, seed)
        cases.append((base, seed, kind, raw.shape[1], protocol.rho(raw), protocol.padding_speedup(raw, seed)))
    return pd.DataFrame(cases, columns=["base", "seed", "kind", "d", "rho", "speedup"])


def law_fits(cases: pd.DataFrame) -> pd.DataFrame:
    """A new fit for each base and seed, and how much of each the paper's own line explains."""
    groups = [*cases.groupby(["base", "seed"], sort=False), (("all", "all"), cases)]
    return pd.DataFrame(
        {"base": base, "seed": seed, **fit_law(group), "published_law_r_squared": _explained(group)}
        for (base, seed), group in groups
    )


def law_unpadded() -> pd.DataFrame:
    """The paper's line, tried on the paper's own seven sets."""
    table = pd.DataFrame(
        [
            (name, protocol.rho(raw), _mean_speedup(protocol.scaled(raw), "adaptive"))
            for name, raw in protocol.raw_sets().items()
        ],
        columns=["data", "rho", "speedup"],
    )
    return table.assign(predicted=published.law(table["rho"]), published_law_r_squared=_explained(table))


def _explained(cases: pd.DataFrame) -> float:
    return r2_score(cases["speedup"], published.law(cases["rho"]))
