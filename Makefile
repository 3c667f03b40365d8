PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

# Trains, tests and dumps a small network on 2 ranks.
demo: $(VENV)/.demo
	$(BIN)/mpiexec -n 2 $(BIN)/dtrain configFile=configs/demo/demo.cntk makeMode=false

test: $(VENV)/.dev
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
