# Every target first installs qcnet into .venv, if that is missing or out of date.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint gpu wheel

demo: $(INSTALLED)
	$(BIN)/qcnet demo --out runs/demo

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The CUDA tests and benchmarks. It fails where there is no GPU, rather than skipping them all.
gpu: $(INSTALLED)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA GPU found.')"
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks.network

wheel: $(INSTALLED)
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
