"""Getting kernels ready, and the compiler that runs beside the program. Small kernels stand for all."""

import os
import shutil
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numba import TypingError

import adaptive_index
from adaptive_index.engine.runtime import cache, interrupts, loading, second_python, shared_compiler
from adaptive_index.engine.runtime.compiling import Kernel
from adaptive_index.engine.runtime.loading import KernelGroup
from tests.engine.runtime.sample_kernels import double, faulty, negate_slowly, new_group, triple
from tests.engine.runtime.support import is_locked, no_room, wait_for_compilers
from tests.flat.support import (
    PATIENCE,
    forks,
    linux_only,
    posix_only,
    run_python,
    succeeds_in_a_fork,
    wait_for_background_work,
    wait_until,
)

pytestmark = [
    pytest.mark.usefixtures("empty_cache", "compilers"),
    pytest.mark.filterwarnings("ignore:adaptive-index could not build"),
]
THREE_ROWS = """
        import adaptive_index as ai
        index = ai.AdaptiveFlatIndex(2)
        index.add([[9, 9], [1, 0], [3, 0]])
        assert index.search([[0, 0]], 2)[1].tolist() == [[1, 2]]
"""


@pytest.fixture(scope="module")
def code():
    """The machine code of some kernels, by name."""
    return {kernel.name: kernel.compile() for kernel in (double, triple)}


@pytest.fixture
def compiled_here(code, monkeypatch):
    """Make compiling in this process instant, and return the list of the threads that did it."""
    threads = []
    monkeypatch.setattr(Kernel, "compile", lambda self: threads.append(threading.current_thread()) or code[self.name])
    return threads


@pytest.fixture
def frozen(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)


@pytest.fixture
def compilers(empty_cache, monkeypatch):
    """Return the list of the compilers that this process starts. None outlives the test."""
    started, start = [], second_python.start
    monkeypatch.setattr(second_python, "start", lambda **options: started.append(start(**options)) or started[-1])
    monkeypatch.setattr(shared_compiler, "_POLL_SECONDS", 0.005)
    yield started
    for compiler in started:
        compiler.kill()
        compiler.wait()
    wait_for_background_work()


@pytest.fixture
def gate(empty_cache, tmp_path, monkeypatch):
    """A file that holds a compiler up in `negate_slowly` until it is deleted."""
    path = tmp_path / "gate"
    path.touch()
    monkeypatch.setenv("COMPILER_GATE", str(path))
    yield path
    path.unlink(missing_ok=True)
    wait_for_compilers(empty_cache)


def wait_at(gate):
    wait_until(gate.with_name("reached").exists)


def stand_in_compiler(monkeypatch, code):
    monkeypatch.setattr(second_python, "_MAIN", code)


def assert_works(group, expected=14):
    assert group.loaded
    assert group.kernels[-1](7) == expected


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    "zeros": lambda content: bytes(len(content)),
}


@pytest.mark.usefixtures("frozen")
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_a_miss_and_is_then_replaced(code, compiled_here, damage):
    cache.write(double.name, code[double.name])
    file, group = cache.folder() / double.name, new_group()
    file.write_bytes(damage(file.read_bytes()))
    assert not group.is_ready()
    assert group.wait()
    assert new_group().is_ready()
    assert len(compiled_here) == 1
    assert_works(group)


def test_a_group_loads_all_that_it_needs_however_indirectly_and_no_more(code):
    for name in code:
        cache.write(name, code[name])
    base = new_group(double)
    middle, sibling = KernelGroup(base), new_group(triple, base)
    top = new_group(triple, middle, KernelGroup(base))
    assert [kernel.name for kernel in top.kernels] == [double.name, triple.name]
    assert top.is_ready()
    assert [group.loaded for group in (base, middle, sibling)] == [True, True, False]
    assert_works(base)
    assert_works(top, 21)


@posix_only
def test_groups_that_are_asked_for_at_once_share_one_compiler_which_leaves_no_zombie(compiled_here, compilers, gate):
    base = new_group(double)
    groups = [new_group(negate_slowly, KernelGroup(base)), new_group(triple, base), base, new_group(double)]
    with ThreadPoolExecutor(4) as pool:
        waits = pool.map(KernelGroup.wait, groups)
        wait_at(gate)
        wait_until(lambda: base.loaded)  # a group does not wait for those that need it
        wait_until(lambda: all(group.loaded or group._task for group in groups))
        gate.unlink()
        assert all(waits)
    for group, expected in zip(groups, [-7, 21, 14, 14], strict=True):
        assert_works(group, expected)
    assert new_group(triple).is_ready()
    assert (len(compilers), compiled_here) == (1, [])
    wait_until(lambda: compilers[0].returncode == 0)  # which only a wait by the package sets
    assert not list(cache.folder().glob("request-*"))


def test_with_no_usable_folder_the_compiler_hands_the_kernels_over(empty_cache, compiled_here, compilers):
    empty_cache.touch()  # a file in the folder's place stops even root
    group = new_group(triple, new_group(double))
    assert group.wait()
    assert (len(compilers), compiled_here) == (1, [])
    assert not group.is_cached()
    assert_works(group, 21)


