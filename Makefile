PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
EDITABLE := --config-settings editable_mode=strict --editable

# pip compiles nothing here, so Python must be free to keep the bytecode of what it imports. Many containers forbid that,
# and then every process of the tests would compile torch and numba from their source again.
unexport PYTHONDONTWRITEBYTECODE

# A strict editable install links files one by one, so it is redone whenever the list of files changes.
SOURCES := $(sort $(shell find core plugins schemas -type f -not -path '*/__pycache__/*'))
STAMP := .linked-$(firstword $(shell echo $(SOURCES) | cksum))
LINKED := $(VENV)/$(STAMP)

# These tests reach every library that the package requires.
EVERY_LIBRARY := $(shell grep -v '^\#' tests/every_library.txt)

.PHONY: install demo lint compiled quick unit-tests test test-oldest test-gpu gpu bench docs clean

install: $(LINKED)

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) torch setuptools wheel
	$(PIP) $(EDITABLE) '.[dev]'
	touch $@

$(LINKED): $(VENV)/.installed
	rm -f $(VENV)/.linked-*
	$(PIP) --no-deps $(EDITABLE) .
	touch $@

demo: install
	$(BIN)/sr run --object electron --out runs/demo --overwrite

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p scouting_sr
	$(BIN)/lint-imports

# The compiled loops are built once, while the lint runs, and not by each of the tests' workers.
compiled: install
	$(BIN)/python tests/support/compiled.py

test: install
	$(MAKE) --jobs 2 lint compiled
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Lint, types, and the unit and property tests, for use while editing.
quick: install
	$(MAKE) --jobs 2 lint unit-tests

unit-tests: install
	$(BIN)/pytest --quiet -m quick

# uv works out the lowest version of each requirement from pyproject.toml itself, among those that have a wheel.
$(OLDEST)/.installed: pyproject.toml
	test -x $(OLDEST)/bin/pip || $(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip compile --python $(OLDEST)/bin/python --resolution lowest-direct --only-binary :all: \
		--extra dask --extra onnx --extra test --extra xrootd pyproject.toml > $(OLDEST)/requirements.txt
	$(OLDEST)/bin/uv pip install --python $(OLDEST)/bin/python --requirements $(OLDEST)/requirements.txt
	touch $@

$(OLDEST)/$(STAMP): $(OLDEST)/.installed
	rm -f $(OLDEST)/.linked-*
	$(OLDEST)/bin/pip install --quiet --no-deps $(EDITABLE) .
	touch $@

test-oldest: $(OLDEST)/$(STAMP)
	$(OLDEST)/bin/pytest $(EVERY_LIBRARY)

test-gpu: install
	$(BIN)/pytest -m gpu

# Everything that needs a GPU: the tests, then the benchmarks without and with the Triton kernels.
gpu: test-gpu
	SR_TRITON=0 $(MAKE) bench ARGS="network --device cuda"
	SR_TRITON=1 $(MAKE) bench ARGS="network scale --device cuda --epochs 100"

# weaver's ParticleNet needs only torch and numpy, so its other requirements are left out.
bench: install
	$(PIP) --no-deps weaver-core==0.5.5
	$(BIN)/python tests/benchmarks/run.py $(ARGS)

docs: install
	cd tests && $(abspath $(BIN))/python -m support.generated

clean:
	rm -rf $(VENV) $(OLDEST) build runs *.egg-info
