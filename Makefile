PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-all lint suite

demo: .venv/installed
	$(BIN)/python recipes/picard_soft.py

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-all: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

suite: .venv/installed-suite
	$(BIN)/python recipes/benchmarks/suite.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,dm-control,export,ray,tensorboard,video,wandb]"
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps dm_control
	touch $@

# Box2D has no wheel, and its build needs swig without declaring it.
.venv/installed-suite: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt setuptools swig
	. $(BIN)/activate && pip install --quiet --constraint constraints.txt --no-build-isolation box2d-py
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[suite]"
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --ignore-requires-python gymnax target-gym
	touch $@
