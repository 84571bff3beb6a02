PYTHON ?= python3
VENV ?= .venv
# Apart from the rest, so that `make proto` does not wait for torch. Pinned, since the output is committed.
PROTO_VENV ?= .venv-proto
PROTO_TOOLS = grpcio-tools==1.86.1 mypy-protobuf==5.1.0 buf-bin==1.75.0
PROTO_OUT ?= .
# Programs and second versions that only tests use.
TOOLS ?= .tools
TRAINER_PYTHON ?= python3.12
OLDEST = triton==3.6.0 protobuf==5.29.6 grpcio==1.75.1 grpcio-health-checking==1.71.2 grpcio-reflection==1.71.2
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
GRPCURL = $(if $(shell command -v grpcurl),,$(if $(CONDA),$(TOOLS)/grpcurl/bin/grpcurl))
PYTEST = PATH="$$PATH:$(abspath $(TOOLS))/grpcurl/bin" $(VENV)/bin/pytest -q

.PHONY: install proto serve demo test test-package test-oldest test-verl test-verifiers lint

install: $(VENV)/.installed-dev

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 12) or sys.exit("Python 3.12 or later is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

# The stem is an extra, so that serving does not wait for the trainer's packages.
$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing into $(VENV); with torch, the first time takes some minutes."
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(TOOLS)/grpcurl/bin/grpcurl:
	$(CONDA) create --quiet --yes --prefix $(abspath $(TOOLS))/grpcurl --override-channels -c conda-forge grpcurl

$(TOOLS)/oldest/triton: | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $(@D) $(OLDEST)

$(PROTO_VENV)/.installed: Makefile
	$(PYTHON) -m venv $(PROTO_VENV)
	$(PROTO_VENV)/bin/pip install --quiet --disable-pip-version-check $(PROTO_TOOLS)
	@touch $@

proto: $(PROTO_VENV)/.installed
	$(PROTO_VENV)/bin/python proto/generate.py $(PROTO_OUT)

serve: $(VENV)/.installed-evaluator
	exec $(VENV)/bin/kernel-env serve $(ARGS)

demo: $(VENV)/.installed-evaluator
	$(VENV)/bin/kernel-env demo $(ARGS)

test: install $(GRPCURL)
	$(PYTEST) -n 2 --dist loadfile $(ARGS)

# Installs the wheel and the git URL into new environments, so it needs the package index.
test-package: install
	$(PYTEST) tests/package/check_installs.py

# The oldest supported Triton, protobuf and gRPC, in front of the installed ones. They have no Python 3.15 build.
test-oldest: export PYTHONPATH = $(abspath $(TOOLS))/oldest
test-oldest: install $(TOOLS)/oldest/triton
	$(VENV)/bin/python -c 'import triton; assert triton.__version__ == "3.6.0", triton.__version__'
	$(PYTEST) -n 2 --dist loadfile tests/evaluator/test_recorder*.py tests/evaluator/test_compiler.py \
		tests/candidates tests/platform/test_serving.py -k 'not plain_harness'

# verl and verifiers hold other libraries to older releases, so each gets an environment of its own. verl needs
# Python 3.12, and verifiers 3.14 at most. verifiers brings version 2 of the MCP SDK, so that is tested there.
$(TOOLS)/%/.installed: pyproject.toml
	$(TRAINER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]' pytest pytest-timeout $(ALSO)
	@touch $@

# verl imports these, and lists them only in its own extras.
test-verl: ALSO = cachetools fastapi msgspec pillow pyzmq TransferQueue uvicorn
test-verl: $(TOOLS)/verl/.installed
	$(<D)/bin/pytest -q tests/adapters/check_verl.py

test-verifiers: ALSO = uv
test-verifiers: $(TOOLS)/verifiers/.installed
	$(<D)/bin/pytest -q tests/adapters/check_verifiers.py tests/adapters/test_mcp.py

lint: install $(PROTO_VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	$(PROTO_VENV)/bin/buf lint proto
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s proto PROTO_OUT="$$fresh" && \
		diff -r -x __init__.py -x __pycache__ "$$fresh/kernel_env/v1" kernel_env/v1
