"""Find plugins through entry points, import them, and call their hooks."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import chain
from traceback import clear_frames
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from kernelbay.errors import BackendUnavailable, PluginError, suggestion
from kernelbay.plugins import hookspecs
from kernelbay.plugins.backend import BUILT_IN, REFERENCE, Backend, Offer
from kernelbay.version import __version__

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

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
    claims = [_Claim(name, "", "", partial(extra.get, name)) for name in extra]
    claims += [claim for claim in _installed() if claim.name not in extra]
    backends = []
    for name, package, version, load in sorted(claims, key=lambda claim: (claim.name, claim.package)):
        backend = Backend(name, package, version)
        backends.append(backend)
        rivals = sorted(claim.package for claim in claims if claim.name == name and claim.package != package)
        if enabled is not None and name not in (*enabled, *extra, REFERENCE):
            backend.status, backend.reason = "disabled", "not among this runtime's backends"
        elif rivals and BUILT_IN.get(name) != package:
            backend.status, backend.reason = "failed", f"{', '.join(rivals)} claims the same name"
        else:
            _load(backend, load)
    return backends


def _installed() -> Iterable[_Claim]:
    """Package by package, since `entry_points()` raises for all when one package's metadata is broken."""
    from importlib_metadata import distributions

    found: dict[str, list[_Claim]] = {}
    for distribution in distributions():
        if claims := _claims_of(distribution):
            found.setdefault(claims[0].package, claims)  # the first on the path is the one that is imported
    return chain.from_iterable(found.values())


def _claims_of(distribution: Any) -> list[_Claim]:
    try:
        if f"[{GROUP}]" not in (distribution.read_text("entry_points.txt") or ""):
            return []
    except UnicodeError:  # nothing says that it is a backend
        return []
    package, version = "unknown", ""
    try:
        names, versions, requirements = _fields(distribution, "Name", "Version", "Requires-Dist")
        package, version = [*names, package][0], [*versions, version][0]
        points = {point.name: point for point in distribution.entry_points.select(group=GROUP)}
    except Exception as error:
        return [_Claim(package, package, version, partial(_refuse, f"its metadata cannot be read: {error}"))]
    return [_Claim(name, package, version, partial(_import, points[name], requirements)) for name in points]


def _fields(distribution: Any, *names: str) -> list[list[str]]:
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
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:  # the usual form, which spares a slow import
        versions = SpecifierSet(text.removeprefix("kernelbay"))
    except InvalidSpecifier:
        from packaging.requirements import Requirement

        requirement = Requirement(text)
        applies = not requirement.marker or requirement.marker.evaluate()
        versions = (
            requirement.specifier if applies and requirement.name.lower() == "kernelbay" else SpecifierSet()
        )
    if not versions.contains(__version__, prereleases=True):
        raise PluginError(f"needs kernelbay{versions}, but kernelbay {__version__} is installed")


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
    """A manager of its own for each plugin, so that one that fails halfway leaves nothing behind."""
    manager = pluggy.PluginManager("kernelbay")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    try:
        manager.check_pending()
    except pluggy.PluginValidationError:
        unknown = next(name for name in vars(manager.hook) if name not in _HOOKS)
        raise PluginError(f"there is no hook {unknown!r}{suggestion(unknown, _HOOKS)}") from None
    for name in dir(plugin):
        unmarked = name.startswith("kernelbay_") and name not in _HOOKS and callable(getattr(plugin, name))
        if unmarked or (name in _HOOKS and not getattr(manager.hook, name).get_hookimpls()):
            raise PluginError(f"{name} is not marked with @kernelbay.hookimpl")

    def result(hook: str) -> Any:
        return next(iter(getattr(manager.hook, f"kernelbay_{hook}")()), ())

    lists = {hook: list(result(hook)) for hook in ("devices", "ops", "kernels", "delegates", "rewrites")}
    return Offer(
        **lists, perf_records=dict(result("perf_records")), fingerprint=str(result("fingerprint") or "")
    )
