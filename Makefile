PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := .uv/bin/uv --system-certs
DATA ?= ../shared/data/shanghaitech/part_A
# Ray asks cloud metadata addresses where it is when it starts. This wrapper, which needs root, leaves it loopback alone.
OFFLINE ?= $(if $(filter 0,$(shell id -u)),$(wildcard ../shared/bin/offline))

.PHONY: setup demo test test-cluster gpu lint bench bench-study

setup: .venv/installed

# uv finds the Python of .python-version or downloads it, so `python3` may have any version.
.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

ifneq ($(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null),$(PYTHON_VERSION))
.PHONY: $(BIN)/python
endif
$(BIN)/python: | .uv/bin/uv
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv

.venv/installed: pyproject.toml $(BIN)/python | .uv/bin/uv
	$(UV) pip install --quiet --upgrade --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@

# The S3 server of the cluster tests, which skip without it.
.venv/seaweedfs: | setup
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge seaweedfs

demo: setup
	$(OFFLINE) $(BIN)/bmcount run demo --out runs/demo

test: setup
	$(OFFLINE) $(BIN)/pytest --numprocesses 2 --dist loadfile

test-cluster: setup .venv/seaweedfs
	$(OFFLINE) $(BIN)/pytest -m cluster -s

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m tests.bench.losses --data $(DATA)
	$(BIN)/python -m tests.bench.training --data $(DATA)
	$(BIN)/python -m tests.bench.report
	$(BIN)/python -m tests.bench.data scaling
	$(BIN)/python -m tests.bench.collapse

bench-study: setup
	$(OFFLINE) $(BIN)/python -m tests.bench.study --data $(DATA)

# For a GPU machine with its own PyTorch. It needs neither Ray nor the set-up.
gpu:
	set -e; for enabled in 0 1; do \
		export BMCOUNT_GPU_ACCELERATION=$$enabled; echo "BMCOUNT_GPU_ACCELERATION=$$enabled"; \
		$(PYTHON) -m pytest -m gpu tests/trainable/losses tests/trainable/methods tests/trainable/training; \
		$(PYTHON) -m tests.bench.gpu --data $(DATA); \
	done
	$(PYTHON) -m tests.bench.losses --data $(DATA)
