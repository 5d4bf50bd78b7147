"""What the target scripts share: their arguments, their data, and one way to time and print a ratio."""

import argparse
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import faiss
import numpy as np

import adaptive_index as ai
from adaptive_index.engine.kernels.language import HAS_SHORT_SUMS, INSTRUCTION_SET
from adaptive_index.harness import datasets, machine
from adaptive_index.harness.blas import restart_with_best_blas
from adaptive_index.harness.timing import held_to, interleaved

SETS = ("fashion", "sift", "minilm", "mpnet", "gauss", "e5")
K = 10
BATCH = 1000
MODES = {"alone": 1, "batch": BATCH}  # queries in a call
OUR_QUERIES, PEER_QUERIES = 200, 10  # to time small calls on; a peer is slow, and its time depends little on the query
TINY_ROWS, TINY_QUERIES = 3000, 40
# What every prepared search should gain over faiss, however hard the data.
LEAST_GAIN = {"alone": 2.5, "batch": 1.2 if HAS_SHORT_SUMS else 1.5}


class Options(argparse.Namespace):
    def count(self, real, tiny=TINY_ROWS):
        return min(real, tiny) if self.tiny else real

    def each_set(self):
        """Yield the name, base and queries of each set that was asked for."""
        if self.tiny and not self.paths:
            yield "tiny", *datasets.load("clusters", TINY_ROWS, 64, TINY_QUERIES)
        for path in self.paths:
            with np.load(path) as arrays:
                base, queries = arrays["base"][: TINY_ROWS if self.tiny else None], arrays["queries"]
            queries = queries[: self.count(BATCH, TINY_QUERIES)]
            yield path.stem, np.ascontiguousarray(base, np.float32), np.ascontiguousarray(queries, np.float32)


def parser(description, parts=(), sets=SETS, repeats=3):
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = arguments.add_argument
    add("folder", type=Path, nargs="?", help="where asv_bench/make_sets.py wrote the sets")
    meaning = f"names in the folder, or .npz files with `base` and `queries` (default: {' '.join(sets) or 'none'})"
    add("--sets", nargs="+", metavar="SET", help=meaning)
    if parts:
        add("--only", nargs="+", choices=list(parts), default=list(parts), help="the parts to run (default: all)")
    add("--repeats", type=int, help=f"the median of this many times counts (default: {repeats})")
    add("--tiny", action="store_true", help="run on little data, only to see that it works")
    arguments.set_defaults(usual_sets=sets, usual_repeats=repeats)
    return arguments


def parsed(arguments):
    options = arguments.parse_args(namespace=Options())
    if options.repeats is None:
        options.repeats = options.count(options.usual_repeats, 1)
    if options.repeats < 1:
        arguments.error("--repeats must be at least 1")
    names = options.sets or (() if options.tiny and not options.folder else options.usual_sets)
    options.paths = [
        Path(name) if name.endswith(".npz") else Path(options.folder or "", f"{name}.npz") for name in names
    ]
    if missing := [str(path) for path in options.paths if not path.is_file()]:
        arguments.error(f"no such file: {', '.join(missing)}; asv_bench/make_sets.py builds the sets")
    return options


@contextmanager
def measuring(arguments):
    """Yield the options, with faiss on its best BLAS and everything held to one thread."""
    options = parsed(arguments)
    restart_with_best_blas()
    conditions = machine.description()
    print(f"\n{arguments.prog}: {arguments.description.splitlines()[0]}")
    print(f"{conditions['processor']}; kernels for {INSTRUCTION_SET.name}; faiss on {conditions['blas']}", flush=True)
    if options.tiny:
        print("The data is tiny, so the figures mean nothing.")
    with held_to(1):
        rows = np.random.default_rng(0).random((TINY_ROWS, 64), np.float32)
        pair(rows)[1].search(rows[:1], K)  # so that no figure includes the loading of plugins
        yield options


def filled(index, base):
    """Return the index holding the rows, with whatever it can build ahead of a search already built."""
    index.train(base)
    index.add(base)
    getattr(index, "prepare", lambda: None)()
    return index


def pair(base, metric=faiss.METRIC_L2):
    """Return faiss's flat index and ours, prepared."""
    return [filled(ai.make_index(name, base.shape[1], metric), base) for name in ("faiss-flat", "adaptive")]


def unprepared(base):
    """Return our index holding the rows, and kept from ever preparing by itself."""
    index = ai.AdaptiveFlatIndex(base.shape[1], auto_prepare=False)
    index.add(base)
    return index


def median_seconds(jobs, repeats):
    """Return the median time of each job. They take turns."""
    return [median(times) for times in interleaved(dict(enumerate(jobs)), repeats).values()]


def per_query(calls, repeats):
    """Return the median seconds per query of each `(search, queries, size)`, which takes them `size` at a time."""

    def job(search, queries, size):
        for start in range(0, len(queries), size):
            search(queries[start : start + size])

    for search, queries, size in calls:
        search(queries[: min(size, 32)])
    times = median_seconds([partial(job, *call) for call in calls], repeats)
    return [taken / len(queries) for taken, (_, queries, _) in zip(times, calls, strict=True)]


def share_of(index, queries, size):
    """Return the queries on which to time an index, which fill a whole number of calls."""
    count = OUR_QUERIES if isinstance(index, ai.AdaptiveFlatIndex) else PEER_QUERIES
    return queries[: max(size, count // size * size)]


def search_times(indexes, queries, size, repeats, k=K, **options):
    """Return the seconds per query of each index, in calls of `size` queries."""
    calls = [(partial(index.search, k=k, **options), share_of(index, queries, size), size) for index in indexes]
    return per_query(calls, repeats)


def show(label, value, target=None, detail="", at_most=False):
    verdict = ""
    if target is not None:
        met = value <= target if at_most else value >= target
        verdict = f"{'<=' if at_most else '>='} {target:<6.3g}{'' if met else 'MISSED'}"
    print(f"{label:<68}{value:>9.{2 if value >= 0.2 else 3}f}  {verdict:<17}{detail}".rstrip(), flush=True)


def show_ratio(label, times, target=None, note=""):
    """Print the first time over the second, and return it."""
    theirs, ours = times
    unit, scale = ("s", 1) if ours >= 1 else ("ms", 1e3) if ours >= 1e-3 else ("us", 1e6)
    show(label, theirs / ours, target, f"{theirs * scale:.2f} / {ours * scale:.2f} {unit}{note}")
    return theirs / ours
