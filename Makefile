# Everything installs into .venv and .cache; only Python 3.11+ and make are needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
NPM_SERVERS := tests/servers/node_modules

.PHONY: demo test test-model lint format bench constraints

demo: $(VENV)/.runtime
	$(BIN)/checkrein demo

test: $(VENV)/.dev $(NPM_SERVERS)
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

constraints: $(BIN)/uv
	$(BIN)/uv pip compile -q --upgrade --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q -p $(VENV) --compile-bytecode -c constraints.txt -e .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q -p $(VENV) --compile-bytecode -c constraints.txt -e '.[dev]'
	touch $@ $(VENV)/.runtime

# Without Node, the tests of the two npm servers skip.
$(NPM_SERVERS): tests/servers/package.json
	@if command -v npm >/dev/null; then \
		npm install --prefix tests/servers --no-package-lock --no-audit --no-fund --ignore-scripts --silent && touch $@; fi
