VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

.PHONY: run test test-all lint

# Options for `draftline up` go in ARGS: make run ARGS="--port 8080"
run: $(VENV)/.run
	@exec $(BIN)/draftline up $(ARGS)

# Three runs at once, as each spends much of its time waiting.
STORED := tests/billing tests/platform tests/web
# These tell nothing more on PostgreSQL and Redis, or start their own.
ONCE := $(addprefix tests/platform/,fleet/test_supervisor.py \
	$(addprefix cli/,test_doctor.py test_mistakes.py test_monitoring.py test_processes.py test_trusted_proxies.py test_tuning.py test_vllm_commands.py) \
	$(addprefix gateway/,test_counters.py test_estimates.py test_other_servers.py test_streams.py \
	test_waiting_for_a_drain.py test_worker_failures.py \
	$(addprefix formats/,test_anthropic_sdk.py test_openai_sdk.py test_responses_sdk.py test_openai_description.py \
	test_charges.py test_long_and_odd_answers.py test_sdk_errors.py test_settings_in_force.py)))
# These are slow, and PostgreSQL is the stricter judge of them.
STRICT := tests/platform/gateway/formats/test_generated_requests.py \
	$(addprefix tests/web/,test_every_route.py test_queries_of_every_page.py admin/test_browse.py)
PROCESSES := tests/cluster tests/deployment tests/e2e tests/releases tests/platform/cli tests/platform/fleet/test_supervisor.py
# `test` must fit in CI's time, so only `test-all` has the tests marked `long`, and repeats things: on a second store, a second screen and other installs.
test: ONCE += $(filter-out $(STRICT),$(wildcard tests/web/test_*.py tests/web/admin/test_*.py)) tests/web/console \
	$(addprefix tests/platform/,api cli doctor fleet gateway/routing gateway/test_bad_requests.py gateway/formats/test_bad_input.py) \
	$(addprefix tests/platform/gateway/,test_http_clients.py test_stop_strings.py test_thinking_budgets.py \
	$(addprefix formats/,test_histories.py test_honoured_or_refused.py test_sloppy_workers.py))
test: STRICT += tests/billing/test_against_a_model.py tests/platform/payments tests/platform/gateway/test_a_models_life.py
test: export PYTEST_ADDOPTS += -m 'not long'
test: SCREENS := -k 'not (browser and phone)'
test: INSTALLS := -k 'not from_checkout and not from_git_url'
test test-all: $(VENV)/.dev
	@$(BIN)/python -m compileall -q billing inference platform web tests/support # or each child may compile them again
	@trap 'kill $$second $$third' INT TERM; logs=$(VENV)/tests; \
	$(BIN)/pytest -p no:cacheprovider --stores=production $(STORED) tests/browser $(SCREENS) $(addprefix --ignore=,$(ONCE)) >$$logs-production.log 2>&1 & second=$$!; \
	$(BIN)/pytest -p no:cacheprovider $(PROCESSES) $(INSTALLS) >$$logs-rest.log 2>&1 & third=$$!; \
	$(BIN)/pytest $(STORED) tests/inference $(addprefix --ignore=,$(PROCESSES) $(STRICT)); first=$$?; wait $$second; second=$$?; wait $$third; third=$$?; \
	echo; echo "On PostgreSQL and Redis:"; cat $$logs-production.log; \
	echo; echo "Whole installations:"; cat $$logs-rest.log; exit $$((first || second || third))

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports

# Codex CLI, Claude Code and opencode against the gateway, with no network but loopback. Options for pytest go in ARGS.
.PHONY: test-agents
test-agents: $(VENV)/.dev tests/agents/node_modules/.installed
	tests/agents/loopback-only $(BIN)/pytest tests/agents $(ARGS)

# No install scripts: opencode's would run it, with the network in reach.
tests/agents/node_modules/.installed: tests/agents/package.json
	cd tests/agents && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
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
