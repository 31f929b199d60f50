"""The code cache's third level: object files on disk, each with a checksum.

numba's own `cache=True` keeps stale code after a helper in another file changes, and needs numba to load.
"""

import hashlib
import os
import re
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite

from kernelbay import KernelbayWarning
from kernelbay_numba.code.machine import processor
from kernelbay_numba.fingerprint import source_is_unchanged

MOST_BYTES = 64 * 2**20
"""Room for thousands of routines; a model needs a few dozen."""
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_OUR_FILES = re.compile(r"[0-9a-f]{32}\.o(\.[0-9a-f]{16})?")  # whole, or left by a writer that was killed


def read(cache_dir: Path, key: str) -> bytes | None:
    """The stored code, or None if it is missing, damaged or not to be trusted."""
    path = _path(cache_dir, key)
    try:
        if not _folders_are_private(path):
            return None
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, machine_code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return machine_code if checksum == _checksum(path, machine_code) else None


def write(cache_dir: Path, key: str, machine_code: bytes) -> None:
    """Store the code whole or not at all. A folder that cannot be written just means no disk cache."""
    path = _path(cache_dir, key)
    partial = path.with_suffix(f".o.{os.urandom(8).hex()}")
    with suppress(OSError):
        for folder in (cache_dir, path.parent):
            folder.mkdir(0o755, parents=True, exist_ok=True)
        if not _folders_are_private(path) or not source_is_unchanged():
            return
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
                file.write(_checksum(path, machine_code) + machine_code)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _trim(path.parent)


@cache
def _toolchain() -> str:
    numba = find_spec("numba")
    assert numba and numba.origin
    # Reading its version from the file saves importing it.
    numba_version = Path(numba.origin).with_name("_version.py").read_text("utf-8")
    return f"{numba_version} {llvmlite.__version__} {processor()}"


def _path(cache_dir: Path, key: str) -> Path:
    return cache_dir / "code" / f"{hashlib.sha256(f'{_toolchain()} {key}'.encode()).hexdigest()[:32]}.o"


def _checksum(path: Path, machine_code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + machine_code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Code is run, so it must not come from a place that other users can write."""
    return os.name != "posix" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def _folders_are_private(path: Path) -> bool:
    for folder in (path.parent.parent, path.parent):
        if not _is_private(folder.stat()):
            _warn_once(folder)
            return False
    return True


@cache
def _warn_once(folder: Path) -> None:
    warnings.warn(
        f"compiled code is neither loaded from nor kept in {folder}, because other users can write there: "
        "make it yours with `chown` and `chmod go-w`, or set KERNELBAY_CACHE_DIR to a folder that is",
        KernelbayWarning,
        stacklevel=1,
    )


def _trim(folder: Path) -> None:
    """Delete what has gone unused for longest, until the rest fits."""
    files = [(path.stat(), path) for path in folder.iterdir() if _OUR_FILES.fullmatch(path.name)]
    kept = 0
    for status, path in sorted(files, key=lambda file: -max(file[0].st_atime, file[0].st_mtime)):
        kept += status.st_size
        if kept > MOST_BYTES:
            path.unlink(missing_ok=True)
