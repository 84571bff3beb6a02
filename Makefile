PYTHON ?= python3
VENV ?= .venv
# The generator is older than the runtime, so that its output loads on protobuf 5.29 and later.
PROTO_VENV ?= .venv-proto
PROTO_TOOLS = grpcio-tools==1.71.2 mypy-protobuf==3.7.0 buf-bin
PROTO_OUT ?= .

.PHONY: install proto serve demo test lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@

$(PROTO_VENV)/.installed:
	$(PYTHON) -m venv $(PROTO_VENV)
	$(PROTO_VENV)/bin/pip install --quiet $(PROTO_TOOLS)
	touch $@

proto: $(PROTO_VENV)/.installed
	rm -f $(PROTO_OUT)/kernel_env/v1/*_pb2*
	PATH="$(abspath $(PROTO_VENV))/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--python_out=$(PROTO_OUT) --mypy_out=quiet:$(PROTO_OUT) proto/kernel_env/v1/*.proto
	PATH="$(abspath $(PROTO_VENV))/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--grpc_python_out=$(PROTO_OUT) --mypy_grpc_out=quiet:$(PROTO_OUT) \
		$$(grep -l '^service ' proto/kernel_env/v1/*.proto)

serve: install
	$(VENV)/bin/kernel-env serve $(ARGS)

demo: install
	$(VENV)/bin/kernel-env demo

test: install
	$(VENV)/bin/pytest -q -n 2 --dist loadfile $(ARGS)

lint: install $(PROTO_VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(PROTO_VENV)/bin/buf lint proto
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s proto PROTO_OUT="$$fresh" && \
		diff -r -x __init__.py -x __pycache__ "$$fresh/kernel_env/v1" kernel_env/v1
