"""Backends side by side on one workload: how long they take, how much memory they hold, and whether they are right."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from adaptive_index import hooks
from adaptive_index.datafiles import FileOptions
from adaptive_index.engine import Ordering
from adaptive_index.flat import AdaptiveFlatIndex
from adaptive_index.flat.inputs import as_integer
from adaptive_index.flat.settings import Settings
from adaptive_index.harness import machine
from adaptive_index.harness.oracle import Oracle
from adaptive_index.harness.racing import (
    BASELINE,
    FIRST_CALL,
    MODES,
    Contender,
    Result,
    announcing,
    race,
    time_first_calls,
)
from adaptive_index.harness.timing import held_to
from adaptive_index.harness.workload import Source, Workload, load_workload

if TYPE_CHECKING:
    import pandas as pd

AnyOrdering = str | Ordering | type[Ordering]

USUAL_BACKENDS = ("adaptive", BASELINE, "faiss-panorama", "sklearn-brute")
SWEPT_BACKENDS = ("adaptive", BASELINE, "faiss-pq-fastscan", "faiss-hnsw")
_MEASURES = ("ms", "min_ms", "max_ms", "queries", "speedup", "pays_after")
_COLUMNS = (
    *("backend", "ordering", "approximate", "build_s"),
    *(f"{mode.name}_{measure}" for mode in MODES for measure in _MEASURES),
    *("recall", "missed", "fraction_read", "skipped", "effort", "memory_mb"),
)
# New columns go behind the conditions of the run, since a script may read the CSV by position.
_LAST_COLUMNS = ("single_fraction_read", "plugin", *(f"{FIRST_CALL}_{measure}" for measure in _MEASURES[:-1]))
_EXPLAINED_QUERIES = 200


def compare(
    data: Source = "patches",
    queries: Source | int | None = None,
    *,
    k: int = 10,
    metric: str | None = None,
    backends: Iterable[str] | str | None = None,
    orderings: Iterable[AnyOrdering] | AnyOrdering = (),
    rotation: str | None = "auto",
    sweep: bool = False,
    threads: int = 1,
    repeats: int = 3,
    progress: bool = False,
    format: str | None = None,
    array: str | None = None,
    query_array: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> "pd.DataFrame":
    """Time backends against faiss's flat index, and judge their answers by a float64 brute force.

    Each backend rehearses on 8192 rows and each search runs once untimed, so that no time includes imports. The build
    is timed once, and the searches take turns. A backend gets as many queries as it answers in about 0.2 s one at a
    time (at least 4), and in 1.5 s as a batch (at least 32). A row as near as the k-th neighbour may stand in for it,
    but not for a nearer one. Other exact backends can miss a few neighbours, because they round in float32.

    Args:
        data: The name of a built-in set, a file of vectors, a list of such files, or an array of shape (n, d).
        queries: A file, an array of shape (m, d) or (d,), or how many to use. Data without queries of its own has
            some rows held out.
        k: Neighbours per query.
        metric: "l2", "ip" or "cosine". By default the one that the file names, or else "l2".
        backends: Names from `backends()`, or "all". "faiss-flat" always takes part, being the baseline. By default
            "adaptive", "faiss-panorama" and "sklearn-brute" join it, or in a sweep "adaptive", "faiss-pq-fastscan"
            and "faiss-hnsw".
        orderings: Names from `orderings()`, objects or classes with `fit` and `scores`, or "all". The adaptive index
            takes part once with each.
        rotation: The adaptive index's rotation: "auto", "pca" or None.
        sweep: Whether to time each approximate backend at every level of effort that it offers.
        threads: The threads that every backend is held to.
        repeats: How often each timing is taken.
        progress: Whether to show a progress bar on standard error.
        format: The format of a file whose name does not tell it, such as "fvecs".
        array: The array or column that holds the vectors, in a file that has several.
        query_array: The same for the queries.
        header: Whether the first line of each table is a header, where that is in doubt.
        decimal: The tables' decimal mark, "." or ",", where that is in doubt.

    Returns:
        One row for each backend, ordering and level of effort. `backend`, `ordering`, `effort` and `approximate` say
        what ran, `plugin` gives the package and version that offers it, and `skipped` says why it did not run.

        `single_ms`, `single_min_ms` and `single_max_ms` are the median, least and greatest milliseconds for each of
        `single_queries` lone queries. `single_speedup` is faiss-flat's time over this one's. `single_pays_after` is the
        extra build time over the time saved on a query, or infinite. The `batch_` columns are the same for a batch, and
        the `first_call_` columns for making, filling and searching a new flat index once, without `prepare`.

        `build_s` covers `train`, `add` and `prepare`. `memory_mb` is the resident memory that deleting the index frees,
        its vectors included, and is measured only with glibc. `recall` and `missed` cover all timed queries.
        `fraction_read` is the share of coordinates that a batch reads, and `single_fraction_read` that of lone queries.

        `data`, `rows`, `d`, `metric`, `k`, `rotation`, `threads`, `repeats`, `processor`, `instruction_set`, `blas` and
        `versions` are the conditions of the run.

    Raises:
        ValueError: An argument is wrong, or a file cannot be read as finite vectors.
        TypeError: An ordering is neither a name nor has `fit` and `scores`.
        OSError: A file cannot be opened.
        ImportError: A file's format needs a package that is not installed.
        OrderingError: An ordering raised, or returned scores of the wrong shape.

    Warns:
        UserWarning: faiss has loaded a BLAS kernel that is slow on this processor, which overstates gains over it.
    """
    import pandas as pd

    k, threads, repeats = as_integer(k, "k", 1), as_integer(threads, "threads", 1), as_integer(repeats, "repeats", 1)
    names = _backend_names((SWEPT_BACKENDS if sweep else USUAL_BACKENDS) if backends is None else backends)
    labelled, rotation = _labelled(orderings), Settings(rotation=rotation).rotation
    workload = load_workload(data, queries, metric, FileOptions(format, array, query_array, header, decimal))
    if k > len(workload.base):
        raise ValueError(f"k is {k}, but there are only {len(workload.base)} rows")

    contenders = line_up(names, labelled, rotation, workload)
    with announcing(len(contenders), repeats, progress, more=2) as announce:
        race(contenders, workload, k, threads, repeats, sweep, announce)
        able = [contender for contender in contenders if not contender.skipped]
        with held_to(threads):
            announce("timing first calls")
            time_first_calls(able, workload, k, repeats)
            announce("checking against the float64 oracle")
            _judge(able, workload, k)
        for contender in able:
            _weigh(contender)

    records = [_record(contender, result) for contender in contenders for result in contender.results or [Result()]]
    conditions = workload.conditions() | {
        "k": k,
        "rotation": rotation or "none",
        "threads": threads,
        "repeats": repeats,
    }
    conditions |= machine.description()
    table = pd.DataFrame(records).assign(**conditions).reindex(columns=[*_COLUMNS, *conditions, *_LAST_COLUMNS])
    table.attrs["files_read"] = workload.files_read
    table.attrs["title"] = f"{workload}, k = {k}, {threads} thread{'s' * (threads > 1)}"
    return table


def _backend_names(asked: Iterable[str] | str) -> list[str]:
    names, known = [asked] if isinstance(asked, str) else list(asked), hooks.backends()
    if names == ["all"]:
        return known
    for name in names:
        if name not in known:
            raise ValueError(f"unknown backend {name!r}; the known ones are {', '.join(known)}")
    return names


def _labelled(asked: Any) -> dict[str, AnyOrdering]:
    """Label an object by its class, and number those that share one."""
    orderings = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    if orderings == ["all"]:
        orderings = hooks.orderings()
    labelled: dict[str, AnyOrdering] = {}
    counts: Counter[str] = Counter()
    for ordering in orderings:
        name = hooks.ordering_source(ordering).name
        if not isinstance(ordering, str):
            counts[name := name.rpartition(".")[2]] += 1
            name += f" {counts[name]}" * (counts[name] > 1)
        labelled[name] = ordering
    return labelled


def line_up(
    backends: list[str], orderings: dict[str, AnyOrdering], rotation: str | None, workload: Workload
) -> list[Contender]:
    d, metric = workload.base.shape[1], workload.faiss_metric
    ours = partial(AdaptiveFlatIndex, d, metric, rotation=rotation)
    contenders = [
        Contender("adaptive", partial(ours, ordering=each), name, hooks.origin("orderings", each))
        for name, each in orderings.items()
    ]
    for name in dict.fromkeys([*backends, BASELINE]):
        if name != "adaptive" or not orderings:
            make = ours if name == "adaptive" else partial(hooks.make_index, name, d, metric)
            contenders.append(Contender(name, make, plugin=hooks.origin("backends", name)))
    return contenders


def _judge(contenders: list[Contender], workload: Workload, k: int) -> None:
    results = [(contender.index, result) for contender in contenders for result in contender.results]
    asked = workload.queries[: max(len(ids) for _, result in results for ids in result.answers.values())]
    oracle = Oracle(workload.base, asked, k, inner_product=workload.metric != "l2")
    for index, result in results:
        answers = result.answers.values()
        missed = sum(map(oracle.missed, answers))
        result.record |= {"missed": missed, "recall": 1 - missed / (k * sum(map(len, answers)))}
        if hasattr(index, "explain") and not result.effort:
            sample = workload.queries[: min(_EXPLAINED_QUERIES, len(result.answers["batch"]))]
            result.record["fraction_read"] = index.explain(sample, k).fraction_read
            result.record["single_fraction_read"] = fmean(
                index.explain(one, k).fraction_read for one in sample[:, None]
            )


def _weigh(contender: Contender) -> None:
    """Delete the index, and record what that frees. Growth while building would also count libraries' buffers."""
    before = machine.resident_bytes()
    contender.index = None
    freed = max(before - machine.resident_bytes(), 0)
    for result in contender.results:
        result.record["memory_mb"] = freed / 1e6


def _record(contender: Contender, result: Result) -> dict[str, Any]:
    names = ("backend", "ordering", "plugin", "approximate", "build_s", "skipped")
    own = {name: getattr(contender, name) for name in names}
    return own | {"effort": result.effort} | result.record
