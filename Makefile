PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench install

run: install
	$(BIN)/airsum run $(ARGS)

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/scale.py

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0 --editable '.[dev]'
	touch $@
