# Every target sets itself up in .venv. Set only PYTHON if `python3` is older than 3.11.
PYTHON ?= python3
BIN := .venv/bin
CIRCLE := $(BIN)/circle-kernel

# With no MODEL, a small sample runs on the keyless local model.
ifeq ($(MODEL),)
MODEL := local
LIMIT ?= 12
endif
option = $(if $(2),$(1) '$(subst ','\'',$(2))')
EXTRA := $(if $(filter local local:%,$(MODEL)),local,$(if $(filter claude-%,$(MODEL)),anthropic,base))

.PHONY: bench harden notebook docs test test-slow test-cgroup2 test-server lint calibrate soak perf perf-clock perf-verdicts perf-import clean

bench: .venv/has-$(EXTRA) .venv/has-science
	@$(CIRCLE) bench $(call option,--model,$(MODEL)) $(call option,--suite,$(SUITE)) \
		$(call option,--limit,$(LIMIT)) $(call option,--profile,$(PROFILE)) $(ARGS)

harden: .venv/has-base
	@$(CIRCLE) harden $(RUN) $(call option,--profile,$(PROFILE)) $(ARGS)

notebook: .venv/has-notebook
	$(CIRCLE) kernels install --sys-prefix
	$(BIN)/jupyter lab docs/example.ipynb --LabApp.news_url=None \
		--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate $(ARGS)

docs: .venv/has-base
	$(BIN)/python scripts/write_reference.py

# One worker a core: on a busier host, more trials rightly end with no verdict.
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
test: .venv/has-all
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/has-all
	$(PYTEST) -m slow $(ARGS)

test-cgroup2: .venv/has-all
	$(BIN)/python scripts/cgroup2_guest.py $(ARGS)

test-server: .venv/has-all
	$(BIN)/python scripts/real_server.py

lint: .venv/has-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_imports.py

calibrate: .venv/has-base
	$(BIN)/python scripts/calibrate.py $(ARGS)

soak: .venv/has-all
	$(BIN)/python scripts/soak.py $(ARGS)

perf: .venv/has-all
	$(BIN)/python scripts/perf/speed.py $(ARGS)

perf-clock: .venv/has-all
	$(BIN)/python scripts/perf/clock.py $(ARGS)

perf-verdicts: .venv/has-all
	$(BIN)/python scripts/perf/verdicts.py $(ARGS)

perf-import: .venv/has-all
	$(BIN)/python scripts/perf/importing.py $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

# Kernels see the environment read-only, so bytecode is compiled now instead of in every trial.
extras_base :=
extras_all := [local,science,notebook,anthropic,dask,inspect,mcp,serve,dev]
.venv/has-%: setup.cfg | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--editable '.$(if $(filter base all,$*),$(extras_$*),[$*])'
	@touch $@
