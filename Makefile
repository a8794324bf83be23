PYTHON ?= python3
BIN := .venv/bin

# Or each of the tests' many processes would compile the package again.
test test-quick test-gpu: export PYTHONDONTWRITEBYTECODE :=

.PHONY: train test test-quick test-gpu lint docs benchmarks

train: .venv/installed
	$(BIN)/python train.py $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-quick: .venv/installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal --quick $(ARGS)

test-gpu: .venv/installed-test
	$(BIN)/python -m pytest -n 4 --dist worksteal tests/gpu $(ARGS)
	$(BIN)/python benchmarks/gpu.py

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

benchmarks: .venv/installed-bench
	$(BIN)/python benchmarks/renew.py "$(DATA)" $(SECTIONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@
