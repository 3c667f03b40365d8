PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Where PYTHONDONTWRITEBYTECODE is set, every rank would otherwise compile the sources anew.
COMPILE := $(BIN)/python -m compileall -q dtrain readers launch

.PHONY: demo test lint

# Trains, tests and dumps a small network on 2 ranks.
demo: $(VENV)/.demo
	$(COMPILE)
	$(BIN)/mpiexec -n 2 $(BIN)/dtrain configFile=configs/demo/demo.cntk makeMode=false

test: $(VENV)/.dev
	$(COMPILE)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 2 -q

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[mpich]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[mpich,dev]"
	touch $@
