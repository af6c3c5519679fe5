PYTHON ?= python3
# The release that the project is tested on. Any from 2.11 works.
TORCH ?= torch==2.13.0
TORCH_FLOOR ?= torch==2.11.0
BIN = .venv/bin
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-floors lint benchmark

demo: .venv/installed
	$(BIN)/pulse-interop demo --overwrite

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

# The same tests, with each dependency at the lowest release that pyproject.toml allows.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	grep -oE '"[a-z0-9.-]+(\[[a-z]+\])?>=[0-9.]+"' pyproject.toml \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' | grep -v '^torch==' > .venv-floors/floors.txt
	.venv-floors/bin/pip install --quiet --constraint .venv-floors/floors.txt "$(TORCH_FLOOR)" \
		--editable ".[dev]"
	OMP_NUM_THREADS=1 .venv-floors/bin/$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks.pipeline

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
