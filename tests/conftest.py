"""The environment of every test, set before anything imports the peers or makes a runtime."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# Tests never touch the user's own cache. Each process has a fresh one, so that no tuning reaches another.
_cache = tempfile.TemporaryDirectory(prefix="kernelbay-tests-")
os.environ["KERNELBAY_CACHE_DIR"] = _cache.name

# Compiled code is shared, though: xdist's workers inherit this variable, and setting it beforehand keeps the
# code from one run to the next. On Windows, making a link needs a privilege.
if os.name == "posix":
    _shared_code = Path(os.environ.setdefault("KERNELBAY_TEST_CACHE_DIR", _cache.name), "code").absolute()
    _shared_code.mkdir(0o755, parents=True, exist_ok=True)
    if not Path(_cache.name, "code").exists():
        Path(_cache.name, "code").symlink_to(_shared_code)


@pytest.fixture(autouse=True, scope="module")
def _forget_saved_code():
    """A process prefers a saved model's code to compiling and storing, which other modules' tests look at."""
    yield
    if saved := sys.modules.get("kernelbay_numba.code.saved"):
        saved.objects.clear()
