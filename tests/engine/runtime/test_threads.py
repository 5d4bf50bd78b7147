"""The pool that calls share, and tasks in the background."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from adaptive_index.engine.runtime import interrupts, jobs, native, pool
from adaptive_index.engine.runtime.interrupts import Interrupted, check_interrupt
from adaptive_index.engine.runtime.threads import BackgroundSlots, BackgroundTask, new_stop_flag, run
from tests.engine.runtime.support import interrupt_at_each_step, is_inside, no_room
from tests.flat.support import PATIENCE, posix_only, run_python, wait_until
from tests.interrupts import interrupted

brief_or_not = pytest.mark.parametrize("brief", [False, True])


def threads_used(count, brief=True):
    """Run as many instant tasks as threads, and return the thread of each."""
    return run(lambda _: threading.get_ident(), range(count), count, new_stop_flag(), brief)


def new_threads(before):
    return set(threading.enumerate()) - before


@pytest.fixture
def busy_pool(new_pool):
    """Keep all four threads of the pool busy, until the event is set."""
    everyone, release = threading.Barrier(5), threading.Event()

    def hold(_):
        everyone.wait(PATIENCE)
        assert release.wait(PATIENCE)

    with ThreadPoolExecutor(1) as caller:
        holding = caller.submit(run, hold, range(4), 4, new_stop_flag(), False)
        everyone.wait(PATIENCE)
        yield release
        release.set()
        holding.result(PATIENCE)


@pytest.fixture
def time_is_up(monkeypatch):
    """Once the event is set, the program's check raises in the test's thread. The engine's threads must not make it."""
    is_up, caller = threading.Event(), threading.get_ident()

    def check():
        assert not threading.current_thread().name.startswith("adaptive-index")
        if is_up.is_set() and threading.get_ident() == caller:
            raise Interrupted

    monkeypatch.setattr(interrupts, "_checks", [check])
    monkeypatch.setattr(jobs, "_CHECK_SECONDS", 0)
    return is_up


@brief_or_not
def test_the_pool_runs_tasks_at_once_uses_its_threads_again_and_keeps_nothing(brief):
    everyone, seen = threading.Barrier(3), set()

    def work(task):
        everyone.wait(PATIENCE)
        seen.add(threading.current_thread())
        return -task

    assert run(work, range(6), 3, new_stop_flag(), brief) == [0, -1, -2, -3, -4, -5]
    assert (threading.current_thread() in seen) == brief
    before = set(threading.enumerate())
    for _ in range(20):
        run(work, range(3), 3, new_stop_flag(), brief)
    assert not new_threads(before)
    reference = weakref.ref(work)
    del work
    assert reference() is None


@brief_or_not
@pytest.mark.parametrize("count", [2, 64])
def test_each_thread_gets_a_task_of_its_own_however_quick_the_others_are(new_pool, brief, count):
    for _ in range(5):
        assert len(set(threads_used(count, brief))) == count


def test_only_the_last_worker_to_end_wakes_the_caller():
    team, woken = pool.Team(new_stop_flag()), []
    team.members.update(range(3))
    for thread in range(3):
        team.leave(thread)
        woken.append(team.all_done.acquire(blocking=False))
    assert woken == [False, False, True]


@brief_or_not
def test_sixteen_callers_with_sixteen_threads_each_leave_sixteen(new_pool, brief):
    before, all_callers = set(threading.enumerate()), threading.Barrier(16)

    def work(task):
        if task == 0:  # no call ends until all have started, so one that waited for the pool would hang
            all_callers.wait(PATIENCE)
        return -task

    def call(_):
        return [run(work, range(16), 16, new_stop_flag(), brief) for _ in range(5)]

    with ThreadPoolExecutor(16) as callers:
        assert list(callers.map(call, range(16))) == [[list(range(0, -16, -1))] * 5] * 16
    wait_until(lambda: len(new_threads(before)) <= 16)


def test_a_task_may_use_the_pool_itself(new_pool):
    (inner,) = run(lambda _: threads_used(4), [0], 1, new_stop_flag(), brief=False)
    assert len(set(inner)) == 4


@pytest.mark.usefixtures("busy_pool")
def test_with_the_pool_busy_the_caller_takes_the_tasks():
    assert threads_used(4) == [threading.get_ident()] * 4


@brief_or_not
def test_a_long_call_gains_the_threads_that_another_gives_up(busy_pool, brief):
    seen = set()

    def work(_):
        busy_pool.set()
        seen.add(threading.get_ident())
        stop[0] = len(seen) == 4
        native.pause()

    stop = new_stop_flag()
    run(work, range(5000), 4, stop, brief)
    assert len(seen) == 4


@brief_or_not
def test_an_error_in_one_task_is_raised_once_the_others_have_ended(brief):
    both, stop, ended = threading.Barrier(2), new_stop_flag(), []
    caller = threading.current_thread()

    def work(task):
        both.wait(PATIENCE)
        if task:
            wait_until(lambda: stop[0] and is_inside(caller, "_wait_for_team"))
        ended.append(1 / task)

    with pytest.raises(ZeroDivisionError):
        run(work, range(9), 2, stop, brief)
    assert ended == [1]


