"""What the engine shares with the rest of the process: threads, BLAS, signals and the floating-point mode."""

import contextlib
import ctypes
import itertools
import platform
import struct
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from adaptive_index.engine import Engine, Kind, Metric
from adaptive_index.engine.runtime import blas, threads
from adaptive_index.engine.runtime.blas import row_products, with_blas_threads
from adaptive_index.engine.runtime.threads import new_stop_flag, run
from adaptive_index.engine.tuning import TUNING
from adaptive_index.hooks import ordering_source
from tests import oracle
from tests.flat.support import PATIENCE, QUERIES, ROWS, assert_same, interrupted, interrupted_at, posix_only, run_python

KINDS = {"l2": Kind.L2, "ip": Kind.INNER_PRODUCT, "l1": Kind.L1}


def engine_for(rows, metric="l2"):
    """Return an engine that shares the smallest job among threads, and gives no query up."""
    tuning = TUNING._replace(thread_handover=1e-3, least_budget=1e18)
    return Engine(rows.shape[1], Metric(KINDS[metric]), ordering_source("adaptive"), auto_prepare=False, tuning=tuning)


def no_room(*_):
    raise MemoryError


@pytest.mark.parametrize("brief", [False, True])
def test_the_pool_runs_tasks_at_once_uses_its_threads_again_and_keeps_nothing(brief):
    everyone, seen = threading.Barrier(3), set()

    def work(task):
        everyone.wait(PATIENCE)
        seen.add(threading.current_thread())
        return -task

    assert run(work, range(6), 3, new_stop_flag(), brief) == [0, -1, -2, -3, -4, -5]
    assert (threading.current_thread() in seen) == brief
    count = threading.active_count()
    for _ in range(20):
        run(work, range(3), 3, new_stop_flag(), brief)
    assert threading.active_count() <= count
    reference = weakref.ref(work)
    del work
    time.sleep(0.05)
    assert reference() is None


@pytest.mark.parametrize("brief", [False, True])
def test_an_error_in_one_task_is_raised_once_the_others_have_ended(brief):
    both, stop, ended = threading.Barrier(2), new_stop_flag(), []

    def work(task):
        both.wait(PATIENCE)
        time.sleep(0.05 * task)
        ended.append(1 / task)

    with pytest.raises(ZeroDivisionError):
        run(work, range(9), 2, stop, brief)
    assert ended == [1]


@pytest.mark.parametrize("brief", [False, True])
def test_with_no_room_for_a_thread_the_caller_does_the_work(monkeypatch, brief):
    monkeypatch.setattr(threads, "_shared", threads._Shared())
    monkeypatch.setattr(threads, "require_room", no_room)
    assert run(abs, [-1, -2, -3], 3, new_stop_flag(), brief) == [1, 2, 3]


@pytest.mark.parametrize("brief", [False, True])
def test_an_interrupt_at_any_step_leaves_no_task_running_and_the_pool_working(brief):
    running = []

    def work(task):
        if threading.current_thread() is not threading.main_thread():
            running.append(task)
            time.sleep(0.002)
            running.remove(task)
        else:
            time.sleep(0.0005)

    def use_pool():
        run(work, range(3), 3, new_stop_flag(), brief)

    use_pool()
    for step in itertools.count():
        if not interrupted_at(step, use_pool, ("thread", "queue")):
            break
        assert not running, step
        user = threading.Thread(target=use_pool, daemon=True)
        user.start()
        user.join(PATIENCE)
        assert not user.is_alive(), step
    assert step > 10


@posix_only
@pytest.mark.parametrize("thread_count", [1, 2])
def test_ctrl_c_in_a_loop_of_small_searches_is_always_itself(thread_count):
    engine, batch = engine_for(ROWS), ROWS[:40]
    engine.prepare(ROWS, 1)

    def search_for_long():
        for _ in range(10_000):
            engine.search(ROWS, QUERIES[:1], 3, thread_count)
            engine.range_search(ROWS, QUERIES[:1], 1, thread_count)
            engine.search(ROWS, batch, 3, thread_count)

    limits = blas_limits()
    for after in np.random.default_rng(0).uniform(3e-4, 3e-3, 300):
        interrupted(search_for_long, after)
    assert_same(engine.search(ROWS, batch, 3, thread_count), oracle.nearest(ROWS, batch, 3))
    assert blas_limits() == limits


def blas_limits():
    return {library.num_threads for library in blas._LIBRARIES}


limits_blas = pytest.mark.skipif(not blas._LIBRARIES, reason="numpy's BLAS has no limit to set")


