PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 15))'
# Wheels only, so that a missing one is an immediate error and not a long compilation.
PIP_INSTALL := -m pip install --only-binary :all: --no-binary pyjpegls --editable '.[dev]'

.PHONY: demo test lint lock

demo: $(INSTALLED)
	$(BIN)/breastcad demo

# The tests start hundreds of processes, which must not each compile the source code.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q engine node migrations tests/support
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Resolve the latest release of each library in an empty environment, and rewrite the lock file.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/python $(PIP_INSTALL)
	head -n 1 constraints.txt > build/constraints.txt
	build/lock/bin/pip freeze --exclude-editable >> build/constraints.txt
	mv build/constraints.txt constraints.txt

# An existing .venv is replaced only if an older Python created it.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) $(CHECK_VERSION) || { \
	    echo "breastcad needs Python 3.15, but $(PYTHON) is: $$($(PYTHON) --version 2>&1)" >&2; \
	    echo "Install Python 3.15, then run: make $(MAKECMDGOALS) PYTHON=python3.15" >&2; exit 1; }
	@command -v $(CXX) >/dev/null || { \
	    echo "breastcad needs a C++ compiler to build pyjpegls, but $(CXX) is not installed" >&2; exit 1; }
	@$(BIN)/python $(CHECK_VERSION) 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt
	touch $@
