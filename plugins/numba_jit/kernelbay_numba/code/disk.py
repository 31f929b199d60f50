"""The code cache's third level: object files on disk.

numba's own `cache=True` keeps stale code after a helper in another file changes, and needs numba to load.
"""

import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from kernelbay.native import read_code, report_unstored, write_code
from kernelbay_numba.fingerprint import source_is_unchanged


def read(cache_dir: Path, key: str) -> bytes | None:
    """The stored code, or None if it is missing, damaged or not to be trusted."""
    return read_code(cache_dir, f"{_toolchain()} {key}")


def write(cache_dir: Path, key: str, machine_code: bytes) -> None:
    if source_is_unchanged():
        write_code(cache_dir, f"{_toolchain()} {key}", machine_code)
    else:
        report_unstored("a backend's source changed while it was in use")


@cache
def _toolchain() -> str:
    """What a routine's code depends on, other than our own source and the level."""
    numba = find_spec("numba")
    if numba is None or numba.origin is None:
        raise ModuleNotFoundError("numba is not installed")
    # Reading its version from the file saves importing it.
    numba_version = Path(numba.origin).with_name("_version.py").read_text("utf-8")
    return f"{numba_version} {llvmlite.__version__} {sys.platform}"