@brief_or_not
@pytest.mark.parametrize("count", [0, 1, 5])
def test_once_stop_is_raised_no_task_starts(brief, count):
    assert run(abs, range(count), 2, ~new_stop_flag(), brief) == [None] * count


@brief_or_not
def test_with_no_room_for_a_thread_the_caller_does_the_work(new_pool, monkeypatch, brief):
    monkeypatch.setattr(native, "require_room", no_room)
    assert run(abs, [-1, -2, -3], 3, new_stop_flag(), brief) == [1, 2, 3]


def test_the_pool_serves_exit_handlers_and_does_not_hang_once_its_threads_are_frozen():
    code = """
        import atexit, os
        from adaptive_index.engine.runtime.threads import new_stop_flag, run

        class Late:
            def __del__(self, run=run, write=os.write, stop=new_stop_flag()):
                write(1, bytes(run(abs, [65, 66], 2, stop, False)))

        late = Late()
        atexit.register(late.__class__().__del__)
        run(abs, [1, 2], 2, new_stop_flag())
    """
    assert run_python(code, timeout=PATIENCE) == "ABABAB"


@brief_or_not
@pytest.mark.parametrize("starts_threads", [False, True])
def test_an_interrupt_at_any_step_leaves_no_task_running_and_the_pool_whole(new_pool, brief, starts_threads):
    running, caller = [], threading.current_thread()

    def work(task):
        running.append(task)
        native.pause()
        running.remove(task)

    def use_pool():
        run(lambda task: threading.current_thread() is caller or work(task), range(2), 2, new_stop_flag(), brief)

    threads_used(2, brief=False)
    if starts_threads:
        new_pool.renew()
    for step in interrupt_at_each_step(use_pool):
        assert not running, step
        assert len(set(threads_used(2, brief=False))) == 2, step
        if starts_threads:
            new_pool.renew()


@pytest.mark.usefixtures("busy_pool")
def test_an_interrupt_at_any_step_leaves_no_task_running_while_the_pool_is_busy():
    running = []

    def work(task):
        running.append(task)
        native.pause()
        running.remove(task)

    for step in interrupt_at_each_step(lambda: run(work, range(2), 2, new_stop_flag(), brief=False)):
        assert not running, step


@posix_only
@brief_or_not
def test_a_signal_at_any_moment_costs_the_pool_no_thread(new_pool, brief):
    def churn():
        while True:
            threads_used(3, brief)

    threads_used(3, brief=False)
    for after in np.random.default_rng(0).uniform(2e-4, 5e-4, 300):
        interrupted(churn, after)
    assert len(set(threads_used(3, brief=False))) == 3


@pytest.mark.parametrize("threads", [1, 3])
def test_the_time_limit_is_checked_between_brief_tasks(time_is_up, threads):
    caller, stop = threading.current_thread(), new_stop_flag()

    def work(_):
        check_interrupt()
        if threading.current_thread() is caller:
            time_is_up.set()
        else:
            wait_until(lambda: stop[0])

    with pytest.raises(Interrupted):
        run(work, range(9), threads, stop)


@pytest.mark.parametrize("pool_state", ["new_pool", "busy_pool"])
def test_the_time_limit_stops_a_long_task(request, pool_state):
    request.getfixturevalue(pool_state)
    time_is_up, stop, ended = request.getfixturevalue("time_is_up"), new_stop_flag(), []

    def work(task):
        time_is_up.set()
        wait_until(lambda: stop[0])
        ended.append(task)

    with pytest.raises(Interrupted):
        run(work, [7], 1, stop, brief=False)
    assert ended == [7]


def test_the_time_limit_ends_a_wait_but_not_the_background_work(time_is_up):
    go_on, results = threading.Event(), []

    def work(task):
        go_on.wait(PATIENCE)
        check_interrupt()
        results.extend(run(abs, [-1, -2], 2, task.stop))

    time_is_up.set()
    task = BackgroundTask(work)
    with pytest.raises(Interrupted):
        interrupts.wait_until(lambda: task.has_ended)
    go_on.set()
    wait_until(lambda: task.has_ended)
    assert (task.error, results) == (None, [1, 2])


def test_a_background_task_that_finds_no_slot_is_refused_until_one_is_free():
    slots = BackgroundSlots(2)
    start = partial(slots.start, lambda task: wait_until(lambda: task.stop[0]))
    first, second, refused = (start(new_stop_flag()) for _ in range(3))
    assert (slots.are_full, refused) == (True, None)
    first.stop[0] = True
    wait_until(lambda: first.has_ended)
    third = start(new_stop_flag())
    for task in (second, third):
        assert task.is_running
        task.stop[0] = True
    wait_until(lambda: second.has_ended and third.has_ended)


def test_an_interrupt_at_any_step_of_starting_a_task_lets_others_start():
    for _ in interrupt_at_each_step(lambda: BackgroundTask(id)):
        task = BackgroundTask(id)
        wait_until(lambda: task.has_ended)  # noqa: B023
        assert task.error is None