@posix_only
def test_a_kernel_that_the_cache_has_no_room_for_is_handed_over_too(compiled_here, compilers):
    (cache.folder() / double.name / "in the way").mkdir(parents=True)
    group = new_group()
    assert group.wait()
    assert (len(compilers), compiled_here) == (2, [])
    assert_works(group)


@pytest.mark.parametrize("program", ["/opt/server/uwsgi", "", None])
def test_a_program_that_is_not_python_is_not_started_again(monkeypatch, compiled_here, compilers, program):
    monkeypatch.setattr(sys, "executable", program)
    assert new_group().wait()
    assert not compilers
    assert compiled_here != [threading.current_thread()]


@pytest.mark.parametrize("ending", ["raise SystemExit(1)", "print('kernel:9999\\ncut short')"])
def test_if_the_other_process_fails_this_one_compiles(monkeypatch, compiled_here, ending):
    stand_in_compiler(monkeypatch, ending)
    group = new_group()
    assert group.wait()
    assert len(compiled_here) == 1
    assert_works(group)


@posix_only
def test_a_compiler_that_has_been_stopped_is_not_waited_for(monkeypatch, compiled_here):
    stand_in_compiler(monkeypatch, "")
    monkeypatch.setattr(shared_compiler, "_SECONDS_OF_SILENCE", 0)
    cache.folder().mkdir(parents=True)
    with shared_compiler._lock_path().open("w") as lock:
        assert shared_compiler._try_to_lock(lock.fileno())
        assert new_group().wait()


@posix_only
def test_a_compiler_shows_that_it_is_alive_and_ends_when_its_cache_is_deleted(empty_cache, compilers, gate):
    group = new_group(negate_slowly)
    group.compile_in_background()
    wait_at(gate)
    group._task.cancel()
    group._task.wait()
    lock = shared_compiler._lock_path()
    os.utime(lock, (0, 0))
    wait_until(lambda: lock.stat().st_mtime)
    shutil.rmtree(empty_cache)
    compilers[0].wait(PATIENCE)
    assert not empty_cache.exists()


@posix_only
@pytest.mark.parametrize("has_cache", [True, False])
def test_a_compiler_that_was_killed_is_not_replaced_by_this_process_and_is_tried_later(
    monkeypatch, empty_cache, compiled_here, compilers, has_cache
):
    if not has_cache:
        empty_cache.touch()
    stand_in_compiler(monkeypatch, "import os, sys; sys.stdin.buffer.read(1); os.kill(os.getpid(), 9)")
    group = new_group()
    assert not group.wait_quietly()
    group.compile_in_background()
    assert not group.wait_quietly()
    assert (len(compilers), compiled_here) == (1, [])
    monkeypatch.setattr(loading, "_SECONDS_BEFORE_RETRYING", 0)
    assert group.is_possible
    with pytest.raises(MemoryError, match="killed"):
        group.wait()


@pytest.mark.usefixtures("frozen")
def test_a_failure_to_compile_is_raised_only_to_a_caller_who_asked_and_warned_of_once(monkeypatch):
    attempts = []
    monkeypatch.setattr(Kernel, "compile", lambda _: attempts.append(None) or 1 / 0)
    monkeypatch.setattr(loading, "_warnings_left", [None])
    group = new_group()
    with pytest.warns(RuntimeWarning, match="could not build its kernels.*ZeroDivisionError") as caught:  # noqa: PT031
        assert not any(group.wait_quietly() for _ in range(3))
        assert not KernelGroup(KernelGroup(group)).is_possible
        assert len(attempts) == 1
        with pytest.raises(ZeroDivisionError):
            group.wait()
    assert (len(attempts), len(caught)) == (2, 1)


@pytest.mark.usefixtures("frozen")
def test_a_warning_that_is_made_an_error_does_not_hide_the_failure(monkeypatch):
    monkeypatch.setattr(loading, "_warnings_left", [None])
    with warnings.catch_warnings(action="error"), pytest.raises(TypingError, match="no_such_attribute"):
        new_group(faulty).wait()


def test_cached_code_that_numba_cannot_load_is_warned_of(monkeypatch, compilers):
    monkeypatch.setattr(loading, "_warnings_left", [None])
    cache.write(double.name, b"whole, but no kernel")
    with pytest.warns(RuntimeWarning, match="could not build"):
        assert not new_group().wait_quietly()
    assert not compilers


def test_a_lack_of_room_to_load_is_no_failure(code, monkeypatch):
    cache.write(double.name, code[double.name])
    group = new_group()
    with monkeypatch.context() as patch:
        patch.setattr(loading, "require_room", no_room)
        group.compile_in_background()
        wait_for_background_work()
    assert (group.loaded, group.is_possible) == (False, True)
    group.compile_in_background()
    wait_until(lambda: group.loaded)


