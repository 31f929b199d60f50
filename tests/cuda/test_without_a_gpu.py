"""The CUDA backend without a GPU. A process keeps the machine that it starts on, hence the subprocesses."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import mock_gpu

CHECKS = Path(__file__).with_name("on_device")
needs_numba_cuda = pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_checks(*options, **environment):
    report = python("-m", "pytest", "-q", "-pno:cacheprovider", *options, **environment)
    assert " passed" in report.stdout


@needs_numba_cuda
def test_on_the_simulator():
    run_checks(*sorted(CHECKS.glob("check_*.py")), NUMBA_ENABLE_CUDASIM="1")


@pytest.fixture(scope="module")
def with_the_mock(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the mock GPU is for Linux")
    return mock_gpu.build(tmp_path_factory.mktemp("mock"))


@pytest.mark.slow
@needs_numba_cuda
@pytest.mark.parametrize("topic", ["driver", "tensors", "models", "kernels", "kit"])
def test_on_the_mock_gpu(with_the_mock, topic):
    run_checks(CHECKS / f"check_{topic}.py", **with_the_mock)


WITHOUT_A_GPU = """
import sys, kernelbay
(cuda,) = [backend for backend in kernelbay.Runtime(["cuda", "ref"]).backends if backend.name == "cuda"]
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
