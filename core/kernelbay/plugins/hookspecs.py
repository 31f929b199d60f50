"""The hooks that a backend may implement. Each but the last is called once, when a runtime is first used."""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import pluggy

from kernelbay.devices.device import Device
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.kernel import Kernel
from kernelbay.kernels.lazy import LazyKernels
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.definition import OpDefinition
from kernelbay.plugins.compilers import GroupCompiler

if TYPE_CHECKING:
    from kernelbay.rewrite.rules import Rule

hookspec = pluggy.HookspecMarker("kernelbay")
hookimpl = pluggy.HookimplMarker("kernelbay")
"""The decorator that marks a backend's function as one of its hooks, such as `kernelbay_kernels`."""


@hookspec
def kernelbay_kernels() -> Iterable[Kernel | LazyKernels]:
    """Kernels: functions decorated with `@kernel`, `Kernel` objects, or `LazyKernels` that stand for many."""


@hookspec
def kernelbay_perf_records() -> Mapping[str, Callable[..., PerfRecord]]:
    """Constructors of perf records, by the type name under which they are stored."""


@hookspec
def kernelbay_delegates() -> Iterable[Delegate]:
    """Shared routines, such as a gemm, for any backend's kernels to bind."""


@hookspec
def kernelbay_ops() -> Iterable[OpDefinition]:
    """Definitions of new operators."""


@hookspec
def kernelbay_devices() -> Iterable[Device]:
    """Devices, with their memory and timers."""


@hookspec
def kernelbay_rewrites() -> "Iterable[Rule]":
    """Graph rules, made with `kernelbay.rewrite.rule`."""


@hookspec
def kernelbay_group_compilers() -> Iterable[GroupCompiler]:
    """Compilers that take whole groups of a model's nodes."""


@hookspec
def kernelbay_fingerprint() -> str:
    """A string that changes whenever the kernels do. Perf records are tied to it and to the version."""


@hookspec
def kernelbay_levels() -> Iterable[str]:
    """The names of the levels of processor features for which the backend can compile ahead of time."""


@hookspec
def kernelbay_obstacle() -> str | None:
    """Why the backend cannot work after all, where finding that out is too slow for every start.

    It is called when backends are listed, and when a call has raised `BackendUnavailable`. With a reason, the
    backend becomes unavailable, and the call is made again without it.
    """
