PYTHON ?= python3
UV = .cache/uv/bin/uv
INSTALL = $(UV) pip install --quiet --python .venv --constraints constraints.txt --editable

.PHONY: demo test lint install uv constraints

demo: .venv/installed
	.venv/bin/dermnode demo

test: .venv/installed-test
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: .venv/installed

uv: $(UV)

# Pins the latest release of every dependency.
constraints: $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-annotate --no-header \
		pyproject.toml --output-file constraints.txt

$(UV):
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.14'

# uv finds the interpreter that .python-version names, or downloads it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	@echo "Installing into .venv."
	$(INSTALL) .
	@touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) '.[$*]'
	@touch $@
