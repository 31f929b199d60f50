"""A stand-in for a full disk, which works for root too."""

from contextlib import contextmanager

import pytest


@contextmanager
def no_room():
    """While this is open, every write that the process makes to a file fails."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
