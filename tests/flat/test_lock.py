"""Threads, processes and interrupts."""

import os
import pickle
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import joblib
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.flat.lock import ReadWriteLock
from adaptive_index.harness.timing import held_to
from tests import oracle
from tests.flat.support import IDS, QUERIES, ROWS, D, assert_exact, assert_same, filled, run_python, vectors

PATIENCE = 60  # only a hang should ever meet it
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses fork or signals")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_readers_share_and_a_waiting_writer_goes_before_new_ones_but_not_before_a_nested_one():
    lock, both_inside, go_on, events = ReadWriteLock(), threading.Barrier(3), threading.Event(), []

    def long_read():
        both_inside.wait(PATIENCE)
        go_on.wait(PATIENCE)
        lock.read(events.append, "nested read")

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(lock.read, long_read) for _ in range(2)]
        both_inside.wait(PATIENCE)
        jobs.append(pool.submit(lock.write, events.append, "write"))
        wait_until(lambda: lock._writer)
        jobs.append(pool.submit(lock.read, events.append, "new read"))
        wait_until(lock._next.locked)
        go_on.set()
        for job in jobs:
            job.result(PATIENCE)
    assert events == ["nested read", "nested read", "write", "new read"]


@pytest.mark.parametrize("with_ids", [False, True])
def test_searches_see_whole_states_while_another_thread_changes_the_index(with_ids):
    # The extra rows include the queries, so each state has its own answer.
    extra = np.vstack([QUERIES, vectors(2000, seed=7)])
    ids = np.arange(len(ROWS) + len(extra))
    index = swap.index_factory(D, "IDMap2,Flat" if with_ids else "Flat")
    states = [ROWS[:0], ROWS, np.vstack([ROWS, extra])]
    answers = [pickle.dumps([part.tolist() for part in oracle.search(rows, QUERIES, 3)]) for rows in states]
    seen, done = [], threading.Event()

    def add(rows):
        index.add_with_ids(rows, ids[index.ntotal :][: len(rows)]) if with_ids else index.add(rows)

    def keep_searching():
        while not done.is_set():
            seen.append(pickle.dumps([part.tolist() for part in index.search(QUERIES, 3)]))

    steps = [lambda: add(ROWS), index.prepare, lambda: add(extra), index.prepare]
    steps += [lambda: index.remove_ids(ids[len(ROWS) :]), index.reset]
    with ThreadPoolExecutor(3) as pool:
        searchers = [pool.submit(keep_searching) for _ in range(3)]
        try:
            for step in steps * 2:
                step()
                enough = len(seen) + 4
                wait_until(lambda: len(seen) >= enough or any(job.done() for job in searchers))  # noqa: B023
        finally:
            done.set()
        for job in searchers:
            job.result()
    assert set(seen) == set(answers)


def test_searches_go_on_while_another_thread_prepares():
    fitting, searched = threading.Event(), threading.Event()

    class Slow:
        def fit(self, sample):
            fitting.set()
            assert searched.wait(PATIENCE)

        def scores(self, queries):
            return queries

    index = filled(ordering=Slow())
    with ThreadPoolExecutor(1) as pool:
        preparing = pool.submit(index.prepare)
        fitting.wait(PATIENCE)
        assert_exact(index, ROWS)
        searched.set()
        preparing.result()


def test_merges_in_opposite_directions_lose_nothing():
    one, other = filled(ROWS[:10]), filled(ROWS[10:30])
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(a.merge_from, b) for _ in range(200) for a, b in [(one, other), (other, one)]]
        for job in jobs:
            job.result(PATIENCE)
    assert one.ntotal + other.ntotal == 30


def succeeds_in_a_fork(work):
    child = os.fork()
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


@posix_only
def test_search_in_a_forked_child_after_both_thread_pools_were_used():
    index, plain, queries = filled(), faiss.IndexFlatL2(D), vectors(1000, seed=8)
    params = faiss.SearchParameters(sel=faiss.IDSelectorBatch(IDS))
    plain.add(ROWS)

    def in_child():
        assert_same(index.search(queries, 3), expected)
        allowed = np.isin(np.arange(len(ROWS)), IDS)
        assert_same(index.search(QUERIES, 3, params=params), oracle.search(ROWS, QUERIES, 3, allowed=allowed))
        index.prepare()
        assert_same(index.search(queries, 3), expected)

    filled(prepared=True).search(queries, 3)
    with held_to(2):
        plain.search(queries, 3)
        expected = index.search(queries, 3)
        assert succeeds_in_a_fork(in_child)


