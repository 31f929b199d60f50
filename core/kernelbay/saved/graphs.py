"""A graph as JSON, and back. It is what every later release plans from, so its form must not change."""

from typing import Any

import numpy as np

from kernelbay.errors import ModelError
from kernelbay.graph.ir import Graph, Node
from kernelbay.ops.op import Op
from kernelbay.saved.values import Decoder, Encoder, Unsavable


def encoded_graph(graph: Graph, *, constants: Encoder, attributes: Encoder) -> dict[str, Any]:
    """The two encoders may put their arrays in different sections."""
    return {
        "inputs": [attributes.declaration(info) for info in graph.inputs],
        "outputs": [attributes.declaration(info) for info in graph.outputs],
        "nodes": [_encoded_node(node, constants=constants, attributes=attributes) for node in graph.nodes],
        "constants": {
            name: constants.encode(np.asarray(array, order="C")) for name, array in graph.constants.items()
        },
        "scalars_take_any_shape": graph.scalars_take_any_shape,
    }


def _encoded_node(node: Node, *, constants: Encoder, attributes: Encoder) -> dict[str, Any]:
    op = node.op
    try:
        encoded_attributes = {name: attributes.encode(value) for name, value in op.attributes.items()}
    except Unsavable as error:
        raise ModelError(f"{op.name} (node {node.name!r}): an attribute that is {error}") from None
    return {
        "name": node.name,
        "op": op.name,
        "domain": op.domain,
        "opset": op.opset,
        "output_count": op.outputs,
        "attributes": encoded_attributes,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "subgraphs": {
            label: encoded_graph(graph, constants=constants, attributes=attributes)
            for label, graph in node.subgraphs.items()
        },
        "captures": node.captures,
        "precision": node.precision,
    }


def decoded_graph(encoded: dict[str, Any], decoder: Decoder) -> Graph:
    return Graph(
        inputs=tuple(map(decoder.declaration, encoded["inputs"])),
        outputs=tuple(map(decoder.declaration, encoded["outputs"])),
        nodes=tuple(_decoded_node(node, decoder) for node in encoded["nodes"]),
        constants={name: decoder.decode(array) for name, array in encoded["constants"].items()},
        scalars_take_any_shape=encoded["scalars_take_any_shape"],
    )


def _decoded_node(encoded: dict[str, Any], decoder: Decoder) -> Node:
    attributes = {name: decoder.decode(value) for name, value in encoded["attributes"].items()}
    op = Op(
        encoded["op"],
        domain=encoded["domain"],
        opset=encoded["opset"],
        outputs=encoded["output_count"],
        **attributes,
    )
    return Node(
        name=encoded["name"],
        op=op,
        inputs=tuple(encoded["inputs"]),
        outputs=tuple(encoded["outputs"]),
        subgraphs={label: decoded_graph(graph, decoder) for label, graph in encoded["subgraphs"].items()},
        captures=tuple(encoded["captures"]),
        precision=encoded["precision"],
    )
