VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

.PHONY: run test test-all lint

# Options for `draftline up` go in ARGS: make run ARGS="--port 8080"
run: $(VENV)/.run
	@exec $(BIN)/draftline up $(ARGS)

# Plain `pytest` runs the quick tests. pyproject.toml describes the markers. The engine has no store, so its tests run once.
test: $(VENV)/.dev
	$(BIN)/pytest tests -n auto -m 'not repeat'
	$(BIN)/pytest tests -n auto -m 'postgres and not repeat' --stores=production --ignore=tests/inference

test-all: $(VENV)/.dev
	$(BIN)/pytest tests -n auto
	$(BIN)/pytest tests -n auto --stores=production --ignore=tests/inference

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports

# Coding agents and frameworks against the gateway, with no network but loopback. Options for pytest go in ARGS.
.PHONY: test-agents
test-agents: $(VENV)/.dev tests/agents/node_modules/.installed .tools/frameworks/.built
	tests/agents/loopback-only $(BIN)/pytest tests/agents $(ARGS)

# No install scripts: opencode's would run it, with the network in reach.
tests/agents/node_modules/.installed: tests/agents/package.json
	cd tests/agents && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	@touch $@

.tools/frameworks/.built: tests/agents/frameworks.txt | $(BIN)/pip
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip --disable-pip-version-check install --requirement $<
	@touch $@

# Each of these installs other people's programs under .tools, and checks ours against them.
#   engines: vLLM on the CPU and llama.cpp's server, as workers.  presets: vLLM's own parsers.  infra: Helm, Kubernetes and the rest.
.PHONY: test-engines test-presets test-infra
test-engines test-presets test-infra: test-%: $(VENV)/.dev
	tests/$*/install
	$(BIN)/pytest tests/$* $(ARGS)

# The gateway beside the LiteLLM proxy, which gets an environment of its own. Options go in ARGS.
.PHONY: bench-gateway
bench-gateway: $(VENV)/.dev .venv-litellm/.built
	$(BIN)/python -m tests.benchmarks.gateway --litellm .venv-litellm $(ARGS)

.venv-litellm/.built: requirements/litellm.txt | $(BIN)/pip
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip --disable-pip-version-check install --requirement $<
	@touch $@

$(BIN)/pip:
	@python=$$(PYTHON="$(PYTHON)" scripts/find-python) && echo "Making $(VENV) with $$python" && "$$python" -m venv $(VENV)

$(VENV)/.run: pyproject.toml requirements/run.txt | $(BIN)/pip
	$(PIP) install --requirement requirements/run.txt
	$(PIP) install --quiet --no-deps --editable .
	@touch $@

# The pins name every dependency but torch's CUDA libraries, which are in by now, so there is nothing to resolve.
$(VENV)/.dev: $(VENV)/.run requirements/dev.txt requirements/oracle.txt
	$(PIP) install --no-deps --requirement requirements/dev.txt --requirement requirements/oracle.txt
	@touch $@
