"""These tests are about the interface, so they run on the reference backend, which compiles nothing."""

import onnxruntime
import pytest

import kernelbay
from kernelbay.onnx import InferenceSession, replace_onnxruntime


@pytest.fixture(scope="session")
def ref():
    return kernelbay.Runtime(["ref"])


@pytest.fixture
def replaced(ref):
    with replace_onnxruntime(runtime=ref) as replacement:
        yield replacement


@pytest.fixture(params=["own class", "replaced"])
def make(request, ref):
    """Makes a session on Kernelbay. Any replacement ends at once, so the session must work without it."""

    def make_session(*args, **kwargs):
        if request.param == "own class":
            return InferenceSession(*args, runtime=ref, **kwargs)
        with replace_onnxruntime(runtime=ref):
            return onnxruntime.InferenceSession(*args, **kwargs)

    return make_session
