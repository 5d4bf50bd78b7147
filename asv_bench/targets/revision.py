"""The working tree against a git revision, side by side: the revision's time / the tree's, prepared, k = 10.

Each runs in a process of its own, and the two take turns. On the sets, the tree's lone queries also race those of the
variance order. The other parts time lone queries on generated data that 4-bit codes separate badly.

The exit status is 1 if their answers differ in any bit.
"""

import io
import os
import pickle
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import faiss
import numpy as np
from common import BATCH, K, measuring, parser, show, show_ratio
from hard_sets import FAMILIES, Generator

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "2fdf307"
LEAST_SPEED = 0.95  # of the release's, under L2
ORDER_TARGETS = dict.fromkeys(("sift", "minilm", "e5"), 1.05)
MOST_MEMORY = 1.6  # times the vectors' size
METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT, "l1": faiss.METRIC_L1}
LONE_QUERIES, HARD_QUERIES = 200, 40


def git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        sys.exit(f"git {' '.join(arguments)}: {done.stderr.decode().strip()}")
    return done.stdout


def exported(revision):
    """Return a folder with the revision's package. It is kept for later runs."""
    commit = git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    folder = ROOT / "asv_bench/.asv/revisions" / commit
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as aside:
            with tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as archive:
                archive.extractall(Path(aside, commit), filter="data")
            if Path(aside, commit, "kernel_compiler").exists():
                subprocess.run([sys.executable, "-m", "kernel_compiler"], cwd=Path(aside, commit), check=True)
            Path(aside, commit).rename(folder)
    return folder


class Contender:
    """A process that runs contender.py on the package in one folder."""

    def __init__(self, folder, processes):
        command = [sys.executable, Path(__file__).with_name("contender.py"), folder]
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = processes.enter_context(subprocess.Popen(command, env=environment, **pipes))

    def ask(self, job, *arguments):
        pickle.dump((job, arguments), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


class Race:
    def __init__(self, old, new, options):
        self._old, self._new, self._options = old, new, options
        self._metric, self._has_targets = METRICS[options.metric], (options.revision, options.metric) == (RELEASE, "l2")
        self._both = [(old, "adaptive"), (new, "adaptive")]
        self.all_same = True
        for contender in (old, new):
            contender.ask("warm_up", self._metric)

    def on_sets(self):
        for name, base, queries in self._options.each_set():
            self._on_set(name, base, queries)

    def on_hard_data(self, family):
        for name, base, queries in family(Generator(self._options)):
            self._build(self._both, base)
            times = self._times(name, self._both, queries[:HARD_QUERIES], 1)
            show_ratio(f"{name}: alone", times, self._target(LEAST_SPEED))

    def _on_set(self, name, base, queries):
        sides = [*self._both, (self._new, "variance")]
        (old_time, old_bytes), (new_time, new_bytes), _ = self._build(sides, base)
        show_ratio(f"{name}: prepare", (old_time, new_time))
        detail = f"the revision holds {old_bytes / base.nbytes:.2f}"
        show(f"{name}: bytes held / the vectors'", new_bytes / base.nbytes, MOST_MEMORY, detail, at_most=True)
        old, new, by_variance = self._times(name, sides, queries[:LONE_QUERIES], 1)
        show_ratio(
            f"{name}: alone, variance order / adaptive", (by_variance, new), self._target(ORDER_TARGETS.get(name))
        )
        show_ratio(f"{name}: alone", (old, new), self._target(LEAST_SPEED))
        # Under L1 a batch is taken one query after another, so fewer queries time it as well.
        batch = queries[: LONE_QUERIES if self._metric == faiss.METRIC_L1 else BATCH]
        show_ratio(f"{name}: batch", self._times(name, self._both, batch, len(batch)), self._target(LEAST_SPEED))

    def _build(self, sides, base):
        return [contender.ask("build", ordering, base, self._metric) for contender, ordering in sides]

    def _times(self, name, sides, queries, size):
        """Return each side's median seconds for a query, after a round that is not timed."""
        rounds = [
            [contender.ask("search", ordering, queries, size, K) for contender, ordering in sides]
            for _ in range(1 + self._options.repeats)
        ]
        _, expected = rounds[0][0]
        if not all(np.array_equal(answer, expected) for turns in rounds for _, answer in turns):
            self.all_same = False
            print(f"{name}: THE ANSWERS DIFFER in calls of {size}")
        return [median(taken for taken, _ in turns[1:]) / len(queries) for turns in zip(*rounds, strict=True)]

    def _target(self, target):
        return target if self._has_targets else None


def main():
    arguments = parser(__doc__, ("sets", "wide_rows", "unequal_lengths"), repeats=5)
    arguments.add_argument("--revision", help=f"default: {RELEASE}, which is release 0.3")
    arguments.add_argument("--metric", choices=METRICS, default="l2")
    with measuring(arguments) as options, ExitStack() as processes:
        # A tiny run races the tree against itself, which spares compiling another revision's kernels.
        options.revision = options.revision or (None if options.tiny else RELEASE)
        print(f"The revision is {options.revision or 'the working tree'}.", flush=True)
        folders = exported(options.revision) if options.revision else ROOT, ROOT
        race = Race(*(Contender(folder, processes) for folder in folders), options)
        for part in options.only:
            if part == "sets":
                race.on_sets()
            else:
                race.on_hard_data(FAMILIES[part])
    print("All answers have the same bits." if race.all_same else "SOME ANSWERS DIFFER.")
    sys.exit(0 if race.all_same else 1)


if __name__ == "__main__":
    main()
