PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: lab test zoo lint

lab: $(READY)  ## Open the first notebook in JupyterLab
	$(BIN)/workbench lab $(ARGS)

test: $(READY)  ## Run the tests
	@# Hundreds of child processes import these, and PYTHONDONTWRITEBYTECODE would make each compile them anew.
	$(BIN)/python -m compileall -q workbench widgets
	$(BIN)/pytest $(ARGS)

zoo: $(READY)  ## Take real models to engines, and run the tests on large models
	$(BIN)/python benchmarks/zoo.py
	$(BIN)/python benchmarks/parts.py
	$(BIN)/pytest -m zoo -v -n 0 $(ARGS)

lint: $(READY)  ## Check style, types and layering
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -e ".[models,dev]"
	@# pip would compile on one core. Like pip, pass over files that are written for another Python.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@
