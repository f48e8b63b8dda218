# Every target sets up what it needs: Python packages in .venv, programs through scripts/need.
# `make run` installs only what running needs. The others add the development tools.
#
#   make run [CONFIG=file]   the demo, or the proxy with that configuration
#   make test                the test suite
#   make test-uncompiled     the tests of the compiled modules, on their plain .py files
#   make compile             only compile what has changed, as the other targets do first
#   make lint                ruff on everything; strict mypy and the layers of imports on the source
#   make bench               the benchmarks, beside nginx, HAProxy and Traefik
#   make soak                ten minutes of traffic, while things break
#   make fuzz                the native code, against aiohttp's parser and under AddressSanitizer
#   make constraints         pin the dependencies again, after a change to pyproject.toml
#
# ARGS passes options on, as in `make test ARGS="-k burst"`. PYTHON chooses the interpreter.
# DRIPGATE_BUILD=uncompiled runs the plain .py files, and DRIPGATE_BUILD=compiled refuses to.

PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# pip only links the source into .venv. Compiling is left to `make compile`.
INSTALL := env DRIPGATE_BUILD=uncompiled $(PIP_INSTALL) --no-build-isolation --editable

# Empty files that record when each kind of install was done.
CYTHON_INSTALLED := .venv/cython-installed
RUN_INSTALLED := .venv/run-installed
DEV_INSTALLED := .venv/dev-installed
# A change to one of these files installs again.
INSTALL_INPUTS := pyproject.toml constraints.txt

# Debian puts servers in /usr/sbin, which is not on an ordinary user's PATH.
export PATH := $(PATH):/usr/sbin

TESTS :=
# The tests that exercise the compiled modules most, and take little time.
UNCOMPILED_TESTS := tests/engine tests/limits tests/stores tests/proxy tests/fleet/test_lua.py \
	tests/soak tests/test_logs.py tests/test_packaging.py

ifeq ($(DRIPGATE_BUILD),uncompiled)
export PYTHONPATH := $(shell scripts/uncompiled)
BUILD :=
else
BUILD := compile
endif

.PHONY: help run test test-uncompiled compile lint bench soak fuzz constraints
# Each step needs the one before it, and the slow ones use every core already.
.NOTPARALLEL:

help:
	@sed -n '/^$$/q; s/^# \{0,1\}//p' Makefile

run: $(RUN_INSTALLED) $(BUILD)
	$(BIN)/dripgate $(if $(CONFIG),run -c "$(CONFIG)",demo) $(ARGS)

test: $(DEV_INSTALLED) $(BUILD)
	@for need in redis-server nginx haproxy curl chromium "prometheus command -v promtool" \
		"chromium-driver command -v chromedriver" "gcc command -v cc"; do \
		scripts/need $$need || echo "The tests that need it will be skipped." >&2; done
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS) $(ARGS)

test-uncompiled:
	@$(MAKE) --no-print-directory test DRIPGATE_BUILD=uncompiled TESTS="$(UNCOMPILED_TESTS)"

compile: $(RUN_INSTALLED)
	@$(BIN)/python -m scripts.compile

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(DEV_INSTALLED) $(BUILD)
	@scripts/need nginx
	@scripts/need wrk
	@for need in haproxy redis-server; do \
		scripts/need $$need || echo "The benchmarks will go on without it." >&2; done
	@$(BIN)/python -m benchmarks $(ARGS)

soak: $(DEV_INSTALLED) $(BUILD)
	@scripts/need redis-server
	@$(BIN)/python -m tests.soak $(ARGS)

fuzz: $(DEV_INSTALLED) compile
	@$(BIN)/python -m tests.native $(ARGS)

# One file for every supported Python and platform. Pins that still fit are kept, unless
# ARGS=--upgrade.
constraints: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --no-annotate \
		--python-version 3.11 --custom-compile-command "make constraints" \
		--output-file constraints.txt $(ARGS)

$(CYTHON_INSTALLED): $(INSTALL_INPUTS) | $(BIN)/pip
	@scripts/step "Installing Cython and setuptools" $(PIP_INSTALL) Cython setuptools
	@touch $@

$(RUN_INSTALLED): $(CYTHON_INSTALLED)
	@scripts/step "Installing dripgate and its libraries" $(INSTALL) .
	@touch $@

$(DEV_INSTALLED): $(CYTHON_INSTALLED)
	@scripts/step "Installing dripgate and the development tools" $(INSTALL) ".[dev]"
	@touch $@ $(RUN_INSTALLED)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "dripgate needs Python 3.11 or later, which $(PYTHON) is not." \
			"Name one, as in: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; exit 1; }
	@scripts/need python3-venv $(PYTHON) -c 'import ensurepip'
	@scripts/step "Creating a Python environment in .venv" $(PYTHON) -m venv --clear .venv
