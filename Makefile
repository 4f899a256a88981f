PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test soak stubs

# To classify your own photos too: make demo PHOTOS=folder
demo: $(VENV)/.train
	@$(BIN)/python examples/demo.py $${PHOTOS:+"$$PHOTOS"}

test: $(VENV)/.dev
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n auto --dist worksteal -ra

# 200 kills, 3,000 damaged states and 100,000 requests.
soak: $(VENV)/.dev
	$(BIN)/pytest --soak -s tests/daemon -k "random_moments or damaged_state or stay_flat"

stubs: $(VENV)/.dev
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=. --pyi_out=. --grpc_python_out=. protos/edged/v1/edged.proto
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=. --pyi_out=. protos/edged/v1/open_inference.proto

# Installs one extra. scikit-image brings the demo's sample photos.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]" scikit-image
	touch $@
