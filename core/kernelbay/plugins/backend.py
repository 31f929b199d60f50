"""A backend: one plugin, and what it offered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from kernelbay.devices.device import Device
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.kernel import Kernel
from kernelbay.kernels.lazy import LazyKernels
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.definition import OpDefinition
from kernelbay.plugins.compilers import GroupCompiler

if TYPE_CHECKING:  # A program that loads no model should not wait for the rules' import.
    from kernelbay.rewrite.rules import Rule

REFERENCE = "ref"
"""The name of the reference: the backend that comes with the core, and against which others are checked."""


@dataclass
class Offer:
    """The results of a plugin's hooks."""

    loaded_kernels: list[Kernel] = field(default_factory=list)
    lazy_kernels: list[LazyKernels] = field(default_factory=list)
    perf_records: dict[str, Callable[..., PerfRecord]] = field(default_factory=dict)
    delegates: list[Delegate] = field(default_factory=list)
    ops: list[OpDefinition] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    rewrites: "list[Rule]" = field(default_factory=list)
    group_compilers: list[GroupCompiler] = field(default_factory=list)
    fingerprint: str = ""
    levels: list[str] = field(default_factory=list)
    obstacle: Callable[[], str | None] = lambda: None
    """Calls the hook `kernelbay_obstacle`."""

    @property
    def kernels(self) -> list[Kernel]:
        """All the kernels. Asking for them imports the lazy ones."""
        lazy = [kernel for found in self.lazy_kernels for op in found.ops for kernel in found.of(op)]
        return [*self.loaded_kernels, *lazy]

    @property
    def kernel_devices(self) -> set[str]:
        """The names of the devices that the kernels run on."""
        return {kernel.device for kernel in self.loaded_kernels} | {lazy.device for lazy in self.lazy_kernels}


@dataclass
class Backend:
    """An installed backend, as `Runtime.backends` lists it."""

    name: str
    """The name of its entry point."""
    package: str = ""
    """The pip package that it came in; empty for one that was given in `plugins`."""
    version: str = ""
    """The version of that package."""
    status: Literal["ready", "unavailable", "failed", "disabled"] = "ready"
    """Whether it is in use."""
    reason: str = ""
    """Why it is not ready."""
    offer: Offer = field(default_factory=Offer, repr=False)
    """Its kernels, and all else that its hooks returned."""
