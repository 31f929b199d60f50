import pytest

import kernelbay


@pytest.fixture(scope="session")
def ref():
    return kernelbay.Runtime(["ref"])


@pytest.fixture(params=["reference", "default"])
def either_runtime(request, ref):
    return ref if request.param == "reference" else kernelbay.runtime
