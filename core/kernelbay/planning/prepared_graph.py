"""A graph cut down to what some outputs need, with all that depends on no input folded into constants."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kernelbay.errors import KernelbayError, at_node
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import needed_nodes
from kernelbay.ops.catalog import Catalog
from kernelbay.planning.caches import CacheBuffer
from kernelbay.planning.context import PlanningContext
from kernelbay.tensors import Array
from kernelbay.tracing.constants import known
from kernelbay.tracing.shape_values import SHAPE_ARITHMETIC
from kernelbay.tracing.tracer import DEAD_NODES, Untraceable


class PreparedGraph(NamedTuple):
    """The nodes that a run goes through, and what tracing needs to know about their names."""

    nodes: Sequence[Node]
    constants: Mapping[str, Array]
    last_read: Mapping[str, int]
    """The position of the last node that reads a name. An output's lies past the end."""
    decides_shapes: Collection[str]
    """The names whose values reach an input such as Reshape's shape."""
    declared_shapes: Mapping[str, Sequence[int | str | None]]
    """Of the inputs, where the declaration has been checked against the feeds."""
    caches: Mapping[str, CacheBuffer] = {}
    """In a stream, the outputs that may grow in place, with the input that each would be written into."""


def prepare_graph(
    context: PlanningContext,
    graph: Graph,
    *,
    constants: Mapping[str, Array],
    outputs: Sequence[str],
    is_nested: bool,
) -> PreparedGraph:
    """`constants` are the values that are the same in every run. `is_nested` is true of a subgraph."""
    needed = needed_nodes(graph, outputs) if context.rules.is_on(DEAD_NODES) else graph.nodes

    # Folding here, and not only in each trace, makes the results constants in every stage.
    constants = dict(constants)
    nodes = []
    for node in needed:
        folded = _folded(context, node, constants)
        if folded is None:
            nodes.append(node)
        else:
            constants.update(folded)

    last_read = {name: position for position, node in enumerate(nodes) for name in node.reads}
    last_read.update(dict.fromkeys(outputs, len(nodes)))
    return PreparedGraph(
        nodes=nodes,
        constants=constants,
        last_read=last_read,
        decides_shapes=_shape_deciders(context.catalog, nodes),
        declared_shapes={} if is_nested else {info.name: info.shape for info in graph.inputs if info.shape},
    )


def _folded(context: PlanningContext, node: Node, constants: Mapping[str, Array]) -> dict[str, Array] | None:
    """The node's outputs by name, or None if it has to run."""
    if not is_tensor_node(node):
        return None
    if any(name not in constants or constants[name].dtype.hasobject for name in node.reads):
        return None
    if context.chooser.pins.is_on(node):
        return None
    inputs = [known(constants[name]) if name else None for name in node.inputs]
    try:
        results = context.new_tracer().apply(node.op, inputs)
    except (KernelbayError, Untraceable):  # An error comes again, with the node's name, when it is traced.
        return None
    except MemoryError as error:
        raise at_node(error, node.op.name, node.name) from error
    arrays = {}
    for name, value in zip(node.outputs, results):
        if name:
            if value.constant is None:
                return None
            arrays[name] = value.constant
    return arrays


def _shape_deciders(catalog: Catalog, nodes: Sequence[Node]) -> set[str]:
    names: set[str] = set()
    for node in filter(is_tensor_node, reversed(nodes)):
        definition = catalog.resolve(node.op).definition
        computes_a_shape = node.op.name in SHAPE_ARITHMETIC and not names.isdisjoint(node.outputs)
        for position, name in enumerate(node.inputs):
            if name and (computes_a_shape or definition.input_at(position).role == "static"):
                names.add(name)
    return names
