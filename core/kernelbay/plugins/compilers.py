"""What a backend offers if it takes whole groups of a model's nodes, and not one operator at a time."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from kernelbay.kernels.ids import KernelId
from kernelbay.kernels.kernel import Context
from kernelbay.ops.precision import HIGHEST

if TYPE_CHECKING:  # A program that loads no model should not wait for the graph's modules.
    from kernelbay.graph.groups import Group, Known
    from kernelbay.graph.ir import Node

GROUP = "kernelbay.Group"
"""The operator that stands for a group, in a graph, in a kernel id and in a perf record."""


class GroupCompiler:
    """Says which of a model's nodes it supports, and turns a group of them into one function.

    It keeps no state for a model. Threads share it, and the functions that it returns.
    """

    name: str = "default"
    """Tells apart a backend's compilers. It is the last part of the id."""
    preferred: bool = True
    """Whether it gets its groups before any tuning. If not, it gets only the operators that no other backend
    has, and the groups that a tuning finds it faster for."""
    precision: str = HIGHEST
    """The precision that it meets. With "high", it gets only the nodes that accept that."""

    def declines(self, node: "Node", known: "Known") -> str | None:
        """Why it cannot take the node, or None if it can. It is asked about the nodes of a body, too."""
        raise NotImplementedError(f"{type(self).__name__} needs a `declines`")

    def compile(self, group: "Group", context: Context) -> Callable[[dict[str, Any]], Sequence[Any]]:
        """A function from a dict of the group's inputs by name, to a list of its outputs in their order.

        The function must serve every size that the inputs' shapes allow. It leaves the dict and its values as
        they are, and returns new arrays in host memory. To refuse the group, raise any error.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `compile`")


def group_id(backend: str, name: str) -> KernelId:
    """The id under which reports, pins and perf records know a way to run groups."""
    return KernelId(backend=backend, op=GROUP, device="cpu", dtype="any", layout="plain", name=name)


def is_group_id(text: str) -> bool:
    return KernelId.parse(text).op == GROUP
