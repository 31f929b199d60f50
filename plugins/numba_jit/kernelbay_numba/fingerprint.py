"""Digests of this package's source: of all of it for perf records, and of a part for compiled code."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cache

from kernelbay.native import CACHE_LINE, Header

PACKAGE = "kernelbay_numba"

# Parsing every file would slow each start, so imports are found by their text. The pattern matches any
# dotted name in the package, and the names that `from ... import` takes from it, which may be modules too.
_MENTION = re.compile(rb"(kernelbay_numba[\w.]*)(?: import (\([^)]*\)|.*))?")
_NAME = re.compile(rb"\w+")


@cache
def source_digest() -> str:
    """A digest of the whole package."""
    return _digest(_sources())


@cache
def digest_with_imports(modules: frozenset[str]) -> str:
    """A digest of these modules, and of all that they import from the package, however indirectly."""
    return _digest(with_imports(modules))


def with_imports(modules: Iterable[str]) -> set[str]:
    """Those of `modules` that are in the package, and every module of it that importing them can run."""
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module in _sources() and module not in found:
            found.add(module)
            waiting.extend(_mentioned_by(module))
    return found


def source_is_unchanged() -> bool:
    """Whether the files are as they were at first.

    After an edit or an upgrade under a running process, what it compiles belongs to neither version.
    """
    return _read_sources() == _sources()


@cache
def _mentioned_by(module: str) -> set[str]:
    """Every name that could be a module which `module` imports. Too many would do no harm."""
    parent, _, _ = module.rpartition(".")
    names = {parent}
    for dotted, imported in _MENTION.findall(_sources()[module]):
        names.add(dotted.decode())
        names.update(f"{dotted.decode()}.{name.decode()}" for name in _NAME.findall(imported))
    return names


def _digest(modules: Iterable[str]) -> str:
    compiled_in_from_core = (Header._fields, CACHE_LINE)
    digest = hashlib.sha256(repr(compiled_in_from_core).encode())
    for module in sorted(modules):
        digest.update(_sources()[module])
    return digest.hexdigest()[:16]


@cache
def _sources() -> dict[str, bytes]:
    """The text of each module, as it was when the backend was loaded."""
    return _read_sources()


def _read_sources() -> dict[str, bytes]:
    root = os.path.dirname(__file__)
    sources = {}
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        package = PACKAGE + folder.removeprefix(root).replace(os.sep, ".")
        for file in files:
            if file.endswith(".py") and not file.startswith("."):  # Editors leave hidden files.
                module = f"{package}.{file.removesuffix('.py')}".removesuffix(".__init__")
                # Every start reads some hundred files, and pathlib with a buffer takes twice as long.
                with open(os.path.join(folder, file), "rb", buffering=0) as source:
                    sources[module] = source.readall()
    return sources
