# Every target makes the environment that it needs. Python 3.11 or later and make are enough.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OLDEST_VENV ?= $(VENV)/oldest
ARM ?= $(VENV)/arm
# Several clients need torch. One release is named, so that pip can take a CPU build of it where it has one.
TORCH ?= torch==2.13.0
# The instruction sets that `make kernels` builds: names, `native` or `all`.
SETS ?= native
# How many processes share the tests of one run. With 0, pytest runs them itself.
WORKERS ?= auto
# Idle OpenMP threads would spin on the cores that the other workers need.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest
IN_PARALLEL = -n $(WORKERS) --dist worksteal

# The tests of the code that differs between instruction sets, and then those of all the kernels.
PRODUCT_TESTS ?= $(addprefix tests/engine/test_,products.py wide_rows.py allowances.py degenerate_data.py)
ENGINE_TESTS ?= $(PRODUCT_TESTS) $(addprefix tests/engine/test_,exactness.py other_metrics.py paths.py)

.PHONY: demo kernels test test-slow test-cpus test-bounds test-arm test-oldest lint environments

demo: kernels
	$(BIN)/adaptive-index compare

# This compiles only what has changed.
kernels: $(VENV)/.core
	@$(BIN)/python -m kernel_compiler $(SETS)

# The tests' own kernels are compiled before the workers start, which would each do it.
test: $(VENV)/.test kernels
	@$(BIN)/python -m tests.libraries primitives:native stages:native
	$(PYTEST) $(IN_PARALLEL)

# Real client libraries, Dask clusters, the plugins (Annoy needs a C++ compiler) and fresh environments.
# The tests of one file stay together, since they share what they import and install.
test-slow: $(VENV)/.test-slow kernels
	$(BIN)/pip install --quiet plugins/learned-ordering plugins/annoy-backend
	$(PYTEST) -n $(WORKERS) --dist loadfile -m slow plugins tests

# The exactness tests on each other instruction set that this processor runs. `make test` covers its best one.
# AVX2 is common and sums its products in 16 bits, so its stages are tested one by one too.
test-cpus: $(VENV)/.test
	@sets=$$($(BIN)/python -m kernel_compiler --list-others) && echo "Testing $$sets" && \
	$(BIN)/python -m kernel_compiler native $$sets && \
	$(BIN)/python -m tests.libraries $$(printf 'primitives:%s ' $$sets) $$(echo $$sets | grep -q avx2 && echo stages:avx2) && \
	for set in $$sets; do \
		ADAPTIVE_INDEX_INSTRUCTION_SET=$$set $(PYTEST) --quiet $(IN_PARALLEL) $(ENGINE_TESTS) \
			$$(test $$set = avx2 && echo tests/engine/stages) || exit; \
	done

# Every load and store of the kernels is checked against its array.
test-bounds: $(VENV)/.test kernels
	@$(BIN)/python -m tests.libraries primitives:native checked:native
	$(PYTEST) --check-bounds $(IN_PARALLEL) $(ENGINE_TESTS) \
		tests/flat/test_stored_layout.py::test_damaged_codes_neither_crash_nor_hang_a_mapped_index

# ARM's two instruction sets, compiled here and run under emulation. It needs Debian's apt-get and qemu-user.
test-arm: $(ARM)/bin/python
	$(BIN)/python -m kernel_compiler all --architecture aarch64
	$(BIN)/python -m tests.libraries primitives:all:aarch64
	$(ARM)/bin/python -m adaptive_index.cli warm | grep sdot
	QEMU_CPU=cortex-a53 $(ARM)/bin/python -m adaptive_index.cli warm | grep generic
	OMP_WAIT_POLICY=passive $(ARM)/bin/python -m pytest $(IN_PARALLEL) $(PRODUCT_TESTS)

# All that touches faiss, on the oldest release that pyproject.toml admits.
test-oldest: BIN = $(OLDEST_VENV)/bin
test-oldest: $(OLDEST_VENV)/.installed
	$(PYTEST) $(IN_PARALLEL) $(addprefix tests/,flat faiss builtin datafiles harness/test_ground_truth.py)

# Run this before targets that go side by side, since two pips must not write to one environment at once.
environments: $(addprefix $(VENV)/.,test bench targets) $(OLDEST_VENV)/.installed

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

include asv_bench/bench.mk

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The compiler stays in the environment, for the next change to a kernel.
BUILD_REQUIREMENTS = import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"])
$(VENV)/.core: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV)"
	$(BIN)/pip install --quiet editables $$($(BIN)/python -c '$(BUILD_REQUIREMENTS)')
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	@touch $@

$(VENV)/.targets: EXTRAS = dask,measures,plot
$(VENV)/.test-slow: ALSO = $(TORCH)
$(addprefix $(VENV)/.,bench lint targets test test-slow): $(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[$(or $(EXTRAS),$*)]" $(ALSO)
	@touch $@

$(OLDEST_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/pip install --quiet --editable ".[test]" faiss-cpu==1.10.0
	@touch $@

$(ARM)/bin/python: .ci/make-arm-python pyproject.toml | $(VENV)/.test
	bash .ci/make-arm-python $(ARM) $(VENV)/bin/python
