"""The pytest plugin. A test that takes `conformance` runs once for each check of the marked backend:

@pytest.mark.kernelbay_backend("mine")
def test_conformance(conformance):
    conformance.run()
"""

import pytest

from kernelbay._runtime import Runtime
from kernelbay.testing.conformance import checks


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "kernelbay_backend(name, runtime=, largest=, every=, ops=, dtypes=, precision=): "
        "give `conformance` a check for each of the backend's kernels",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("kernelbay_backend")
    if marker is None:
        return
    name = marker.args[0]
    options = {"runtime": Runtime(), **marker.kwargs}
    claims = [backend for backend in options["runtime"].backends if backend.name == name]
    if claims and claims[0].status == "unavailable":  # one that is missing or broken fails below
        skipped = pytest.param(None, marks=pytest.mark.skip(reason=claims[0].reason), id=name)
        metafunc.parametrize("conformance", [skipped])
        return
    found = checks(*marker.args, **options)
    if not found:
        pytest.fail(f"backend {name!r} has nothing to check", pytrace=False)
    metafunc.parametrize("conformance", found, ids=[check.id for check in found])
