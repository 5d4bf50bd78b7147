"""The locks, and what a fork waits for."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from adaptive_index.engine.runtime import forks as fork_gate
from adaptive_index.engine.runtime.forks import between_forks
from adaptive_index.engine.runtime.mutex import Mutex
from adaptive_index.flat.lock import ReadWriteLock, waiting_readers
from tests.engine.runtime.support import interrupt_at_each_step, is_inside
from tests.flat.support import PATIENCE, forks, posix_only, succeeds_in_a_fork, wait_until
from tests.interrupts import interrupted

pytestmark = forks


def started(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def assert_ends(thread):
    thread.join(PATIENCE)
    assert not thread.is_alive()


def test_a_mutex_serves_one_thread_at_a_time_in_the_order_of_arrival():
    mutex, served, threads = Mutex(), [], []

    def queue_up():
        for number in range(5):
            threads.append(started(mutex.hold, served.append, number))
            wait_until(lambda: is_inside(threads[-1], "wait_for"))
        assert not served

    mutex.hold(queue_up)
    mutex.hold(served.append, "the first again")
    assert served == [0, 1, 2, 3, 4, "the first again"]


@posix_only
def test_a_child_forked_while_another_thread_holds_a_mutex_can_take_it():
    mutex, inside, leave = Mutex(), threading.Event(), threading.Event()
    holder = started(mutex.hold, lambda: inside.set() or leave.wait(PATIENCE))
    assert inside.wait(PATIENCE)
    assert succeeds_in_a_fork(partial(mutex.hold, int))
    leave.set()
    assert_ends(holder)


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
        wait_until(lambda: waiting_readers)
        go_on.set()
        for job in jobs:
            job.result(PATIENCE)
    assert events == ["nested read", "nested read", "write", "new read"]


def use_every_way(lock):
    lock.read(int)
    lock.write(between_forks, lock.read, int)


def assert_free(lock):
    assert_ends(started(use_every_way, lock))
    assert threading.get_ident() not in fork_gate._calls.copy().values()


def test_an_interrupt_at_any_step_leaves_the_lock_free():
    lock = ReadWriteLock()
    for _ in interrupt_at_each_step(partial(use_every_way, lock)):
        assert_free(lock)


@pytest.mark.parametrize("way", ["read", "write"])
def test_an_interrupt_at_any_step_of_waiting_behind_a_writer_leaves_the_lock_free(way):
    lock, caller, was_interrupted, writers = ReadWriteLock(), threading.current_thread(), threading.Event(), []

    def start_writer():
        was_interrupted.clear()
        writers.append(
            started(lock.write, wait_until, lambda: was_interrupted.is_set() or is_inside(caller, "wait_for"))
        )
        wait_until(lambda: lock._writer)

    start_writer()
    for _ in interrupt_at_each_step(partial(getattr(lock, way), int)):
        was_interrupted.set()
        assert_ends(writers[-1])
        assert_free(lock)
        assert caller.ident not in waiting_readers
        start_writer()


@posix_only
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_leaves_the_lock_free():
    lock = ReadWriteLock()

    def churn():
        while True:
            use_every_way(lock)

    for after in np.random.default_rng(0).uniform(2e-4, 5e-4, 400):
        interrupted(churn, after)
        assert_free(lock)


@posix_only
def test_a_fork_waits_for_a_call_and_those_nested_in_it_and_holds_new_ones_back():
    forker, inside, events, latecomers = threading.current_thread(), threading.Event(), [], []

    def call():
        inside.set()
        wait_until(lambda: is_inside(forker, "_wait_for_other_threads"))
        latecomers.append(started(between_forks, events.append, "new"))
        wait_until(lambda: is_inside(latecomers[0], "sleep"))
        between_forks(events.append, "nested")

    def in_child():
        assert events == ["nested"]
        assert succeeds_in_a_fork(partial(between_forks, int))

    started(between_forks, call)
    assert inside.wait(PATIENCE)
    assert succeeds_in_a_fork(in_child)
    assert_ends(latecomers[0])
    assert events == ["nested", "new"]
