# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv

.PHONY: demo test verify lint docs benchmark clean

demo: $(DEMO)/ready
	@$(DEMO)/bin/python examples/demo.py

# The workers are the parallelism, so each gets one BLAS thread. Many tests start a new Python,
# which should not compile the package again.
test: $(DEV)/ready
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
		$(DEV)/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal $(ARGS)

verify: $(DEV)/ready
	OMP_NUM_THREADS=1 $(DEV)/bin/customops verify --builtins --jobs auto $(ARGS)

lint: $(DEV)/ready
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

docs: $(DEV)/ready
	$(DEV)/bin/mkdocs build --strict

benchmark: $(DEV)/ready
	$(DEV)/bin/python -m benchmarks $(ARGS)

$(DEMO)/ready: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python -m pip install --quiet --editable .
	@touch $@

$(DEV)/ready: setup.cfg pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/python -m pip install --quiet --requirement requirements-dev.txt
	@touch $@

clean:
	rm -rf $(DEMO) $(DEV) build dist site *.egg-info
