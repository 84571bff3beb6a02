PYTHON ?= python3
VENV ?= .venv
# The generator is older than the runtime, so that its output loads on protobuf 5.29 and later.
PROTO_VENV ?= .venv-proto
PROTO_TOOLS = grpcio-tools==1.71.2 mypy-protobuf==3.7.0 buf-bin
PROTO_OUT ?= .
# Programs and second versions that only tests use.
TOOLS ?= .tools
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
GRPCURL = $(if $(shell command -v grpcurl),,$(if $(CONDA),$(TOOLS)/grpcurl/bin/grpcurl))
PYTEST = PATH="$$PATH:$(abspath $(TOOLS))/grpcurl/bin" $(VENV)/bin/pytest -q

.PHONY: install proto serve demo test test-package test-triton36 lint

install: $(VENV)/.installed-dev

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

# The stem is an extra, so that serving does not wait for the trainer's packages.
$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing into $(VENV); with torch, the first time takes some minutes."
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(TOOLS)/grpcurl/bin/grpcurl:
	$(CONDA) create --quiet --yes --prefix $(abspath $(TOOLS))/grpcurl --override-channels -c conda-forge grpcurl

$(TOOLS)/triton36/triton: | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $(@D) triton==3.6.0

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

serve: $(VENV)/.installed-evaluator
	exec $(VENV)/bin/kernel-env serve $(ARGS)

demo: $(VENV)/.installed-evaluator
	$(VENV)/bin/kernel-env demo $(ARGS)

test: install $(GRPCURL)
	$(PYTEST) -n 2 --dist loadfile $(ARGS)

# Installs the wheel and the git URL into new environments, so it needs the package index.
test-package: install
	$(PYTEST) tests/package/check_installs.py

# The oldest Triton that is supported, in front of the installed one.
test-triton36: export PYTHONPATH = $(abspath $(TOOLS))/triton36
test-triton36: install $(TOOLS)/triton36/triton
	$(VENV)/bin/python -c 'import triton; assert triton.__version__ == "3.6.0", triton.__version__'
	$(PYTEST) tests/evaluator/test_recorder*.py

lint: install $(PROTO_VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	$(PROTO_VENV)/bin/buf lint proto
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s proto PROTO_OUT="$$fresh" && \
		diff -r -x __init__.py -x __pycache__ "$$fresh/kernel_env/v1" kernel_env/v1
