PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEVICE ?= cpu
RUNTIME ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
STUB_VENV := .venv-stubs
STUB_OUT ?= protos
PODMAN ?= podman --runtime runc --cgroup-manager=cgroupfs --events-backend=none
STAND_IN := localhost/tileloom-base:bookworm
BASE ?= $(STAND_IN)
CERTIFICATES := /etc/ssl/certs/ca-certificates.crt

.PHONY: demo install convert torch test lint stubs check-stubs check-wheel image check-image check-cluster benchmark

demo: install
	$(BIN)/tileloom demo

install: $(VENV)/.has-demo

convert torch: %: $(VENV)/.has-%

test: $(VENV)/.has-demo $(VENV)/.has-convert $(VENV)/.has-test
	PATH="$(abspath $(BIN)):$$PATH" TILELOOM_DEVICE=$(DEVICE) pytest $(ARGS)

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

# The CPU image. Unless BASE names one from a registry, its base is made from Debian's packages, which needs root.
image:
	[ "$(BASE)" != $(STAND_IN) ] || $(PODMAN) image exists $(STAND_IN) || \
		mmdebstrap --quiet --variant=minbase --include=python3,python3-venv,python-is-python3,ca-certificates bookworm \
		| $(PODMAN) import - $(STAND_IN)
	$(PODMAN) build --format docker --network=host --volume $(CERTIFICATES):$(CERTIFICATES):ro \
		--build-arg BASE=$(BASE) --target cpu --tag localhost/tileloom:cpu .

check-image: image $(VENV)/.has-test
	PODMAN="$(PODMAN)" $(BIN)/pytest -s deploy/checks/test_image.py

# Needs kube-apiserver, etcd and kubectl.
check-cluster: $(VENV)/.has-test
	$(BIN)/pytest deploy/checks/test_cluster.py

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
