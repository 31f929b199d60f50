"""What the checks in `cuda/on_device` share."""

import numpy as np
import pytest

import kernelbay_cuda
import kernelbay_ref
import mock_gpu
from kernelbay import Runtime
from kernelbay_cuda.driver import simulating

PLUGINS = {"cuda": kernelbay_cuda, "ref": kernelbay_ref}  # by hand, so that nothing has to be installed
gpu, cpu = (Runtime([], device=device, plugins=PLUGINS) for device in ("cuda", "cpu"))
device = gpu.dispatcher.context("cuda").device
rng = np.random.default_rng(0)

simulator_only = pytest.mark.skipif(not simulating(), reason="stands in for a part of a real GPU")
mock_only = pytest.mark.skipif(not mock_gpu.is_selected(), reason="looks inside the mock GPU")
needs_a_driver = pytest.mark.skipif(simulating(), reason="needs a GPU or the mock of one")
IS_REAL = not simulating() and not mock_gpu.is_selected()
gpu_only = pytest.mark.skipif(not IS_REAL, reason="needs a real GPU")


def floats(*shape):
    return rng.standard_normal(shape, np.float32)
