# The benchmarks; docs/benchmarks.md explains them and their variables.

RANGE ?= HEAD --max-count=3
BASE ?= HEAD~1
TIP ?= HEAD
FACTOR ?= 1.3

ASV = ADAPTIVE_INDEX_BUILD_SETS=native BENCH_DATA="$(if $(DATA),$(shell cd "$(DATA)" && pwd || echo "$(DATA)"))" \
	BENCH_BACKENDS="$(BACKENDS)" BENCH_ORDERINGS="$(ORDERINGS)" \
	$(BIN)/asv --config asv_bench/asv.conf.json

# Where ONLY names an ordering, the same cases run with the default ordering too. asv writes an ordering's parameters
# as 'name', rotation, which is how the pattern tells it from the backend of the same name.
comma = ,
ORDERING_NAMES = covariance stable-sample variance natural random $(subst $(comma), ,$(ORDERINGS))
DEFAULT_ORDERING = adaptive(?=., (None|.pca))
WITH_DEFAULT = $(foreach name,$(ORDERING_NAMES),\
	$(if $(findstring $(name),$(value ONLY)),--bench '$(subst $(name),$(DEFAULT_ORDERING),$(value ONLY))'))
ASV_OPTIONS = --show-stderr $(if $(value ONLY),--bench '$(value ONLY)' $(strip $(WITH_DEFAULT)) --bench conditions)

.PHONY: bench bench-smoke bench-history bench-compare bench-machine bench-plugins targets targets-smoke

bench: bench-machine
	$(ASV) run --python=same $(ASV_OPTIONS)

bench-smoke: bench-machine
	BENCH_SMALLEST=1 $(ASV) run --python=same --quick $(ASV_OPTIONS)

# A commit without a pyproject.toml has nothing to build. A failed benchmark still lets the rest be published.
bench-history: bench-plugins
	mkdir -p asv_bench/.asv
	git rev-list --first-parent $(RANGE) -- > asv_bench/.asv/range
	for commit in $$(cat asv_bench/.asv/range); do \
		if git cat-file -e $$commit:pyproject.toml 2> /dev/null; then echo $$commit; fi; \
	done > asv_bench/.asv/commits
	$(ASV) run HASHFILE:.asv/commits $(ASV_OPTIONS); status=$$?; $(ASV) publish && exit $$status

bench-compare: bench-plugins
	$(ASV) continuous --factor $(FACTOR) $(ASV_OPTIONS) $(BASE) $(TIP)

# The scripts behind the published figures. One that fails does not stop the others.
USUAL_SCRIPTS = speed first_calls revision threads small_indexes narrow_types self_joins graphs filters kmeans \
	variations hard_data whole_jobs serving scale growth whole_programs ablation sharded reading
SCRIPTS ?= $(USUAL_SCRIPTS) $(if $(TABLES),estimators)
SMOKE_SCRIPTS = $(if $(filter file,$(origin SCRIPTS)),$(USUAL_SCRIPTS) estimators tuning,$(SCRIPTS))
TARGET_DATA = $(if $(DATA),"$(DATA)",$(error name the folder of the sets, as in DATA=../sets))
arguments_of = $(or $($(1)_ARGUMENTS),$(TARGET_DATA))
speed_ARGUMENTS = $(TARGET_DATA) $(if $(CHART),--chart "$(CHART)")
hard_data_ARGUMENTS = $(TARGET_DATA) $(if $(TABLES),--tables "$(TABLES)")
estimators_ARGUMENTS = $(if $(TABLES),"$(TABLES)",$(error name the folder of the tables with TABLES=)) --repeats 1
run_script = $(BIN)/python asv_bench/targets/$(1).py $(2) $(OPTIONS) || status=1;

targets: $(VENV)/.targets kernels
	@status=0; $(foreach script,$(SCRIPTS),$(call run_script,$(script),$(call arguments_of,$(script)))) exit $$status

targets-smoke: $(VENV)/.targets kernels
	@status=0; $(foreach script,$(SMOKE_SCRIPTS),$(call run_script,$(script),--tiny)) exit $$status

bench-machine: $(VENV)/.bench kernels
	@$(ASV) machine --yes > /dev/null

# `asv setup` exits with 1 even when it works, so the environment is made by a run that only discovers.
bench-plugins: bench-machine
ifdef PLUGINS
	$(ASV) run --bench just-discover
	for python in asv_bench/.asv/env/*/bin/python; do $$python -m pip install $(PLUGINS) || exit; done
endif
