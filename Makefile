PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all lint test-weights

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[dev,label]'
	touch $@

demo: install
	$(BIN)/reelcap demo

# Apart from the tests, so that those can then run with no network.
test-weights: install
	$(BIN)/python -c "from captioning.backbones.weights import find_tokenizer, find_weights as find; find('clip-b32'); find_tokenizer('clip-b32'); find('inception-v3')"

test: test-weights
	$(BIN)/pytest -m 'not slow'

test-all: test-weights
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