@posix_only
def test_a_child_forked_while_other_threads_hold_and_await_the_lock_can_use_the_index():
    index, inside, leave = filled(), threading.Event(), threading.Event()
    stuck = faiss.PyCallbackIDSelector(lambda i: inside.set() or leave.wait(PATIENCE))

    def in_child():
        assert_exact(index, ROWS)
        index.remove_ids([0])
        assert_exact(index, ROWS[1:])

    assert_exact(index, ROWS)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(index.search, QUERIES, 1, params=faiss.SearchParameters(sel=stuck))
        inside.wait(PATIENCE)
        pool.submit(index.add, QUERIES)
        wait_until(lambda: index._store.lock._writer)
        try:
            assert succeeds_in_a_fork(in_child)
        finally:
            leave.set()
    assert_exact(index, np.vstack([ROWS, QUERIES]))


@posix_only
def test_a_fork_waits_for_a_change_in_progress():
    lock, started, halves = ReadWriteLock(), threading.Event(), []

    def change():
        halves.append(1)
        started.set()
        time.sleep(0.2)
        halves.append(2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lock.write, change)
        started.wait(PATIENCE)
        assert succeeds_in_a_fork(lambda: lock.read(halves.index, 2))


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow), "multiprocessing"])
def test_under_joblib(backend):
    index = filled(prepared=True)
    expected = index.search(QUERIES, 3)
    for found in joblib.Parallel(2, backend=backend)(joblib.delayed(index.search)(QUERIES, 3) for _ in range(3)):
        assert_same(found, expected)


class Interrupt(KeyboardInterrupt):
    pass


def interrupted(work, after):
    """Run `work`, with a signal that raises like Ctrl-C `after` seconds in. Return how long it then took to stop."""

    def handler(*_):
        raise Interrupt

    previous, start = signal.signal(signal.SIGALRM, handler), time.monotonic()
    try:
        with pytest.raises(Interrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, after)
            work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return time.monotonic() - start - after


@posix_only
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("task", ["plain search", "pruned search", "l1 search", "prepare"])
def test_ctrl_c_stops_long_work_and_leaves_the_index_usable(task, threads):
    rows = np.random.default_rng(0).random((400_000 if task == "prepare" else 60_000, 48), np.float32)
    metric = "l1" if task == "l1 search" else "l2"
    for warm_up in (False, True):  # compiling cannot be interrupted
        filled(rows[:2000], metric, warm_up).search(rows[:300], 3)
    index = filled(rows, metric, task == "pruned search", auto_prepare=False)
    with held_to(threads):
        work = index.prepare if task == "prepare" else lambda: index.search(np.tile(rows, (2, 1)), 3)
        assert interrupted(work, after=0.1) < 1
    index.remove_ids(np.arange(1000, len(rows)))
    assert_exact(index, rows[:1000], metric, queries=rows[:2])


@posix_only
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_leaves_the_lock_free():
    lock = ReadWriteLock()

    def churn():
        while True:
            lock.read(int)
            lock.write(lock.read, int)

    with ThreadPoolExecutor(1) as pool:
        for after in np.random.default_rng(0).uniform(2e-4, 5e-4, 400):
            interrupted(churn, after)
            pool.submit(lock.write, int).result(PATIENCE)


@pytest.mark.slow
def test_search_from_a_read_only_install_with_no_usable_cache_folder(tmp_path):
    # A file where each folder should go stops even root from writing there.
    package = shutil.copytree(
        Path(ai.__file__).parent, tmp_path / "adaptive_index", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    blocked = str(package / "__pycache__" / "below")
    code = """
        import os, sys
        os.chdir(sys.argv[1])
        import adaptive_index as ai
        index = ai.AdaptiveFlatIndex(2)
        index.add([[0, 0], [3, 4]])
        print(ai.__file__.startswith(sys.argv[1]), index.search([[3, 3]], 2)[1].tolist())
    """
    printed = run_python(code, tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=blocked)
    assert printed == "True [[1, 0]]\n"
    assert not list(tmp_path.rglob("*.nbi"))
