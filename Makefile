PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/amr/_kernel/*.pyx src/amr/_kernel/*.pxi)

.PHONY: demo test lint bench asan

demo: $(VENV)/.amr
	$(BIN)/amr wordcount README.md docs --ignore-case --top 10

test: $(VENV)/.test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# The kernel's tests on a build with AddressSanitizer, which is kept apart from the usual one.
asan: $(VENV)/.test
	$(INSTALL) setuptools Cython
	CFLAGS="-fsanitize=address -g" $(BIN)/python setup.py --quiet build --force --build-lib build/asan
	LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=4 \
	PYTHONMALLOC=malloc PYTHONPATH=$(CURDIR)/build/asan \
	$(BIN)/pytest -k "not dask and not leak" tests/test_kernel.py tests/test_properties.py

$(VENV)/.amr: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	@touch $@

# s3fs needs an older botocore than moto's boto3 would take. Left to itself, pip searches for
# minutes or gives up, so boto3 is held to the version of the botocore that s3fs chose.
$(VENV)/.test: $(VENV)/.amr
	$(INSTALL) s3fs
	$(INSTALL) --editable '.[test,lint]' \
		"boto3<=$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')"
	@touch $@

$(VENV)/.bench: $(VENV)/.amr
	$(INSTALL) --editable '.[bench]'
	@touch $@
