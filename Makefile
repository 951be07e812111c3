PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint wheel bench reference

demo: $(READY)  ## Train the five tutorials on both frameworks
	$(BIN)/dualfit parity

test: $(READY)  ## ARGS go to pytest: make test ARGS="--backend torch"
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

wheel: $(READY)  ## Build the packages, and try the wheel in a new environment
	scripts/check-wheel $(BIN)/python

# Where they are set, the two variables can halve OpenBLAS's speed, and so scikit-learn's.
bench: $(READY)  ## ARGS pick tables: make bench ARGS="fits many"
	$(BIN)/pip install --quiet --editable ".[bench]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ARGS)

reference: $(READY)  ## Write docs/api.md from the docstrings
	$(BIN)/python scripts/reference.py > docs/api.md

$(READY): pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
