# Needs only Python 3.11 or later. For another interpreter or folder:
#     make test PYTHON=python3.13 VENV=/tmp/kernelbay-venv
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
PROJECTS := pyproject.toml plugins/numba_jit/pyproject.toml plugins/cuda/pyproject.toml

# What each target needs beyond the three packages, as extras of the core and of the CUDA backend.
core_extras_test := [test]
cuda_extras_test := [test]
core_extras_torch := [test,models]
core_extras_lint := [lint]

.PHONY: demo test test-slow test-torch lint docs wheels libraries gpu-check

demo: $(VENV)/.ready-for-demo
	$(BIN)/python examples/quickstart.py

# Each worker has a core, so threads of NumPy's own would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2

# Needs no network once it is installed. The tests that need the Hugging Face hub skip without it.
test: $(VENV)/.ready-for-test
	$(PYTEST) --dist loadfile $(PYTEST_ARGS)

# The whole conformance kit, every instruction set, ONNX's node tests, long random graphs and real models.
test-slow: $(VENV)/.ready-for-test
	$(PYTEST) --dist worksteal -m "slow and not torch and not libraries" -rfEs $(PYTEST_ARGS)

# The models that PyTorch must export first. It is a large download, and CI leaves it out.
test-torch: $(VENV)/.ready-for-torch
	$(BIN)/python -m pytest -m torch $(PYTEST_ARGS)

# Installs the packages in fresh environments, so it needs a package index.
wheels: $(VENV)/.ready-for-test
	$(PYTEST) --dist worksteal -m wheels tests/wheels $(PYTEST_ARGS)

# Runs other libraries on Kernelbay. They need an environment of their own, and models from the Hugging Face hub.
libraries: $(VENV)/libraries/.ready
	$(VENV)/libraries/bin/python -m pytest -m libraries tests/libraries -rfEs $(PYTEST_ARGS)

# Runs the checkout as it stands, so it needs no network. See docs/cuda.md.
gpu-check: export PYTHONPATH := core:plugins/cpu_ref:plugins/cuda:$(PYTHONPATH)
gpu-check:
	$(PYTHON) -m pytest $(wildcard tests/cuda/on_device/check_*.py)
	$(PYTHON) benchmarks/gpu.py

# The ONNX Runtime backend stays out of the environment, which the tests share. See pyproject.toml.
lint: export PYTHONPATH := plugins/onnxruntime
lint: $(VENV)/.ready-for-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python docs/write_reference.py --check
	$(BIN)/mkdocs build

# Rewrites the API reference from the docstrings, and builds the manual into build/site.
docs: $(VENV)/.ready-for-lint
	$(BIN)/python docs/write_reference.py
	$(BIN)/mkdocs build

# The demo leaves out the CUDA backend, which is a large download and does nothing without a GPU.
$(VENV)/.ready-for-demo: $(PROJECTS) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e . -e plugins/numba_jit
	touch $@

# One pip command, so that the backends' requirement of kernelbay is met by this checkout.
$(VENV)/.ready-for-%: $(PROJECTS) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check \
		-e ".$(core_extras_$*)" -e plugins/numba_jit -e "plugins/cuda$(cuda_extras_$*)"
	touch $@

# Little of these large packages is ever imported, so compiling all of their modules would be wasted time.
$(VENV)/libraries/.ready: $(PROJECTS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		-e ".[libraries]" -e plugins/numba_jit
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
