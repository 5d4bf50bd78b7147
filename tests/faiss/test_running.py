"""`adaptive-index run` runs a program as `python` does, except that faiss is patched."""

import subprocess
import sys

import pytest

from adaptive_index import unpatch_faiss
from adaptive_index.faiss._running import run_patched

LAUNCHER = ["-m", "adaptive_index.cli", "run"]
PROGRAM = """
import os, pickle, sys
from faiss import IndexFlatL2
import sibling

class Mine:
    pass

os.chdir(os.sep)
print(__name__, os.path.basename(sys.argv[0]), sys.argv[1:], os.path.exists(__file__), sibling.VALUE, input())
print(type(pickle.loads(pickle.dumps(Mine()))).__name__)
print(IndexFlatL2.__module__, file=sys.stderr)
sys.exit(3)
"""


def run(folder, *command):
    return subprocess.run([sys.executable, *command], cwd=folder, input="typed", capture_output=True, text=True)


@pytest.mark.parametrize(
    ("folder", "target"), [("", ["app/main.py"]), ("app", ["-m", "main"]), ("app", ["-m", "pack"])]
)
def test_the_program_sees_what_it_sees_under_python_but_gets_our_index(tmp_path, folder, target):
    (tmp_path / "app" / "pack").mkdir(parents=True)
    for name, text in {"main.py": PROGRAM, "pack/__main__.py": PROGRAM, "sibling.py": "VALUE = 7"}.items():
        (tmp_path / "app" / name).write_text(text)
    command = [*target, "-m", "--help", "two words"]
    plain, patched = run(tmp_path / folder, *command), run(tmp_path / folder, *LAUNCHER, *command)
    assert (patched.returncode, patched.stdout) == (3, plain.stdout)
    assert "['-m', '--help', 'two words'] True 7 typed" in patched.stdout
    assert plain.stderr.startswith("faiss.")
    assert patched.stderr.startswith("adaptive_index.")


def test_the_programs_own_errors_keep_their_traceback(tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack" / "__init__.py").write_text("import not_installed")
    done = run(tmp_path, *LAUNCHER, "-m", "pack.main")
    assert done.returncode == 1
    assert done.stderr.endswith("ModuleNotFoundError: No module named 'not_installed'\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([], "name a script"),
        (["-m"], "name a script"),
        (["absent.py"], "no file named absent.py"),
        (["-m", "absent.main"], "no module named absent.main"),
        (["-m", "os.absent"], "no module named os.absent"),
    ],
)
def test_a_program_that_cannot_be_found_gets_one_line(command, message, monkeypatch, capsys, request):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    request.addfinalizer(unpatch_faiss)
    with pytest.raises(SystemExit, match="2"):
        run_patched(command)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
