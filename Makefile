# The version in .python-version where it is installed, else python3.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) --version >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test types unit-tests notebooks docs

# The demo needs no development tools, so it does not wait for them.
demo: $(VENV)/.installed
	$(BIN)/archaeology demo

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 types unit-tests

types:
	$(BIN)/mypy

unit-tests:
	$(BIN)/pytest -q -n auto --dist loadscope --nbval --nbval-current-env --nbval-sanitize-with tests/nbval.cfg tests notebooks

# Run the notebooks again and keep their outputs.
notebooks: $(VENV)/.installed-dev
	$(BIN)/python tests/refresh_notebooks.py

docs: $(VENV)/.installed-dev
	$(BIN)/python tests/api_reference.py

$(BIN)/uv: .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet uv
	touch $@

$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@
