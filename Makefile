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

.PHONY: demo test test-slow test-torch lint docs wheels libraries arm-check arm-check-quick gpu-check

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

# These run the numba backend as AArch64 code, under an emulator that they fetch from Debian's packages.
ARM_PYTEST := $(VENV)/arm/python -m pytest -p no:cacheprovider tests/arm/check_arm.py

arm-check-quick: $(VENV)/arm/.ready
	$(ARM_PYTEST) $(PYTEST_ARGS)

# The Cortex-A72 has no dot products.
arm-check: arm-check-quick
	QEMU_CPU=cortex-a72 $(ARM_PYTEST) $(PYTEST_ARGS)
	$(ARM_PYTEST) -m slow $(PYTEST_ARGS)

$(VENV)/arm/.ready: $(PROJECTS) tests/arm/prepare.sh | $(BIN)/pip
	tests/arm/prepare.sh $(@D) $(BIN)/python
	touch $@

# These run the checkout as it stands, so they need no network. The most telling come first. See docs/cuda.md.
GPU_PARTS := gpu-check-models gpu-check-speed gpu-check-products gpu-check-others
GPU_PYTEST = $(PYTHON) -m pytest $(PYTEST_ARGS)
GPU_CHECKS := tests/cuda/on_device
PRODUCTS := MatMul or Gemm or Conv or Attention
.PHONY: $(GPU_PARTS)
$(GPU_PARTS): export PYTHONPATH := $(CURDIR)/core:$(CURDIR)/plugins/cpu_ref:$(CURDIR)/plugins/cuda:$(PYTHONPATH)

gpu-check: $(GPU_PARTS)

gpu-check-models:
	$(GPU_PYTEST) $(foreach topic,models tensors driver kernels,$(GPU_CHECKS)/check_$(topic).py)

gpu-check-speed:
	$(PYTHON) benchmarks/gpu.py

gpu-check-products:
	$(GPU_PYTEST) $(GPU_CHECKS)/check_kit.py -m slow -k "$(PRODUCTS)"

gpu-check-others:
	$(GPU_PYTEST) $(GPU_CHECKS)/check_kit.py -m slow -k "not ($(PRODUCTS))"

# The ONNX Runtime backend is not installed, since the tests share this environment and must not find it.
lint: $(VENV)/.ready-for-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=plugins/onnxruntime $(BIN)/mypy
	PYTHONPATH=plugins/onnxruntime $(BIN)/lint-imports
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
