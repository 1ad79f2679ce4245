PYTHON ?= python3
VENV ?= .venv
# What the tests and benchmarks run on: this folder, or else the path of a wheel.
PACKAGE ?= --editable .
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/amr/_kernel/*/*.pyx src/amr/_kernel/*/*.pxi)
KERNEL_TESTS := tests/kernel/test_kernel.py tests/kernel/test_tokeniser.py tests/operators/test_columns.py tests/kernel/test_natives.py
PROPERTIES := tests/test_crossing.py tests/test_properties.py
# One more than there are cores, since tests also wait.
PROCESSES ?= $(shell $(PYTHON) -c "import os; print(os.cpu_count() + 1)")
# Read from pyproject.toml, so that they can be installed without compiling the kernel again.
LIST_NEEDS := import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	extras = map(project['optional-dependencies'].get, 'arrow http s3 sql dask test lint bench'.split()); \
	print(*(need for needs in [project['dependencies'], *extras] for need in needs if 'async-mapreduce' not in need), sep='\n')

.PHONY: demo test twin lint bench asan

demo: $(VENV)/.amr
	$(BIN)/python -m benchmarks.demo $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses=$(PROCESSES) --dist=loadgroup $(ARGS)

# The properties on the pure-Python kernel.
twin: $(VENV)/.test
	AMR_KERNEL=python AMR_TEST_EXAMPLES=10 $(BIN)/pytest -k "not dask" $(PROPERTIES) $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src tests/typed.py examples/*.py
	$(BIN)/lint-imports

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

# The kernel's tests on a build with AddressSanitizer, which is kept apart from the usual one.
asan: $(VENV)/.test build/asan
	LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=4 \
	PYTHONMALLOC=malloc PYTHONPATH=$(CURDIR)/build/asan \
	$(or $(RUN),$(BIN)/pytest -k "not dask and not pool and not leak" $(KERNEL_TESTS))

build/asan: $(BUILD_INPUTS) $(shell find src -name '*.py') | $(VENV)/.build
	AMR_CFLAGS="-O0 -g1 -fsanitize=address" $(BIN)/python setup.py --quiet build --build-lib $@
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.build: | $(BIN)/python
	$(INSTALL) build 'setuptools>=77' 'Cython>=3.1'
	@touch $@

$(VENV)/.amr: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) $(PACKAGE)
	@touch $@

# s3fs needs an older botocore than moto's boto3 would take. Left to itself, pip searches for
# minutes or gives up, so boto3 is held to the version of the botocore that s3fs chose.
$(VENV)/.needs: pyproject.toml | $(BIN)/python
	$(INSTALL) s3fs
	$(BIN)/python -c "$(LIST_NEEDS)" >$@.txt
	$(INSTALL) --requirement $@.txt \
		"boto3<=$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')"
	@touch $@

$(VENV)/.test: $(VENV)/.needs $(VENV)/.amr
	@touch $@
