# Each target needs only Python 3.11 or later and make, and builds its own environment.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
INSTALLED := .venv/installed
OLDEST := .venv-oldest
PYTEST := -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile
TOUCH := $(PYTHON) -c "import pathlib, sys; pathlib.Path(sys.argv[1]).touch()"
QUICK := tests/hub/test_older_transformers.py tests/test_formats.py tests/models/test_generation.py \
	tests/encoding/test_windows.py tests/finetuning/test_convex.py tests/tasks/test_metrics.py \
	tests/data/test_decoding.py tests/data/test_hub_datasets.py tests/data/test_tables.py tests/text/test_store.py

.PHONY: demo test test-oldest test-oldest-quick lint wheel-test gpu-check

demo: $(INSTALLED)
	$(BIN)/hf-pretrain demo --output runs/demo

test: $(INSTALLED)
	$(BIN)/python $(PYTEST)

# On the lower bounds in pyproject.toml. Checkpoints are also loaded under the two older transformers.
test-oldest test-oldest-quick: export HF_PRETRAIN_TRANSFORMERS := $(OLDEST)/transformers
test-oldest: $(OLDEST)/installed
	$(OLDEST)/$(SCRIPTS)/python $(PYTEST)

test-oldest-quick: $(OLDEST)/installed
	$(OLDEST)/$(SCRIPTS)/python $(PYTEST) $(QUICK)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, and trains a model with it from outside the checkout.
wheel-test: $(INSTALLED)
	$(BIN)/python tests/wheel_smoke.py

# The table comes first, since a failing test ends the target.
gpu-check: $(INSTALLED)
	$(BIN)/python -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'torch finds no CUDA device.')"
	$(BIN)/python benchmarks/gpu_check.py
	$(BIN)/python -m pytest -q --tb=short tests/test_gpu.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt torch
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	$(TOUCH) $@

$(OLDEST)/$(SCRIPTS):
	$(PYTHON) -m venv $(OLDEST)

$(OLDEST)/installed: pyproject.toml | $(OLDEST)/$(SCRIPTS)
	$(PYTHON) tests/floors.py > $(OLDEST)/floors.txt
	$(OLDEST)/$(SCRIPTS)/pip install --quiet --no-compile --constraint $(OLDEST)/floors.txt --editable ".[test]"
	$(OLDEST)/$(SCRIPTS)/pip install --quiet --upgrade --no-compile --target $(OLDEST)/transformers/5.4.0 transformers==5.4.0 numpy==2.0.2
	$(OLDEST)/$(SCRIPTS)/pip install --quiet --upgrade --no-compile --target $(OLDEST)/transformers/4.57.6 transformers==4.57.6 numpy==2.0.2
	$(TOUCH) $@
