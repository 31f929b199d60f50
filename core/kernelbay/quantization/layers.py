"""The nodes that can run in int8: convolutions and matrix products whose weights are constant."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from kernelbay.graph.groups import bodies_of
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.ops.integer_winograd import MOST_CHANNELS
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.prepared_graph import prepare_graph
from kernelbay.tensors import Array

_OPERATORS = ("Conv", "MatMul", "Gemm")
# A sum of more products of bytes could overflow 32 bits.
_LONGEST_SUM = 2**31 // (255 * 127)
# A group of fewer channels, as in a depthwise convolution, leaves most of an integer multiply-add idle.
_FEWEST_CHANNELS_IN_GROUP = 4
_FEWEST_WINOGRAD_CHANNELS = 32


@dataclass(frozen=True, eq=False)
class Layer:
    """A node that multiplies its first input by constant float32 weights."""

    node: Node
    graph: Graph
    """The graph that it lies in, which may be the body of another node."""
    weights: Array
    """As [groups, filters of a group, channels of a group, taps]. A matrix has one group and one tap."""
    shape: tuple[int, ...]
    """The shape of the weights, as the operator takes them."""
    bias: Array | None
    """A convolution's."""

    @property
    def is_convolution(self) -> bool:
        return self.node.op.name == "Conv"

    @property
    def source(self) -> str:
        """The name of the tensor that it multiplies."""
        assert self.node.inputs[0]
        return self.node.inputs[0]

    @property
    def suits_winograd(self) -> bool:
        """Whether it is a plain 3 × 3 convolution, with enough channels to pay for the transforms."""
        attributes = self.node.op.attributes
        steps = (*attributes.get("strides", ()), *attributes.get("dilations", ()), attributes.get("group", 1))
        is_plain = self.shape[2:] == (3, 3) and all(step == 1 for step in steps)
        return is_plain and _FEWEST_WINOGRAD_CHANNELS <= self.channels <= MOST_CHANNELS

    @property
    def channels(self) -> int:
        groups, _, channels_of_group, _ = self.weights.shape
        return int(groups * channels_of_group)


def _is_product(node: Node) -> bool:
    return node.op.name in _OPERATORS and not node.op.domain


def with_weights_fixed(graph: Graph, fed: set[str]) -> Graph:
    """The graph without the inputs that only offer to replace its weights, unless a sample feeds them.

    Some exporters list every weight as an input with a default, and such a weight cannot be quantised.
    """
    weights = {name for node in all_nodes(graph) if _is_product(node) for name in node.inputs[1:]}
    fixed = (weights & set(graph.constants)) - fed
    return replace(graph, inputs=tuple(info for info in graph.inputs if info.name not in fixed))


def find_layers(context: PlanningContext, graph: Graph) -> dict[str, Layer]:
    """The layers of the graph and of its subgraphs, by the names of their nodes."""
    return {layer.node.name: layer for layer in _layers_in(context, graph, outer=None)}


def _layers_in(context: PlanningContext, graph: Graph, outer: Mapping[str, Array] | None) -> Iterator[Layer]:
    given = {**(outer or {}), **graph.constants}
    for info in graph.inputs:
        given.pop(info.name, None)
    outputs = [info.name for info in graph.outputs]
    prepared = prepare_graph(context, graph, constants=given, outputs=outputs, is_nested=outer is not None)
    constants = prepared.constants
    dequantized = {node.outputs[0] for node in graph.nodes if node.op.name == "DequantizeLinear"}
    for node in prepared.nodes:
        for body in bodies_of(node).values():
            visible = {name: constants[name] for name in body.outer_names if name in constants}
            yield from _layers_in(context, body, visible)
        # Weights that the model's file has quantised already run as the file says.
        if _is_product(node) and node.inputs[1] not in dequantized:
            layer = _as_layer(node, graph, constants)
            if layer and np.isfinite(layer.weights).all():
                yield layer


def _as_layer(node: Node, graph: Graph, constants: Mapping[str, Array]) -> Layer | None:
    weights = constants.get(node.inputs[1] or "")
    if weights is None or weights.dtype != np.float32 or not weights.size:
        return None
    attributes = node.op.attributes
    bias = None
    if node.op.name == "Conv":
        groups = attributes.get("group", 1)
        if groups > 1 and weights.shape[1] < _FEWEST_CHANNELS_IN_GROUP:
            return None
        if bias_name := next(iter(node.inputs[2:]), None):
            if bias_name not in constants:
                return None
            bias = constants[bias_name]
        shape = weights.shape
        grouped = weights.reshape(groups, shape[0] // groups, shape[1], prod(shape[2:]))
    else:
        if weights.ndim != 2 or attributes.get("transA"):
            return None
        by_filter = weights if attributes.get("transB") else weights.T
        if attributes.get("alpha", 1) != 1:
            by_filter = by_filter * np.float32(attributes["alpha"])
        shape = by_filter.shape[::-1]
        grouped = by_filter[None, :, :, None]
    if prod(grouped.shape[2:]) > _LONGEST_SUM:
        return None
    return Layer(node=node, graph=graph, weights=grouped, shape=shape, bias=bias)
