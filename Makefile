PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=

# Set it to a program of your own, or leave it empty to run the benchmark without Ollama.
OLLAMA ?= $(if $(shell command -v micromamba),.cache/ollama/bin/ollama)

BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2
# A stamp is written only after its install succeeds, so an interrupted one is simply run again.
STAMP := .venv/.installed

.PHONY: help run test test-fast test-clients lint bench soak conformance constraints

help:
	@echo "make run           serve a model (MODEL=..., ARGS='--port 9000')"
	@echo "make test          run the linters and the tests (ARGS go to pytest)"
	@echo "make test-fast     run the tests that need no engine, model, Ray or browser"
	@echo "make test-clients  run real SDKs and agents against it (needs Node, Go, a JDK and Maven)"
	@echo "make lint          run the linters only"
	@echo "make bench         compare with the peers (MODEL=..., ARGS='--rounds 9')"
	@echo "make soak          send thousands of requests with injected faults, and look for leaks (ARGS='--seed 2')"
	@echo "make conformance   check four real servers, directly and through the proxy (ARGS='--ollama PATH')"
	@echo "make constraints   update constraints.txt (ARGS=--upgrade moves every pin)"

run: $(STAMP)-local
	$(BIN)/tokenwire serve "$(MODEL)" $(ARGS)

test: lint
	$(PYTEST) --dist loadfile $(ARGS)

# The tests start the command hundreds of times, and without bytecode each start compiles it again.
test-fast: $(STAMP)-fast
	PYTHONDONTWRITEBYTECODE= $(PYTEST) --dist loadfile --fast -rfE $(ARGS)

test-clients: $(STAMP)-dev
	$(PYTEST) --dist loadgroup tests/clients -o timeout_func_only=true $(ARGS)

lint: $(STAMP)-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(STAMP)-dev $(STAMP)-bench .cache/litellm/bin/litellm $(OLLAMA)
	@$(BIN)/python -m bench --model "$(MODEL)" $(OLLAMA:%=--ollama %) $(ARGS)

# LiteLLM pins many packages, so it gets an environment of its own.
.cache/litellm/bin/litellm:
	$(PYTHON) -m venv .cache/litellm
	.cache/litellm/bin/python -m pip install --quiet 'litellm[proxy]==1.108.22'

.cache/ollama/bin/ollama:
	micromamba create --yes --quiet --prefix $(CURDIR)/.cache/ollama --channel conda-forge 'ollama=0.24.0=cpu*'

soak: $(STAMP)-local
	@$(BIN)/python -m bench.soak $(ARGS)

conformance: $(STAMP)-bench
	@$(BIN)/python -m bench.conformance --model "$(MODEL)" $(ARGS)

# uv resolves for every platform and Python at once. It gets an environment of its own because
# .venv cannot be set up while the pins disagree with pyproject.toml.
constraints:
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/python -m pip install --quiet uv
	.cache/uv/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
		--all-extras --group dev --group bench --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt $(ARGS)

$(STAMP)-local: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py
	@touch $@

$(STAMP)-fast: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py --fast
	@touch $@

$(STAMP)-dev $(STAMP)-bench: $(STAMP)-%: $(STAMP)-local
	@$(PYTHON) scripts/install.py --group $*
	@touch $@
