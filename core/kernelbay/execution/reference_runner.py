"""Running a graph on the reference, although it may hold operators that only a compiler has."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kernelbay.execution.graph_runner import GraphRunner
from kernelbay.execution.resources import Resources
from kernelbay.execution.watching import watched_by
from kernelbay.graph.groups import OWN, REQUIRED, WRITTEN, facts_of
from kernelbay.graph.interpreter import Evaluator
from kernelbay.graph.ir import Graph, Node
from kernelbay.plugins.backend import REFERENCE
from kernelbay.tensors import Array


class ReferenceRunner(Evaluator):
    """A required group has no reference. It runs on its compiler, so that the nodes after it can have one."""

    def __init__(self, resources: Resources, graph: Graph, outer: Mapping[str, Array] | None = None) -> None:
        super().__init__(partial(resources.host_runner.prepare, backend=REFERENCE), graph, outer)
        self._resources = resources
        self._required: dict[Node, GraphRunner] = {}

    def _run_group(self, node: Node, values: Mapping[str, Any]) -> list[Any]:
        if facts_of(node).role != REQUIRED:
            return super()._run_group(node, values)
        fixed = {name: self._fixed[name] for name in node.captures if name in self._fixed}
        if node not in self._required:
            self._required[node] = GraphRunner(self._resources, _graph_of(node), fixed)
        varying = {name: self._read(name, values) for name in node.captures if name not in fixed}
        with watched_by(None):
            return list(self._required[node].run(varying).values())

    def _for_subgraph(self, graph: Graph, outer: Mapping[str, Array]) -> Evaluator:
        return ReferenceRunner(self._resources, graph, outer)


def reference_results(
    resources: Resources, group: Node, values: Mapping[str, Any], constants: Mapping[str, Array]
) -> list[Any]:
    """A group's outputs on the reference. `values` and `constants` hold what it reads."""
    return list(ReferenceRunner(resources, _graph_of(group), constants).run(values).values())


def own_results(resources: Resources, group: Node, inputs: Sequence[Any], model: Graph) -> list[Any]:
    """A group's outputs on its own plan, to set beside those. `inputs` are the values of its captures."""
    values = dict(zip(group.captures, inputs))
    weights = [name for name in values if name in model.constants and values[name] is model.constants[name]]
    constants = {name: values.pop(name) for name in weights}
    with watched_by(None):
        return list(GraphRunner(resources, group.subgraphs[OWN], constants).run(values).values())


def _graph_of(group: Node) -> Graph:
    return Graph(inputs=(), outputs=group.subgraphs[WRITTEN].outputs, nodes=(group,), constants={})
