"""The CUDA backend without a GPU. numba reads its simulator's switch once, hence the subprocesses."""

import ctypes
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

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
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_the_simulator(marks):
    tests = sorted(Path(__file__).parent.glob("on_device/check_*.py"))
    report = python("-m", "pytest", "-q", "-pno:cacheprovider", "-m", marks, *tests, NUMBA_ENABLE_CUDASIM="1")
    assert " passed" in report.stdout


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
