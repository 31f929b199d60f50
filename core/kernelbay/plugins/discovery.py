"""Find plugins through entry points, import them, and call their hooks."""

from collections.abc import Callable, Collection, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pluggy

from kernelbay.errors import BackendUnavailable, PluginError, suggestion
from kernelbay.plugins import hookspecs
from kernelbay.plugins.backend import REFERENCE, Backend, Offer
from kernelbay.version import __version__

if TYPE_CHECKING:
    from importlib_metadata import Distribution, EntryPoint

GROUP = "kernelbay.backends"
_BUILT_IN = {REFERENCE: "kernelbay", "numba": "kernelbay-numba", "cuda": "kernelbay-cuda"}
_HOOKS = [name for name in vars(hookspecs) if name.startswith("kernelbay_")]


def discover(enabled: Collection[str] | None, extra: Mapping[str, object]) -> list[Backend]:
    """Every installed backend and those in `extra`, by name. Only the enabled ones are imported."""
    from importlib_metadata import entry_points

    backends = [_load(Backend(name), lambda name=name: extra[name]) for name in extra]  # type: ignore[misc]
    points = sorted(entry_points(group=GROUP), key=lambda point: point.name)
    for name, group in groupby(points, key=lambda point: point.name):
        claims = {_identify(point): point for point in group} if name not in extra else {}
        for (package, version, requirements), point in sorted(claims.items(), key=lambda claim: claim[0]):
            backend = Backend(name, package, version)
            backends.append(backend)
            rivals = sorted(rival for rival, _, _ in claims if rival != package)
            if enabled is not None and name not in enabled and name != REFERENCE:
                backend.status, backend.reason = "disabled", "not among this runtime's backends"
            elif rivals and _BUILT_IN.get(name) != package:
                backend.status, backend.reason = "failed", f"{', '.join(rivals)} claims the same name"
            else:
                _load(backend, _importer(point, requirements))
    return sorted(backends, key=lambda backend: (backend.name, backend.package))


def _identify(point: "EntryPoint") -> tuple[str, str, tuple[str, ...]]:
    """The package's name, version and requirements, from one reading of its metadata."""
    distribution: Distribution | None = point.dist
    metadata = distribution.metadata if distribution else None
    if metadata is None:
        return point.module, "", ()
    requirements = tuple(metadata.get_all("Requires-Dist") or ())
    return metadata.get("Name", point.module), metadata.get("Version", ""), requirements


def _importer(point: "EntryPoint", requirements: tuple[str, ...]) -> Callable[[], object]:
    def load() -> object:
        for text in requirements:
            if text.lower().startswith("kernelbay"):
                _check_requirement(text)
        return point.load()

    return load


def _check_requirement(text: str) -> None:
    from packaging.requirements import Requirement

    requirement = Requirement(text)
    if requirement.name.lower() != "kernelbay" or (requirement.marker and not requirement.marker.evaluate()):
        return
    if not requirement.specifier.contains(__version__, prereleases=True):
        raise PluginError(f"needs kernelbay{requirement.specifier}, but kernelbay {__version__} is installed")


def _load(backend: Backend, load: Callable[[], object]) -> Backend:
    try:
        backend.offer = _call_hooks(load())
    except BackendUnavailable as error:
        backend.status, backend.reason = "unavailable", str(error)
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
        backend.status, backend.reason = "failed", " ".join(cause.split())
    return backend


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
