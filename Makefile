PYTHON ?= python3.15
BIN := .venv/bin
# Some peers of the benchmark have no wheels for $(PYTHON), so they get a separate environment.
PEER_BASE_PYTHON ?= python3.13
PEER_PYTHON ?= .venv/peers/bin/python

.PHONY: demo test lint docs notebooks bench
.DELETE_ON_ERROR:
.PRECIOUS: .venv/.%

demo: .venv/.base
	$(BIN)/python -m glmkit fit glmkit/datasets/birthwt.csv "low ~ age + lwt + factor(race) + smoke" --family bernoulli

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

notebooks: .venv/.docs
	$(BIN)/python notebooks/run.py

bench: .venv/.test $(filter .venv/%,$(PEER_PYTHON))
	PEER_PYTHON=$(PEER_PYTHON) $(BIN)/python benchmarks/suite.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The interpreter is a copy, so that its timestamp can record a complete installation.
.venv/peers/bin/python: benchmarks/peer-requirements.txt | $(BIN)/python
	PYENV_VERSION=3.13 $(PEER_BASE_PYTHON) -m venv --copies .venv/peers
	$@ -m pip install -q -r $<
	touch $@

.venv/.base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# One stamp for each extra of setup.cfg.
.venv/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
