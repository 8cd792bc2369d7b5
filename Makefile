PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo check test lint mypy pytest install

demo: install
	$(BIN)/everlearn demo

# The unit tests need no server.
check: TESTS := not benchmark and not integration
test: TESTS := not benchmark
check test: lint
	$(MAKE) --no-print-directory --jobs 2 mypy pytest TESTS='$(TESTS)'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

# With a cold cache it takes a minute or more, which fits into the time that the tests spend waiting.
mypy: .venv/installed-dev
	nice $(BIN)/mypy

pytest: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m '$(or $(TESTS),not benchmark)'

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "everlearn needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
