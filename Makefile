PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: lab test lint

lab: $(READY)  ## Open the first notebook in JupyterLab
	$(BIN)/workbench lab $(ARGS)

test: $(READY)  ## Run the tests
	$(BIN)/pytest $(ARGS)

lint: $(READY)  ## Check style, types and layering
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[models,dev]"
	touch $@
