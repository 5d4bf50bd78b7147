"""The kernel cache is only a cache, and the compiler runs beside the program. One small kernel stands for all."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

import adaptive_index
from adaptive_index.engine.kernels.collecting import HIT, sort_hits_by_digit
from adaptive_index.engine.kernels.groups import PLAIN_KERNELS
from adaptive_index.engine.runtime import cache, loading
from adaptive_index.engine.runtime.compiling import Kernel
from adaptive_index.engine.runtime.loading import KernelGroup
from tests.flat.support import PATIENCE, forks, linux_only, posix_only, run_python, succeeds_in_a_fork, wait_until

NAME = sort_hits_by_digit.name
THREE_ROWS = """
        import adaptive_index as ai
        index = ai.AdaptiveFlatIndex(2)
        index.add([[9, 9], [1, 0], [3, 0]])
        assert index.search([[0, 0]], 2)[1].tolist() == [[1, 2]]
"""


@pytest.fixture(scope="module")
def code():
    """The kernel's machine code."""
    return cache.read(NAME) or sort_hits_by_digit.compile()


@pytest.fixture(autouse=True)
def root(code, tmp_path, monkeypatch):
    """An empty cache, for this process and those that it starts."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled_here(code, monkeypatch):
    """Make compiling in this process instant, and return the list of the threads that did it."""
    threads = []
    monkeypatch.setattr(Kernel, "compile", lambda _: threads.append(threading.current_thread()) or code)
    return threads


@pytest.fixture
def frozen(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)


@pytest.fixture
def compilers(monkeypatch):
    """Return the list of the processes that are started."""
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **named: started.append(start(*a, **named)) or started[-1])
    return started


def new_group(*needs):
    """Return a group as a new process would have it."""
    group = KernelGroup(*needs)
    group._own.append(Kernel(sort_hits_by_digit.function))
    return group


def assert_works(group):
    hits, target = np.array([(0, 3, 0), (0, 1, 0), (0, 2, 0)], HIT), np.empty(3, HIT)
    assert group.loaded
    group.kernels[0](hits, 0, np.zeros(4, np.int64), target)
    assert target["row"].tolist() == [1, 2, 3]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    "zeros": lambda content: bytes(len(content)),
}


@pytest.mark.usefixtures("frozen")
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_a_miss_and_is_then_replaced(code, compiled_here, damage):
    cache.write(NAME, code)
    file, group = cache.folder() / NAME, new_group()
    file.write_bytes(damage(file.read_bytes()))
    assert not group.is_ready()
    assert group.wait()
    assert new_group().is_ready()
    assert len(compiled_here) == 1
    assert_works(group)


def test_the_file_of_another_kernel_or_another_build_is_a_miss(monkeypatch):
    cache.write("one", b"code")
    shutil.copy(cache.folder() / "one", cache.folder() / "other")
    assert (cache.read("one"), cache.read("other")) == (b"code", None)
    before = cache.folder()
    monkeypatch.setattr(cache, "build_name", lambda: "upgraded")
    shutil.copytree(before, cache.folder())
    assert cache.read("one") is None


@posix_only
def test_a_file_size_limit_leaves_nothing_behind(code):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        cache.write(NAME, code)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache.folder().iterdir())


def test_a_reader_sees_only_whole_files_while_others_write():
    versions = [bytes([number]) * 50_000 * number for number in (1, 2, 3)]
    cache.write("kernel", versions[0])

    def write_and_read(version):
        return {cache.write("kernel", version) or cache.read("kernel") for _ in range(50)}

    with ThreadPoolExecutor(3) as pool:
        assert set().union(*pool.map(write_and_read, versions)) <= set(versions)
    assert [file.name for file in cache.folder().iterdir()] == ["kernel"]


def test_only_the_builds_used_last_are_kept(monkeypatch):
    def use(build):
        monkeypatch.setattr(cache, "build_name", lambda: build)

    for number in range(cache.BUILDS_KEPT + 3):
        use(f"build {number}")
        cache.write("kernel", b"code")
        os.utime(cache.folder(), (number, number))
        use("build 0")
        assert cache.read("kernel")
    kept = {folder.name for folder in cache.folder().parent.iterdir()}
    assert kept == {f"build {number}" for number in (0, *range(4, cache.BUILDS_KEPT + 3))}


@linux_only
def test_the_default_folder_is_the_users_and_not_in_the_install(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    assert cache.folder().is_relative_to(tmp_path / "user" / "adaptive-index")


def test_the_digest_covers_every_folder_of_the_engine_and_needs_none(tmp_path, monkeypatch):
    engine = shutil.copytree(Path(adaptive_index.__file__).with_name("engine"), tmp_path / "engine")
    monkeypatch.setattr(cache, "files", lambda _: engine)
    digests = [cache._engine_digest()]
    assert digests == [cache._ENGINE_DIGEST]
    for folder in {module.parent for module in engine.rglob("*.py")}:
        (folder / "__init__.py").write_text("# changed")
        digests.append(cache._engine_digest())
    shutil.rmtree(engine)
    digests.append(cache._engine_digest())
    assert len(set(digests)) == len(digests)
    assert cache._engine_digest() == digests[-1]  # so a frozen program finds its kernels again


def test_two_compilers_at_once_leave_a_cache_that_works(compiled_here, compilers):
    groups = [new_group(), new_group()]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(KernelGroup.wait, groups))
    groups.append(new_group())
    assert groups[-1].is_ready()
    for group in groups:
        assert_works(group)
    assert (len(compilers), compiled_here) == (2, [])


def test_with_no_usable_folder_the_compiler_hands_the_kernel_over(root, compiled_here):
    root.touch()  # a file in the folder's place stops even root
    group = new_group()
    assert group.wait()
    assert not compiled_here
    assert not group.is_cached()
    assert_works(group)


@pytest.mark.parametrize("program", ["/opt/server/uwsgi", "", None])
def test_a_program_that_is_not_python_is_not_started_again(monkeypatch, compiled_here, compilers, program):
    monkeypatch.setattr(sys, "executable", program)
    assert new_group().wait()
    assert not compilers
    assert compiled_here != [threading.current_thread()]


def stand_in_compiler(monkeypatch, code):
    monkeypatch.setattr(loading, "_SERVE", code)


@pytest.mark.parametrize("ending", ["raise SystemExit(1)", "print('kernel:9999\\ncut short')"])
def test_if_the_other_process_fails_this_one_compiles(monkeypatch, compiled_here, ending):
    stand_in_compiler(monkeypatch, ending)
    group = new_group()
    assert group.wait()
    assert len(compiled_here) == 1
    assert_works(group)


@posix_only
def test_a_compiler_that_was_killed_is_not_replaced_by_this_process_and_is_tried_later(
    monkeypatch, compiled_here, compilers
):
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
def test_a_failure_to_compile_is_raised_only_to_a_caller_who_asked(monkeypatch):
    attempts = []
    monkeypatch.setattr(Kernel, "compile", lambda _: attempts.append(None) or 1 / 0)
    group = new_group()
    assert not any(group.wait_quietly() for _ in range(3))
    assert len(attempts) == 1
    with pytest.raises(ZeroDivisionError):
        group.wait()


def test_groups_that_share_kernels_start_one_compiler(monkeypatch, compiled_here, compilers):
    stand_in_compiler(monkeypatch, "import time; time.sleep(0.2)")
    needed = new_group()
    groups = [KernelGroup(needed), needed]
    for group in groups:
        assert not group.is_ready()
        group.compile_in_background()
    assert all(group.wait() for group in groups)
    assert len(compilers) == len(compiled_here) == 1


def test_the_cache_is_loaded_where_ctrl_c_cannot_land_unless_no_thread_can_start(code, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    threads, load = [], Kernel.load
    monkeypatch.setattr(Kernel, "load", lambda *given: threads.append(threading.current_thread()) or load(*given))
    cache.write(NAME, code)
    assert new_group().is_ready()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert new_group().is_ready()
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


@posix_only
@forks
def test_a_child_forked_during_compiling_gets_the_kernel_by_itself(monkeypatch, compiled_here, compilers):
    def in_child():
        stand_in_compiler(monkeypatch, "")
        assert group.wait()
        assert_works(group)

    stand_in_compiler(monkeypatch, f"import time; time.sleep({2 * PATIENCE})")
    group = new_group()
    assert not group.is_ready()
    group.compile_in_background()
    try:
        wait_until(lambda: compilers)
        assert succeeds_in_a_fork(in_child)
        assert compilers[0].poll() is None
    finally:
        group._task.cancel()
        group._task.wait()


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@linux_only
@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)"])
def test_a_fresh_install_answers_at_once_and_the_compiler_ends_with_the_program(root, ending):
    code = f"""
        import os, subprocess, sys, time
        import numpy as np
        from adaptive_index.engine.kernels.groups import PLAIN_KERNELS

        compilers, start = [], subprocess.Popen
        subprocess.Popen = lambda *a, **named: compilers.append(start(*a, **named)) or compilers[-1]
        index.add(np.full((100_000, 2), 50))
        while not compilers:
            assert index.search([[0, 0]], 2)[1].tolist() == [[1, 2]]
        time.sleep(0.1)
        print(compilers[0].pid, PLAIN_KERNELS.loaded, flush=True)
        {ending}
    """
    compiler, loaded = run_python(THREE_ROWS + code).split()
    assert loaded == "False"
    wait_until(lambda: has_ended(compiler))
    assert not PLAIN_KERNELS.is_cached()


def test_a_zipped_install_with_no_usable_cache_answers_and_writes_nothing(root, tmp_path):
    root.touch()
    archive = shutil.make_archive(
        tmp_path / "package", "zip", Path(adaptive_index.__file__).parents[1], "adaptive_index"
    )
    code = "\n        import sys; sys.path.insert(0, sys.argv[1])" + THREE_ROWS + "        print(ai.__file__)"
    assert run_python(code, archive, HOME=str(root), XDG_CACHE_HOME=str(root)).startswith(archive)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cache", "package.zip"]
