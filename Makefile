# Every target first installs qcnet into .venv, if that is missing or out of date.
VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
# Where to look for that Python. `make PYTHON=/path/to/python` names another place.
PYTHON ?= python$(VERSION) python3 python "$$(uv python find $(VERSION) 2>/dev/null)"
# Wheels only, so that nothing is ever compiled.
PIP_INSTALL := $(BIN)/python -m pip install --only-binary :all:
WITH_NODE := @if command -v npm >/dev/null; then $(MAKE) --no-print-directory
OR_SKIP := ; else echo "Skipped the page's scripts, which need Node.js."; fi

.PHONY: demo test lint gpu wheel constraints scripts-test scripts-lint

demo: $(INSTALLED)
	$(BIN)/qcnet demo --out runs/demo

test: $(INSTALLED)
	$(WITH_NODE) scripts-test $(OR_SKIP)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/deptry qcnet
	$(BIN)/mypy
	$(WITH_NODE) scripts-lint $(OR_SKIP)

scripts-test: node_modules/.package-lock.json
	npm test

scripts-lint: node_modules/.package-lock.json
	npm run check

# The CUDA tests and benchmarks. It fails where there is no GPU, rather than skipping them all.
gpu: $(INSTALLED)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA GPU found.')"
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks.gpu

wheel: $(INSTALLED)
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

# Move constraints.txt to the latest release of everything. The next target installs them.
constraints: | $(BIN)/python$(VERSION)
	$(PIP_INSTALL) --dry-run --ignore-installed --quiet --report .venv/latest.json ".[dev]"
	$(BIN)/python .ci/constraints.py .venv/latest.json constraints.txt

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(PIP_INSTALL) --constraint constraints.txt --editable ".[dev]"
	touch $@

# A .venv of another Python lacks this file, and is replaced.
$(BIN)/python$(VERSION):
	@for python in $(PYTHON); do \
	  if "$$python" -V 2>/dev/null | grep -q "^Python $(VERSION)\."; then \
	    exec "$$python" -m venv --clear .venv; \
	  fi; \
	done; \
	echo "qcnet needs Python $(VERSION), which was not found. Install it from python.org, or with"; \
	echo "'uv python install $(VERSION)', 'pyenv install $(VERSION)' or 'brew install python@$(VERSION)'."; \
	echo "If it is installed, name it: make PYTHON=/path/to/python$(VERSION)"; \
	exit 1

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund
