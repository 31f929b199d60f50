import shutil

import pytest

from kernelbay import Runtime
from saved_helpers import ids, network


@pytest.fixture(scope="session")
def runtime():
    return Runtime(threads=2)


@pytest.fixture(scope="session")
def model(runtime):
    return runtime.load(network())


@pytest.fixture(scope="session")
def _saved_once(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.kbay"
    model.save(path, ids())
    return path


@pytest.fixture
def path(_saved_once, tmp_path):
    """A file of the test's own, in which `model` is saved for `ids()`."""
    return shutil.copy(_saved_once, tmp_path / "model.kbay")
