"""A digest of this package's source, to which compiled code and perf records are tied."""

import hashlib
from functools import cache
from pathlib import Path

from kernelbay.native import Header


@cache
def source_digest() -> str:
    digest = hashlib.sha256(repr(Header._fields).encode())  # the one part of the core that is compiled in
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
