"""The code cache's third level: object files on disk, each with a checksum.

numba's own `cache=True` keeps stale code after a helper in another file changes, and needs numba to load.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from kernelbay_numba.code.machine import processor
from kernelbay_numba.fingerprint import source_digest

_CHECKSUM_SIZE = hashlib.sha256().digest_size


@cache
def _toolchain() -> str:
    numba = find_spec("numba")
    assert numba and numba.origin
    # Reading its version from the file saves importing it.
    numba_version = Path(numba.origin).with_name("_version.py").read_text("utf-8")
    return f"{source_digest()} {numba_version} {llvmlite.__version__} {processor()}"


def path_for(cache_dir: Path, key: str) -> Path:
    return cache_dir / "code" / f"{hashlib.sha256(f'{_toolchain()} {key}'.encode()).hexdigest()[:32]}.o"


def _checksum(path: Path, machine_code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + machine_code).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Code is run, so it must not come from a place that other users can write."""
    return os.name != "posix" or (status.st_uid in (0, os.getuid()) and not status.st_mode & 0o022)


def read(path: Path) -> bytes | None:
    """The stored code, or None if it is missing, damaged or not to be trusted."""
    try:
        with path.open("rb") as file:
            trusted = _is_trusted(os.fstat(file.fileno())) and _is_trusted(path.parent.stat())
            stored = file.read() if trusted else b""
    except OSError:
        return None
    checksum, machine_code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return machine_code if checksum == _checksum(path, machine_code) else None


def write(path: Path, machine_code: bytes) -> None:
    """Store the code whole or not at all. A folder that cannot be written just means no disk cache."""
    partial = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
                file.write(_checksum(path, machine_code) + machine_code)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
