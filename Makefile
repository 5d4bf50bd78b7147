# Every target makes the environment that it needs. Python 3.11 or later and make are enough.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OLDEST_VENV ?= $(VENV)/oldest-faiss
ARM ?= $(VENV)/arm
# Several clients need torch. One release is named, so that pip can take a CPU build of it where it has one.
TORCH ?= torch==2.13.0
CORES ?= $(shell getconf _NPROCESSORS_ONLN)
# How many processes share the tests of one run. With 0, pytest runs them itself.
WORKERS ?= auto
# Idle OpenMP threads would spin on the cores that the other workers need.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest

# The tests of the code that differs between instruction sets, and then those of all the kernels.
PRODUCT_TESTS ?= $(addprefix tests/engine/test_,products.py wide_rows.py allowances.py degenerate_data.py)
ENGINE_TESTS ?= $(PRODUCT_TESTS) $(addprefix tests/engine/test_,exactness.py other_metrics.py paths.py) \
	--deselect tests/engine/test_exactness.py::test_the_numpy_scan_is_exact
ARM_TESTS ?= tests/engine/runtime/test_processor.py $(PRODUCT_TESTS)
CPU_TESTS = $(addprefix test-cpu-,generic avx2 avx-vnni avx512 avx512-vnni)

.PHONY: demo test test-slow test-cpus $(CPU_TESTS) test-bounds test-arm test-oldest-faiss lint environments

demo: $(VENV)/.core
	$(BIN)/adaptive-index compare

# The kernels are compiled before the workers start, which would all wait for them.
test: $(VENV)/.test
	$(BIN)/adaptive-index warm
	$(PYTEST) -n $(WORKERS) --dist worksteal

# Real client libraries, Dask clusters, the plugins (Annoy needs a C++ compiler) and fresh environments.
# The tests of one file stay together, since they share what they import and install.
test-slow: $(VENV)/.test-slow
	$(BIN)/pip install --quiet plugins/learned-ordering plugins/annoy-backend
	$(BIN)/adaptive-index warm
	$(PYTEST) -n $(WORKERS) --dist loadfile -m slow plugins tests

# The kernels as they compile for each instruction set that this processor can run. `make test` covers its best one.
# Compiling takes one core and much of the time, so the sets go side by side, each in one process.
test-cpus: $(VENV)/.test
	@$(MAKE) --no-print-directory $(if $(findstring jobserver,$(MAKEFLAGS)),,--jobs $(CORES)) $(CPU_TESTS)

has = $(shell grep -qsw $(1) /proc/cpuinfo && echo yes)
# $(call test_cpu,whether the processor can,variables,tests)
test_cpu = $(if $(1),EXPECTED_INSTRUCTION_SET=$(@:test-cpu-%=%) $(2) $(PYTEST) --quiet $(3),\
	@echo "Not tested, since this processor lacks it: $(@:test-cpu-%=%)")
AS_AVX2 = NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+f16c
AS_AVX512 = NUMBA_CPU_NAME=skylake-avx512 NUMBA_CPU_FEATURES=+avx2,+fma,+f16c,+avx512f,+avx512bw
# AVX-512 has the same 256-bit instructions under another encoding. The engine sees +avxvnni, and LLVM the last word.
BY_AVX512 = ,-avxvnni,+avx512vnni,+avx512vl
AS_AVX_VNNI = $(AS_AVX2),+avxvnni$(if $(call has,avx_vnni),,$(BY_AVX512))

$(CPU_TESTS): $(VENV)/.test

test-cpu-generic:
	$(call test_cpu,yes,NUMBA_CPU_NAME=generic,$(ENGINE_TESTS))

# This set is common and sums its products in 16 bits, so its stages are tested one by one too.
test-cpu-avx2:
	$(call test_cpu,$(call has,avx2),$(AS_AVX2),$(ENGINE_TESTS) tests/engine/stages)

# The next two only combine the vector sizes and the products of AVX2 and of AVX-512 with VNNI.
test-cpu-avx-vnni:
	$(call test_cpu,$(call has,avx_vnni)$(call has,avx512_vnni),$(AS_AVX_VNNI),$(PRODUCT_TESTS))

test-cpu-avx512:
	$(call test_cpu,$(call has,avx512bw),$(AS_AVX512),$(PRODUCT_TESTS))

# Only that it is chosen unasked, since `make test` has then run the rest.
test-cpu-avx512-vnni:
	$(call test_cpu,$(call has,avx512_vnni),,tests/engine/test_products.py -k asked_for)

# Every load and store of the kernels is checked against its array.
test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/adaptive-index warm
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -n $(WORKERS) --dist worksteal $(ENGINE_TESTS) \
		tests/flat/test_stored_layout.py::test_damaged_codes_neither_crash_nor_hang_a_mapped_index

# ARM's dot product, under emulation, where compiling takes many minutes. It needs Debian's apt-get and qemu-user.
test-arm: $(ARM)/bin/python
	EXPECTED_INSTRUCTION_SET=sdot OMP_WAIT_POLICY=passive $(ARM)/bin/python -m pytest $(ARM_TESTS)

# All that touches faiss, on the oldest release that pyproject.toml admits.
test-oldest-faiss: BIN = $(OLDEST_VENV)/bin
test-oldest-faiss: $(OLDEST_VENV)/.installed
	$(BIN)/adaptive-index warm
	$(PYTEST) -n $(WORKERS) --dist worksteal $(addprefix tests/,flat faiss builtin datafiles harness/test_ground_truth.py)

# Run this before targets that go side by side, since two pips must not write to one environment at once.
environments: $(addprefix $(VENV)/.,test bench targets) $(OLDEST_VENV)/.installed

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
