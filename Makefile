# Each target sets up .venv first, with what it needs.
PYTHON ?= python3
BIN := .venv/bin
# Container images often set it. Every process that a test starts would then compile TensorFlow's Python anew.
unexport PYTHONDONTWRITEBYTECODE

PYTEST := -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
EXTRAS := onnx,litert,heic,tensorboard,wandb,label,supervision
# Every floor that pyproject.toml states for the package and those extras, as a pin.
FLOORS = $(shell $(PYTHON) -c 'import re, tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	lists = [p["dependencies"], *map(p["optional-dependencies"].get, "$(EXTRAS)".split(","))]; \
	print(*(re.sub(">=([^,]+).*", r"==\1", each) for part in lists for each in part))')

.PHONY: demo test test-slow lint test-runtime test-jax test-torch test-oldest test-hub notebook

demo: .venv/.installed
	$(BIN)/python train.py voc --backbone resnet50

test: .venv/.installed-dev
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: .venv/.installed-dev
	$(BIN)/python $(PYTEST) -m slow

# The tests that are marked as needing TensorFlow are skipped.
test-jax test-torch: .venv/.installed-dev
	KERAS_BACKEND=$(@:test-%=%) $(BIN)/python $(PYTEST)

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --editable ".[$(EXTRAS),test]" $(FLOORS)
	.venv-oldest/bin/python $(PYTEST) --ignore tests/backend/test_backends.py --ignore tests/inference/test_hub.py

test-hub:
	$(PYTHON) -m venv .venv-hub
	.venv-hub/bin/python -m pip install --quiet --editable ".[hub,test]"
	.venv-hub/bin/python -m pytest tests/inference/test_hub.py

test-runtime:
	$(PYTHON) -m venv --clear .venv-runtime
	.venv-runtime/bin/python -m pip install --quiet ./runtime
	.venv-runtime/bin/python -I runtime/check.py

notebook: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[onnx]" nbconvert ipykernel
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter nbconvert --to notebook --execute --inplace \
		--ClearMetadataPreprocessor.enabled=True examples/labelling_loop.ipynb

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Most of these packages' modules are never imported, so compiling them all would only cost time.
.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/.installed
