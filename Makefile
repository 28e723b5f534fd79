PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint sweep

demo: .venv/installed
	$(BIN)/python -m benchmarks demo

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sweep: .venv/installed
	$(BIN)/python -m pip install -e ".[text]"
	$(BIN)/python -m pytest -m sweep

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
