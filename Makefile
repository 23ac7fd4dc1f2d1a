# Each target makes its own virtual environment ready first. Only Python 3.11+ and pip are needed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test bounds installs lint bench all-extras
.PRECIOUS: $(VENV)/.with-%

demo: $(VENV)/.with-demo
	$(BIN)/python examples/two_workers.py
	$(BIN)/python examples/make_clicks.py clicks.csv
	$(BIN)/streammetrics replay clicks.csv --true clicked --score p_click --by country --by device \
		--time at --window 1h --worst 5 --report report.html --title "Click model (simulated)"

test: $(VENV)/.with-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# The tests with every index in a kernel checked, which needs an empty cache.
bounds: $(VENV)/.with-test
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
		NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$cache" $(MAKE) test

# Fresh environments: a wheel, a git URL, the oldest dependencies, and each extra alone.
installs: $(VENV)/.with-test
	$(BIN)/pytest -q tests/install/environments.py $(ARGS)

lint: all-extras $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/pytest -q benchmarks --benchmark-quiet $(ARGS)

# With these installed, `make test` also runs its tests of torch, JAX, Dask, Spark and Ray.
all-extras: $(VENV)/.with-all

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]" $(PINS)
	touch $@
