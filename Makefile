VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

.PHONY: run test lint

# Options for `draftline up` go in ARGS: make run ARGS="--port 8080"
run: $(VENV)/.run
	@exec $(BIN)/draftline up $(ARGS)

# Everything on the embedded stores and, at the same time, all that touches a store on PostgreSQL and Redis.
test: $(VENV)/.dev
	@trap 'kill $$second' INT TERM; log=$(VENV)/production-tests.log; \
	$(BIN)/pytest --stores=production -p no:cacheprovider tests/billing tests/platform tests/web >$$log 2>&1 & \
	second=$$!; $(BIN)/pytest; first=$$?; wait $$second; second=$$?; \
	echo; echo "On PostgreSQL and Redis:"; cat $$log; exit $$((first || second))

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
