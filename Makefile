PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
LOWEST := .venv-lowest
# Tests start hundreds of processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-lowest test-live test-deep live lint generate site constraints

demo: $(READY)
	$(BIN)/preflight demo

# Tests wait on sockets half of the time, so two cores keep four workers busy.
test: $(READY)
	$(BIN)/pytest -q -n 4 --dist worksteal

test-slow: $(READY)
	$(BIN)/pytest -q -n 4 --dist worksteal -m slow

# The quick tests, with each dependency at the lower bound that pyproject.toml declares.
# An older pydantic spells the same JSON schemas another way, so they are not compared.
test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/pytest -q -n 4 --dist worksteal --ignore tests/live -k 'not generated_files'

test-live: $(READY)
	$(BIN)/pytest -v -m 'live and not deep' -n 2 --maxschedchunk 1

test-deep: $(READY)
	$(BIN)/pytest -v -m deep

live: $(READY)
	$(BIN)/python -m tests.live

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

generate: $(READY)
	$(BIN)/python -m tests.generated

site: $(READY)
	$(BIN)/zensical build --clean --strict

constraints: $(READY)
	$(BIN)/pip install -q --upgrade --upgrade-strategy eager -e '.[dev]'
	head -1 constraints.txt > constraints.new
	$(BIN)/pip freeze --exclude-editable >> constraints.new
	mv constraints.new constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

$(LOWEST)/.ready: pyproject.toml constraints.txt .ci/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/requirements.txt
	$(LOWEST)/bin/pip install -q --disable-pip-version-check -r $(LOWEST)/requirements.txt -e .
	touch $@
