import pytest

import kernelbay


@pytest.fixture(scope="session")
def ref():
    return kernelbay.Runtime(["ref"])


@pytest.fixture(scope="session")
def native():
    """It raises where a node would run on the reference."""
    return kernelbay.Runtime(threads=2, fallback="raise")


@pytest.fixture(params=["ref", pytest.param("native", marks=pytest.mark.slow)])
def runtime(request):
    """Each routine takes a second to compile, so only CI runs every test on the native kernels."""
    return request.getfixturevalue(request.param)