@limits_blas
@pytest.mark.parametrize(("usual", "asked", "inside"), [(2, 1, 1), (2, 2, 2), (1, 2, 1)])
def test_the_blas_limit_is_lowered_for_the_work_and_never_raised(usual, asked, inside):
    with threadpool_limits(usual, "blas"):
        assert with_blas_threads(asked, blas_limits) == {inside}
        assert blas_limits() == {usual}


@limits_blas
def test_a_blas_limit_that_the_program_lifts_meanwhile_stays_lifted():
    with threadpool_limits(2, "blas"):
        with_blas_threads(1, threadpool_limits(1, "blas").restore_original_limits)
        assert blas_limits() == {2}


@limits_blas
def test_an_interrupt_at_any_step_leaves_the_blas_limit_as_it_was():
    with threadpool_limits(2, "blas"):
        for step in itertools.count():
            if not interrupted_at(step, lambda: with_blas_threads(1, int), ("blas", "interrupts", "forks", "pool")):
                break
            assert blas_limits() == {2}, step
    assert step > 10


def test_products_need_no_blas_where_it_has_no_room(monkeypatch):
    left, right = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [0, 1], [1, 1]])
    monkeypatch.setattr(blas, "require_room", no_room)
    monkeypatch.delattr(np, "matmul")
    assert row_products(left, right).tolist() == [[1, 2, 3], [3, 4, 7]]


@posix_only
def test_forks_while_another_thread_prepares_inside_blas():
    code = """
        import os, signal, threading, time
        import faiss, numpy as np, threadpoolctl
        import adaptive_index as ai

        threadpoolctl.threadpool_limits(2, "blas")
        rows, rounds, done = np.random.default_rng(0).random((2000, 200), "f"), [], threading.Event()

        def prepare():
            index = ai.AdaptiveFlatIndex(200, rotation="pca")
            index.add(rows)
            index.prepare()
            rounds.append(index.assign(rows[7:8]).item())

        def keep_preparing():
            faiss.omp_set_num_threads(2)
            while not done.is_set():
                prepare()

        thread = threading.Thread(target=keep_preparing, daemon=True)
        thread.start()
        count = 0
        while count < 40 or len(rounds) < 4:
            count += 1
            if (child := os.fork()) == 0:
                signal.alarm(60)
                if count in (1, 20, 40):
                    prepare()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0 and thread.is_alive()
            time.sleep(0.003)
        done.set()
        thread.join()
        print(set(rounds))
    """
    assert run_python(code) == "{7}\n"


# Where the mode lies in glibc's fenv_t, and its bits for flushing results and inputs.
FLUSH_BITS = {"x86_64": (28, 0x8040), "aarch64": (0, 1 << 24)}.get(platform.machine())


def flushes():
    return sys.float_info.min / 2 == 0


@contextlib.contextmanager
def flushing_to_zero():
    libm, usual = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
    libm.fegetenv(usual)
    changed, (place, bits) = ctypes.create_string_buffer(usual.raw), FLUSH_BITS
    struct.pack_into("I", changed, place, struct.unpack_from("I", usual, place)[0] | bits)
    libm.fesetenv(changed)
    try:
        assert flushes()
        yield
        assert flushes()
    finally:
        libm.fesetenv(usual)


@pytest.mark.skipif(not FLUSH_BITS or platform.libc_ver()[0] != "glibc", reason="sets the mode through glibc")
@pytest.mark.parametrize("metric", KINDS)
@pytest.mark.parametrize("path", ["numpy", "plain", "pruned", "pruned, prepared before"])
@pytest.mark.parametrize("offset", [1e-35, 0])
def test_flush_to_zero_changes_no_bit_and_is_left_on(request, monkeypatch, metric, path, offset):
    rows = (offset + 1e-38 * ROWS.astype(np.float64)).astype(np.float32)
    queries, engine = rows[:70], engine_for(rows, metric)
    nearest = oracle.nearest(rows, queries, 5, metric)
    radius = nearest[0][0, -1]
    within = oracle.within(rows, queries[:2], radius, metric)
    monkeypatch.setattr(threads, "_shared", threads._Shared())  # new threads inherit the mode
    if path == "numpy":
        request.getfixturevalue("uncompiled")
    if path == "pruned, prepared before":
        engine.prepare(rows, 1)
    with flushing_to_zero():
        if path == "pruned":
            engine.prepare(rows, 2)
        found = engine.search(rows, queries, 5, 2), engine.range_search(rows, queries[:2], radius, 1)
    assert_same(found[0], nearest)
    assert_same(found[1], within)
