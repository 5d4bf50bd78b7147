"""Builds indexes on one workload and times their searches in turns."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from adaptive_index.harness.blas import warn_of_slow_blas
from adaptive_index.harness.progress import STEPS_LAYOUT, progress_bar
from adaptive_index.harness.timing import held_to, interleaved, seconds
from adaptive_index.harness.workload import Workload

BASELINE = "faiss-flat"
FIRST_CALL = "first_call"
_WARM_UP_ROWS = 8192

Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
Announce = Callable[[str], None]


@dataclass(frozen=True)
class Mode:
    """A way to put queries. A backend gets as many as fit in `budget` seconds, and at least `fewest`."""

    name: str
    ask: Callable[[Search, np.ndarray, int], np.ndarray]
    budget: float
    fewest: int


MODES = (
    Mode("single", lambda search, x, k: np.vstack([search(query[None], k)[1] for query in x]), 0.2, 4),
    Mode("batch", lambda search, x, k: search(x, k)[1], 1.5, 32),
)


@dataclass
class Result:
    """One index at one level of effort: the ids that it found in each mode, and its measurements by column name."""

    effort: str = ""
    answers: dict[str, np.ndarray] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)

    def answer(self, search: Search, mode: Mode, queries: np.ndarray, k: int) -> None:
        """Keep the ids, so that what is judged is what was timed."""
        self.answers[mode.name] = mode.ask(search, queries, k)

    def record_times(self, mode: str, seconds: list[float]) -> None:
        count = len(self.answers[mode])
        times = [1000 * taken / count for taken in seconds]
        measures = {"ms": median(times), "min_ms": min(times), "max_ms": max(times), "queries": count}
        self.record |= {f"{mode}_{measure}": value for measure, value in measures.items()}


@dataclass
class Contender:
    """A backend in the race. One that is `skipped` has no index and no results."""

    backend: str
    make: Callable[[], Any]
    ordering: str = ""
    plugin: str = ""
    index: Any = None
    approximate: bool = False
    skipped: str = ""
    build_s: float = math.nan
    results: list[Result] = field(default_factory=list)

    @property
    def label(self) -> str:
        return label(self.backend, self.ordering)


def label(backend: str, variant: str) -> str:
    return f"{backend} ({variant})" if variant else backend


@contextmanager
def announcing(contenders: int, repeats: int, shown: bool, more: int = 1) -> Iterator[Announce]:
    """Yield a function that names the next step on a progress bar: those of a race, and `more`."""
    steps = itertools.count()
    with progress_bar(3 * contenders + repeats + more, STEPS_LAYOUT, shown) as bar:

        def announce(doing: str) -> None:
            bar.n = next(steps)
            bar.set_description_str(doing)

        yield announce


def race(
    contenders: list[Contender], workload: Workload, k: int, threads: int, repeats: int, sweep: bool, announce: Announce
) -> None:
    """Give each contender its index and its results. One of them must be the baseline."""
    warn_of_slow_blas()
    for contender in contenders:
        announce(f"warming up {contender.label}")
        _warm_up(contender, workload, k, threads)
    able = [contender for contender in contenders if not contender.skipped]
    with held_to(threads):
        for contender in able:
            announce(f"building {contender.label}")
            contender.index = contender.make()
            contender.build_s = seconds(partial(_build, contender.index, workload.base))
        _time(able, workload.queries, k, repeats, sweep, announce)
    relate(able)


def _build(index: Any, rows: np.ndarray) -> None:
    index.train(rows)
    index.add(rows)
    if hasattr(index, "prepare"):
        index.prepare()


def _warm_up(contender: Contender, workload: Workload, k: int, threads: int) -> None:
    """Rehearse on a few rows, so that no timing holds imports, and learn whether the backend can serve."""
    try:
        index = contender.make()
        contender.approximate = bool(getattr(index, "approximate", False))
        with held_to(threads):
            _build(index, workload.base[: max(_WARM_UP_ROWS, k)])
            for mode in MODES:
                mode.ask(index.search, workload.queries[: mode.fewest], k)
    except ValueError as refusal:
        contender.skipped = str(refusal) or "refused"


def _time(
    contenders: list[Contender], queries: np.ndarray, k: int, repeats: int, sweep: bool, announce: Announce
) -> None:
    timed: list[tuple[Result, Mode]] = []
    jobs: dict[str, Callable[[], object]] = {}
    for contender in contenders:
        announce(f"trying {contender.label}")
        efforts = contender.index.efforts(k) if sweep and hasattr(contender.index, "efforts") else None
        for effort, search in (efforts or {"": contender.index.search}).items():
            contender.results.append(result := Result(str(effort)))
            for mode in MODES:
                answer = partial(result.answer, search, mode, k=k)
                job = jobs[str(len(timed))] = partial(answer, queries[: _affordable(answer, mode, queries)])
                job()  # untimed: more queries may reach a kernel that the warm-up did not
                timed.append((result, mode))
    rounds = []
    for repeat in range(repeats):
        announce(f"timing, round {repeat + 1} of {repeats}")
        rounds.append(interleaved(jobs, 1))
    for name, (result, mode) in zip(jobs, timed, strict=True):
        result.record_times(mode.name, [taken[name][0] for taken in rounds])


def time_first_calls(contenders: list[Contender], workload: Workload, k: int, repeats: int) -> None:
    """Time the flat indexes of a finished race on making, filling and searching a new index once."""
    flat = [contender for contender in contenders if contender.backend in ("adaptive", BASELINE)]
    baseline = next(contender for contender in flat if contender.backend == BASELINE).results[0]
    queries = workload.queries[: len(baseline.answers["batch"])]

    def first_call(contender: Contender) -> None:
        index = contender.make()
        index.add(workload.base)
        contender.results[0].answers[FIRST_CALL] = index.search(queries, k)[1]

    jobs = {contender.label: partial(first_call, contender) for contender in flat}
    times = interleaved(jobs, 1 + repeats)
    for contender in flat:
        contender.results[0].record_times(FIRST_CALL, times[contender.label][1:])
    for record in (contender.results[0].record for contender in flat):
        record[f"{FIRST_CALL}_speedup"] = baseline.record[f"{FIRST_CALL}_ms"] / record[f"{FIRST_CALL}_ms"]


def _affordable(answer: Callable[[np.ndarray], None], mode: Mode, queries: np.ndarray) -> int:
    probe = queries[: mode.fewest]
    # The better of two, since a first search may still have work of its own to finish.
    taken = min(seconds(partial(answer, probe)) for _ in range(2))
    return min(len(queries), max(len(probe), int(len(probe) * mode.budget / taken)))


def relate(contenders: list[Contender]) -> None:
    """Add each result's speed against the baseline, and the number of queries that repay its longer build."""
    baseline = next(contender for contender in contenders if contender.backend == BASELINE)
    for contender in contenders:
        owed_ms = 1000 * max(0, contender.build_s - baseline.build_s)
        for result, mode in itertools.product(contender.results, MODES):
            theirs, ours = (each.record[f"{mode.name}_ms"] for each in (baseline.results[0], result))
            result.record[f"{mode.name}_speedup"] = theirs / ours
            if contender is not baseline:
                queries = math.ceil(owed_ms / (theirs - ours)) if ours < theirs else math.inf
                result.record[f"{mode.name}_pays_after"] = queries
