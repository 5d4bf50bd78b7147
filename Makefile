# Every target makes the environment that it needs. Python 3.11 or later and make are enough.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-cpus lint

demo: $(VENV)/.core
	$(BIN)/adaptive-index compare

test: $(VENV)/.test
	$(BIN)/pytest

# Real client libraries, Dask clusters, the plugins (Annoy needs a C++ compiler) and fresh environments.
test-slow: $(VENV)/.test-slow
	$(BIN)/pip install --quiet plugins/learned-ordering plugins/annoy-backend
	$(BIN)/pytest -m slow plugins tests

# The kernels as they compile for other processors: with no vector extension, and with AVX2 alone.
test-cpus: $(VENV)/.test
	NUMBA_CPU_NAME=generic $(BIN)/pytest tests/engine
	if grep -qs avx512 /proc/cpuinfo; then \
		NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma $(BIN)/pytest tests/engine; \
	fi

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

$(addprefix $(VENV)/.,bench lint test test-slow): $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
