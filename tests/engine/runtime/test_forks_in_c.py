"""A fork made in C, as by uWSGI, runs none of Python's hooks."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from adaptive_index import faiss as swap
from adaptive_index.engine.runtime import forks as fork_gate
from adaptive_index.engine.runtime import threads
from adaptive_index.engine.runtime.forks import between_forks
from adaptive_index.engine.runtime.mutex import Mutex
from adaptive_index.engine.runtime.native import engine_threads
from adaptive_index.flat.lock import ReadWriteLock
from tests.flat.support import (
    PATIENCE,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    expected_search,
    filled,
    fork_in_c,
    forks,
    posix_only,
    run_python,
    succeeds_in_a_fork,
    wait_for_background_work,
)

pytestmark = [forks, posix_only]
succeeds_in_a_c_fork = partial(succeeds_in_a_fork, fork=fork_in_c)


@pytest.fixture(autouse=True, params=["by a wiped page", "by process id"])
def way_of_noticing(request, monkeypatch):
    wait_for_background_work()
    if request.param == "by process id":
        monkeypatch.setattr(fork_gate, "_unforked", None)


@pytest.fixture
def two_threads(set_threads):
    set_threads(2)


@contextmanager
def another_thread_inside(run):
    inside, leave = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, lambda: inside.set() or leave.wait(PATIENCE))
        assert inside.wait(PATIENCE)
        try:
            yield
        finally:
            leave.set()


@pytest.mark.usefixtures("two_threads")
def test_the_child_searches_a_batch_on_threads_of_its_own():
    index, parents = filled(prepared=True), set()
    expected = expected_search(ROWS, ROWS[:1500], 3)

    def search():
        assert_same(index.search(ROWS[:1500], 3), expected)
        assert parents.isdisjoint(threads.run(lambda _: threading.get_native_id(), range(2), 2, np.zeros(1), False))

    search()
    parents.update(thread.native_id for thread in threading.enumerate())
    assert succeeds_in_a_c_fork(search)


@pytest.mark.usefixtures("two_threads")
def test_the_child_does_not_wait_for_faisss_openmp_threads():
    def add():
        index = swap.index_factory(D, "L2norm,SQfp16")
        index.add(np.tile(ROWS, (4, 1)))
        assert index.ntotal == 4 * len(ROWS)

    add()
    assert succeeds_in_a_c_fork(add)


@pytest.mark.parametrize("way", ["read", "write"])
def test_the_child_can_change_an_index_that_another_thread_had_locked(way):
    index = filled()

    def change():
        assert_exact(index, ROWS)
        index.add(QUERIES)
        assert_exact(index, np.vstack([ROWS, QUERIES]))

    with another_thread_inside(getattr(index._store.lock, way)):
        assert succeeds_in_a_c_fork(change)
        # A new thread is likely to get the number of the one that was lost.
        assert succeeds_in_a_c_fork(lambda: ThreadPoolExecutor(1).submit(change).result())


def test_the_child_refuses_only_the_index_whose_change_was_cut_short():
    index, other = filled(), filled()

    def use():
        for call in (partial(index.search, QUERIES, 1), partial(index.add, QUERIES)):
            with pytest.raises(RuntimeError, match="forked in the middle of a change"):
                call()
        assert_exact(other, ROWS)

    with another_thread_inside(index._store.change):
        assert succeeds_in_a_c_fork(use)
        assert succeeds_in_a_c_fork(lambda: succeeds_in_a_fork(use) or os._exit(1))
    assert_exact(index, ROWS)


def test_the_child_can_take_a_mutex_and_fork_again():
    mutex = Mutex()
    with another_thread_inside(partial(between_forks, mutex.hold)):
        assert succeeds_in_a_c_fork(partial(mutex.hold, int))
        assert succeeds_in_a_c_fork(partial(succeeds_in_a_fork, int))


def test_threads_that_notice_the_fork_together_keep_their_reads():
    lock, all_inside = ReadWriteLock(), threading.Barrier(4)

    class Slow:
        def renew(self):
            threading.Event().wait(0.02)

    def count_readers():
        all_inside.wait(PATIENCE)
        count = len(lock._readers)
        all_inside.wait(PATIENCE)
        return count

    def read_in_threads():
        assert list(ThreadPoolExecutor(4).map(lock.read, [count_readers] * 4)) == [4] * 4
        assert not engine_threads

    fork_gate.renew_after_fork(slow := Slow())
    assert succeeds_in_a_c_fork(read_in_threads)
    del slow


def test_the_child_exits_without_waiting_for_the_parents_background_work():
    code = f"""
        import ctypes, os, signal, sys, threading, time
        from adaptive_index.engine.runtime.threads import BackgroundTask

        done = threading.Event()
        BackgroundTask(lambda _: done.wait())
        time.sleep(0.05)
        if (child := ctypes.PyDLL(None).fork()) == 0:
            signal.alarm({PATIENCE})
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
    """
    assert run_python(code) == "7\n"
