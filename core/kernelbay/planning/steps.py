"""A model's steps as reports and tuning see them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelbay.devices.device import HOST, Device
from kernelbay.dispatch.choice import Choice
from kernelbay.graph.ir import Node
from kernelbay.ops.call import Call
from kernelbay.planning.plan import Transfer
from kernelbay.tensors import Array, Tensor

StepKey: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]


class PlannedStep(NamedTuple):
    """One call of a kernel in a model, or of a compiled group."""

    nodes: tuple[str, ...]
    """The model's own names for the nodes whose work it does."""
    outputs: tuple[str, ...]
    """The names of its results. Those that a rule added end in # and a number."""
    choice: Choice
    """Its kernel, and why the others lost."""
    routine: str = ""
    """The name of the kernel's inner routine, if it gives one."""
    prepare_seconds: float = 0.0
    """The time that packing and compiling took."""
    members: Sequence[Call] = ()
    """The calls that a rule fused into this one."""
    can_be_pinned: bool = False
    """False for a copy that the plan added, which comes and goes with its neighbours' kernels."""
    is_nested: bool = False
    """Whether it lies in the body of an If, a Loop or a Scan."""
    device: Device = HOST
    """Where it runs, and where a watcher finds its tensors."""
    before: Sequence[Transfer] = ()
    """The copies between devices that come just before it."""
    after: Sequence[Transfer] = ()
    """The copies that bring the results back to the host, after a plan's last step."""
    group: Node | None = None
    """For a group of nodes that a backend runs as one step, the node that stands for it."""

    @property
    def key(self) -> StepKey:
        """What is the same for this step in every run, and in every turn of a loop."""
        return self.nodes, self.outputs

    def on_host(self, tensors: Sequence[Tensor | None]) -> list[Array | None]:
        """The step's tensors as NumPy arrays."""
        return [x if x is None or isinstance(x, np.ndarray) else self.device.download(x) for x in tensors]
