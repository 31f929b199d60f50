"""A digest of this package's source, to which compiled code and perf records are tied."""

import hashlib
from functools import cache
from pathlib import Path

from kernelbay.native import CACHE_LINE, Header


@cache
def source_digest() -> str:
    """As the source was when the backend was loaded."""
    digest = hashlib.sha256(repr((Header._fields, CACHE_LINE)).encode())  # what the core has compiled in
    for file in sorted(Path(__file__).parent.rglob("[!.]*.py")):  # editors leave hidden files
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def source_is_unchanged() -> bool:
    """After an edit or an upgrade under a running process, what it compiles belongs to neither version."""
    return source_digest.__wrapped__() == source_digest()
