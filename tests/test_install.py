"""Built with no compiler and installed with no extra, the project works from outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from kernel_compiler import building

pytestmark = pytest.mark.slow

ROOT = building.ROOT
PROGRAM = ROOT / "tests/users_program.py"
STALE = f"{building.LIBRARIES}/stale.so"
READ_ONLY = """
for folder in / /tmp /var/tmp /dev/shm; do
    if mountpoint -q $folder; then mount -o remount,bind,ro $folder || exit; fi
done
! touch written && exec "$@"
"""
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


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def program_named(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


@pytest.fixture(scope="module", autouse=True)
def without_settings():
    """PYTHONPATH could make the checkout stand in for the installed package, and a BLAS kernel draw a warning."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "OPENBLAS_CORETYPE", "ADAPTIVE_INDEX_BUILD_SETS", "ADAPTIVE_INDEX_INSTRUCTION_SET"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def no_compiler(scratch):
    """Variables under which git is the only program to be found."""
    (scratch / "programs").mkdir()
    (scratch / "programs/git").symlink_to(program_named("git"))
    return os.environ | {"PATH": str(scratch / "programs")}


@pytest.fixture(scope="module")
def source(scratch):
    """A copy of the checkout in which an old library lies about."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build")
    folder = shutil.copytree(ROOT, scratch / "source", ignore=ignored)
    (folder / STALE).touch()
    return folder


@pytest.fixture(scope="module")
def wheel(source, scratch, no_compiler):
    """The only full build. It makes an sdist, and the wheel from that."""
    output_of(sys.executable, "-m", "build", "--outdir", scratch / "dist", source, env=no_compiler)
    return next((scratch / "dist").glob("*.whl"))


@pytest.fixture(scope="module")
def expected():
    """The set and the digest that the checkout gives."""
    return output_of(sys.executable, PROGRAM).split()


def new_environment(python, folder, wheel):
    output_of(python, "-m", "venv", folder)
    output_of(folder / "bin/pip", "install", wheel)
    return folder / "bin"


@pytest.fixture(scope="module")
def installed(wheel, scratch):
    """The programs of an environment that has the wheel."""
    return new_environment(sys.executable, scratch / "environment", wheel)


@pytest.fixture(scope="module")
def installed_on_newest(wheel, scratch):
    if not (python := shutil.which("python3.14")):
        folder = scratch / "python"
        output_of(program_named("micromamba"), "create", "-y", "-p", folder, "-c", "conda-forge", "python=3.14")
        python = folder / "bin/python"
    return new_environment(python, scratch / "newest", wheel)


@pytest.fixture(scope="module")
def run(installed, tmp_path_factory):
    """Runs a program of the new environment, in a folder that holds only data."""
    folder = tmp_path_factory.mktemp("work")
    np.save(folder / "rows.npy", np.eye(4, dtype=np.float32))
    (folder / "rows.hdf5").write_bytes(b"\x89HDF\r\n\x1a\n")

    def run(program, *arguments):
        return subprocess.run([installed / program, *arguments], cwd=folder, capture_output=True, text=True)

    return run


def test_the_wheel_holds_every_set_and_no_old_library(wheel):
    assert wheel.name.endswith(f"-cp311-abi3-linux_{building.ARCHITECTURE}.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    libraries = [building.Library(each, Path(building.LIBRARIES)) for each in building.sets_named([building.ALL])]
    assert sorted(name for name in names if name.endswith(".so")) == sorted(str(each.path) for each in libraries)
    assert not [name for name in names if not name.startswith("adaptive_index")]
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".so")]


@pytest.mark.parametrize("environment", ["installed", "installed_on_newest"])
def test_one_wheel_gives_the_same_bits_on_each_python_with_no_numba(environment, expected, request):
    programs = request.getfixturevalue(environment)
    packages = {line.split("=")[0] for line in output_of(programs / "pip", "list", "--format=freeze").splitlines()}
    assert "faiss-cpu" in packages
    assert packages.isdisjoint({"numba", "llvmlite", "ziglang"})
    assert output_of(programs / "python", PROGRAM).split() == expected


@pytest.mark.parametrize(
    ("environment", "origin"), [("installed", "folder"), ("installed", "git"), ("installed_on_newest", "folder")]
)
def test_pip_builds_it_with_no_compiler(environment, origin, source, no_compiler, expected, tmp_path, request):
    if origin == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    python = request.getfixturevalue(environment) / "python"
    package = f"git+{ROOT.as_uri()}" if origin == "git" else "."
    variables = no_compiler | {"ADAPTIVE_INDEX_BUILD_SETS": "generic"}
    output_of(python, "-m", "pip", "install", "--no-deps", "--target", tmp_path, package, cwd=source, env=variables)
    in_target = partial(output_of, cwd=tmp_path, env=no_compiler | {"PYTHONPATH": str(tmp_path)})
    assert in_target(python, PROGRAM).split() == ["generic", expected[1]]
    assert in_target(tmp_path / "bin/adaptive-index", "warm") == "The generic kernels work on this machine\n"


@pytest.mark.skipif(building.ARCHITECTURE != "x86_64", reason="`make test-arm` does this for ARM")
@pytest.mark.parametrize(
    ("processor", "best"), [("Nehalem", "generic"), ("IvyBridge", "generic"), ("Haswell", "avx2"), ("EPYC", "avx2")]
)
def test_a_lesser_processor_gets_its_own_set_and_the_same_bits(installed, expected, processor, best):
    command = program_named("qemu-x86_64"), "-cpu", processor, installed / "python", PROGRAM
    variables = {"NPY_DISABLE_CPU_FEATURES": "X86_V3"}  # qemu 7 misreads a gather of numpy's AVX2 code
    assert output_of(*command, env=variables).split() == [best, expected[1]]
    variables["ADAPTIVE_INDEX_INSTRUCTION_SET"] = "avx512"
    refused = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert refused.stderr.endswith("is 'avx512', but this processor lacks that instruction set\n")


def test_it_runs_on_a_read_only_file_system_with_no_home_folder(installed, expected, tmp_path):
    apart = program_named("unshare"), "--map-root-user", "--mount"  # the mounts change for this process alone
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no namespaces")
    variables = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}
    read_only = partial(output_of, *apart, "sh", "-c", READ_ONLY, "sh", cwd=tmp_path, env=variables)
    assert read_only(installed / "python", PROGRAM).split() == expected
    assert read_only(installed / "adaptive-index", "warm") == f"The {expected[0]} kernels work on this machine\n"


def test_pyinstaller_freezes_a_program_with_every_set(installed, expected, scratch):
    # It goes into a folder of its own, to leave the environment with no extra.
    output_of(installed / "pip", "install", "--target", scratch / "freezer", "pyinstaller")
    command = installed / "python", "-m", "PyInstaller", "--distpath", "frozen", "--exclude-module", "sklearn", PROGRAM
    output_of(*command, cwd=scratch, env=os.environ | {"PYTHONPATH": str(scratch / "freezer")})
    frozen = scratch / "frozen" / PROGRAM.stem / PROGRAM.stem
    assert output_of(frozen).split() == expected
    variables = os.environ | {"ADAPTIVE_INDEX_INSTRUCTION_SET": "generic"}
    assert output_of(frozen, env=variables).split() == ["generic", expected[1]]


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
