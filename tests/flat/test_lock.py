"""Threads, processes and interrupts."""

import io
import itertools
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import faiss
import joblib
import numpy as np
import pytest

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.engine.runtime import jobs
from adaptive_index.harness.timing import held_to
from tests import oracle
from tests.engine.runtime.support import is_inside
from tests.flat.support import (
    IDS,
    MAPPED,
    PATIENCE,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    filled,
    forks,
    is_pruned,
    posix_only,
    succeeds_in_a_fork,
    vectors,
    wait_until,
    with_rows,
)
from tests.interrupts import Interrupt

pytestmark = forks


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
    store, started, halves = filled()._store, threading.Event(), []
    forker = threading.current_thread()

    def change():
        halves.append(1)
        started.set()
        wait_until(lambda: is_inside(forker, "_wait_for_other_threads"))
        halves.append(2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.change, change)
        started.wait(PATIENCE)
        assert succeeds_in_a_fork(lambda: store.lock.read(halves.index, 2))


@posix_only
def test_a_fork_does_not_wait_for_a_users_callback_in_a_removal():
    index, inside, forked = filled(ROWS[:5]), threading.Event(), threading.Event()

    def callback(position):
        inside.set()
        assert forked.wait(PATIENCE)
        return filled(QUERIES).ntotal == position

    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(index.remove_ids, faiss.PyCallbackIDSelector(callback))
        inside.wait(PATIENCE)
        assert succeeds_in_a_fork(lambda: assert_exact(index, ROWS[:5]))
        forked.set()
        assert removal.result() == 1


def in_openmp():
    """Return calls of ours in which faiss starts an OpenMP team or uses its BLAS."""
    many = np.tile(ROWS, (4, 1))
    flat, odd = swap.IndexFlatL2(D), swap.IndexFlat(D, faiss.METRIC_Canberra)
    flat.add(ROWS)
    odd.add(ROWS[:50])

    def transformed():
        index, _ = with_rows(swap.index_factory(D, "IDMap2,L2norm,PCA8,Flat"), many, np.arange(len(many)))
        return index.reconstruct_batch(np.arange(2000)), index.search(ROWS[:100], 1)

    return [
        transformed,
        lambda: odd.search(ROWS, 1),
        lambda: swap.knn(ROWS, QUERIES, 1, faiss.METRIC_Canberra),
        lambda: flat.reconstruct_batch(np.arange(2000)),
        flat.sync_l2norms,
    ]


@posix_only
def test_faisss_openmp_does_not_hang_a_forked_child(set_threads):
    def use_all():
        threads = faiss.omp_get_max_threads()
        for call in calls:
            call()
        assert faiss.omp_get_max_threads() == threads

    calls = in_openmp()
    set_threads(2)
    use_all()
    assert succeeds_in_a_fork(use_all)


@posix_only
def test_forks_while_another_thread_transforms_and_changes():
    index, ids = with_rows(ai.from_faiss(faiss.index_factory(D, "IDMap2,PCA8,Flat"), auto_prepare=False))
    expected, done = index.assign(QUERIES, 1), threading.Event()

    def churn():
        faiss.omp_set_num_threads(2)
        while not done.is_set():
            index.add_with_ids(ROWS + 100, -ids)
            index.reconstruct_batch(ids)
            index.assign(QUERIES, 1)
            index.remove_ids(-ids)

    def in_child():
        index.check_consistency()
        index.remove_ids(-ids)
        assert index.ntotal == len(ROWS)
        np.testing.assert_array_equal(index.assign(QUERIES, 1), expected)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(churn)
        try:
            assert all(succeeds_in_a_fork(in_child) for _ in range(15))
        finally:
            done.set()
        job.result(PATIENCE)


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow), "multiprocessing"])
def test_under_joblib(backend):
    index = filled(prepared=True)
    expected = index.search(QUERIES, 3)
    for found in joblib.Parallel(2, backend=backend)(joblib.delayed(index.search)(QUERIES, 3) for _ in range(3)):
        assert_same(found, expected)


@cache
def hard_rows():
    return np.random.default_rng(0).random((60_000, 48), np.float32)


def long_work(task):
    """Return a call of many tasks, and its index."""
    rows = hard_rows()
    index = filled(rows, "l1" if task == "l1 search" else "l2", task == "pruned search", auto_prepare=False)
    calls = {"prepare": index.prepare, "knn": partial(swap.knn, rows, rows, 3)}
    return calls.get(task, partial(index.search, rows, 3)), index


