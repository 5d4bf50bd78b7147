"""Which instructions the kernels may use. `make test-arm` runs this on an emulated ARM processor."""

import importlib.util
import platform
from types import SimpleNamespace

import numba
import pytest
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

from adaptive_index.engine.runtime import processor, second_python
from tests.engine.runtime.support import wait_for_compilers
from tests.flat.support import run_python

NEOVERSE_N1, CORTEX_A53 = 0x119FFB, 0x8FB  # what Linux reports for each


@pytest.fixture
def detect(monkeypatch):
    """Return a function that looks at the processor again, with no variable set."""
    monkeypatch.setattr(numba.config, "CPU_NAME", None)
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)

    def load():
        module = importlib.util.module_from_spec(processor.__spec__)
        processor.__spec__.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def arm_linux(monkeypatch):
    """Return a function that stands in for an ARM machine. `numba_is_set` says whether numba was used before."""

    def pretend(hardware, numba_is_set=False):
        def codegen():
            return SimpleNamespace(magic_tuple=lambda: ("", "", "+neon" if numba_is_set else numba.config.CPU_FEATURES))

        monkeypatch.setattr(platform, "machine", lambda: "aarch64")
        monkeypatch.setattr(platform, "system", lambda: "Linux")
        monkeypatch.setattr(binding, "get_host_cpu_features", lambda: binding.FeatureMap(neon=True))
        monkeypatch.setattr("ctypes.CDLL", lambda _: SimpleNamespace(getauxval={16: hardware}.get))
        monkeypatch.setattr(numba, "njit", lambda _: SimpleNamespace(targetctx=SimpleNamespace(codegen=codegen)))

    return pretend


@pytest.mark.parametrize("avx", [0, 1])
def test_the_features_are_those_that_numba_compiles_for(detect, monkeypatch, avx):
    monkeypatch.setattr(numba.config, "ENABLE_AVX", avx)
    assert set(detect().FEATURES) - {"+dotprod"} == set(get_host_cpu_features().split(",")) - {"+dotprod", ""}


@pytest.mark.parametrize(
    ("hardware", "expected", "told"), [(NEOVERSE_N1, "sdot", "+neon,+dotprod"), (CORTEX_A53, "generic", None)]
)
def test_arms_dot_product_is_chosen_where_linux_reports_it(detect, arm_linux, hardware, expected, told):
    arm_linux(hardware)
    found = detect()
    assert (expected, told) == (found.INSTRUCTION_SET, numba.config.CPU_FEATURES)
    found.require_features_in_numba()


def test_the_users_features_override_the_processors(detect, arm_linux):
    arm_linux(NEOVERSE_N1)
    numba.config.CPU_FEATURES = "+neon"
    assert detect().INSTRUCTION_SET == "generic"


def test_a_numba_that_was_not_told_in_time_is_never_given_the_dot_product(detect, arm_linux, monkeypatch):
    arm_linux(NEOVERSE_N1, numba_is_set=True)
    with pytest.raises(RuntimeError, match="before other users of numba"):
        detect().require_features_in_numba()
    numba.config.CPU_FEATURES = None
    monkeypatch.setattr(second_python, "is_available", lambda: False)
    assert detect().INSTRUCTION_SET == "generic"


@pytest.mark.skipif(processor.INSTRUCTION_SET != "sdot", reason="needs ARM's dot product")
@pytest.mark.parametrize(
    "start",
    ["import numba; numba.njit(lambda: 0)()", "import sys; sys.frozen = True"],
    ids=["after numba was used", "in the program's own process"],
)
def test_a_kernel_with_arms_dot_product_compiles_and_runs(start, tmp_path):
    code = f"""
        {start}
        from tests.engine.runtime.sample_kernels import arm_dot_product, new_group

        group = new_group(arm_dot_product)
        group.wait()
        print(group.kernels[0](0x01020304, 0x050607FF))
    """
    assert int(run_python(code, timeout=600, NUMBA_CACHE_DIR=str(tmp_path))) == 1 * 5 + 2 * 6 + 3 * 7 + 4 * -1
    wait_for_compilers(tmp_path)
