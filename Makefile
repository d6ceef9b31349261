PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-all test-newest lint suite

demo: .venv/installed
	$(BIN)/python recipes/picard_soft.py

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-all: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

# The README's examples, without the constraints and in an environment of their own.
test-newest:
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --upgrade --upgrade-strategy eager . hypothesis pytest
	.venv-newest/bin/pytest tests/test_docs.py -k five_lines
	.venv-newest/bin/python recipes/picard_soft.py --decisions 100000
	.venv-newest/bin/pip list --outdated

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

suite: .venv/installed-suite
	$(BIN)/python recipes/benchmarks/suite.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev,dm-control,export,ray,tensorboard,video,wandb]"
	$(BIN)/pip install --constraint constraints.txt --no-deps dm_control
	touch $@

# Box2D has no wheel, and its build needs swig without declaring it.
.venv/installed-suite: .venv/installed
	$(BIN)/pip install --constraint constraints.txt setuptools swig
	. $(BIN)/activate && pip install --constraint constraints.txt --no-build-isolation box2d-py
	$(BIN)/pip install --constraint constraints.txt --editable ".[suite]"
	$(BIN)/pip install --constraint constraints.txt --no-deps --ignore-requires-python gymnax target-gym
	touch $@
