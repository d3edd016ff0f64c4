PYTHON ?= python3
# The vLLM release to work on. The newest lives in .venv, each other one under .venvs/.
NEWEST := 0.35.0
RELEASES := $(NEWEST) 0.26.0 0.20.0 0.19.1 0.15.1 0.14.1
VLLM ?= $(NEWEST)
VENV := $(if $(filter $(NEWEST),$(VLLM)),.venv,.venvs/$(VLLM))
UV := .uv/bin/uv

.PHONY: setup

setup: $(VENV)/.installed

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==0.13.15

$(VENV)/.installed: requirements/vllm-$(VLLM).txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode --no-deps -r $< -e .
	touch $@
