"""Making a model fail where it would slice past the end of its table of positions.

A Gather of such a table fails by itself. A Slice is cut short, and the one row or none that is left is then
broadcast over the new tokens, which gives wrong results and no error.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from kernelbay.errors import KernelbayError, OutOfRangeError
from kernelbay.graph.ir import Graph, Node
from kernelbay.ops.op import Op

_ONE = "#one"


class PositionLimits:
    """Holds a graph in which each such Slice is checked. The checks are on sizes, so they add no step."""

    def __init__(self, graph: Graph) -> None:
        self._slices: dict[str, Node] = {}
        """By the name of the nodes that check them."""
        varying = {info.name for info in graph.inputs}
        nodes: list[Node] = []
        for node in graph.nodes:
            if _takes_rows_of_table(graph, node, varying):
                name = f"{node.outputs[0]}#limit"
                self._slices[name] = node
                nodes += _checked(node, name)
            else:
                nodes.append(node)
            if not varying.isdisjoint(node.reads):
                varying.update(filter(None, node.outputs))
        one = np.ones(1, np.int64)
        one.flags.writeable = False
        checked = replace(graph, nodes=tuple(nodes), constants={**graph.constants, _ONE: one})
        self.graph = checked if self._slices else graph

    def explained(self, error: KernelbayError) -> KernelbayError:
        """What the error means if one of the checks raised it, and else the error itself."""
        for name, node in self._slices.items():
            if f"(node {name!r})" in str(error):
                return OutOfRangeError(
                    f"Slice (node {node.name!r}): the new positions go past the end of {node.inputs[0]!r}"
                )
        return error


def _takes_rows_of_table(graph: Graph, node: Node, varying: Collection[str]) -> bool:
    """Whether it is table[start:end] along one axis, where both bounds change and the table does not."""
    if node.op.name != "Slice" or node.op.domain or not node.outputs[0]:
        return False
    table, starts, ends, axes, steps = (*node.inputs, None, None)[:5]
    if (
        table in varying
        or starts not in varying
        or ends not in varying
        or axes in varying
        or steps in varying
    ):
        return False
    has_one_axis = axes in graph.constants and graph.constants[axes].size == 1
    return has_one_axis and (
        not steps or (steps in graph.constants and graph.constants[steps].tolist() == [1])
    )


def _checked(node: Node, name: str) -> list[Node]:
    """The Slice, with its end reshaped to max(1, 1 + end - rows) elements. That fails unless end ≤ rows."""
    nodes: list[Node] = []

    def add(op: Op, *inputs: str | None) -> str:
        output = f"{name}{len(nodes)}"
        nodes.append(Node(name, op, inputs, (output,)))
        return output

    table, starts, ends, axes, *steps = node.inputs
    rows = add(Op("Gather"), add(Op("Shape"), table), axes)
    excess = add(Op("Sub"), add(Op("Cast", to=np.dtype(np.int64)), ends), rows)
    ends = add(Op("Reshape"), ends, add(Op("Max"), _ONE, add(Op("Add"), excess, _ONE)))
    return [*nodes, replace(node, inputs=(table, starts, ends, axes, *steps))]
