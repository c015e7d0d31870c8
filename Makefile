BIN := .venv/bin
# uv finds or downloads the interpreter in .python-version. If uv is not on the PATH, it is installed in .uv.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --system-certs --only-binary :all: --python $(BIN)/python

.PHONY: demo test lint docs

demo: .venv/installed
	$(BIN)/hipjax demo --output demo --overwrite

test: .venv/installed-development
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/installed-development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-development
	$(BIN)/sphinx-build --quiet --fail-on-warning --builder html docs site

# pyenv's python3 would obey .python-version, which it may lack, so it runs in another directory.
.uv/bin/uv:
	@(cd / && python3 -m venv "$(CURDIR)/.uv" >/dev/null) && .uv/bin/python -m pip install --quiet --only-binary :all: uv \
		|| { echo "error: uv is missing, and python3 could not install it; see https://docs.astral.sh/uv/" >&2; exit 1; }

.venv/created: .python-version | $(UV)
	@$(UV) venv --quiet --system-certs --clear .venv \
		|| { echo "error: Python $$(cat .python-version) is missing, and uv could not download it" >&2; exit 1; }
	@touch $@

.venv/installed: pyproject.toml .venv/created
	$(INSTALL) --editable .
	@touch $@

.venv/installed-development: pyproject.toml .venv/created
	$(INSTALL) --editable '.[test,docs]'
	@touch $@ .venv/installed
