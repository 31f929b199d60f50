"""Compiled code in the cache folder, for any backend. Each file has a checksum, and old ones make room."""

import hashlib
import os
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from kernelbay.errors import KernelbayWarning
from kernelbay.unstored import report_unstored

MOST_BYTES = 64 * 2**20
"""Room for thousands of routines; a model needs a few dozen."""
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_OUR_FILES = re.compile(r"[0-9a-f]{32}\.o(\.[0-9a-f]{16})?")  # whole, or left by a writer that was killed


def read_code(cache_dir: Path, key: str) -> bytes | None:
    """The code that `write_code` stored, or None if it is missing, damaged or not to be trusted."""
    path = _path(cache_dir, key)
    try:
        if not _folders_are_private(path):
            return None
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum = stored[:_CHECKSUM_SIZE]
    machine_code = stored[_CHECKSUM_SIZE:]
    return machine_code if checksum == _checksum(path, machine_code) else None


def write_code(cache_dir: Path, key: str, machine_code: bytes) -> None:
    """Store compiled code whole or not at all. `key` must name all that the code depends on.

    A failure is reported to `kernelbay warm` but not raised, since a run can go on.
    """
    path = _path(cache_dir, key)
    try:
        for folder in (cache_dir, path.parent):
            folder.mkdir(0o755, parents=True, exist_ok=True)
        if not _folders_are_private(path):
            report_unstored("other users can write there")
        else:
            _replace_whole(path, _checksum(path, machine_code) + machine_code)
            with suppress(OSError):  # Another process may be trimming too.
                _trim(path.parent)
    except OSError as error:
        report_unstored(error.strerror or str(error))


def _replace_whole(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".o.{os.urandom(8).hex()}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _path(cache_dir: Path, key: str) -> Path:
    digest = hashlib.sha256(key.encode()).hexdigest()
    return cache_dir / "code" / f"{digest[:32]}.o"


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
    statuses = {path: path.stat() for path in folder.iterdir() if _OUR_FILES.fullmatch(path.name)}

    def last_use(path: Path) -> float:
        return max(statuses[path].st_atime, statuses[path].st_mtime)

    total_size = 0
    for path in sorted(statuses, key=last_use, reverse=True):
        total_size += statuses[path].st_size
        if total_size > MOST_BYTES:
            path.unlink(missing_ok=True)
