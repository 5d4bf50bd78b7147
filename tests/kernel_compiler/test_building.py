"""What is built, and when."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adaptive_index.engine.runtime.library import INSTRUCTION_SET
from kernel_compiler import building

IN_USE = building.Library(INSTRUCTION_SET, building.ROOT / building.LIBRARIES)
# Linux's names for what each set needs.
AVX2 = {"avx2", "fma", "f16c", "bmi2"}
AVX512 = AVX2 | {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
FLAGS = {
    "avx512-vnni": AVX512 | {"avx512_vnni"},
    "avx512": AVX512,
    "avx-vnni": AVX2 | {"avx_vnni"},
    "avx2": AVX2,
    "sdot": {"asimddp"},
    "generic": set(),
}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for source in building.python_files([*building.KERNEL_SOURCES, "kernel_compiler", "adaptive_index/cli.py"]):
        (tmp_path / source).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(building.ROOT / source, tmp_path / source)
    monkeypatch.setattr(building, "ROOT", tmp_path)
    return tmp_path


def test_an_unchanged_checkout_compiles_nothing():
    before = IN_USE.path.stat().st_mtime_ns
    command = [sys.executable, "-m", "kernel_compiler", INSTRUCTION_SET.name]
    done = subprocess.run(command, cwd=building.ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr, IN_USE.path.stat().st_mtime_ns) == (0, "", before)


@pytest.mark.parametrize(
    ("source", "stays_current"),
    [
        ("adaptive_index/cli.py", True),
        ("adaptive_index/harness/paper/loop.py", False),
        ("adaptive_index/engine/kernels/instruction_sets.py", False),
        ("adaptive_index/engine/kernels/new.py", False),
        ("kernel_compiler/primitives/simd.py", False),
    ],
)
def test_only_a_change_to_a_kernel_or_the_compiler_makes_a_library_stale(checkout, source, stays_current):
    assert IN_USE.is_current
    with open(checkout / source, "a") as file:
        file.write("# edited\n")
    assert IN_USE.is_current == stays_current


def test_a_build_that_fails_says_so_and_leaves_no_library(checkout):
    (checkout / "adaptive_index/engine/kernels/instruction_sets.py").write_text("raise SystemExit(3)")
    library = IN_USE._replace(folder=checkout / "built")
    with pytest.raises(SystemExit, match=f"{library.path.name} could not be compiled"):
        building.build([library])
    assert not library.path.exists()


def test_the_sets_that_run_here_are_those_that_linux_reports():
    flags = set(re.search(r"^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[2].split())
    expected = [name for name, needed in FLAGS.items() if needed <= flags]
    assert building.sets_that_run_here() == expected
    assert [each.name for each in building.sets_named([building.NATIVE])] == expected[:1]


def test_sets_are_named_for_one_architecture():
    assert [each.name for each in building.sets_named([building.ALL], "aarch64")] == ["sdot", "generic"]
    with pytest.raises(SystemExit, match="avx2 is no instruction set of aarch64, which has sdot, generic"):
        building.sets_named(["generic", "avx2"], "aarch64")
    with pytest.raises(SystemExit, match="but not for riscv64"):
        building.sets_named([building.ALL], "riscv64")
