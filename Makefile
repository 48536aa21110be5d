# `make demo` and `make test` need only Python 3.11 or later and make. They build their own environment in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint wheel-test

demo: $(INSTALLED)
	$(BIN)/hf-pretrain demo --output runs/demo

test: $(INSTALLED)
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, and trains a model with it from outside the checkout.
wheel-test: $(INSTALLED)
	$(BIN)/python tests/wheel_smoke.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
