PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint sweep

demo: .venv/installed
	$(BIN)/python -m benchmarks demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sweep: .venv/installed
	# Ultralytics is under the AGPL, and would bring an OpenCV that needs a display's libraries.
	$(BIN)/python -m pip install --no-deps ultralytics
	$(BIN)/python -m pip install opencv-python-headless polars psutil requests
	$(BIN)/python -m pytest -m sweep

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
