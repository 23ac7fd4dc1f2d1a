# Each target makes its own virtual environment ready first. Only Python 3.11+ and pip are needed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench
.PRECIOUS: $(VENV)/.with-%

demo: $(VENV)/.with-demo
	$(BIN)/python examples/two_workers.py
	$(BIN)/streammetrics replay examples/predictions.csv --true diagnosis --score p_malignant

test: $(VENV)/.with-test
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/pytest -q benchmarks --benchmark-quiet $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]" $(PINS)
	touch $@
