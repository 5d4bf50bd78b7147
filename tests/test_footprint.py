"""A user's program needs no compiler, and leaves nothing behind."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = f"""
import json, os, resource, runpy, sys

used = runpy.run_path({str(Path(__file__).with_name("users_program.py"))!r})

from adaptive_index.cli import main
from adaptive_index.neighbors import KNeighborsClassifier

assert KNeighborsClassifier(1).fit(used["rows"][:3], [7, 8, 9]).predict(used["rows"][:3]).tolist() == [7, 8, 9]
assert main(["warm"]) == 0

try:
    has_child = bool(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    has_child = False
had_child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt > 0
print(json.dumps({{"modules": list(sys.modules), "started_a_process": has_child or had_child}}))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def report(home):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "OMP_NUM"))}
    environment |= {"HOME": str(home), "TMPDIR": str(home)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_it_imports_no_compiler(report):
    assert "sklearn" in report["modules"]
    assert {"numba", "llvmlite", "kernel_compiler"}.isdisjoint(report["modules"])


@pytest.mark.usefixtures("report")
def test_it_writes_nothing_in_its_home_working_or_temporary_folder(home):
    assert list(home.iterdir()) == []


def test_it_starts_no_process(report):
    pytest.importorskip("threadpoolctl", "3.7", reason="an older threadpoolctl runs ldconfig")
    assert not report["started_a_process"]
