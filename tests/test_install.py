"""Installed with no extra into a fresh environment, the project works from outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
USE = """
import sys
from importlib.resources import files

import numpy as np

import adaptive_index.faiss as faiss
from adaptive_index.neighbors import KNeighborsClassifier

assert faiss.__file__.startswith(sys.prefix) and files("adaptive_index").joinpath("py.typed").is_file()
rows = np.load("rows.npy")
index = faiss.IndexFlatL2(rows.shape[1])
index.add(rows)
assert index.search(rows, 1)[1].ravel().tolist() == [0, 1, 2, 3]
assert KNeighborsClassifier(1).fit(rows, list("abab")).predict(rows).tolist() == list("abab")
"""
MEASURE = "from adaptive_index.neighbors import NearestNeighbors; NearestNeighbors(metric={!r}).fit([[0.5, 0.5]])"


def wheel(folder):
    """Build from a copy, since a build leaves files behind that the next one would pack."""
    shutil.copytree(ROOT / "adaptive_index", folder / "adaptive_index", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."], cwd=folder, check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module", autouse=True)
def without_python_path():
    """It could name the checkout, which would then stand in for the installed package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        yield


@pytest.fixture(scope="module", params=[wheel, git_url])
def run(request, tmp_path_factory):
    """Runs a program of the new environment, in a folder that holds only data."""
    source, environment, folder = map(tmp_path_factory.mktemp, ("source", "environment", "work"))
    package = request.param(source)
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", "--quiet", package], check=True)
    np.save(folder / "rows.npy", np.eye(4, dtype=np.float32))
    (folder / "rows.hdf5").write_bytes(b"\x89HDF\r\n\x1a\n")

    def run(program, *arguments):
        return subprocess.run([environment / "bin" / program, *arguments], cwd=folder, capture_output=True, text=True)

    yield run
    shutil.rmtree(environment)


def test_the_index_and_the_estimators_work(run):
    done = run("python", "-c", USE)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("plugins", "backends: adaptive, faiss-flat"),
        ("search rows.npy rows.npy -k 2 -o truth.npz", "2 nearest of 4 rows"),
        ("compare patches --queries 4 --backends faiss-flat --repeats 1", "100%"),
    ],
)
def test_the_command_works(run, command, expected):
    done = run("adaptive-index", *command.split())
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout
    assert "failed to load" not in done.stdout


@pytest.mark.parametrize(
    ("command", "package"),
    [
        ("compare rows.npy --plot times.png", "matplotlib"),
        ("reproduce -o paper", "matplotlib"),
        ("diagnose rows.hdf5", "h5py"),
    ],
)
def test_a_command_that_needs_an_extra_says_so_in_one_line(run, command, package):
    done = run("adaptive-index", *command.split())
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.endswith(f"pip install {package}")


@pytest.mark.parametrize(
    ("code", "package"),
    [
        pytest.param("import adaptive_index.distributed", '"dask[array,distributed]"', id="dask"),
        pytest.param(MEASURE.format("dtw"), "dtaidistance", id="dtw"),
        pytest.param(MEASURE.format("emd"), "POT", id="emd"),
    ],
)
def test_code_that_needs_an_extra_gets_the_install_command(run, code, package):
    last_line = run("python", "-c", code).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert last_line.endswith(f"pip install {package}")
