PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEVICE ?= cpu
RUNTIME ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
STUB_VENV := .venv-stubs
STUB_OUT ?= protos

.PHONY: demo install convert torch test lint stubs check-stubs check-wheel benchmark

demo: install
	$(BIN)/tileloom demo

install: $(VENV)/.has-demo

convert torch: %: $(VENV)/.has-%

test: $(VENV)/.has-demo $(VENV)/.has-convert $(VENV)/.has-test
	PATH="$(abspath $(BIN)):$$PATH" TILELOOM_TEST_DEVICE=$(DEVICE) pytest $(ARGS)

lint: $(VENV)/.has-lint check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/buf lint
	$(BIN)/hadolint Dockerfile
	$(BIN)/lint-imports

benchmark: $(VENV)/.has-torch $(VENV)/.has-test
	$(BIN)/python benchmarks/run.py $(ARGS)

stubs: $(STUB_VENV)/.ready
	PATH="$(STUB_VENV)/bin:$$PATH" python -m grpc_tools.protoc -I protos --python_out=$(STUB_OUT) \
		--pyi_out=$(STUB_OUT) protos/tileloom/v1/*.proto
	PATH="$(STUB_VENV)/bin:$$PATH" python -m grpc_tools.protoc -I protos --grpc_python_out=$(STUB_OUT) \
		--mypy_grpc_out=quiet:$(STUB_OUT) protos/tileloom/v1/vision.proto

check-stubs:
	rm -rf build/stubs && mkdir -p build/stubs
	$(MAKE) stubs STUB_OUT=build/stubs
	diff -r -x '*.proto' -x __pycache__ -x __init__.py -x py.typed build/stubs/tileloom/v1 protos/tileloom/v1

# The demo from a built wheel, in an environment of its own, away from the checkout.
check-wheel:
	set -e; home=$$(mktemp -d); trap 'rm -rf "$$home"' EXIT; \
	$(PYTHON) -m venv "$$home/venv"; \
	"$$home/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$$home" .; \
	"$$home/venv/bin/pip" install --quiet -c constraints.txt "$$(echo "$$home"/*.whl)[$(RUNTIME)]"; \
	cd "$$home"; venv/bin/tileloom demo; test -s tileloom-demo/report/report.html

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs the extra that the target's name ends with.
$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(RUNTIME),$*]"
	touch $@

# Stubs demand a protobuf as new as their generator, so an old generator lives apart.
$(STUB_VENV)/.ready:
	$(PYTHON) -m venv $(STUB_VENV)
	$(STUB_VENV)/bin/pip install --quiet grpcio-tools==1.71.0 mypy-protobuf==3.6.0
	touch $@
