"""A group: some of a model's nodes, which a backend runs as one step.

In a graph it is one node, which reads its inputs as a body reads the names around it. It has two bodies.
`WRITTEN` holds the nodes as the file has them, and is what the backend gets. `OWN` holds the same work for
the other backends, and is absent if none of them has one of its operators.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from kernelbay.errors import UnknownOperatorError
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.ops.op import Op
from kernelbay.tensors import Array

WRITTEN = "written"
OWN = "own"

# The roles of a group, which say why it was formed.
REQUIRED = "required"
"""No kernel serves its operators."""
PREFERRED = "preferred"
"""It runs on its compiler unless a tuning has found otherwise."""
ON_TRIAL = "on trial"
"""It runs on its compiler only where a tuning has found that faster."""


class Group(NamedTuple):
    """The nodes that a compiler is handed, with all that they read."""

    nodes: tuple[Node, ...]
    """In running order, as the model's file has them, with its functions inlined."""
    inputs: tuple[ValueInfo, ...]
    """What varies from run to run. Each has its dtype and rank, and the sizes that the model declares."""
    outputs: tuple[ValueInfo, ...]
    """What the rest of the model reads. Only the model's own outputs have a known type."""
    constants: Mapping[str, Array]
    """The weights, and whatever else the nodes read that is the same in every run. They are read-only."""
    is_whole_model: bool
    """Whether nothing else runs between two calls, so that its threads may go on spinning after one."""


class Known:
    """What is known of a model's values before it runs."""

    def __init__(self, constants: Mapping[str, Array], infer: Callable[[], Mapping[str, ValueInfo]]) -> None:
        self._constants = constants
        self._infer = infer

    def constant(self, name: str) -> Array | None:
        """The value of a weight or of a Constant node, or None for any other name."""
        return self._constants.get(name)

    def info(self, name: str) -> ValueInfo:
        """A value's dtype and shape, as far as ONNX's shape inference can tell. Either may be None."""
        if name in self._constants:
            return ValueInfo(name, self._constants[name].dtype, self._constants[name].shape)
        return self._infer().get(name, ValueInfo(name))


class GroupFacts(NamedTuple):
    """The attributes of a group's node."""

    compiler: str
    """The id of the compiler that it was formed for."""
    package: str
    """The pip package which that came in."""
    role: str
    model: str
    """A digest of the model's graph."""
    digest: str
    """A digest of the group within that model."""
    lacking: str
    """Those of its operators that no kernel serves."""


def group_node(facts: GroupFacts, written: Graph, own: Graph | None) -> Node:
    bodies = {WRITTEN: written} if own is None else {WRITTEN: written, OWN: own}
    outputs = tuple(info.name for info in written.outputs)
    first, count = written.nodes[0].name, len(written.nodes)
    return Node(
        name=first if count == 1 else f"{first} + {count - 1} more",
        op=Op("Group", domain="kernelbay", outputs=len(outputs), **facts._asdict()),
        inputs=(),
        outputs=outputs,
        subgraphs=bodies,
        captures=written.outer_names,
    )


def is_group(node: Node) -> bool:
    return node.op.name == "Group" and node.op.domain == "kernelbay"


def facts_of(node: Node) -> GroupFacts:
    return GroupFacts(**node.op.attributes)


def bodies_of(node: Node) -> Mapping[str, Graph]:
    """The node's subgraphs that the core itself may run, which a group's written nodes are not."""
    if is_group(node):
        return {key: body for key, body in node.subgraphs.items() if key != WRITTEN}
    return node.subgraphs


def with_bodies(node: Node, bodies: Mapping[str, Graph]) -> Node:
    """The node with these in the place of its subgraphs of the same keys."""
    subgraphs = {**node.subgraphs, **bodies}
    captures = dict.fromkeys(name for graph in subgraphs.values() for name in graph.outer_names)
    return replace(node, subgraphs=subgraphs, captures=tuple(captures))


def group_digests(graph: Graph) -> set[str]:
    """The digests of all the groups in the graph, at any depth."""
    digests = {facts_of(node).digest for node in graph.nodes if is_group(node)}
    return digests.union(*(group_digests(body) for node in graph.nodes for body in bodies_of(node).values()))


def without_optional_groups(graph: Graph) -> Graph:
    """The graph as it runs on kernels, apart from the operators that they lack."""
    return _dissolved(graph, lambda node: None if facts_of(node).role == REQUIRED else OWN)


def without_groups_on_trial(graph: Graph) -> Graph:
    """The graph without the groups that only a tuning of plain runs speaks for."""
    return _dissolved(graph, lambda node: OWN if facts_of(node).role == ON_TRIAL else None)


def with_only_compilers(graph: Graph, available: Collection[str]) -> Graph:
    """The graph without the groups of compilers whose ids are not among `available`.

    A model meets that case if it was saved or pickled elsewhere. Raises if nothing else can run such a group.
    """

    def key_of(node: Node) -> str | None:
        facts = facts_of(node)
        if facts.compiler in available:
            return None
        if OWN not in node.subgraphs:
            origin = f", from the package {facts.package}" if facts.package else ""
            raise UnknownOperatorError(
                f"the model has operators that no backend defines: {facts.lacking} (node {node.name!r}); "
                f"it needs {facts.compiler}{origin}"
            )
        return OWN

    return _dissolved(graph, key_of)


def as_written(graph: Graph) -> Graph:
    """The graph with each group's written nodes in its place."""
    return _dissolved(graph, lambda node: WRITTEN)


def _dissolved(graph: Graph, key_of: Callable[[Node], str | None]) -> Graph:
    """The graph with each group replaced by the body that `key_of` names. With none, it is `graph` itself."""
    nodes: list[Node] = []
    constants: dict[str, Array] = {}
    for node in graph.nodes:
        if is_group(node) and (key := key_of(node)):
            body = _dissolved(node.subgraphs[key], key_of)
            nodes += body.nodes
            constants.update(body.constants)
        elif node.subgraphs:
            bodies = {label: _dissolved(body, key_of) for label, body in bodies_of(node).items()}
            nodes.append(node if bodies == bodies_of(node) else with_bodies(node, bodies))
        else:
            nodes.append(node)
    if tuple(nodes) == graph.nodes:
        return graph
    return replace(graph, nodes=tuple(nodes), constants={**graph.constants, **constants})
