"""The CUDA backend without a GPU. numba reads its simulator's switch once, hence the subprocesses."""

import ctypes
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from kernelbay import BackendUnavailable
from kernelbay_cuda.driver import gpu_name

needs_numba_cuda = pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@needs_numba_cuda
def test_results_on_the_simulator():
    tests = Path(__file__).with_name("on_simulator.py")
    assert (
        " passed"
        in python("-m", "pytest", "-q", "-pno:cacheprovider", tests, NUMBA_ENABLE_CUDASIM="1").stdout
    )


WITHOUT_A_GPU = """
import sys, kernelbay
(cuda,) = [backend for backend in kernelbay.runtime.backends if backend.name == "cuda"]
assert cuda.status == "unavailable" and cuda.reason.startswith(("no NVIDIA driver", "no usable GPU"))
assert not [name for name in sys.modules if name.split(".")[0] in ("numba", "cuda")]
for runtime, options in [(kernelbay.Runtime(device="cuda"), {}), (kernelbay.runtime, {"backend": "cuda"})]:
    try:
        runtime.run("Add", [1.0, 2.0], **options)
    except kernelbay.BackendUnavailable as error:
        print(cuda.reason in str(error))
"""


def test_without_a_gpu_it_steps_aside_quietly_and_raises_when_asked_for():
    done = python("-W", "error", "-c", WITHOUT_A_GPU, CUDA_VISIBLE_DEVICES="", NUMBA_ENABLE_CUDASIM="0")
    assert (done.stdout.split(), done.stderr) == (["True", "True"], "")


class Driver:
    def __init__(self, status):
        self.cuInit = lambda flags: status
        self.cuDeviceGet = lambda device, ordinal: 0

    def cuDeviceGetName(self, name, size, device):
        name.value = b"A GPU"
        return 0

    def cuGetErrorString(self, status, cause):
        ctypes.cast(cause, ctypes.POINTER(ctypes.c_char_p))[0] = b"no CUDA-capable device is detected"


def test_the_drivers_answer_is_passed_on(monkeypatch):
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(ctypes, "CDLL", lambda library: Driver(0))
    assert gpu_name() == "A GPU"
    monkeypatch.setattr(ctypes, "CDLL", lambda library: Driver(100))
    with pytest.raises(BackendUnavailable, match="error 100: no CUDA-capable device"):
        gpu_name()


def compiled(kernel, dtype, arrays, *others, cc):
    from numba import cuda, from_dtype, typeof, types

    tensors = [types.Array(from_dtype(np.dtype(dtype)), rank, layout) for rank, layout in arrays]
    signature = types.void(*tensors, *map(typeof, others))
    return cuda.compile_ptx(kernel.py_func, signature, cc=cc)[0]


@needs_numba_cuda
def test_elementwise_kernels_compile_to_ptx_for_any_rank_and_strides():
    from kernelbay_cuda import device_code

    add = compiled(device_code.add, "float32", [(0, "C"), (2, "A"), (2, "C")], *[(1, 1)] * 3, cc=(9, 0))
    assert ".target sm_90" in add and "add.f32" in add.replace(".rn", "")
    assert ".visible .entry" in compiled(device_code.copy, "int64", [(3, "F"), (3, "A")], cc=(8, 0))


@needs_numba_cuda
@pytest.mark.parametrize(("dtype", "tile", "cc"), [("float32", 16, (9, 0)), ("float64", 32, (8, 0))])
def test_matmul_compiles_to_ptx_in_its_own_precision(dtype, tile, cc):
    from kernelbay_cuda import device_code

    kernel = device_code.tiled_matmul(dtype, tile)
    ptx = compiled(kernel, dtype, [(3, "C"), (2, "C"), (3, "C")], *[(1,)] * 3, 1, 1, 1, cc=cc)
    assert "ld.shared" in ptx and "bar.sync" in ptx
    assert {bits for bits in ("32", "64") if f".f{bits}" in ptx} == {dtype[-2:]}
