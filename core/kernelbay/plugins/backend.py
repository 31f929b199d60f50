"""A backend: one plugin, and what it offered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from kernelbay.devices.device import Device
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.kernel import Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.definition import OpDefinition

REFERENCE = "ref"
BUILT_IN = {REFERENCE: "kernelbay", "numba": "kernelbay-numba", "cuda": "kernelbay-cuda"}
"""Our backends, with their packages. They win any clash with another."""


@dataclass
class Offer:
    """The results of a plugin's hooks."""

    kernels: list[Kernel] = field(default_factory=list)
    perf_records: dict[str, Callable[..., PerfRecord]] = field(default_factory=dict)
    delegates: list[Delegate] = field(default_factory=list)
    ops: list[OpDefinition] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    rewrites: list[Any] = field(default_factory=list)
    fingerprint: str = ""


@dataclass
class Backend:
    name: str
    package: str = ""
    version: str = ""
    status: Literal["ready", "unavailable", "failed", "disabled"] = "ready"
    reason: str = ""
    """Why it is not ready."""
    offer: Offer = field(default_factory=Offer, repr=False)
