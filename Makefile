VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

.PHONY: run test lint

# Options for `draftline up` go in ARGS: make run ARGS="--port 8080"
run: $(VENV)/.run
	@exec $(BIN)/draftline up $(ARGS)

# Everything on the embedded stores, then all that touches a store again on PostgreSQL and Redis.
test: $(VENV)/.dev
	$(BIN)/pytest
	$(BIN)/pytest --stores=production tests/billing tests/platform tests/web

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@python=$$(PYTHON="$(PYTHON)" scripts/find-python) && echo "Making $(VENV) with $$python" && "$$python" -m venv $(VENV)

$(VENV)/.run: pyproject.toml requirements/run.txt | $(BIN)/pip
	$(PIP) install --requirement requirements/run.txt
	$(PIP) install --quiet --no-deps --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.run requirements/dev.txt requirements/oracle.txt
	$(PIP) install --requirement requirements/dev.txt
	$(PIP) install --quiet --no-deps --requirement requirements/oracle.txt
	@touch $@
