"""Find plugins through entry points, import them, and call their hooks."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import chain
from traceback import clear_frames
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from kernelbay.errors import BackendUnavailable, PluginError, suggestion
from kernelbay.kernels.lazy import LazyKernels
from kernelbay.plugins import hookspecs
from kernelbay.plugins.backend import REFERENCE, Backend, Offer
from kernelbay.version import __version__

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint, IDistribution

GROUP = "kernelbay.backends"
_HOOKS = [name for name in vars(hookspecs) if name.startswith("kernelbay_")]


class _Claim(NamedTuple):
    """A package's claim to a backend's name."""

    name: str
    package: str
    version: str
    load: Callable[[], object]


def discover(enabled: Collection[str] | None, extra: Mapping[str, object]) -> list[Backend]:
    """Every installed backend and those in `extra`, by name. Only these and the enabled ones are loaded."""
    claims = [_Claim(name, package="", version="", load=partial(extra.get, name)) for name in extra]
    claims += [claim for claim in _installed() if claim.name not in extra]
    backends = []
    for claim in sorted(claims, key=lambda claim: (claim.name, claim.package)):
        backend = Backend(claim.name, claim.package, claim.version)
        rivals = sorted(other.package for other in claims if other.name == claim.name and other is not claim)
        is_enabled = enabled is None or claim.name in (*enabled, *extra, REFERENCE)
        if not is_enabled:
            backend.status = "disabled"
            backend.reason = "not among this runtime's backends"
        elif rivals and not _is_namesake(claim):
            backend.status = "failed"
            backend.reason = f"{', '.join(rivals)} claims the same name"
        else:
            _load(backend, claim.load)
        backends.append(backend)
    return backends


def _is_namesake(claim: _Claim) -> bool:
    """Whether the package is the one named after the backend, which keeps that name against any other."""
    wanted = "kernelbay" if claim.name == REFERENCE else f"kernelbay-{claim.name}"
    return claim.package.lower().replace("_", "-") == wanted.lower().replace("_", "-")


def _installed() -> Iterable[_Claim]:
    """Reads package by package, since `entry_points()` raises for all if one's metadata is broken."""
    from importlib_metadata import distributions

    found: dict[str, list[_Claim]] = {}
    for distribution in distributions(path=[entry for entry in sys.path if not _is_missing_archive(entry)]):
        if claims := _claims_of(distribution):
            found.setdefault(claims[0].package, claims)  # the first on the path is the one that is imported
    return chain.from_iterable(found.values())


def _is_missing_archive(entry: object) -> bool:
    """Python lists an archive of its library that seldom exists. A search of it would import `zipfile`."""
    return isinstance(entry, str) and entry.endswith(".zip") and not os.path.exists(entry)


def _claims_of(distribution: "IDistribution") -> list[_Claim]:
    try:
        if f"[{GROUP}]" not in (distribution.read_text("entry_points.txt") or ""):
            return []
    except UnicodeError:  # nothing says that it is a backend
        return []
    package = "unknown"
    version = ""
    try:
        names, versions, requirements = _fields(distribution, "Name", "Version", "Requires-Dist")
        if names:
            package = names[0]
        if versions:
            version = versions[0]
        points = {point.name: point for point in distribution.entry_points.select(group=GROUP)}
    except Exception as error:
        return [_Claim(package, package, version, partial(_refuse, f"its metadata cannot be read: {error}"))]
    return [_Claim(name, package, version, partial(_import, points[name], requirements)) for name in points]


def _fields(distribution: "IDistribution", *names: str) -> list[list[str]]:
    """Each field's values. `distribution.metadata` imports an email parser, for a tenth of our start-up."""
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    headers = text.partition("\n\n")[0]
    return [re.findall(rf"(?im)^{name}: *(.*\S)", headers) for name in names]


def _refuse(reason: str) -> None:
    raise PluginError(reason)


def _import(point: "EntryPoint", requirements: Iterable[str]) -> object:
    for text in requirements:
        if text.lower().startswith("kernelbay"):
            _check_requirement(text)
    return point.load()


def _check_requirement(text: str) -> None:
    if _is_plainly_met(text):
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:  # the usual form, which spares a slow import
        versions = SpecifierSet(text.removeprefix("kernelbay"))
    except InvalidSpecifier:
        from packaging.requirements import Requirement

        requirement = Requirement(text)
        if requirement.name.lower() != "kernelbay":
            return
        if requirement.marker is not None and not requirement.marker.evaluate():
            return
        versions = requirement.specifier
    if not versions.contains(__version__, prereleases=True):
        raise PluginError(f"needs kernelbay{versions}, but kernelbay {__version__} is installed")


def _is_plainly_met(requirement: str) -> bool:
    """Whether it reads as "kernelbay>=0.2" does, and holds. Importing `packaging` would take 5 ms."""
    lowest = requirement.removeprefix("kernelbay>=").split(".")
    installed = __version__.split(".")
    if not all(part.isdecimal() for part in (*lowest, *installed)):
        return False
    return list(map(int, lowest)) <= list(map(int, installed))


def _load(backend: Backend, load: Callable[[], object]) -> None:
    """Give the backend its offer, or else its status and the reason."""
    try:
        backend.offer = _call_hooks(load())
    except (Exception, SystemExit) as error:
        if isinstance(error, BackendUnavailable):
            backend.status = "unavailable"
            backend.reason = str(error)
        else:
            cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            backend.status = "failed"
            backend.reason = " ".join(cause.split())
        # A frame of pluggy's holds the error. That cycle would keep our callers' frames, and so their model.
        clear_frames(error.__traceback__)


def _call_hooks(plugin: object) -> Offer:
    """Each plugin has a manager of its own, so that one that fails halfway leaves nothing behind."""
    manager = pluggy.PluginManager("kernelbay")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    try:
        manager.check_pending()
    except pluggy.PluginValidationError:
        unknown = next(name for name in vars(manager.hook) if name not in _HOOKS)
        raise PluginError(f"there is no hook {unknown!r}{suggestion(unknown, _HOOKS)}") from None
    for name in dir(plugin):
        if name in _HOOKS:
            is_unmarked = not getattr(manager.hook, name).get_hookimpls()
        else:
            is_unmarked = name.startswith("kernelbay_") and callable(getattr(plugin, name))
        if is_unmarked:
            raise PluginError(f"{name} is not marked with @kernelbay.hookimpl")

    def result_of(hook: Callable[[], list[Any]]) -> Any:
        """What the plugin's one implementation of the hook returns, or nothing if it has none."""
        results = hook()
        return results[0] if results else ()

    hooks = manager.hook
    devices = list(result_of(hooks.kernelbay_devices))
    ops = list(result_of(hooks.kernelbay_ops))
    kernels = list(result_of(hooks.kernelbay_kernels))
    return Offer(
        devices=devices,
        ops=ops,
        loaded_kernels=[found for found in kernels if not isinstance(found, LazyKernels)],
        lazy_kernels=[found for found in kernels if isinstance(found, LazyKernels)],
        delegates=list(result_of(hooks.kernelbay_delegates)),
        rewrites=list(result_of(hooks.kernelbay_rewrites)),
        group_compilers=list(result_of(hooks.kernelbay_group_compilers)),
        perf_records=dict(result_of(hooks.kernelbay_perf_records)),
        fingerprint=str(result_of(hooks.kernelbay_fingerprint) or ""),
        levels=[str(level) for level in result_of(hooks.kernelbay_levels)],
        obstacle=lambda: result_of(hooks.kernelbay_obstacle) or None,
    )
