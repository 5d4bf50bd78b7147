"""faiss's BLAS kernel, in fresh processes on which it falls back as it does on a processor that it does not know."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from adaptive_index.harness import blas

ROOT = Path(__file__).parents[2]
# Sets the variable only while faiss's library loads, so that the rest of the process sees none.
FALL_BACK = """
import os, sys

class FallBack:
    def find_spec(self, name, path, target=None):
        if name == "faiss" and "OPENBLAS_CORETYPE" not in os.environ:
            import numpy
            os.environ["OPENBLAS_CORETYPE"] = "Prescott"
            self.unset = True
        elif name == "faiss.class_wrappers" and vars(self).pop("unset", False):
            del os.environ["OPENBLAS_CORETYPE"]

sys.meta_path.insert(0, FallBack())
"""
COMPARE = ["-m", "adaptive_index.cli", "compare", "digits", "--queries", "4", "--backends", "faiss-flat"]
AVX2 = {"avx2", "fma3"}
AVX512 = AVX2 | {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}


@pytest.fixture
def python(tmp_path):
    if blas.faiss_blas().library != "openblas" or not blas.processor_features() >= AVX2:
        pytest.skip("needs faiss on OpenBLAS, and AVX2")
    (tmp_path / "sitecustomize.py").write_text(FALL_BACK)
    environment = {name: value for name, value in os.environ.items() if name != blas.VARIABLE}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [tmp_path, ROOT]))

    def run(*arguments, **variables):
        done = subprocess.run([sys.executable, *arguments], env=environment | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split()), done.stderr

    return run


def best_kernel():
    return "(SkylakeX kernel)" if blas.processor_features() >= AVX512 else "(Haswell kernel)"


def test_the_command_starts_again_on_the_best_kernel_and_names_it(python):
    out, err = python(*COMPARE)
    assert best_kernel() in out
    assert "warning" not in err


def test_a_kernel_that_the_user_chose_stands_with_one_warning(python):
    out, err = python(*COMPARE, OPENBLAS_CORETYPE="Nehalem")
    assert "(Nehalem kernel)" in out
    assert err.count("gains over faiss in a batch are overstated") == 1


def test_the_library_changes_nothing_and_warns(python):
    code = """
import os, numpy
from adaptive_index.harness import compare
print(compare(numpy.eye(20), backends=[]).blas[0], os.environ.get("OPENBLAS_CORETYPE"))
"""
    out, err = python("-c", code)
    assert out.endswith("(Prescott kernel) None")
    assert "set OPENBLAS_CORETYPE=" in err


def test_a_script_starts_again_with_its_arguments(python):
    code = "import sys; from adaptive_index.harness.blas import *; print(restart_with_best_blas(), sys.argv[1:])"
    assert python("-c", code, "a b", "-k")[0].endswith(f"{best_kernel()} ['a b', '-k']")


def test_the_asv_suite_loads_the_best_kernel(python):
    code = "from asv_bench.benchmarks.cases import blas; print(blas['faiss_blas']())"
    assert python("-c", code)[0].endswith(best_kernel())


@pytest.mark.parametrize(
    ("features", "kernel", "is_slow", "asked"),
    [
        (AVX512, "Prescott", True, "SkylakeX"),
        (AVX512, "Zen", True, "SkylakeX"),
        (AVX512, "Cooperlake", False, "SkylakeX"),
        (AVX2 | {"avx512f"}, "Zen", False, "Haswell"),
        (AVX2, "Prescott", True, "Haswell"),
        ({"avx"}, "Sandybridge", False, None),
        ({"neon"}, "armv8", False, None),
    ],
)
def test_a_kernel_is_slow_if_the_processor_can_run_a_wider_one(monkeypatch, features, kernel, is_slow, asked):
    monkeypatch.setattr(blas, "processor_features", lambda: features)
    monkeypatch.delenv(blas.VARIABLE, raising=False)
    assert blas.Blas("openblas", "0.3.15", kernel).is_slow == is_slow
    assert not blas.Blas("mkl", "2024").is_slow
    assert blas.best_blas_environment().get(blas.VARIABLE) == asked
