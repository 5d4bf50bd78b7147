"""Which library is loaded, and from where. Empty libraries stand in for those of other processors."""

import os
import runpy
import shutil
import subprocess
import sys
import zlib
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

from adaptive_index.engine.runtime.library import INSTRUCTION_SET
from kernel_compiler import building

OVERRIDE = "ADAPTIVE_INDEX_INSTRUCTION_SET"
SETS = {each.name: each for each in building.sets_named([building.ALL])}
BEST = next(iter(SETS))
LOADER, TABLE = "engine/runtime/library.py", "engine/kernels/instruction_sets.py"
PROGRAM = building.ROOT / "tests/users_program.py"
SOURCE = b"size = 1\n"
LISTED = f"package/kernel.py {zlib.crc32(SOURCE)}\\0A\\00"


def path_of(name, package):
    return building.Library(
        SETS[name], package.parent / building.LIBRARIES.replace("adaptive_index", package.name)
    ).path


@pytest.fixture(scope="module")
def empty_library(tmp_path_factory):
    llvm = pytest.importorskip("llvmlite.binding")
    pytest.importorskip("ziglang")
    from kernel_compiler import linking, processors

    @cache
    def build(runs_here):
        module = llvm.parse_assembly(f"""
            @kernels = constant [4 x i64] zeroinitializer
            @sources = constant [{len(LISTED) - 4} x i8] c"{LISTED}"
            define i32 @runs_here() {{ ret i32 {int(runs_here)} }}
        """)
        path, machine = (
            tmp_path_factory.mktemp("empty") / "library",
            processors.target_machine(SETS["generic"], "linux"),
        )
        linking.link([machine.emit_object(module)], building.ARCHITECTURE, "linux", path)
        return path

    return build


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package that has only the loader. The folder above it has the same name, which must not mislead."""
    package = tmp_path / "package/package"
    path_of(BEST, package).parent.mkdir(parents=True)
    for name in (LOADER, TABLE):
        (package / name).parent.mkdir(exist_ok=True)
        shutil.copy(building.ROOT / "adaptive_index" / name, package / name)
    (package / "kernel.py").write_bytes(SOURCE)
    monkeypatch.delenv(OVERRIDE, raising=False)
    yield package
    for name in [name for name in sys.modules if name.partition(".")[0] == package.name]:
        del sys.modules[name]


@pytest.fixture
def load(package, empty_library, monkeypatch):
    def load(built=SETS, lacking=(), wanted="", zipped=False):
        for name in built:
            shutil.copy(empty_library(name not in lacking), path_of(name, package))
        monkeypatch.setenv(OVERRIDE, wanted)
        monkeypatch.syspath_prepend(zip_of(package) if zipped else package.parent)
        return import_module("package.engine.runtime.library").INSTRUCTION_SET.name

    return load


def zip_of(package):
    return shutil.make_archive(package.parent.with_name("zipped"), "zip", package.parent)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("place", range(len(SETS)))
def test_the_best_set_that_the_processor_runs_is_chosen(load, place, zipped):
    assert load(lacking=list(SETS)[:place], zipped=zipped) == list(SETS)[place]


def test_a_zip_file_serves_on_a_system_with_no_files_in_memory(load, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert load(lacking=[BEST], zipped=True) == list(SETS)[1]


def test_a_set_that_is_not_built_is_passed_over(load):
    assert load(built=["generic"]) == "generic"


@pytest.mark.parametrize("name", SETS)
def test_the_variable_overrides_the_choice(load, name):
    assert load(wanted=name) == name


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"wanted": "mmx"}, f"{OVERRIDE} is 'mmx', but the sets for {building.ARCHITECTURE} are {', '.join(SETS)}$"),
        ({"wanted": BEST, "lacking": [BEST]}, f"{OVERRIDE} is '{BEST}', but this processor lacks that"),
        ({"wanted": "generic", "built": [BEST]}, "no kernels are built for generic. Run `make kernels SETS=generic`"),
        ({"built": [BEST], "lacking": [BEST]}, "no kernels are built for this processor. Run `make kernels` in"),
    ],
)
def test_a_set_that_cannot_be_had_gets_a_clear_error(load, case, message):
    with pytest.raises(ImportError, match=message):
        load(**case)


def test_a_damaged_library_is_named(load, package):
    path_of(BEST, package).write_bytes(b"damaged")
    with pytest.raises(ImportError, match=f"the {BEST} kernels cannot be loaded: .*{path_of(BEST, package).name}"):
        load(built=["generic"])


@pytest.mark.parametrize("zipped", [False, True])
def test_a_library_older_than_a_source_is_refused(load, package, zipped):
    (package / "kernel.py").write_text("size = 2\n")
    with pytest.raises(ImportError, match=f"package/kernel.py has changed since .* `make kernels SETS={BEST}`"):
        load(zipped=zipped)


def test_a_frozen_package_needs_no_sources(load, package):
    (package / "kernel.py").unlink()
    assert load() == BEST


@pytest.fixture
def real_package(tmp_path):
    package = tmp_path / "copy/adaptive_index"
    return shutil.copytree(building.ROOT / package.name, package, ignore=shutil.ignore_patterns("__pycache__"))


def test_the_real_package_searches_from_a_zip_file(real_package, capsys):
    archive = zip_of(real_package)
    code = f"{PROGRAM.read_text()}\nprint(faiss.__file__)"
    environment = os.environ | {"PYTHONPATH": archive}
    done = subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True, text=True)
    runpy.run_path(str(PROGRAM))
    assert done.stdout == f"{capsys.readouterr().out}{archive}/adaptive_index/faiss/__init__.py\n", done.stderr


def test_the_command_reports_an_edited_kernel_in_one_line(real_package):
    source = "adaptive_index/harness/paper/loop.py"
    with open(real_package.parent / source, "a") as file:
        file.write("# edited\n")
    command = [Path(sys.executable).with_name("adaptive-index"), "warm"]
    environment = os.environ | {"PYTHONPATH": str(real_package.parent)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"adaptive-index: {source} has changed since the kernels were compiled. "
        f"Run `make kernels SETS={INSTRUCTION_SET.name}` in a checkout, or else install the package again.\n"
    )
