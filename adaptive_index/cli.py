"""The `adaptive-index` command."""

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import faiss
from tqdm import tqdm

from adaptive_index import __version__, hooks
from adaptive_index.datafiles import FORMATS, FileOptions, files_of
from adaptive_index.datafiles.metrics import METRICS
from adaptive_index.engine import OrderingError
from adaptive_index.faiss._running import run_patched
from adaptive_index.harness import chart, comparison, datasets, report
from adaptive_index.harness.answers import HDF5_WORDS, VIBE_NEIGHBOURS
from adaptive_index.harness.blas import restart_with_best_blas
from adaptive_index.harness.diagnosis import diagnose
from adaptive_index.harness.duplicates import write_duplicates
from adaptive_index.harness.ground_truth import write_ground_truth
from adaptive_index.harness.health import try_kernels
from adaptive_index.harness.job_comparison import compare_jobs
from adaptive_index.harness.timing import held_to
from adaptive_index.harness.workload import load_workload

__all__ = ["main"]

_FILES = "one or more files of vectors or folders of them: a faiss flat index, or any kind that --format lists"
_DATA = f"a built-in set ({', '.join(datasets.NAMES)}), or {_FILES}"
_ROTATIONS = {"auto": "auto", "pca": "pca", "none": None}
_USUAL_K = 10
_say = partial(print, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command in this process.

    Args:
        arguments: What follows `adaptive-index` on the command line. By default those of this process.

    Returns:
        The exit status: 0, or 1 after one line on standard error for bad input, or 130 after Ctrl-C.

    Raises:
        SystemExit: The usage is wrong, or `--help` or `--version` was given.
    """
    return _run(sys.argv[1:] if arguments is None else list(arguments), may_restart=False)


def console_main() -> int:
    """The installed command. Unlike a caller of `main`, it owns its process, and so may start it again."""
    return _run(sys.argv[1:], may_restart=True)


def _run(words: list[str], may_restart: bool) -> int:
    if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
        run_patched(words[1:])  # its arguments and its errors are the program's own
        return 0
    options = _parser().parse_args(words)
    # Each warning is one line, shown once, and above the progress bar if there is one.
    show = cache(lambda text: tqdm.write(f"adaptive-index: warning: {text}", sys.stderr))
    usual_display, warnings.showwarning = warnings.showwarning, lambda message, *_, **__: show(str(message))
    try:
        if may_restart and options.run in (_compare, _diagnose, _reproduce):  # those that time faiss
            restart_with_best_blas()
        options.run(options)
    except (ValueError, OSError, ImportError, MemoryError, OrderingError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"adaptive-index: {str(cause) or type(error).__name__}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        warnings.showwarning = usual_display
    return 0


def _file_options(options: argparse.Namespace) -> FileOptions:
    return FileOptions(options.format, options.array, options.query_array, options.header, options.decimal, options.ids)


def _compare(options: argparse.Namespace) -> None:
    inputs = [Path(source) for source in (*options.data, options.queries) if isinstance(source, str)]
    for output in filter(None, (options.csv, options.plot)):
        _require_writable(output, inputs, options.format)
    if options.csv and options.plot and options.csv.resolve() == options.plot.resolve():
        raise ValueError(f"{options.plot}: the picture would replace the table")
    if options.jobs:
        _compare_jobs(options)
        return
    figure = chart.blank_figure(options.plot) if options.plot else None
    names = ("metric", "backends", "orderings", "sweep", "threads", "repeats")
    file_names = ("format", "array", "query_array", "header", "decimal")
    settings = {name: getattr(options, name) for name in (*names, *file_names)}
    settings["k"] = options.k or _USUAL_K
    settings["rotation"] = _ROTATIONS[options.rotation]
    table = comparison.compare(options.data, options.queries, progress=True, **settings)
    print(report.as_text(table))
    if options.csv:
        report.write_csv(table, options.csv)
    if figure:
        chart.draw(table, figure)
        figure.savefig(options.plot, dpi=150)


def _compare_jobs(options: argparse.Namespace) -> None:
    if options.k or options.backends or options.orderings or options.sweep or options.plot:
        raise ValueError("--jobs sets its own k and indexes; leave out -k, --backends, --orderings, --sweep and --plot")
    workload = load_workload(options.data, options.queries, options.metric, _file_options(options))
    table = compare_jobs(workload, _ROTATIONS[options.rotation], options.threads, options.repeats)
    print(report.jobs_as_text(table))
    if options.csv:
        report.write_csv(table, options.csv)


def _search(options: argparse.Namespace) -> None:
    _require_writable(options.output, [*options.base, options.queries], options.format)
    k = options.k or (VIBE_NEIGHBOURS if options.hdf5_for == "vibe" else _USUAL_K)
    with held_to(options.threads):
        rows, queries = write_ground_truth(
            options.base,
            options.queries,
            options.output,
            k,
            options.metric,
            options.chunk_rows,
            _file_options(options),
            options.hdf5_for,
            _say,
        )
    print(f"Wrote the {k:,} nearest of {rows:,} rows for {queries:,} queries to {options.output}")


def _dedup(options: argparse.Namespace) -> None:
    _require_writable(options.output, options.files, options.format)
    with held_to(options.threads):
        rows, duplicates = write_duplicates(
            options.files,
            options.output,
            options.metric,
            options.max_distance,
            options.min_similarity,
            _file_options(options),
            _say,
        )
    print(f"Found {duplicates:,} duplicates among {rows:,} rows, leaving {rows - duplicates:,}. Wrote {options.output}")


def _diagnose(options: argparse.Namespace) -> None:
    workload = load_workload(options.data, options.queries, options.metric, _file_options(options))
    _say(f"{workload}, k = {options.k}", *workload.files_read, "", sep="\n")
    print(diagnose(workload, options.k, progress=True))


def _reproduce(options: argparse.Namespace) -> None:
    from adaptive_index.harness.paper import reproduce

    reproduce(options.output)


def _warm(options: argparse.Namespace) -> None:
    print(f"The {try_kernels()} kernels work on this machine")


def _plugins(options: argparse.Namespace) -> None:
    for plugin in hooks.installed_plugins():
        print(f"{plugin.name}: from {plugin.distribution} {plugin.version} ({plugin.entry_point.value})")
        if plugin.error:
            print(f"  failed to load: {plugin.error}")
        for kind, names in (("orderings", plugin.orderings), ("backends", plugin.backends)):
            if names:
                print(f"  {kind}: {', '.join(names)}")


def _require_writable(output: Path, inputs: list[Path], format: str | None) -> None:
    """Fail before the work, which may take hours."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"{output}: the output must be a file in a folder that exists")
    files = (file for source in inputs if source.exists() for file in files_of(source, format))
    if output.exists() and any(map(output.samefile, files)):
        raise ValueError(f"{output}: the output would replace an input")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _file_or_count(text: str) -> str | int:
    return _positive(text) if text.removeprefix("-").isdecimal() else text


class _Names(argparse.Action):
    """Takes names separated by spaces, commas or both."""

    def __call__(self, parser: object, namespace: object, values: object, option: str | None = None) -> None:
        assert isinstance(values, list)
        setattr(namespace, self.dest, " ".join(values).replace(",", " ").split())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="adaptive-index", description="Exact nearest-neighbour search.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> Callable[..., object]:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run, query_array=None, ids=None)
        return subparser.add_argument

    def neighbours(add: Callable[..., object], default: int | None = _USUAL_K) -> None:
        add("-k", type=_positive, default=default, help=f"neighbours per query (default: {_USUAL_K})")

    def all_threads(add: Callable[..., object]) -> None:
        add("--threads", type=_positive, default=faiss.omp_get_max_threads(), metavar="N", help="default: %(default)s")

    def files(add: Callable[..., object], has_queries: bool = True) -> None:
        kinds = f"the kind of a file whose name does not tell it: {', '.join(FORMATS)}"
        add("--format", choices=FORMATS, type=str.lower, metavar="KIND", help=kinds)
        add("--array", metavar="NAME", help="the vectors' array, or their columns, as in x,y or 'emb_*' or first:last")
        if has_queries:
            add("--query-array", metavar="NAME", help="the same for the queries")
        add("--header", action=argparse.BooleanOptionalAction, help="whether each table starts with a header")
        add("--decimal", choices=(".", ","), metavar="MARK", help="the tables' decimal mark: a point or a comma")
        add("--metric", choices=METRICS, type=str.lower, help="default: the one that the file names, or else l2")

    def own_ids(add: Callable[..., object]) -> None:
        add("--ids", metavar="COLUMN", help="answer with this column's or array's values in place of row numbers")

    def sampled_queries(add: Callable[..., object]) -> None:
        meaning = "a file of queries, or how many to use (default: up to 1000, the data's own or held out)"
        add("--queries", type=_file_or_count, metavar="FILE|N", help=meaning)

    add = command("compare", _compare, "time this index beside others on your vectors, and check their answers")
    add("data", nargs="*", default=["patches"], metavar="DATA", help=f"{_DATA} (default: patches)")
    sampled_queries(add)
    files(add)
    neighbours(add, default=None)
    add("--jobs", action="store_true", help="time first calls, large k, many threads, small indexes and filters")
    names = {"nargs": "+", "action": _Names, "metavar": "NAME"}
    usual, swept = ", ".join(comparison.USUAL_BACKENDS), ", ".join(comparison.SWEPT_BACKENDS)
    add("--backends", help=f"as `plugins` lists them, or all (default: {usual}; with --sweep: {swept})", **names)
    add("--sweep", action="store_true", help="run the approximate backends at several levels of effort")
    add("--orderings", default=(), help="run the adaptive index once with each of these, or with all", **names)
    add("--rotation", choices=_ROTATIONS, type=str.lower, default="auto", help="of the adaptive index (default: auto)")
    add("--threads", type=_positive, default=1, metavar="N", help="threads for every backend (default: 1)")
    add("--repeats", type=_positive, default=3, metavar="N", help="how often each timing is taken (default: 3)")
    add("--csv", type=Path, metavar="FILE", help="also write every measured value and the conditions of the run")
    add("--plot", type=Path, metavar="FILE", help="also draw the times, or speed against recall, as .png, .svg or .pdf")

    add = command("search", _search, "write the exact neighbours of each query, for a base of any size")
    add("base", nargs="+", type=Path, metavar="BASE", help=_FILES)
    add("queries", type=Path, metavar="QUERIES", help="one such file; may be BASE, if that holds queries too")
    outputs = (
        ".csv, .parquet, .npz, .ivecs (ids only), .bin or .ibin (big-ann-benchmarks), or .hdf5 (ann-benchmarks, VIBE)"
    )
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=outputs)
    files(add)
    own_ids(add)
    neighbours(add, default=None)
    all_threads(add)
    add("--chunk-rows", type=_positive, metavar="N", help="rows in memory at once (default: 32 million values)")
    suites = "the suite that will load an .hdf5 output (default: ann-benchmarks, or vibe under ip); vibe makes k 100"
    add("--hdf5-for", choices=HDF5_WORDS, type=str.lower, help=suites)

    add = command("dedup", _dedup, "find the rows that repeat an earlier row, exactly or nearly")
    add("files", nargs="+", type=Path, metavar="FILE", help=_FILES)
    columns = ".csv, .parquet or .npz, with each row's id, whether to keep it, and the kept row that it repeats"
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=columns)
    distance = "under l2: the greatest Euclidean distance, not squared, of a duplicate (default: 0, exact copies)"
    add("--max-distance", type=float, metavar="D", help=distance)
    similarity = "under cosine or ip: the least cosine or inner product of a duplicate, such as 0.95"
    add("--min-similarity", type=float, metavar="S", help=similarity)
    files(add, has_queries=False)
    own_ids(add)
    all_threads(add)

    add = command("diagnose", _diagnose, "measure how well your vectors prune, and the gain to expect on them")
    add("data", nargs="+", metavar="DATA", help=_DATA)
    sampled_queries(add)
    files(add)
    neighbours(add)

    add = command("reproduce", _reproduce, "regenerate the tables and figures of the ordering paper")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="where the CSV and PNG files go")

    add = command("run", lambda _: None, "run a Python program with faiss's flat indexes replaced by this one")
    add("program", nargs="+", metavar="ARG", help="a script, or -m and a module, and then its arguments")

    command("warm", _warm, "try the kernels on this machine, and name their instruction set")
    command("plugins", _plugins, "list the installed orderings and backends, and where they came from")
    return parser


if __name__ == "__main__":
    sys.exit(console_main())