@pytest.mark.usefixtures("frozen")
def test_the_time_limit_ends_even_a_quiet_wait_and_the_compiling_goes_on(code, monkeypatch):
    def check():
        raise interrupts.Interrupted

    go_on, group = threading.Event(), new_group()
    monkeypatch.setattr(Kernel, "compile", lambda self: go_on.wait(PATIENCE) and code[self.name])
    assert not group.is_ready()
    monkeypatch.setattr(interrupts, "_checks", [check])
    with pytest.raises(interrupts.Interrupted):
        group.wait_quietly()
    go_on.set()
    wait_until(lambda: group.loaded)


def test_the_cache_is_loaded_where_ctrl_c_cannot_land_unless_no_thread_can_start(code, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    threads, load = [], Kernel.load
    monkeypatch.setattr(Kernel, "load", lambda *given: threads.append(threading.current_thread()) or load(*given))
    cache.write(double.name, code[double.name])
    assert new_group().is_ready()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert new_group().is_ready()
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


@posix_only
@forks
def test_a_child_forked_during_compiling_gets_the_kernel_from_the_same_compiler(compilers, gate):
    def in_child():
        group.compile_in_background()
        gate.unlink()
        assert group.wait()
        assert_works(group, -7)
        assert len(compilers) == 1

    group = new_group(negate_slowly)
    group.compile_in_background()
    wait_at(gate)
    assert succeeds_in_a_fork(in_child)
    assert group.wait()


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


# A program that prints its compiler's process id as it starts it.
PROGRAM = """
        import os, sys, time
        from adaptive_index.engine.runtime import second_python
        from tests.engine.runtime.sample_kernels import negate_slowly, new_group

        def start(start=second_python.start, **options):
            compiler = start(**options)
            print(compiler.pid, flush=True)
            return compiler

        second_python.start = start
"""
WAIT_AT_THE_GATE = """
        while not os.path.exists(os.path.dirname(os.environ["COMPILER_GATE"]) + "/reached"):
            time.sleep(0.01)
"""
ASK = """
        new_group(negate_slowly).compile_in_background()
"""


@linux_only
@pytest.mark.parametrize("ending", ["", WAIT_AT_THE_GATE + "        os._exit(0)"], ids=["at once", "abruptly"])
def test_the_compiler_outlives_a_short_program_and_serves_the_next(compiled_here, compilers, gate, ending):
    compiler = int(run_python(PROGRAM + ASK + ending))  # this returns only if the compiler holds none of its pipes
    wait_at(gate)
    assert os.getsid(compiler) == compiler
    assert is_locked(shared_compiler._lock_path())
    same, other = new_group(negate_slowly), new_group(triple)
    for group in (same, other):
        group.compile_in_background()
    wait_until(lambda: len(shared_compiler._requests()) >= 3)  # the first program made its request twice
    gate.unlink()
    wait_until(lambda: same.loaded and other.loaded)
    assert_works(same, -7)
    assert_works(other, 21)
    assert (compilers, compiled_here) == ([], [])
    wait_until(lambda: has_ended(compiler))


@linux_only
@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)"])
def test_with_no_usable_folder_the_compiler_ends_with_the_program(empty_cache, gate, ending):
    empty_cache.touch()
    compiler = int(run_python(PROGRAM + ASK + WAIT_AT_THE_GATE + f"        {ending}"))
    wait_until(lambda: has_ended(compiler))


@linux_only
def test_a_fresh_install_answers_at_once_and_eighty_indexes_leave_few_threads(empty_cache):
    code = """
        import functools, threading
        import numpy as np
        from adaptive_index.engine import Engine
        from adaptive_index.engine.tuning import TUNING

        # Each search asks for a build, and none repays waiting.
        tuning = TUNING._replace(background_share=0, preparing_at_all=1e18)
        ai.flat.scans.Engine = functools.partial(Engine, tuning=tuning)
        second_python._MAIN = f"import os, time\\nwhile os.path.exists({sys.argv[1]!r}): time.sleep(0.01)"
        indexes = [ai.AdaptiveFlatIndex(2) for _ in range(80)]
        for index in indexes:
            index.add(np.vstack([[[9, 9], [1, 0], [3, 0]], np.full((2000, 2), 50)]))
            assert index.search([[0, 0]], 2)[1].tolist() == [[1, 2]]
        assert 1 < threading.active_count() < 15
    """
    try:
        compiler = int(run_python(PROGRAM + THREE_ROWS + code, empty_cache))
    finally:
        shutil.rmtree(empty_cache)
    wait_until(lambda: has_ended(compiler))


def test_a_zipped_install_with_no_usable_cache_answers_and_writes_nothing(empty_cache, tmp_path):
    empty_cache.touch()
    archive = shutil.make_archive(
        tmp_path / "package", "zip", Path(adaptive_index.__file__).parents[1], "adaptive_index"
    )
    code = "\n        import sys; sys.path.insert(0, sys.argv[1])" + THREE_ROWS + "        print(ai.__file__)"
    assert run_python(code, archive, HOME=str(empty_cache), XDG_CACHE_HOME=str(empty_cache)).startswith(archive)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cache", "package.zip"]
