# Each target first creates or updates .venv. Options for serve or pytest go in ARGS.
PYTHON ?= python3
BIN = .venv/bin
# Without cached bytecode, every import takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test lint docs

serve: .venv/.app
	$(BIN)/hmead serve $(ARGS)

# The small fit compiles the kernels once, and not in each of pytest's workers.
test: .venv/.test
	$(BIN)/python -c "import hmead; hmead.fit(hmead.load_sample()[:60], seed=1).star(0)"
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any warning, such as a broken link, fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html"

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("hmead needs Python 3.15 or newer. Name one, as in: make serve PYTHON=python3.15")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.app: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e .
	touch $@

.venv/.test .venv/.docs: .venv/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -e '.[$*]'
	touch $@
