"""From a graph as it was written back to ONNX's protobuf, for the backends whose engines read that."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)

from kernelbay.errors import ModelError
from kernelbay.graph.groups import Group
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.order import all_nodes
from kernelbay.graph.weights import LARGE
from kernelbay.loading.importer import OP_KEYWORDS
from kernelbay.loading.values import value_info
from kernelbay.tensors import Array

_LEAST_IR_VERSION = 4
"""Before it, every initialiser had to be an input too."""
_LEAST_OPSET = 16
"""For a graph without one of ONNX's own operators. Since this opset, Identity takes every kind of value."""
_LIST_TYPES = (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)


def to_onnx(group: Group, without_data: Collection[str] = ()) -> ModelProto:
    """The group as an ONNX model, in the opsets of the file that it came from.

    Args:
        group: What a compiler was handed.
        without_data: The names of constants to declare as external data, for an engine that can take their
            arrays directly. That spares a copy, and protobuf's limit of 2 GB.
    """
    # A size that a model declares for an output is not checked, and so an engine must not rely on it.
    outputs = tuple(_without_shape(info) for info in group.outputs)
    return _model(Graph(group.inputs, outputs, group.nodes, group.constants), without_data)


def inferred_values(graph: Graph) -> dict[str, ValueInfo]:
    """What ONNX's shape inference tells of the values of the graph and of its bodies."""
    large = [name for name, array in graph.constants.items() if array.nbytes >= LARGE]
    inferred = shape_inference.infer_shapes(_model(graph, large))
    values: dict[str, ValueInfo] = {}
    for declared in _declarations(inferred.graph):
        info = value_info(declared.name, declared.type)
        if values.setdefault(info.name, info) != info:  # Two bodies use the name for different values.
            values[info.name] = ValueInfo(info.name)
    return values


def _declarations(graph: GraphProto) -> Iterator[ValueInfoProto]:
    yield from {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}.values()
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _declarations(attribute.g)


def _model(graph: Graph, without_data: Collection[str]) -> ModelProto:
    opsets = [helper.make_opsetid(domain, version) for domain, version in _opsets(graph).items()]
    ir_version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), _LEAST_IR_VERSION)
    model = ModelProto(ir_version=ir_version, producer_name="kernelbay", opset_import=opsets)
    _fill_graph(model.graph, "group", graph, frozenset(without_data))
    return model


def _opsets(graph: Graph) -> dict[str, int]:
    """A version for each domain. The nodes of an inlined function may have been written in another."""
    operators: dict[str, set[tuple[str, int]]] = {}
    for node in all_nodes(graph):
        if node.op.opset is not None:
            operators.setdefault(node.op.domain, set()).add((node.op.name, node.op.opset))
    opsets = {domain: _shared_version(domain, used) for domain, used in operators.items()}
    return {"": _LEAST_OPSET} | opsets


def _shared_version(domain: str, operators: Collection[tuple[str, int]]) -> int:
    """The newest of the operators' opsets in which each of them means what it does in its own."""
    versions = sorted({version for _, version in operators}, reverse=True)
    for shared in versions:
        if all(_since(name, domain, shared) == _since(name, domain, own) for name, own in operators):
            return shared
    raise ModelError(f"no one version of the domain {domain!r} suits nodes of the opsets {versions}")


def _since(name: str, domain: str, opset: int) -> int | None:
    return defs.get_schema(name, opset, domain).since_version if defs.has(name, opset, domain) else None


def _fill_graph(proto: GraphProto, name: str, graph: Graph, without_data: Collection[str] = ()) -> None:
    """The protobuf is filled in place, since adding a finished one to another copies all its weights."""
    proto.name = name
    proto.input.extend(map(_declaration, graph.inputs))
    proto.output.extend(map(_declaration, graph.outputs))
    for constant, array in graph.constants.items():
        if constant in without_data:
            proto.initializer.append(_external_tensor(constant, array))
        else:
            proto.initializer.append(numpy_helper.from_array(array, constant))
    for node in graph.nodes:
        _fill_node(proto.node.add(), node)


def _external_tensor(name: str, array: Array) -> TensorProto:
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=dtype, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="given_as_an_array")
    return tensor


def _fill_node(proto: NodeProto, node: Node) -> None:
    op = node.op
    proto.name = node.name
    proto.op_type = op.name
    proto.domain = op.domain
    proto.input.extend(name or "" for name in node.inputs)
    proto.output.extend(name or "" for name in node.outputs)
    declared: Mapping[str, Any] = {}
    if op.opset is not None and defs.has(op.name, op.opset, op.domain):
        declared = defs.get_schema(op.name, op.opset, op.domain).attributes
    for keyword, value in op.attributes.items():
        name = keyword.removesuffix("_") if keyword.removesuffix("_") in OP_KEYWORDS else keyword
        kind = int(declared[name].type) if name in declared else None
        proto.attribute.append(_attribute(name, value, kind))
    for key, body in node.subgraphs.items():
        _fill_graph(proto.attribute.add(name=key, type=AttributeProto.GRAPH).g, key, body)


def _attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    """`kind` is the type that ONNX's schema gives the attribute, or None for an operator without one."""
    if kind == AttributeProto.TYPE_PROTO:
        return helper.make_attribute(name, _type(_as_value_info(value)))
    if isinstance(value, np.ndarray) and kind in _LIST_TYPES:  # It was read as a table.
        value = tuple(value.tolist())
    if isinstance(value, tuple) and not value:  # An empty list has lost its type. Most are of integers.
        return AttributeProto(name=name, type=kind or AttributeProto.INTS)
    return helper.make_attribute(name, _as_protobuf(value))


def _as_value_info(fields: tuple[Any, ...]) -> ValueInfo:
    """An `Op` keeps a `ValueInfo` as a plain tuple."""
    info = ValueInfo(*fields)
    return info._replace(element=info.element and _as_value_info(info.element))


def _as_protobuf(value: Any) -> Any:
    """The reverse of what `ValueReader` makes of an attribute's value."""
    if isinstance(value, tuple):
        return [_as_protobuf(element) for element in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return GraphProto.FromString(value)
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return value


def _without_shape(info: ValueInfo) -> ValueInfo:
    return info._replace(shape=None, element=info.element and _without_shape(info.element))


def _declaration(info: ValueInfo) -> ValueInfoProto:
    if info.dtype is None:
        return ValueInfoProto(name=info.name)
    return helper.make_value_info(info.name, _type(info))


def _type(info: ValueInfo) -> TypeProto:
    dtype = TensorProto.UNDEFINED if info.dtype is None else helper.np_dtype_to_tensor_dtype(info.dtype)
    if info.element is None:
        return helper.make_tensor_type_proto(dtype, info.shape)
    element = _type(info.element)
    if info.kind == "sequence":
        return helper.make_sequence_type_proto(element)
    if info.kind == "map":
        return helper.make_map_type_proto(dtype, element)
    return helper.make_optional_type_proto(element)
