"""How the engine shares numpy's BLAS with the rest of the program."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from adaptive_index.engine.runtime import blas
from adaptive_index.engine.runtime.blas import with_blas_threads
from tests.engine.runtime.support import interrupt_at_each_step
from tests.flat.support import PATIENCE, posix_only, run_python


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
def test_a_blas_limit_that_the_program_sets_meanwhile_outlasts_a_second_call():
    def work():
        threadpool_limits(2, "blas")
        with_blas_threads(1, int)

    with threadpool_limits(3, "blas"):
        with_blas_threads(1, work)
        assert blas_limits() == {2}


@limits_blas
def test_a_blas_limit_that_is_low_enough_is_not_touched(monkeypatch):
    monkeypatch.delattr(blas, "_set_limit")
    with threadpool_limits(2, "blas"):
        assert with_blas_threads(2, blas_limits) == {2}


@pytest.mark.skipif(not blas._PROCESS_WIDE, reason="numpy's BLAS has no shared limit")
def test_the_blas_limit_is_low_only_while_a_call_needs_it_so():
    inside, leave = threading.Event(), threading.Event()

    def outlast_the_other():
        assert blas_limits() == {1}
        leave.set()
        other.result(PATIENCE)
        return blas_limits()

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        other = pool.submit(with_blas_threads, 1, lambda: inside.set() or leave.wait(PATIENCE))
        assert inside.wait(PATIENCE)
        assert with_blas_threads(2, outlast_the_other) == {2}
        assert blas_limits() == {3}


class MKL(threading.local):
    """As Intel documents it: a thread's own limit, which is 0 while it follows the process's."""

    own_limit = 0

    def __init__(self):
        self.dynlib = SimpleNamespace(MKL_Set_Num_Threads_Local=self.set_own_limit)

    def set_own_limit(self, limit):
        before, self.own_limit = self.own_limit, limit
        return before

    @property
    def num_threads(self):
        return self.own_limit or 8


def test_under_mkl_only_the_calling_thread_is_limited(monkeypatch):
    mkl = MKL()
    monkeypatch.setattr(blas, "_PER_THREAD", [mkl])
    with ThreadPoolExecutor(1) as pool:
        assert with_blas_threads(2, lambda: (mkl.num_threads, pool.submit(lambda: mkl.num_threads).result())) == (2, 8)
    assert mkl.own_limit == 0
    for step in interrupt_at_each_step(lambda: with_blas_threads(2, int)):
        assert mkl.own_limit == 0, step


@limits_blas
def test_an_interrupt_at_any_step_leaves_the_blas_limit_as_it_was():
    with threadpool_limits(2, "blas"):
        for step in interrupt_at_each_step(lambda: with_blas_threads(1, int)):
            assert blas_limits() == {2}, step
    assert step > 10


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

        ai.AdaptiveFlatIndex(200)  # loads the plugins: Python cannot finish in a child an import that a thread began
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
    # OpenBLAS's idle threads would otherwise spin, and take the cores from the test.
    assert run_python(code, OPENBLAS_THREAD_TIMEOUT="4") == "{7}\n"