def assert_usable(index, task):
    rows = hard_rows()[:1000]
    assert index.is_prepared == (task == "pruned search")
    index.remove_ids(np.arange(len(rows), index.ntotal))
    assert_exact(index, rows, "l1" if task == "l1 search" else "l2", queries=rows[:2])


@posix_only
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("task", ["plain search", "pruned search", "l1 search", "prepare"])
def test_ctrl_c_stops_long_work_and_leaves_the_index_usable(task, threads, monkeypatch, request):
    """Ctrl-C comes as the first task starts. A task in the pool goes on only once it has been told to stop."""
    (work, index), caller, tasks_started = long_work(task), threading.current_thread(), []
    start_job = jobs.Job.__init__

    def watched_job(job, do_task, tasks, threads, stop, caller_works):
        def watched_task(task):
            tasks_started.append(task)
            if presses.acquire(blocking=False):
                signal.pthread_kill(caller.ident, signal.SIGINT)
            wait_until(lambda: stop[0])
            return do_task(task)

        start_job(job, watched_task, tasks, threads, stop, caller_works)

    presses = threading.Semaphore(1)
    usual_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(partial(signal.signal, signal.SIGINT, usual_handler))
    with monkeypatch.context() as patch, held_to(threads), pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(jobs.Job, "__init__", watched_job)
        work()
    assert 1 <= len(tasks_started) <= threads
    assert_usable(index, task)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("task", ["plain search", "pruned search", "l1 search", "knn", "prepare"])
def test_a_timeout_guard_raises_as_in_faiss_and_leaves_the_index_usable(task, threads):
    work, index = long_work(task)
    with held_to(threads), pytest.raises(RuntimeError, match="computation interrupted"), faiss.TimeoutGuard(1e-6):
        work()
    assert_usable(index, task)


def test_a_timeout_in_a_search_that_prepares_is_no_failure_of_the_build(tune):
    tune(saved_share=1e9)
    index = filled(vectors(30_000))
    with pytest.raises(RuntimeError, match="computation interrupted"), faiss.TimeoutGuard(1e-6):
        index.search(QUERIES, 1)
    with faiss.TimeoutGuard(PATIENCE):
        assert is_pruned(index)


def interrupted_in_the_index(step, work):
    """Run `work`, raising like Ctrl-C as the package's `step`-th Python call starts or ends. Return whether it did."""
    steps = itertools.count()

    def tracer(frame, event, _):
        in_faiss_layer = "faiss" in frame.f_code.co_filename or "flat" in frame.f_code.co_filename
        if event in ("call", "return") and in_faiss_layer and next(steps) == step:
            raise Interrupt
        return tracer

    sys.settrace(tracer)
    try:
        work()
    except Interrupt:
        return True
    finally:
        sys.settrace(None)
    return False


CHANGES = {
    "add": lambda index, other: index.add_with_ids(ROWS[6:9], IDS[6:9]),
    "remove": lambda index, other: index.remove_ids(IDS[1:3]),
    "merge": lambda index, other: index.merge_from(other),
    "reset": lambda index, other: index.reset(),
    "filter": lambda index, other: index.search(
        QUERIES, 1, params=faiss.SearchParameters(sel=faiss.IDSelectorBatch(IDS))
    ),
    "save": lambda index, other: ai.write_index(index, io.BytesIO()),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("flags", [0, MAPPED])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_an_interrupted_call_is_done_in_full_or_not_at_all(change, flags, tmp_path):
    ai.write_index(with_rows(swap.index_factory(D, "IDMap2,Pad32,Flat"), ROWS[:6])[0], tmp_path / "index")
    ai.write_index(with_rows(swap.index_factory(D, "IDMap2,Pad32,Flat"), ROWS[6:9], IDS[6:9])[0], tmp_path / "other")

    def fresh():
        pair = [ai.read_index(tmp_path / name, flags) for name in ("index", "other")]
        state(pair)  # fills the caches
        return pair

    def state(pair):
        params = swap.SearchParameters(sel=swap.IDSelectorBatch(IDS[:9]))
        found = [index.search(ROWS[:1], 9, params=params)[1].ravel() for index in pair]
        rows = [index.reconstruct_batch(ids[ids >= 0]) for index, ids in zip(pair, found, strict=True)]
        counts = [(index.ntotal, index.index.ntotal, index.index.index.ntotal) for index in pair]
        return repr((counts, [part.tolist() for part in found + rows], faiss.omp_get_max_threads()))

    with held_to(2):
        pair = fresh()
        before = state(pair)
        change(*pair)
        whole = {before, state(pair)}
        for step in itertools.count():
            pair = fresh()
            if not interrupted_in_the_index(step, partial(change, *pair)):
                break
            assert state(pair) in whole, step
    assert step > 10
