# Every target sets up what it needs: Python packages in .venv, programs through scripts/need.
# `make run` installs only what running needs. The others add the development tools.
#
#   make run [CONFIG=file]   the demo, or the proxy with that configuration
#   make test                the test suite
#   make lint                ruff on everything; strict mypy and the layers of imports on the source
#   make bench               the benchmarks, beside nginx, HAProxy and Traefik
#   make soak                ten minutes of traffic, while things break
#   make constraints         pin the dependencies again, after a change to pyproject.toml
#
# ARGS passes options on, as in `make test ARGS="-k burst"`. PYTHON chooses the interpreter.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# Empty files that record when each kind of install was done.
RUN_INSTALLED := .venv/run-installed
DEV_INSTALLED := .venv/dev-installed
# A change to one of these files installs again.
INSTALL_INPUTS := pyproject.toml constraints.txt

# Debian puts servers in /usr/sbin, which is not on an ordinary user's PATH.
export PATH := $(PATH):/usr/sbin

.PHONY: help run test lint bench soak constraints

help:
	@sed -n '/^$$/q; s/^# \{0,1\}//p' Makefile

run: $(RUN_INSTALLED)
	$(BIN)/dripgate $(if $(CONFIG),run -c "$(CONFIG)",demo) $(ARGS)

test: $(DEV_INSTALLED)
	@for need in redis-server nginx haproxy curl chromium "prometheus command -v promtool" \
		"chromium-driver command -v chromedriver"; do \
		scripts/need $$need || echo "The tests that need it will be skipped." >&2; done
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(DEV_INSTALLED)
	@scripts/need nginx
	@scripts/need wrk
	@for need in haproxy redis-server; do \
		scripts/need $$need || echo "The benchmarks will go on without it." >&2; done
	@$(BIN)/python -m benchmarks $(ARGS)

soak: $(DEV_INSTALLED)
	@scripts/need redis-server
	@$(BIN)/python -m tests.soak $(ARGS)

# One file for every supported Python and platform. Pins that still fit are kept, unless
# ARGS=--upgrade.
constraints: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --no-annotate \
		--python-version 3.11 --custom-compile-command "make constraints" \
		--output-file constraints.txt $(ARGS)

$(RUN_INSTALLED): $(INSTALL_INPUTS) | $(BIN)/pip
	@scripts/step "Installing dripgate and its libraries" $(INSTALL) .
	@touch $@

$(DEV_INSTALLED): $(INSTALL_INPUTS) | $(BIN)/pip
	@scripts/step "Installing dripgate and the development tools" $(INSTALL) ".[dev]"
	@touch $@ $(RUN_INSTALLED)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "dripgate needs Python 3.11 or later, which $(PYTHON) is not." \
			"Name one, as in: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; exit 1; }
	@scripts/need python3-venv $(PYTHON) -c 'import ensurepip'
	@scripts/step "Creating a Python environment in .venv" $(PYTHON) -m venv --clear .venv
