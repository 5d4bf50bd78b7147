"""Preparing beside the requests."""

import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import adaptive_index as ai
from adaptive_index import faiss as swap
from adaptive_index.engine import preparing
from adaptive_index.engine.layout import building
from adaptive_index.harness.timing import held_to
from tests import oracle
from tests.engine.runtime.support import RUNTIME_FILES, interrupted_somewhere_new, is_inside
from tests.flat.support import (
    PATIENCE,
    QUERIES,
    ROWS,
    D,
    assert_exact,
    assert_same,
    filled,
    forks,
    hands_over,
    is_pruned,
    posix_only,
    run_python,
    succeeds_in_a_fork,
    vectors,
    wait_for_background_work,
    wait_until,
    with_rows,
)

pytestmark = [forks, pytest.mark.usefixtures("eager")]
MORE = vectors(2000, seed=5)


@pytest.fixture
def pause(monkeypatch):
    """Hold a build before its `at`-th read of the rows, until `over` is set or the build is ended."""
    state = SimpleNamespace(at=1, reached=threading.Event(), over=threading.Event(), reads=itertools.count())
    read = preparing._Build.read

    def paused_read(build, wanted):
        if next(state.reads) == state.at:
            state.reached.set()
            wait_until(lambda: state.over.is_set() or build.stop[0])
        return read(build, wanted)

    monkeypatch.setattr(preparing._Build, "read", paused_read)
    yield state
    state.over.set()


def start_build(index, pause):
    index.search(QUERIES, 1)
    assert pause.reached.wait(PATIENCE)


def settle(index):
    index.search(QUERIES, 1)
    wait_for_background_work()


def segments_of(index):
    return index._store.engine().preparer.layout.segments


def test_searches_prepare_by_themselves_unless_told_not_to():
    eager, manual = filled(), filled(auto_prepare=False)
    assert not eager.is_prepared
    for index in (eager, manual):
        settle(index)
        assert_exact(index, ROWS)
    assert (eager.is_prepared, is_pruned(eager)) == (True, True)
    assert (manual.is_prepared, is_pruned(manual)) == (False, False)


def test_a_call_that_repays_preparing_is_pruned_itself(tune):
    tune(saved_share=1e9)
    assert is_pruned(filled())


def without(rows, positions):
    return np.delete(rows, positions, axis=0)


CHANGES = {
    "add": (lambda index: index.add(QUERIES), np.vstack([ROWS, QUERIES])),
    "remove one": (lambda index: index.remove_ids([7]), without(ROWS, 7)),
    "remove twice": (
        lambda index: [index.remove_ids(np.arange(0, 900, 9)) for _ in range(2)],
        without(without(ROWS, np.arange(0, 900, 9)), np.arange(0, 900, 9)),
    ),
    "remove most": (lambda index: index.remove_ids(np.arange(5, 2990)), without(ROWS, np.arange(5, 2990))),
    "replace all": (lambda index: (index.remove_ids(np.arange(3000)), index.add(MORE)), MORE),
    "add and remove": (
        lambda index: (index.add(MORE), index.remove_ids(np.arange(2900, 3100))),
        np.vstack([ROWS[:2900], MORE[100:]]),
    ),
    "reset": (lambda index: (index.reset(), index.add(MORE)), MORE),
    "permute": (lambda index: index.permute_entries(np.arange(3000)[::-1]), ROWS[::-1]),
    "from C++": (lambda index: faiss.IndexPreTransform(index).remove_ids(np.arange(2000)), ROWS[2000:]),
}


