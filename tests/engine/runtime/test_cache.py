"""The kernel cache is only a cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest

import adaptive_index
from adaptive_index.engine.runtime import cache
from tests.flat.support import linux_only, posix_only

pytestmark = pytest.mark.usefixtures("empty_cache")


def test_the_file_of_another_kernel_or_another_build_is_a_miss(monkeypatch):
    cache.write("one", b"code")
    shutil.copy(cache.folder() / "one", cache.folder() / "other")
    assert (cache.read("one"), cache.read("other")) == (b"code", None)
    before = cache.folder()
    monkeypatch.setattr(cache, "build_name", lambda: "upgraded")
    shutil.copytree(before, cache.folder())
    assert cache.read("one") is None


@posix_only
def test_a_file_size_limit_leaves_nothing_behind():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        assert not cache.write("kernel", bytes(10_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache.folder().iterdir())


def test_a_reader_sees_only_whole_files_while_others_write():
    versions = [bytes([number]) * 50_000 * number for number in (1, 2, 3)]
    cache.write("kernel", versions[0])

    def write_and_read(version):
        return {cache.write("kernel", version) and cache.read("kernel") for _ in range(50)}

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


def test_the_digest_covers_the_kernels_sources_alone_and_needs_none(tmp_path, monkeypatch):
    source = Path(adaptive_index.__file__).with_name("engine")
    engine = shutil.copytree(source, tmp_path / "engine", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "files", lambda _: engine)
    digests, counted = [cache._source_digest()], set()
    assert digests == [cache._SOURCE_DIGEST]
    (engine / "kernels" / "deeper").mkdir()
    for module in [*engine.rglob("*.py"), engine / "kernels" / "deeper" / "new.py"]:
        module.write_text("# changed")
        if cache._source_digest() not in digests:
            digests.append(cache._source_digest())
            counted.add(module)
    assert counted == {
        *engine.glob("kernels/**/*.py"),
        engine / "runtime/compiling.py",
        engine / "runtime/processor.py",
    }
    shutil.rmtree(engine)
    assert cache._source_digest() not in digests
    assert cache._source_digest() == cache._source_digest()  # so a frozen program finds its kernels again
