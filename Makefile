# Each target sets up what it needs in .venv. The interpreter is that of .python-version, unless
# you name another, as in PYTHON=python3.15.
VENV ?= .venv
export VENV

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
