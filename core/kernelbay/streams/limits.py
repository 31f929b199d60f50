"""Making a model fail where it would slice past the end of its table of positions.

A Gather of such a table fails by itself. A Slice is cut short, and the one row or none that is left is then
broadcast over the new tokens, which gives wrong results and no error.
"""

from collections.abc import Collection, Mapping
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
        numbers = _single_numbers(graph)
        nodes: list[Node] = []
        for node in graph.nodes:
            if _takes_rows_of_table(node, varying, numbers):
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


def _takes_rows_of_table(node: Node, varying: Collection[str], numbers: Mapping[str, float]) -> bool:
    """Whether it is table[start:end] along one axis, where both bounds change and the table does not."""
    if node.op.name != "Slice" or node.op.domain or not node.outputs[0]:
        return False
    table, starts, ends, axes, steps = (*node.inputs, None, None)[:5]
    is_along_one_axis = axes in numbers and (not steps or numbers.get(steps) == 1)
    return is_along_one_axis and table not in varying and starts in varying and ends in varying


def _single_numbers(graph: Graph) -> dict[str, float]:
    """The constants of one element. An exporter may write one as a scalar and an Unsqueeze."""
    numbers = {name: array.item() for name, array in graph.constants.items() if array.size == 1}
    for info in graph.inputs:
        numbers.pop(info.name, None)
    for node in graph.nodes:
        if node.op.name in ("Unsqueeze", "Reshape", "Cast", "Identity") and not node.op.domain:
            source, result = node.inputs[0], node.outputs[0]
            if result and source in numbers:
                numbers[result] = numbers[source]
    return numbers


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
