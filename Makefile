.PHONY: setup demo test lint

BIN := .venv/bin

# Installs whatever is missing. It takes a moment when nothing is.
setup:
	@scripts/setup.sh

demo: setup
	@$(BIN)/python -m retoma_cli.demo

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
