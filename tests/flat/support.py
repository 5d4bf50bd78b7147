"""Data and checks shared by the tests of the index."""

import ctypes
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import faiss
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from tests import oracle
from tests.interrupts import Interrupt

D = 24
METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT, "l1": faiss.METRIC_L1, "linf": faiss.METRIC_Linf}
NARROW = {"float16": "SQfp16", "bfloat16": "SQbf16", "uint8": "SQ8_direct", "int8": "SQ8_direct_signed"}
FAISS_VERSION = tuple(int(part) for part in faiss.__version__.split(".")[:2])
PANORAMA = pytest.param(
    "FlatL2Panorama2", marks=pytest.mark.skipif(FAISS_VERSION < (1, 13), reason="new in faiss 1.13")
)
CAN_MAP = FAISS_VERSION >= (1, 11)
MAPPED = getattr(faiss, "IO_FLAG_MMAP_IFC", faiss.IO_FLAG_MMAP)  # a faiss that lacks it reads the file
hands_over = pytest.mark.filterwarnings("ignore:the index was handed over")
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX files, fork or signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_AS, /proc or glibc")
forks = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
PATIENCE = 60  # only a hang should ever meet it


def vectors(count, seed=0, d=D):
    """Rows near a three-dimensional subspace, on which the bounds prune well."""
    rng = np.random.default_rng(seed)
    basis = np.random.default_rng(d).normal(size=(3, d))
    return (rng.normal(size=(count, 3)) @ basis + 0.01 * rng.normal(size=(count, d))).astype(np.float32)


ROWS, QUERIES = vectors(3000), vectors(4, seed=1)
IDS = np.random.default_rng(2).permutation(len(ROWS)) * 3 + 100


def fitting(dtype, rows=ROWS):
    """Scale rows from `vectors` to fill the range of a type. They keep their fractions."""
    if dtype not in ("uint8", "int8"):
        return rows
    return np.clip(12 * rows, -128, 127) + np.float32(128 if dtype == "uint8" else 0)


def innermost(index):
    return innermost(swap.downcast_index(index.index)) if hasattr(index, "index") else index


def stored_rows(index):
    return innermost(index).reconstruct_n()


def filled(rows=ROWS, metric="l2", prepared=False, **settings):
    index = ai.AdaptiveFlatIndex(rows.shape[1], METRICS[metric], **settings)
    index.add(rows)
    if prepared:
        index.prepare()
    return index


def assert_same(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def expected_search(rows, queries, k, metric="l2", allowed=None, ids=None):
    distances, positions = oracle.search(rows, queries, k, metric, allowed)
    return distances, positions if ids is None else np.append(ids, -1)[positions]


def assert_exact(index, rows, metric="l2", ids=None, queries=QUERIES, k=5):
    assert index.ntotal == len(rows)
    assert_same(index.search(queries, k), expected_search(rows, queries, k, metric, ids=ids))


def is_pruned(index):
    return index.explain(QUERIES, 5).path == "pruned"


def with_rows(index, rows=ROWS, ids=IDS):
    """Train and fill an index of any form, and return it with the ids that it answers with."""
    index.train(ROWS)
    layer = index
    while hasattr(layer, "index") and not isinstance(layer, faiss.IndexIDMap):
        layer = swap.downcast_index(layer.index)
    if isinstance(layer, faiss.IndexIDMap):
        index.add_with_ids(rows, ids[: len(rows)])
        return index, ids[: len(rows)]
    index.add(rows)
    return index, np.arange(len(rows))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def wait_for_background_work():
    wait_until(lambda: not any(thread.name == "adaptive-index-background" for thread in threading.enumerate()))


def fork_in_c():
    """Fork as uWSGI does, without Python's hooks."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(PATIENCE)  # the child would wait for ever for a thread that had asked for the GIL
    time.sleep(0.01)
    try:
        return ctypes.PyDLL(None).fork()
    finally:
        sys.setswitchinterval(interval)


def succeeds_in_a_fork(work, fork=None):
    child = (fork or os.fork)()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def interrupted_at(step, work, names):
    """Run `work`, raising like Ctrl-C at the `step`-th place where it can land. Return whether there was one.

    Such places are the start of a Python function and the end of a call into C, in files with one of these names.
    """
    steps = itertools.count()

    def profiler(frame, event, _):
        is_watched = any(name in os.path.basename(frame.f_code.co_filename) for name in names)
        if event in ("call", "c_return") and is_watched and next(steps) == step:
            raise Interrupt

    try:
        sys.setprofile(profiler)
        work()
    except Interrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def run_python(code, *arguments, timeout=100, **environment):
    """Run code in a new interpreter, require that it succeeds, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout
