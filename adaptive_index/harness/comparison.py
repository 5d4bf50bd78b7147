"""Backends side by side on one workload: how long they take, and whether they are right."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from adaptive_index import hooks
from adaptive_index.flat import AdaptiveFlatIndex
from adaptive_index.flat.inputs import as_integer
from adaptive_index.harness.oracle import Oracle
from adaptive_index.harness.timing import held_to, interleaved, seconds
from adaptive_index.harness.workload import Source, Workload, load_workload

if TYPE_CHECKING:
    import pandas as pd

BASELINE = "faiss-flat"
USUAL_BACKENDS = ("adaptive", BASELINE, "faiss-panorama", "sklearn-brute")
_WARM_UP_ROWS = 8192


@dataclass(frozen=True)
class _Mode:
    """A way to put queries. A backend gets as many as fit in `budget` seconds, and at least `fewest`."""

    name: str
    ask: Callable[[Any, np.ndarray, int], np.ndarray]
    budget: float
    fewest: int


_MODES = (
    _Mode("single", lambda index, x, k: np.vstack([index.search(query[None], k)[1] for query in x]), 0.2, 4),
    _Mode("batch", lambda index, x, k: index.search(x, k)[1], 1.5, 32),
)
_MEASURES = ("ms", "min_ms", "max_ms", "queries", "speedup", "pays_after")
_COLUMNS = (
    *("backend", "ordering", "approximate", "build_s"),
    *(f"{mode.name}_{measure}" for mode in _MODES for measure in _MEASURES),
    *("recall", "missed", "fraction_read", "skipped"),
)


@dataclass
class _Contender:
    backend: str
    ordering: str
    make: Callable[[], Any]
    index: Any = None
    answers: dict[str, np.ndarray] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=lambda: {"approximate": False, "skipped": ""})

    @property
    def label(self) -> str:
        return label(self.backend, self.ordering)

    def answer(self, mode: _Mode, queries: np.ndarray, k: int) -> None:
        """Keep the ids, so that what is judged is what was timed."""
        self.answers[mode.name] = mode.ask(self.index, queries, k)


def label(backend: str, ordering: str) -> str:
    return f"{backend} ({ordering})" if ordering else backend


def compare(
    data: Source = "patches",
    queries: Source | int | None = None,
    *,
    k: int = 10,
    metric: str | None = None,
    backends: Iterable[str] | str = USUAL_BACKENDS,
    orderings: Iterable[str] | str = (),
    threads: int = 1,
    repeats: int = 3,
    progress: bool = False,
) -> "pd.DataFrame":
    """Time backends against faiss's flat index, and judge their answers. Return one row for each.

    Args:
        data: The name of a built-in set, a file of vectors, or an array with one vector a row.
        queries: A file or an array of queries, or how many to use. Data without its own has some rows held out.
        k: Neighbours per query.
        metric: "l2", "ip" or "cosine". By default the one that the file names, or else "l2".
        backends: Registered names, or "all". "faiss-flat" always takes part, being the baseline.
        orderings: Registered names, or "all". The adaptive index takes part once with each.
        threads: The threads that every backend is held to.
        repeats: How often each timing is taken.
        progress: Whether to show a progress bar on standard error.
    """
    import pandas as pd

    k, threads, repeats = as_integer(k, "k", 1), as_integer(threads, "threads", 1), as_integer(repeats, "repeats", 1)
    backends = _names(backends, hooks.backends(), "backend")
    orderings = _names(orderings, hooks.orderings(), "ordering")
    workload = load_workload(data, queries, metric)
    if k > len(workload.base):
        raise ValueError(f"k is {k}, but there are only {len(workload.base)} rows")

    contenders = _line_up(backends, orderings, workload)
    steps = itertools.count()
    layout = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
    with tqdm(total=3 * len(contenders) + repeats + 1, bar_format=layout, leave=False, disable=not progress) as bar:

        def step(doing: str) -> None:
            bar.n = next(steps)
            bar.set_description_str(doing)

        for contender in contenders:
            step(f"warming up {contender.label}" + " (a first run compiles)" * (contender.backend == "adaptive"))
            _warm_up(contender, workload, k, threads)
        able = [contender for contender in contenders if not contender.record["skipped"]]
        bar.total -= 2 * (len(contenders) - len(able))
        with held_to(threads):
            for contender in able:
                step(f"building {contender.label}")
                contender.index = contender.make()
                contender.record["build_s"] = seconds(partial(_build, contender.index, workload.base))
            _race(able, workload.queries, k, repeats, step)
            step("checking against the float64 oracle")
            _judge(able, workload, k)

    _relate(able)
    records = [
        {"backend": contender.backend, "ordering": contender.ordering, **contender.record} for contender in contenders
    ]
    table = pd.DataFrame(records, columns=list(_COLUMNS))
    table.attrs["title"] = f"{workload}, k = {k}, {threads} thread{'s' * (threads > 1)}"
    return table


def _names(asked: Iterable[str] | str, known: Iterable[str], what: str) -> list[str]:
    names, known = [asked] if isinstance(asked, str) else list(asked), list(known)
    if names == ["all"]:
        return known
    for name in names:
        if name not in known:
            raise ValueError(f"unknown {what} {name!r}; the known ones are {', '.join(known)}")
    return names


def _line_up(backends: list[str], orderings: list[str], workload: Workload) -> list[_Contender]:
    d, metric = workload.base.shape[1], workload.faiss_metric
    ordered = [
        _Contender("adaptive", name, partial(AdaptiveFlatIndex, d, metric, ordering=name))
        for name in dict.fromkeys(orderings)
    ]
    names = [name for name in dict.fromkeys([*backends, BASELINE]) if not (ordered and name == "adaptive")]
    return ordered + [_Contender(name, "", partial(hooks.make_index, name, d, metric)) for name in names]


def _build(index: Any, rows: np.ndarray) -> None:
    index.train(rows)
    index.add(rows)
    if hasattr(index, "prepare"):
        index.prepare()


def _warm_up(contender: _Contender, workload: Workload, k: int, threads: int) -> None:
    """Rehearse on a few rows, so that no timing holds imports or compiling, and learn whether the backend can serve."""
    try:
        index = contender.make()
        contender.record["approximate"] = bool(getattr(index, "approximate", False))
        with held_to(threads):
            _build(index, workload.base[: max(_WARM_UP_ROWS, k)])
            for mode in _MODES:
                mode.ask(index, workload.queries[: mode.fewest], k)
    except ValueError as refusal:
        contender.record["skipped"] = str(refusal) or "refused"


def _race(contenders: list[_Contender], queries: np.ndarray, k: int, repeats: int, step: Callable[[str], None]) -> None:
    jobs = {}
    for contender in contenders:
        step(f"trying {contender.label}")
        for mode in _MODES:
            count = _affordable(contender, mode, queries, k)
            job = jobs[f"{contender.label} {mode.name}"] = partial(contender.answer, mode, queries[:count], k)
            job()  # untimed: more queries may reach a kernel that the warm-up did not
    rounds = []
    for repeat in range(repeats):
        step(f"timing, round {repeat + 1} of {repeats}")
        rounds.append(interleaved(jobs, 1))
    for contender in contenders:
        for mode in _MODES:
            count = len(contender.answers[mode.name])
            times = [1000 * taken[f"{contender.label} {mode.name}"][0] / count for taken in rounds]
            measures = {"ms": median(times), "min_ms": min(times), "max_ms": max(times), "queries": count}
            contender.record |= {f"{mode.name}_{name}": value for name, value in measures.items()}


def _affordable(contender: _Contender, mode: _Mode, queries: np.ndarray, k: int) -> int:
    probe = queries[: mode.fewest]
    # The better of two, since a first search may still have work of its own to finish.
    taken = min(seconds(partial(contender.answer, mode, probe, k)) for _ in range(2))
    return min(len(queries), max(len(probe), int(len(probe) * mode.budget / taken)))


def _judge(contenders: list[_Contender], workload: Workload, k: int) -> None:
    asked = workload.queries[: max(len(ids) for contender in contenders for ids in contender.answers.values())]
    oracle = Oracle(workload.base, asked, k, inner_product=workload.metric != "l2")
    for contender in contenders:
        answers = contender.answers.values()
        missed = sum(map(oracle.missed, answers))
        contender.record |= {"missed": missed, "recall": 1 - missed / (k * sum(map(len, answers)))}
        if hasattr(contender.index, "explain"):
            sample = workload.queries[: min(100, len(contender.answers["batch"]))]
            contender.record["fraction_read"] = contender.index.explain(sample, k).fraction_read


def _relate(contenders: list[_Contender]) -> None:
    """Add each backend's speed against the baseline, and the number of queries that repay its longer build."""
    baseline = next(contender.record for contender in contenders if contender.backend == BASELINE)
    for record in (contender.record for contender in contenders):
        for mode in _MODES:
            theirs, ours = baseline[f"{mode.name}_ms"], record[f"{mode.name}_ms"]
            record[f"{mode.name}_speedup"] = theirs / ours
            if record is not baseline:
                owed = 1000 * max(0, record["build_s"] - baseline["build_s"])
                record[f"{mode.name}_pays_after"] = math.ceil(owed / (theirs - ours)) if ours < theirs else math.inf
