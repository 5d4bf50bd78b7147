# Every target makes the environment that it needs. Python 3.11 or later and make are enough.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OLDEST_VENV ?= $(VENV)/oldest-faiss
ARM ?= $(VENV)/arm
# Several clients need torch. One release is named, so that pip can take a CPU build of it where it has one.
TORCH ?= torch==2.13.0
ENGINE_TESTS ?= $(addprefix tests/engine/test_,products.py exactness.py allowances.py other_metrics.py paths.py)
ARM_TESTS ?= tests/engine/runtime/test_processor.py $(addprefix tests/engine/test_,products.py exactness.py allowances.py)

.PHONY: demo test test-slow test-cpus test-bounds test-arm test-oldest-faiss lint

demo: $(VENV)/.core
	$(BIN)/adaptive-index compare

test: $(VENV)/.test
	$(BIN)/pytest

# Real client libraries, Dask clusters, the plugins (Annoy needs a C++ compiler) and fresh environments.
test-slow: $(VENV)/.test-slow
	$(BIN)/pip install --quiet plugins/learned-ordering plugins/annoy-backend
	$(BIN)/pytest -m slow plugins tests

# The kernels as they compile for each instruction set that this processor can run. `make test` covers its best one.
# $(call test_cpu,the instruction set,the flag in /proc/cpuinfo that it needs,variables,tests)
test_cpu = if grep -qsw $(2) /proc/cpuinfo; then EXPECTED_INSTRUCTION_SET=$(1) $(3) $(BIN)/pytest $(4); \
	else echo "Not tested, since this processor lacks it: $(1)"; fi
AS_AVX2 = NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma
AS_AVX512 = NUMBA_CPU_NAME=skylake-avx512 NUMBA_CPU_FEATURES=+avx2,+fma,+avx512f,+avx512bw
# AVX-512 has the same 256-bit instructions under another encoding. The engine sees +avxvnni, and LLVM the last word.
AS_AVX_VNNI = ,+avxvnni,-avxvnni,+avx512vnni,+avx512vl

test-cpus: $(VENV)/.test
	EXPECTED_INSTRUCTION_SET=generic NUMBA_CPU_NAME=generic $(BIN)/pytest $(ENGINE_TESTS)
	$(call test_cpu,avx2,avx2,$(AS_AVX2),$(ENGINE_TESTS))
	$(call test_cpu,avx-vnni,avx_vnni,$(AS_AVX2)$(comma)+avxvnni,$(ENGINE_TESTS))
	$(call test_cpu,avx-vnni,avx512_vnni,$(AS_AVX2)$(AS_AVX_VNNI),$(ENGINE_TESTS))
	$(call test_cpu,avx512,avx512bw,$(AS_AVX512),$(ENGINE_TESTS))
	$(call test_cpu,avx512-vnni,avx512_vnni,,tests/engine/test_products.py)

# Every load and store of the kernels is checked against its array.
test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(ENGINE_TESTS) tests/flat -k "engine or damaged"

# ARM's dot product, under emulation, where compiling takes many minutes. It needs Debian's apt-get and qemu-user.
test-arm: $(ARM)/bin/python
	EXPECTED_INSTRUCTION_SET=sdot $(ARM)/bin/python -m pytest $(ARM_TESTS)

# All that touches faiss, on the oldest release that pyproject.toml admits.
test-oldest-faiss: $(OLDEST_VENV)/.installed
	$(OLDEST_VENV)/bin/pytest $(addprefix tests/,flat faiss builtin datafiles harness/test_ground_truth.py)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

include asv_bench/bench.mk

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV)"
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.targets: EXTRAS = dask,measures,plot
$(VENV)/.test-slow: ALSO = $(TORCH)
$(addprefix $(VENV)/.,bench lint targets test test-slow): $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$(or $(EXTRAS),$*)]" $(ALSO)
	@touch $@

$(OLDEST_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/pip install --quiet --editable ".[test]" faiss-cpu==1.10.0
	@touch $@

$(ARM)/bin/python: .ci/make-arm-python pyproject.toml | $(VENV)/.test
	bash .ci/make-arm-python $(ARM) $(BIN)/python
