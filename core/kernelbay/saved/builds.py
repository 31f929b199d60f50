"""Deciding which of a file's builds this process can use. A build is all that was planned for one level."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from kernelbay import version
from kernelbay.kernels.code_store import CodeStore
from kernelbay.saved.container import SavedFile

if TYPE_CHECKING:
    from kernelbay._runtime import Runtime


class Build(NamedTuple):
    """A build whose code has been installed."""

    number: int
    """Its position in the file."""
    described: Mapping[str, Any]
    store: CodeStore | None
    """None if no backend compiled anything."""
    other_level: str | None
    """Its level, unless that is this machine's own."""


class Fit(NamedTuple):
    build: Build | None
    obstacle: str | None = None
    """Why the model must be planned afresh. With a build, its code and packs still serve the new plans."""


def fit_of(file: SavedFile, runtime: "Runtime") -> Fit:
    # Only the release that wrote the section of plans knows its form.
    if file.release != version.__version__:
        return Fit(None, f"it was saved by Kernelbay {file.release}, and this is {version.__version__}")
    plans = file.document("plans")
    if plans["store"] is None or not any(build["backends"] for build in plans["builds"]):
        build = Build(number=0, described=plans["builds"][0], store=None, other_level=None)
        return Fit(build, _obstacle(build, plans, runtime))

    backend = plans["store"]["backend"]
    if runtime.backend_order is not None and backend not in (*runtime.backend_order, *runtime.plugins):
        return Fit(None, f"it uses the backend {backend!r}, which is not among this runtime's")
    try:
        store = cast(CodeStore, import_module(plans["store"]["module"]))
    except ImportError:
        return Fit(None, f"it uses the backend {backend!r}, which is not installed")
    if store.fingerprint() != plans["store"]["fingerprint"]:
        return Fit(None, f"it uses another version of the backend {backend!r}")
    if plans["system"] != sys.platform:
        return Fit(None, f"its code is for {plans['system']}, and this system is {sys.platform}")

    saved_levels = [build["level"] for build in plans["builds"]]
    own_levels = store.levels()
    level = next((level for level in own_levels if level in saved_levels), None)
    if level is None:
        return Fit(None, f"its code is for {', '.join(saved_levels)}, and this processor is {own_levels[0]}")
    number = saved_levels.index(level)
    described = plans["builds"][number]
    code = file.section("code")
    store.install(
        {name: code[at : at + size].tobytes() for name, (at, size) in described["routines"].items()}
    )
    build = Build(number, described, store, other_level=None if level == own_levels[0] else level)
    return Fit(build, _obstacle(build, plans, runtime))


def _obstacle(build: Build, plans: Mapping[str, Any], runtime: "Runtime") -> str | None:
    if plans["device"] != runtime.device:
        return f"it was saved for the device {plans['device']!r}, and this runtime's is {runtime.device!r}"
    for backend, saved_version in build.described["backends"].items():
        # The store's own backend has been checked, and loading the backends takes as long as all the rest.
        if build.store is not None and backend == plans["store"]["backend"]:
            continue
        own_version = runtime.dispatcher.records.versions.get(backend)
        if own_version is None:
            return f"it uses the backend {backend!r}, which is not installed, or not among this runtime's"
        if own_version != saved_version:
            return f"it uses another version of the backend {backend!r}"
    return None
