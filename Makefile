PYTHON ?= python3
# `make test-releases` runs the slow engine tests on the first group only.
THOROUGH := 0.35.0 0.26.0 0.20.0 0.19.1 0.15.1 0.14.1
BETWEEN := $(foreach minor,34 33 32 31 30 29 28 27 25 24 23 22 21,0.$(minor).0)
RELEASES := $(THOROUGH) $(BETWEEN)
# vLLM 0.35.0 needs Python 3.11.
NEWEST := $(if $(filter 3.10.%,$(shell $(PYTHON) --version)),0.26.0,0.35.0)
# The release to work on. The newest lives in .venv, each other one under .venvs/.
VLLM ?= $(NEWEST)
# `TORCH=2.11` runs the newest release on a card's torch, in place of the one that it pins.
PINS := $(VLLM)$(if $(TORCH),-torch$(TORCH))
UV := .uv/bin/uv
BYTECODE := --compile-bytecode
# How many processes run the tests. Two engines with one thread each suit two cores.
JOBS ?= 2

export HPU_PATCHES_DEVICE ?= sim
export VLLM_NO_USAGE_STATS := 1

ifeq ($(HPU_PATCHES_DEVICE),gaudi)
VENV := .venvs/gaudi
# Only one process can open a card.
JOBS := 0
else
VENV := $(if $(filter $(NEWEST),$(PINS)),.venv,.venvs/$(PINS))
endif
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n $(JOBS) --dist loadfile

.PHONY: setup run test test-all test-core test-engine test-features test-releases test-upstream sweep prove bench lint verify pin

setup: $(VENV)/.installed

run: setup
	$(BIN)/python examples/generate.py

test: setup
	$(PYTEST) -m "not slow and not sweep" $(ARGS)

test-all: setup
	$(PYTEST) $(ARGS)

test-engine: setup
	$(PYTEST) -m "(engine or release) and not sweep" $(ARGS)

test-features: setup
	$(PYTEST) -m "(engine or release) and not sweep and (feature or not slow)" $(ARGS)

test-core: setup
	$(PYTEST) -m "core and not slow" $(ARGS)

test-upstream: setup
	$(BIN)/python -m tests.upstream.run $(ARGS)

# A process for each release keeps every core busy, where one release's last files would not.
test-releases: $(UV)
	@$(MAKE) -s --keep-going --jobs $(if $(filter 0,$(JOBS)),1,$(JOBS)) $(RELEASES:%=test-on-%)

# Imports are most of the time. Only what is imported gets bytecode, and each release has its own
# cache, since vLLM inspects a model's class in a new process whenever another release did so last.
test-on-%: export PYTHONDONTWRITEBYTECODE :=
test-on-%: export PYTHONPATH := $(CURDIR)/tests/support/site
test-on-%: export VLLM_CACHE_ROOT = $(CURDIR)/.venvs/cache/$*
test-on-%:
	@mkdir -p .venvs; log=.venvs/$*.log; \
	if $(MAKE) test-$(if $(filter $*,$(THOROUGH)),engine,features) VLLM=$* JOBS=0 BYTECODE= >$$log 2>&1; \
	then echo "vLLM $*: $$(tail -n 1 $$log | tr -d =)"; \
	else echo "vLLM $* FAILED. See $$log"; exit 1; fi

sweep: setup
	$(BIN)/python -m tests.sweep -n $(JOBS) $(ARGS)

prove: setup
	$(BIN)/python -m tests.prove $(ARGS)

bench: setup
	@status=0; \
	$(BIN)/python -m tests.benchmarks.engine || status=1; \
	$(BIN)/python -m tests.benchmarks.operation || status=1; \
	$(BIN)/python tests/benchmarks/loader.py || status=1; \
	$(BIN)/python tests/benchmarks/verify.py || status=1; \
	exit $$status

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

verify: setup
	for release in $(RELEASES); do $(BIN)/hpu-patches verify --strict --vllm $$release || exit; done

pin: $(UV)
	requirements/pin $(UV) $(RELEASES) 0.35.0-torch2.11

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --disable-pip-version-check uv==0.13.15

ifeq ($(HPU_PATCHES_DEVICE),gaudi)
# The image's torch, bridge and vLLM stay where they are: this environment only looks at them.
$(VENV)/.installed: pyproject.toml
	@$(PYTHON) requirements/gaudi.py $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group dev -e .
	touch $@
else
$(VENV)/.installed: requirements/vllm-$(PINS).txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENV)
	$(UV) pip install --quiet --python $(VENV) $(BYTECODE) --no-deps -r $< -e .
	touch $@
endif
