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
ENGINE_TESTS ?= $(PRODUCT_TESTS) $(addprefix tests/engine/test_,exactness.py filters.py other_metrics.py paths.py)

.PHONY: demo kernels test test-slow test-cpus test-bounds test-arm test-oldest lint release-check

demo: kernels
	@$(BIN)/python examples/demo.py

# This compiles only what has changed. Like an install it makes bytecode too, without which the import is slow.
kernels: $(VENV)/.core
	@$(BIN)/python -m kernel_compiler $(SETS)
	@$(BIN)/python -m compileall -q adaptive_index

# The tests' own kernels are compiled before the workers start, which would each do it.
test: $(VENV)/.test kernels
	@$(BIN)/python -m tests.libraries primitives:native stages:native reaching:native
	$(PYTEST) $(IN_PARALLEL)

# Real client libraries, Dask clusters, the plugins (Annoy needs a C++ compiler) and fresh environments.
# The tests of one file stay together, since they share what they import and install.
test-slow: $(VENV)/.test-slow kernels
	$(BIN)/pip install --quiet plugins/learned-ordering plugins/annoy-backend
	$(PYTEST) -n $(WORKERS) --dist loadfile -m slow plugins tests

# The exactness tests on each other instruction set that this processor runs. `make test` covers its best one.
test-cpus: $(VENV)/.test
	@$(MAKE) --no-print-directory kernels $(addprefix test-cpu-,$(shell $(BIN)/python -m kernel_compiler --list-others))

# AVX2 is common and sums its products in 16 bits, so its stages are tested one by one too.
test-cpu-avx2: ALSO_TESTS = tests/engine/stages
test-cpu-%: $(VENV)/.test
	@$(BIN)/python -m kernel_compiler $*
	@$(BIN)/python -m tests.libraries primitives:$* $(if $(ALSO_TESTS),stages:$*)
	ADAPTIVE_INDEX_INSTRUCTION_SET=$* $(PYTEST) --quiet $(IN_PARALLEL) $(ENGINE_TESTS) $(ALSO_TESTS)

# Every load and store of the kernels is checked against its array.
test-bounds: $(VENV)/.test kernels
	@$(BIN)/python -m tests.libraries primitives:native checked:native reaching:native
	$(PYTEST) --check-bounds $(IN_PARALLEL) $(ENGINE_TESTS) tests/kernel_compiler/test_bounds.py \
		tests/flat/test_stored_layout.py::test_damaged_codes_neither_crash_nor_hang_a_mapped_index

# ARM's two instruction sets, compiled here and run under emulation. It needs Debian's apt-get and qemu-user.
test-arm: $(ARM)/bin/python
	$(BIN)/python -m kernel_compiler all --architecture aarch64
	$(BIN)/python -m tests.libraries primitives:all:aarch64
	$(ARM)/bin/python -m adaptive_index.cli warm | grep sdot
	QEMU_CPU=cortex-a53 $(ARM)/bin/python -m adaptive_index.cli warm | grep generic
	OMP_WAIT_POLICY=passive $(ARM)/bin/python -m pytest $(IN_PARALLEL) $(PRODUCT_TESTS)

# All that leans on another package, on the oldest releases that pyproject.toml admits.
# An old pyarrow cannot write list views.
test-oldest: $(OLDEST_VENV)/.installed kernels
	OMP_WAIT_POLICY=passive $(OLDEST_VENV)/bin/pytest $(IN_PARALLEL) -k "not view.parquet" \
		$(addprefix tests/,builtin clustering datafiles faiss flat harness hooks neighbors engine/runtime test_cli.py)

# The slow tests come last, since they install plugins, which the other tests would find.
release-check:
	.ci/run
	$(MAKE) targets-smoke bench-smoke test-slow

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

include asv_bench/bench.mk

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The compiler stays in the environment, for the next change to a kernel.
$(VENV)/.core: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV)"
	$(BIN)/pip install --quiet editables $$($(BIN)/python .ci/requirements.py build)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	@touch $@

$(VENV)/.targets: EXTRAS = dask,measures,parquet,plot
$(VENV)/.test-slow: ALSO = $(TORCH)
$(addprefix $(VENV)/.,bench lint targets test test-slow): $(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[$(or $(EXTRAS),$*)]" $(ALSO)
	@touch $@

# The floors hold for this environment alone, and not for the one in which pip builds.
$(OLDEST_VENV)/.installed: pyproject.toml .ci/requirements.py | $(VENV)/.core
	$(PYTHON) -m venv --clear $(OLDEST_VENV)
	$(BIN)/python .ci/requirements.py floors > $(OLDEST_VENV)/floors.txt
	$(OLDEST_VENV)/bin/pip install --quiet --constraint $(OLDEST_VENV)/floors.txt --editable ".[test]"
	@touch $@

$(ARM)/bin/python: .ci/make-arm-python pyproject.toml | $(VENV)/.test
	bash .ci/make-arm-python $(ARM) $(VENV)/bin/python
