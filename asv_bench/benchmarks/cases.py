"""One base case, and the axes that each vary one thing in it.

asv runs this working tree's benchmarks on other commits' libraries. So this module must load on any commit, and a case
skips itself where the commit lacks what it needs. Names are listed here and not asked of the registry, because asv
passes parameters by position: a list that changed with the commit would file results under the wrong names.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from runpy import run_path
from statistics import median
from unittest.mock import patch

import numpy as np
import sklearn.neighbors  # noqa: F401
from threadpoolctl import threadpool_limits

# The data, the judge and the conditions come from the working tree, so that every commit meets the same ones.
HARNESS = Path(__file__).parents[2] / "adaptive_index" / "harness"
blas = run_path(HARNESS / "blas.py")
with patch.dict(os.environ, blas["best_blas_environment"]()):
    import faiss
load_built_in = run_path(HARNESS / "datasets.py")["load"]
Oracle = run_path(HARNESS / "oracle.py")["Oracle"]
interleaved = run_path(HARNESS / "timing.py")["interleaved"]

# asv forks a process for each case, so imports are paid once, here. Nothing here may run
# OpenMP, which hangs after a fork.
with suppress(ImportError):
    import adaptive_index  # noqa: F401

# What a commit lacks is skipped. What the working tree lacks (asv then has no environment folder) is a fault.
Absent = NotImplementedError if "ASV_ENV_DIR" in os.environ else LookupError

QUERIES = 128
SMALLEST_N = 4000
SMALLEST = bool(os.environ.get("BENCH_SMALLEST"))  # only to see that every case runs
BACKENDS = [
    "adaptive",
    "faiss-flat",
    "faiss-panorama",
    "sklearn-brute",
    "sklearn-kd-tree",
    "sklearn-ball-tree",
    "paper-scan",
    "faiss-hnsw",
    "faiss-lsh",
    "faiss-pq-fastscan",
]
ORDERINGS = ["adaptive", "covariance", "stable-sample", "variance", "natural", "random"]
RIVALS = ["adaptive", "faiss-flat"]


def ours(name):
    """Return something of the commit's library, such as "faiss.IndexIDMap"."""
    try:
        return resolve_name(f"adaptive_index.{name}")
    except (ImportError, AttributeError) as error:
        raise Absent(f"there is no {name} to measure: {error}") from error


def ratio_of_times(job, other, turns=7):
    """The two take turns, so that a busy spell slows both. Times and not speeds, since asv takes lower for better."""
    times = interleaved({"job": job, "other": other}, 1 if SMALLEST else turns)
    return median(one / two for one, two in zip(times["job"], times["other"], strict=True))


def also(names, variable):
    """Add the names in an environment variable, which is the same for every commit of a run."""
    return list(dict.fromkeys([*names, *os.environ.get(variable, "").replace(",", " ").split()]))


def larger_sets():
    folder = os.environ.get("BENCH_DATA")
    names = sorted(path.name for path in Path(folder).glob("*.npz")) if folder else []
    if folder and not names:
        raise FileNotFoundError(f"{folder} holds no .npz file; asv_bench/make_sets.py builds them")
    return names


AXES = {
    "backend": {"backend": also(BACKENDS, "BENCH_BACKENDS")},
    # The columns of a patch are all alike, which leaves an ordering nothing to choose.
    "ordering": {"ordering": also(ORDERINGS, "BENCH_ORDERINGS"), "rotation": [None, "pca"], "data": ["clusters"]},
    "data": {"data": ["clusters", "gauss", *larger_sets()], "backend": RIVALS},
    "n": {"n": [SMALLEST_N, 200_000], "backend": RIVALS},
    "d": {"d": [12, 384], "backend": RIVALS},
    "k": {"k": [1, 100], "backend": RIVALS},
    "batch": {"batch": [1, 16], "backend": RIVALS},
    "threads": {"threads": [2], "backend": RIVALS},
    "metric": {"metric": ["INNER_PRODUCT"], "backend": RIVALS},
    "prepared": {"prepared": [False]},
}


@dataclass(frozen=True)
class Case:
    backend: str = "adaptive"
    ordering: str = "adaptive"
    rotation: str | None = "auto"
    data: str = "patches"
    n: int = 20_000
    d: int = 96
    k: int = 10
    batch: int = QUERIES
    threads: int = 1
    metric: str = "L2"
    prepared: bool = True
    queries: int = QUERIES

    def vectors(self):
        return _vectors(self.data, SMALLEST_N if SMALLEST else self.n, self.d, self.queries)

    def empty_index(self):
        d, metric = self.vectors()[0].shape[1], getattr(faiss, f"METRIC_{self.metric}")
        if self.backend == "adaptive":
            if self.ordering not in ours("orderings")():
                raise Absent(f"no ordering {self.ordering!r} is installed")
            settings = {"ordering": self.ordering, "rotation": self.rotation, "auto_prepare": False}
            return ours("AdaptiveFlatIndex")(d, metric, **settings)
        if self.backend not in ours("backends")():
            raise Absent(f"no backend {self.backend!r} is installed")
        return ours("make_index")(self.backend, d, metric)

    def build(self, rows=None):
        base, index = self.vectors()[0][:rows], self.empty_index()
        index.train(base)
        index.add(base)
        if self.prepared and hasattr(index, "prepare"):
            index.prepare()
        return index

    def batches(self):
        queries = self.vectors()[1]
        return [queries[start : start + self.batch] for start in range(0, len(queries), self.batch)]

    def hold_threads(self):
        """Hold for good: each case has a process of its own."""
        threadpool_limits(self.threads)
        faiss.omp_set_num_threads(self.threads)


@cache
def _vectors(data, n, d, count):
    if data.endswith(".npz"):
        path = Path(os.environ["BENCH_DATA"], data)
    elif not (path := Path(f"{data}-{n}-{d}-{count}.npz")).exists():
        base, queries = load_built_in(data, n, d, count)
        np.savez(path, base=base, queries=queries)
    with np.load(path) as arrays:
        return arrays["base"], arrays["queries"][:count]


def setup_cache():
    """Make the data and compile an old commit's kernels once, so that neither counts towards a case's peak memory.

    asv runs this, and then each case, in one temporary folder.
    """
    for axis in ("data", "n", "d"):
        for value in AXES[axis][axis]:
            Case(**{axis: value}).vectors()
    try:
        for case in (Case(), Case(batch=1), Case(threads=2), Case(metric="INNER_PRODUCT"), Case(data="gauss")):
            case.hold_threads()
            for prepared in (True, False):
                replace(case, prepared=prepared).build().search(case.batches()[0], case.k)
        # Before 0.4, kernels were compiled at run time, and an index that was not prepared never waited for them.
        getattr(ours("engine"), "compile_kernels", lambda: None)()
    except NotImplementedError:
        pass  # each case will skip itself, whereas an error here would fail them all


setup_cache.timeout = 900


class Axis:
    """A family of cases. `class Rows(Axis, axis="n")` takes its parameters from AXES["n"]."""

    # Raise this whenever the cases or their data change, which starts the graphs afresh.
    version = "2"
    rounds = 1
    timeout = 600

    def __init_subclass__(cls, axis=None):
        if axis:
            cls.param_names, cls.params = list(AXES[axis]), list(AXES[axis].values())

    def setup(self, *values):
        # asv calls this again before every sample.
        if not hasattr(self, "case"):
            self.case = Case(**dict(zip(self.param_names, values, strict=True)))
            self.case.hold_threads()
            self.warm_up()