@hands_over
@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize(("change", "rows"), CHANGES.values(), ids=CHANGES)
def test_a_build_blocks_no_search_or_change_and_what_it_publishes_is_true(pause, change, rows, at):
    index, pause.at = filled(), at
    start_build(index, pause)
    assert "in the background" in index.explain(QUERIES, 1).reason
    assert_exact(index, ROWS)
    change(index)
    pause.over.set()
    wait_for_background_work()
    assert "failed" not in index.explain(QUERIES, 1).reason
    assert_exact(index, rows, queries=rows[:: len(rows) // 15])


@pytest.mark.parametrize("name", ["add", "remove one", "remove twice"])
def test_a_small_change_does_not_waste_the_build(pause, name):
    index = filled()
    start_build(index, pause)
    CHANGES[name][0](index)
    pause.over.set()
    wait_for_background_work()
    assert index.is_prepared


def test_prepare_waits_for_the_background_and_then_covers_the_rows_added_since(pause):
    index = filled()
    start_build(index, pause)
    index.add(MORE)
    with ThreadPoolExecutor(1) as pool:
        caller, job = pool.submit(threading.current_thread).result(), pool.submit(index.prepare)
        wait_until(lambda: is_inside(caller, "pause"))
        assert not job.done()
        pause.over.set()
        job.result(PATIENCE)
    assert sum(placed.count for placed in segments_of(index)) == index.ntotal


def test_prepare_survives_a_reset_and_a_removal_in_another_thread(pause, monkeypatch):
    index, waiting, was_reset = filled(), threading.Event(), threading.Event()
    start_build(index, pause)
    monkeypatch.setattr(preparing._Build, "wait", lambda _: (waiting.set(), was_reset.wait(PATIENCE)))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(index.prepare)
        assert waiting.wait(PATIENCE)
        index.reset()
        index.add(MORE)
        pause.reads = itertools.count(pause.at)
        pause.reached.clear()
        was_reset.set()
        wait_until(lambda: job.done() or pause.reached.is_set())
        index.remove_ids(np.arange(1000))
        pause.over.set()
        job.result(PATIENCE)
    assert_exact(index, MORE[1000:])


def test_new_rows_get_a_segment_of_their_own_until_it_is_time_to_merge():
    rows = vectors(10_000)
    index = filled(rows[:6000], prepared=True)
    first, counts = segments_of(index)[0].segment, []
    for start in range(6000, 10_000, 500):
        assert segments_of(index)[0].segment is first
        index.add(rows[start : start + 500])
        settle(index)
        counts.append([placed.count for placed in segments_of(index)])
        assert_exact(index, rows[: start + 500], queries=rows[start : start + 3])
    later = [[500], [1000], [1500], [1500, 500], [2500], [2500, 500], [2500, 1000]]
    assert counts == [*([6000, *some] for some in later), [10_000]]


def test_the_codes_of_removed_rows_are_dropped_once_they_are_many():
    index = filled(prepared=True)
    for count, left in [(300, 300), (300, 0)]:
        index.remove_ids(np.arange(count))
        settle(index)
        assert segments_of(index)[0].removed == left
    assert_exact(index, ROWS[600:])


def test_is_prepared_follows_the_rows_and_starts_nothing():
    index = filled()
    for _ in range(3):
        assert not index.is_prepared
        wait_for_background_work()
    index.prepare()
    index.add(QUERIES)
    assert index.is_prepared
    index.add(MORE)
    assert not index.is_prepared
    index.prepare()
    assert index.is_prepared
    index.reset()
    assert not index.is_prepared
    assert not filled(metric="linf", prepared=True).is_prepared


@pytest.mark.parametrize("form", ["Flat", "IDMap2,Flat"])
def test_assigning_auto_prepare_ends_a_build_or_allows_one(pause, form):
    index, _ = with_rows(swap.index_factory(D, form))
    twin = ai.from_faiss(index)
    start_build(index, pause)
    index.auto_prepare = False
    settle(index)
    assert (index.auto_prepare, index.is_prepared, twin.auto_prepare) == (False, False, True)
    index.auto_prepare = True
    settle(index)
    assert index.is_prepared


def test_switching_auto_prepare_off_does_not_end_a_prepare_that_was_asked_for(pause):
    index = filled()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(index.prepare)
        assert pause.reached.wait(PATIENCE)
        index.auto_prepare = False
        pause.over.set()
        job.result(PATIENCE)
    assert index.is_prepared


def test_a_build_takes_one_thread_whatever_the_limit(monkeypatch):
    read, readers = preparing._Build.read, set()

    def noting_read(build, wanted):
        readers.add(threading.current_thread().name)
        return read(build, wanted)

    monkeypatch.setattr(preparing._Build, "read", noting_read)
    with held_to(2):
        settle(filled(vectors(30_000)))
    assert readers == {"adaptive-index-background"}


def test_many_indexes_take_turns_to_build(monkeypatch):
    read, go_on = preparing._Build.read, threading.Event()
    monkeypatch.setattr(preparing._Build, "read", lambda *given: go_on.wait(PATIENCE) and read(*given))
    indexes = [filled(ROWS[:600]) for _ in range(9)]
    reasons = [index.explain(QUERIES, 1).reason for index in indexes]
    go_on.set()
    assert sum("in the background" in reason for reason in reasons) == 2
    wait_for_background_work()
    for index in indexes:
        settle(index)
        assert index.is_prepared


def test_a_timeout_ends_a_wait_for_the_background_but_not_the_build(pause):
    index = filled(vectors(30_000))
    start_build(index, pause)
    with pytest.raises(RuntimeError, match="computation interrupted"), faiss.TimeoutGuard(1e-6):
        index.prepare()
    with faiss.TimeoutGuard(1e-6):
        pause.over.set()
        wait_for_background_work()
        with pytest.raises(RuntimeError, match="computation interrupted"):
            faiss.InterruptCallback.check()  # it raises only once, so the build has left it alone
    assert index.is_prepared


@pytest.mark.parametrize("form", ["Flat", "IDMap2,Flat"])
def test_dropping_the_index_frees_it_at_once_and_ends_the_build(pause, form):
    index, _ = with_rows(swap.index_factory(D, form))
    start_build(index, pause)
    native, preparer = weakref.ref(index._store.flat), weakref.ref(index._store.engine().preparer)
    gc.disable()
    try:
        del index
        assert native() is None
        wait_for_background_work()
        assert preparer() is None
    finally:
        gc.enable()


@posix_only
def test_a_fork_does_not_wait_for_a_build_and_the_child_makes_its_own(pause):
    def in_child():
        assert_exact(index, ROWS)
        index.remove_ids([0])
        settle(index)
        assert index.is_prepared
        assert_exact(index, ROWS[1:])

    index = filled()
    start_build(index, pause)
    assert succeeds_in_a_fork(in_child)
    assert not index.is_prepared
    pause.over.set()
    wait_for_background_work()
    assert index.is_prepared


def test_a_program_that_ends_meanwhile_ends_the_build():
    code = """
        import atexit, threading, time
        atexit.register(lambda: print(index.is_prepared, index.assign(rows[5:6]).item()))  # runs after the package's
        import numpy as np
        import adaptive_index as ai
        from adaptive_index.engine import preparing

        def endless_read(build, wanted, read=preparing._Build.read):
            reading.set()
            while not build.stop[0]:
                time.sleep(0.001)
            return read(build, wanted)

        preparing._Build.read, reading = endless_read, threading.Event()
        rows, index = np.random.default_rng(0).random((20_000, 8)), ai.AdaptiveFlatIndex(8)
        index.add(rows)
        while not reading.is_set():
            index.search(rows[:1], 1)
    """
    assert run_python(code, timeout=PATIENCE).split() == ["False", "5"]


class Broken:
    def fit(self, sample):
        raise KeyError("no")

    def scores(self, queries):
        return queries


def fail_with(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("in_the_call", [False, True])
@pytest.mark.parametrize("culprit", ["Broken", "LinAlgError"])
def test_a_failed_build_fails_no_search_and_is_explained(tune, monkeypatch, culprit, in_the_call):
    if in_the_call:
        tune(saved_share=1e9)
    if culprit == "LinAlgError":
        monkeypatch.setattr(building, "fit_basis", fail_with(np.linalg.LinAlgError()))
    index = filled(ordering=Broken())
    settle(index)
    assert_exact(index, ROWS)
    assert culprit in index.explain(QUERIES, 1).reason
    with pytest.raises((ai.OrderingError, np.linalg.LinAlgError)):
        index.prepare()


def test_a_build_that_ran_out_of_memory_is_tried_again(monkeypatch):
    index = filled()
    with monkeypatch.context() as patch:
        patch.setattr(building, "fit_basis", fail_with(MemoryError()))
        settle(index)
    assert not index.is_prepared
    settle(index)
    assert index.is_prepared


def test_prepare_raises_what_failed_in_one_of_its_other_threads(monkeypatch):
    read, reads, started = preparing._Build.read, itertools.count(), threading.Event()

    def read_or_fail(build, wanted):
        if threading.current_thread() is not threading.main_thread():
            assert started.wait(PATIENCE)
            raise MemoryError
        if next(reads):  # the first is the sample, which one thread reads alone
            started.set()
            wait_until(lambda: build.stop[0])
        return read(build, wanted)

    monkeypatch.setattr(preparing._Build, "read", read_or_fail)
    with held_to(2), pytest.raises(MemoryError):
        filled(vectors(30_000)).prepare()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("call", [lambda index: index.search(QUERIES, 1), lambda index: index.prepare()])
def test_after_an_interrupt_as_a_build_starts_or_ends_the_index_can_be_prepared(call):
    rows, seen = ROWS[:600], set()
    expected = oracle.search(rows, QUERIES, 5)
    with ThreadPoolExecutor(1) as pool, threadpool_limits(1, "blas"):  # BLAS's threads are slow to wake
        for step in itertools.count():
            index = filled(rows)
            if not interrupted_somewhere_new(partial(call, index), seen, ("preparing.py", *RUNTIME_FILES)):
                break
            pool.submit(index.prepare).result(PATIENCE)
            assert index.is_prepared, step
            assert index.ntotal == len(rows)
            assert_same(index.search(QUERIES, 5), expected)
    assert step > 10
