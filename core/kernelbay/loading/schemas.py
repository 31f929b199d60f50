"""Operator definitions made from ONNX's own schemas, for the operators that have none here."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, TypeProto, defs, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError, infer_node_outputs

from kernelbay.errors import ShapeError
from kernelbay.graph.ir import ValueInfo
from kernelbay.loading.values import ValueReader, type_string, value_info
from kernelbay.ops.definition import REQUIRED, Attribute, Input, OpDefinition
from kernelbay.ops.op import Op
from kernelbay.tensors import EVERY, FLOATS, Spec, dtype_named

_ATTRIBUTE_KINDS: dict[str, Any] = {
    "INT": "int",
    "FLOAT": "float",
    "STRING": "str",
    "TENSOR": "tensor",
    "INTS": "ints",
    "FLOATS": "floats",
    "STRINGS": "strs",
}
"""The `kind` of an `Attribute`, by ONNX's name for the type."""


def find_schema(name: str, domain: str) -> OpSchema | None:
    """The newest schema of an operator, or None if ONNX has none.

    A name such as "LinearAttention-27" asks for the schema of that opset. `upgrade` gives such names to nodes
    of an older opset in which the operator meant something else.
    """
    operator, _, opset = name.partition("-")
    if not defs.has(operator, domain):
        return None
    if opset:
        is_small_number = opset.isdecimal() and len(opset) < 5  # ONNX takes a C int
        if is_small_number and defs.has(operator, int(opset), domain):
            return defs.get_schema(operator, int(opset), domain)
        return None
    schema = defs.get_schema(operator, domain)
    if schema.deprecated and defs.has(operator, schema.since_version - 1, domain):
        return defs.get_schema(operator, schema.since_version - 1, domain)
    return schema


def definition_of(name: str, schema: OpSchema) -> OpDefinition:
    """A definition whose checks and output shapes are those of ONNX's own shape inference."""

    def infer(*specs: Spec | None, outputs: int, **attributes: Any) -> list[Spec] | None:
        results = []
        for info in inferred_outputs(schema, node_of(schema, specs, attributes, outputs), specs):
            sizes = tuple(size for size in info.shape or () if isinstance(size, int))
            if info.dtype is None or sizes != info.shape:  # only the run can tell
                return None
            results.append(Spec(sizes, info.dtype))
        return results

    def upgrade(op: Op, opset: int) -> Op:
        older = find_schema(f"{schema.name}-{opset}", schema.domain)
        if older is None or _signature(older) == _signature(schema):
            return op
        older_name = f"{older.name}-{older.since_version}"
        return Op(older_name, domain=op.domain, outputs=op.outputs, **op.attributes)

    infer.__doc__ = f"{schema.name}, as ONNX defines it since opset {schema.since_version}."
    return OpDefinition(
        name=name,
        inputs=tuple(map(_input, schema.inputs)),
        infer=infer,
        domain=schema.domain,
        attributes=_attributes(schema),
        outputs=max(schema.min_output, 1),
        family="random" if "seed" in schema.attributes else "product",
        upgrade=upgrade,
    )


def node_of(
    schema: OpSchema, specs: Sequence[Spec | None], attributes: Mapping[str, Any], outputs: int
) -> NodeProto:
    """An ONNX node that makes this call, with made-up names for its inputs and outputs."""
    inputs = [f"input{position}" if spec else "" for position, spec in enumerate(specs)]
    while inputs and not inputs[-1]:
        inputs.pop()
    results = [f"output{position}" for position in range(outputs)]
    node = helper.make_node(schema.name, inputs, results, domain=schema.domain)
    for name, value in attributes.items():
        if value is not None:
            node.attribute.append(_attribute_proto(name, value, _type_name(schema.attributes[name])))
    return node


def input_types(node: NodeProto, specs: Sequence[Spec | None]) -> list[TypeProto]:
    """The type of each of the node's inputs. That of an absent one is empty."""
    types = []
    for spec in specs[: len(node.input)]:
        if spec is None:
            types.append(TypeProto())
        else:
            types.append(
                helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(spec.dtype), spec.shape)
            )
    return types


def inferred_outputs(schema: OpSchema, node: NodeProto, specs: Sequence[Spec | None]) -> list[ValueInfo]:
    """As much as ONNX can tell from the inputs' shapes and types."""
    types = {name: found for name, found in zip(node.input, input_types(node, specs)) if name}
    opsets = [helper.make_opsetid(*entry) for entry in opsets_for(schema).items()]
    try:
        found = infer_node_outputs(schema, node, types, opset_imports=opsets)
    except (InferenceError, ValidationError) as error:
        cause = str(error).rpartition("Error] ")[2]  # what follows tags such as "[ShapeInferenceError]"
        raise ShapeError(" ".join(cause.split()).rstrip(".")) from None
    return [value_info(name, found.get(name, TypeProto())) for name in node.output]


def opsets_for(schema: OpSchema) -> dict[str, int]:
    """The opsets in which a node of this schema, and its function body, are to be read."""
    return {"": defs.onnx_opset_version(), schema.domain: schema.since_version}


def _type_name(attribute: Any) -> str:
    return str(attribute.type.name)


def _attribute_proto(name: str, value: Any, kind: str) -> AttributeProto:
    if kind == "TENSOR":
        value = numpy_helper.from_array(value)
    elif kind == "GRAPH" and isinstance(value, bytes):
        value = GraphProto.FromString(value)
    return helper.make_attribute(name, value, attr_type=getattr(AttributeProto, kind))


@cache
def _dtypes_by_type_string() -> dict[str, str]:
    return {type_string(ValueInfo("", dtype_named(name))): name for name in EVERY}


def _input(formal: OpSchema.FormalParameter) -> Input:
    dtypes = tuple(name for written, name in _dtypes_by_type_string().items() if written in formal.types)
    return Input(
        formal.name,
        dtypes,
        group=formal.type_str if formal.is_homogeneous else None,
        optional=formal.option == OpSchema.FormalParameterOption.Optional,
        variadic=formal.option == OpSchema.FormalParameterOption.Variadic,
        role="index" if set(dtypes).isdisjoint(FLOATS) else "data",
    )


def _attributes(schema: OpSchema) -> dict[str, Attribute]:
    attributes = {}
    for name, declared in schema.attributes.items():
        default = ValueReader().attribute(declared.default_value) if declared.default_value.type else None
        attributes[name] = Attribute(
            _ATTRIBUTE_KINDS.get(_type_name(declared), "any"), REQUIRED if declared.required else default
        )
    return attributes


def _signature(schema: OpSchema) -> object:
    """Versions with one signature differ in the types that they allow, and not in meaning."""
    return _attributes(schema), [(formal.name, formal.option) for formal in schema.inputs]
