"""Digests of source: of a whole package for perf records, and of what can affect a routine for its code."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kernelbay import KernelError
from kernelbay.native import CACHE_LINE, Header

PACKAGE = "kernelbay_numba"

# Parsing every file would slow each start, so imports are found by their text. The pattern matches any
# dotted name in the package, and the names that `from ... import` takes from it, which may be modules too.
_MENTION = re.compile(rb"(kernelbay_numba[\w.]*)(?: import (\([^)]*\)|.*))?")
_NAME = re.compile(rb"\w+")
_IMPORT = re.compile(rb"^[ \t]*(?:from|import) +(\w+)", re.MULTILINE)

_other_sources: dict[str, dict[str, bytes]] = {}
"""The text of the other packages that have routines, as it was when each was first asked for."""


@cache
def source_digest() -> str:
    """A digest of the whole package."""
    return _digest(_sources())


@cache
def digest_with_imports(modules: frozenset[str]) -> str:
    """A digest of these modules, and of all that they import from the package, however indirectly."""
    return _digest(with_imports(modules))


def is_from_another_package(routine: str) -> bool:
    """Such a routine's name is "module:function". A built-in one's is "file.function"."""
    return ":" in routine


def package_digest(module: str) -> str:
    """A digest of the package that a module is in, and of this backend, for `kernelbay_fingerprint`."""
    return routine_digest([module])


def routine_digest(modules: Iterable[str]) -> str:
    """A digest of this backend, of the modules' packages, and of the helpers that those import.

    A helper is a package named as a backend's is, or a lone module outside the standard library.
    """
    waiting = {module.partition(".")[0] for module in modules} - {"builtins"}
    seen = {PACKAGE}
    digest = hashlib.sha256(source_digest().encode())
    while waiting := waiting - seen:
        package = min(waiting)
        seen.add(package)
        for module, text in sorted(remember_source(package).items()):
            digest.update(f"{module} {len(text)} ".encode() + text)
        waiting |= _helpers_of(package)
    return digest.hexdigest()[:16]


def remember_source(package: str) -> dict[str, bytes]:
    """The text of each module of a top-level package. The first call should closely follow its import."""
    if package not in _other_sources:
        sources = _read_package(package)
        if not sources:
            raise KernelError(f"cannot find the source of {package!r}: a routine must be in a file of Python")
        _other_sources.setdefault(package, sources)
    return _other_sources[package]


@cache
def _helpers_of(package: str) -> set[str]:
    imported = {name.decode() for text in remember_source(package).values() for name in _IMPORT.findall(text)}
    helpers = set()
    for name in imported - sys.stdlib_module_names:
        places = _places_of(name)
        if places and (name.startswith("kernelbay_") or places[0].endswith(".py")):
            helpers.add(name)
    return helpers


def _places_of(package: str) -> list[str]:
    """A top-level package's folders, or a lone module's file. Nothing is imported to find them."""
    if module := sys.modules.get(package):
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
    elif spec := find_spec(package):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return []
    return [place for place in folders or [file] if place and os.path.exists(place)]


def _read_package(package: str) -> dict[str, bytes]:
    sources: dict[str, bytes] = {}
    for place in _places_of(package):
        sources |= (
            _read_folder(package, place) if os.path.isdir(place) else {package: Path(place).read_bytes()}
        )
    return sources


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
    others = list(_other_sources.items())
    return _read_sources() == _sources() and all(_read_package(name) == sources for name, sources in others)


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
    return _read_folder(PACKAGE, os.path.dirname(__file__))


def _read_folder(name: str, root: str) -> dict[str, bytes]:
    sources = {}
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        package = name + folder.removeprefix(root).replace(os.sep, ".")
        for file in files:
            if file.endswith(".py") and not file.startswith("."):  # Editors leave hidden files.
                module = f"{package}.{file.removesuffix('.py')}".removesuffix(".__init__")
                # Every start reads some hundred files, and pathlib with a buffer takes twice as long.
                with open(os.path.join(folder, file), "rb", buffering=0) as source:
                    sources[module] = source.readall()
    return sources
