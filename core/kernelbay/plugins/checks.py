"""Checking what a plugin offers, before any of it is registered."""

from collections.abc import Hashable, Iterable, Sequence
from math import isnan

from kernelbay.devices.device import Device
from kernelbay.errors import PluginError, suggestion
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.definition import OpDefinition, qualified
from kernelbay.ops.precision import PRECISION_NAMES
from kernelbay.plugins.backend import Backend, Offer
from kernelbay.plugins.compilers import GroupCompiler
from kernelbay.tensors import EVERY


def check_backend(backend: Backend) -> None:
    """Raise `PluginError` unless all that the backend offers is of the right kind and well named."""
    offer = backend.offer
    _expect_name("the backend's name", backend.name)
    check_kernels(offer.loaded_kernels)
    _expect_objects("ops", offer.ops, OpDefinition)
    _expect_objects("devices", offer.devices, Device)
    _expect_objects("delegates", offer.delegates, Delegate)
    _expect_objects("group_compilers", offer.group_compilers, GroupCompiler)
    if offer.rewrites:
        from kernelbay.rewrite.rules import Rule  # A plugin with rules has imported it already.

        _expect_objects("rewrites", offer.rewrites, Rule)
    for delegate in offer.delegates:
        _expect_name("a delegate's implementation", delegate.implementation)
        _expect_priority(f"delegate {delegate.implementation!r}", delegate.priority)
    for compiler in offer.group_compilers:
        _expect_name("a group compiler's name", compiler.name)
        _expect_precision(f"group compiler {compiler.name!r}", compiler.precision)
    refuse_repeats("group compiler", [compiler.name for compiler in offer.group_compilers], taken=())
    for name, constructor in offer.perf_records.items():
        if not callable(constructor):
            raise PluginError(f"record type {name!r} needs a constructor, got {constructor!r}")
    for definition in offer.ops:
        if not definition.reference and not definition.decompose:
            raise PluginError(f"operator {definition.name!r} needs a reference or a decomposition")


def check_kernels(kernels: Sequence[Kernel]) -> None:
    """Raise `PluginError` unless one backend's kernels are well formed, and no two have the same id."""
    _expect_objects("kernels", kernels, Kernel)
    for kernel in kernels:
        _check_kernel(kernel)
    ids = [
        f"{qualified(kernel.domain, kernel.op)}/{kernel.device}/{dtype}/{kernel.layout}/{kernel.name}"
        for kernel in kernels
        for dtype in kernel.dtypes or EVERY
    ]
    refuse_repeats("kernel", ids, taken=())


def borrows_a_name(offer: Offer, other_backends: set[str]) -> bool:
    """Whether the offer names a device, a delegate or a record type after another backend."""
    names = [
        *(device.name for device in offer.devices),
        *(delegate.implementation for delegate in offer.delegates),
        *(str(record_type).partition(".")[0] for record_type in offer.perf_records),
    ]
    return not other_backends.isdisjoint(names)


def delegate_key(delegate: Delegate) -> str:
    """No two delegates may have the same."""
    return f"{delegate.name}/{delegate.device}/{delegate.dtype}/{delegate.tag}/{delegate.implementation}"


def refuse_repeats(what: str, offered: Iterable[Hashable], taken: Iterable[Hashable]) -> None:
    seen = set(taken)
    for key in offered:
        if key in seen:
            raise PluginError(f"{what} {key!r} is already registered")
        seen.add(key)


def _check_kernel(kernel: Kernel) -> None:
    if not isinstance(getattr(kernel, "op", None), str):
        raise PluginError(f"kernel {type(kernel).__name__} does not name its `op`")
    label = f"kernel {kernel.name!r} for {kernel.op}"
    for field in ("name", "device", "layout"):
        _expect_name(f"{label}: its {field}", getattr(kernel, field))
    _expect_priority(label, kernel.priority)
    _expect_precision(label, kernel.precision)
    if kernel.dtypes is not None and not isinstance(kernel.dtypes, list | tuple | set | frozenset):
        raise PluginError(f"{label}: dtypes is a list of names, as in ['float32'], got {kernel.dtypes!r}")
    for dtype in kernel.dtypes or ():
        if not isinstance(dtype, str) or dtype not in EVERY:
            raise PluginError(f"{label}: no dtype is named {dtype!r}{suggestion(str(dtype), EVERY)}")


def _expect_objects(hook: str, offered: Sequence[object], kind: type) -> None:
    for item in offered:
        if not isinstance(item, kind):
            raise PluginError(f"kernelbay_{hook} must return {kind.__name__} objects, got {item!r}")


def _expect_name(what: str, name: object) -> None:
    if not isinstance(name, str) or "/" in name:  # A slash separates the parts of an id.
        raise PluginError(f"{what} must be a string without '/', got {name!r}")


def _expect_precision(label: str, precision: object) -> None:
    if not isinstance(precision, str) or precision not in PRECISION_NAMES:
        names = " or ".join(map(repr, PRECISION_NAMES))
        raise PluginError(f"{label}: precision is {names}, got {precision!r}")


def _expect_priority(label: str, priority: object) -> None:
    if not isinstance(priority, int | float) or isnan(priority):
        raise PluginError(f"{label}: priority is a number, got {priority!r}")
