PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
EDITABLE := --config-settings editable_mode=strict --editable

# A strict editable install links files one by one, so it is redone whenever the list of files changes.
SOURCES := $(sort $(shell find core plugins schemas -type f -not -path '*/__pycache__/*'))
LINKED := $(VENV)/.linked-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: install demo lint compiled test test-gpu gpu bench docs clean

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
	$(BIN)/python tests/support/generated.py

clean:
	rm -rf $(VENV) build runs *.egg-info
