PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=

# prebuilt or compiled. Left empty, set-up takes the wheel where it can, and a compiled engine wins if there is one.
ENGINE := $(or $(TOKENWIRE_ENGINE),$(if $(CMAKE_ARGS),compiled))
ifneq ($(filter-out prebuilt compiled,$(ENGINE))$(word 2,$(ENGINE)),)
$(error ENGINE is "$(ENGINE)". It must be prebuilt or compiled)
endif
ifneq ($(ENGINE),)
export TOKENWIRE_ENGINE := $(ENGINE)
endif

# Set it to a program of your own, or leave it empty to run the benchmark without Ollama.
OLLAMA ?= $(if $(shell command -v micromamba),.cache/ollama/bin/ollama)

BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2
# A stamp is written only after its install succeeds, so an interrupted one is simply run again.
STAMP := .venv/.installed
ENGINE_STAMP := $(STAMP)-$(or $(ENGINE),default)
# What depends on the build of llama.cpp.
ENGINE_TESTS := tests/test_engine_choice.py tests/local/engine tests/local/store/test_embedding_models.py \
	tests/server/test_chat.py

# Two installs into .venv at once would damage it.
.NOTPARALLEL:
.PHONY: help run test test-compiled test-fast test-clients lint docs bench soak conformance constraints

help:
	@echo "make run           serve a model (MODEL=..., ARGS='--port 9000', ENGINE=compiled)"
	@echo "make test          run the linters and the tests (ARGS go to pytest)"
	@echo "make test-compiled run the engine's tests on llama.cpp compiled for this machine"
	@echo "make test-fast     run the tests that need no engine, model, Ray or browser"
	@echo "make test-clients  run real SDKs and agents against it (needs Node, Go, a JDK and Maven)"
	@echo "make lint          run the linters only"
	@echo "make docs          write docs/options.md and docs/rules.md from the code"
	@echo "make bench         compare with the peers (MODEL=..., ARGS='--rounds 9')"
	@echo "make soak          send thousands of requests with injected faults, and look for leaks (ARGS='--seed 2')"
	@echo "make conformance   check four real servers, directly and through the proxy (ARGS='--ollama PATH')"
	@echo "make constraints   update constraints.txt (ARGS=--upgrade moves every pin)"

run: $(ENGINE_STAMP)
	$(BIN)/tokenwire serve "$(MODEL)" $(ARGS)

test: lint
	$(PYTEST) --dist loadfile $(ARGS)

test-compiled: $(STAMP)-compiled $(STAMP)-dev
	TOKENWIRE_ENGINE=compiled $(PYTEST) --dist loadfile $(ENGINE_TESTS) $(ARGS)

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

docs: $(STAMP)-fast
	$(BIN)/python scripts/options_doc.py
	$(BIN)/python scripts/rules_doc.py

bench: MODEL = HuggingFaceTB/SmolLM2-1.7B-Instruct
bench: $(STAMP)-dev $(STAMP)-bench .cache/litellm/bin/litellm $(OLLAMA)
	@$(BIN)/python -m bench --model "$(MODEL)" $(OLLAMA:%=--ollama %) $(ARGS)

# LiteLLM pins many packages, so it gets an environment of its own.
.cache/litellm/bin/litellm:
	$(PYTHON) -m venv .cache/litellm
	.cache/litellm/bin/python -m pip install --quiet 'litellm[proxy]==1.108.22'

.cache/ollama/bin/ollama:
	micromamba create --yes --quiet --prefix $(CURDIR)/.cache/ollama --channel conda-forge 'ollama=0.24.0=cpu*'

soak: $(ENGINE_STAMP)
	@$(BIN)/python -m bench.soak $(ARGS)

# One of the four servers is llama-cpp-python's own.
conformance: $(STAMP)-compiled $(STAMP)-bench
	@$(BIN)/python -m bench.conformance --model "$(MODEL)" $(ARGS)

# uv resolves for every platform and Python at once. It gets an environment of its own because
# .venv cannot be set up while the pins disagree with pyproject.toml.
constraints:
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/python -m pip install --quiet uv
	.cache/uv/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
		--all-extras --group dev --group bench --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt $(ARGS)

$(STAMP)-default $(STAMP)-prebuilt $(STAMP)-compiled: $(STAMP)-%: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py --engine $*
	@touch $@

$(STAMP)-fast: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py --fast
	@touch $@

$(STAMP)-dev $(STAMP)-bench: $(STAMP)-%: pyproject.toml constraints.txt | $(ENGINE_STAMP)
	@$(PYTHON) scripts/install.py --group $*
	@touch $@
