"""The working tree against a git revision, side by side: the revision's time / the tree's, prepared, k = 10.

Each runs in a process of its own, and the two take turns. The exit status is 1 if their answers differ in any bit.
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
from common import INSTRUCTION_SET, MODES, K, measuring, parser, show, show_ratio

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "772699f"
# Against the release, on the five other sets and on e5.
BATCH_TARGETS = {"avx512-vnni": (1.8, 3), "avx512": (1.35, 2.2), "avx2": (1.35, 2.2)}
TARGETS = {"alone": (1.2, 2.5), "batch": BATCH_TARGETS.get(INSTRUCTION_SET)}
METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT}
LONE_QUERIES = 300


def git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        sys.exit(f"git {' '.join(arguments)}: {done.stderr.decode().strip()}")
    return done.stdout


def exported(revision):
    """Return a folder with the revision's package. It is kept, since kernels may be cached by their path."""
    commit = git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    folder = ROOT / "asv_bench/.asv/revisions" / commit
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as aside:
            with tarfile.open(fileobj=io.BytesIO(git("archive", commit, "adaptive_index"))) as archive:
                archive.extractall(Path(aside, commit), filter="data")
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


def race(name, base, queries, contenders, options):
    """Print one set's figures, and return whether the answers are the same."""
    old, new = (contender.ask("build", base, METRICS[options.metric]) for contender in contenders)
    show(f"{name}: prepare", old / new, detail=f"{old:.2f} / {new:.2f} s")
    all_same = True
    for mode, size in MODES.items():
        some = queries[: max(size, LONE_QUERIES)]
        rounds = [[each.ask("search", some, size, K) for each in contenders] for _ in range(1 + options.repeats)]
        same = all(np.array_equal(rounds[0][0][1], answer) for both in rounds for _, answer in both)
        times = [median(taken for taken, _ in turns[1:]) / len(some) for turns in zip(*rounds, strict=True)]
        has_target = TARGETS[mode] and options.revision == RELEASE and options.metric == "l2"
        target = TARGETS[mode][name == "e5"] if has_target else None
        show_ratio(f"{name}: {mode}", times, target, "" if same else "; THE ANSWERS DIFFER")
        all_same &= same
    return all_same


def main():
    arguments = parser(__doc__, repeats=5)
    arguments.add_argument("--revision", help=f"default: {RELEASE}, which is release 0.1, or with --tiny HEAD")
    arguments.add_argument("--metric", choices=METRICS, default="l2")
    with measuring(arguments) as options, ExitStack() as processes:
        options.revision = options.revision or ("HEAD" if options.tiny else RELEASE)
        print(f"The revision is {options.revision}.", flush=True)
        contenders = [Contender(folder, processes) for folder in (exported(options.revision), ROOT)]
        agreed = [race(*each, contenders, options) for each in options.each_set()]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
