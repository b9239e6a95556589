# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
export PYTHON VENV

.PHONY: demo test lint benchmark

demo:
	@ci/install
	@$(VENV)/bin/dask-spca demo

test:
	@ci/install test
	ci/test

lint:
	@ci/install test lint
	ci/lint

benchmark:
	@ci/install benchmark
	$(VENV)/bin/python benchmarks/speed.py
