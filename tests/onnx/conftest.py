import pytest

import kernelbay


@pytest.fixture(scope="session")
def ref():
    return kernelbay.Runtime(["ref"])


@pytest.fixture(params=["reference", "default"])
def either_runtime(request, ref):
    return ref if request.param == "reference" else kernelbay.runtime


@pytest.fixture(params=["reference", pytest.param("default", marks=pytest.mark.slow)])
def either_runtime_slowly(request, ref):
    """For a test that compiles kernels which no other test needs."""
    return ref if request.param == "reference" else kernelbay.runtime
