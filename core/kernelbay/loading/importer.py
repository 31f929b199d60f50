"""From protobuf graphs to `Graph`, with local functions inlined and Constant nodes made constants."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kernelbay.errors import ModelError
from kernelbay.graph.control_flow import CONTROL_FLOW
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.order import in_running_order
from kernelbay.loading.initializers import Replacements
from kernelbay.loading.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    TypeProto,
)
from kernelbay.loading.size_check import check_limits
from kernelbay.loading.values import ValueReader, declared_spec, value_info
from kernelbay.ops.definition import qualified
from kernelbay.ops.ml.tables import is_table
from kernelbay.ops.op import Op
from kernelbay.plugins.compilers import GROUP
from kernelbay.tensors import Array, Spec

OP_KEYWORDS = ("domain", "opset", "outputs")
"""`Op` takes these for itself, so an attribute of such a name gets a trailing underscore."""


class ScopedAttribute(NamedTuple):
    """An attribute with the scope that it was written in. A subgraph's names keep that meaning."""

    proto: AttributeProto
    scope: "Scope"


@dataclass(frozen=True)
class Scope:
    """What names mean at one place in a model: at its top, or inside a call of a function."""

    opsets: Mapping[str, int]
    prefix: str = ""
    """Goes before the names that a function makes up, to keep those of its calls apart."""
    bound: Mapping[str, str | None] = field(default_factory=dict)
    """The caller's names for the function's inputs and outputs; None for an input that it left out."""
    attributes: Mapping[str, ScopedAttribute] = field(default_factory=dict)
    """The caller's attributes, to which the function's nodes may refer."""

    def name(self, local: str) -> str:
        """The name in the finished graph."""
        return self.bound.get(local) or self.prefix + local

    def names(self, local_names: Iterable[str]) -> tuple[str | None, ...]:
        """A node's inputs or outputs, with None for those that are absent, except at the end."""
        names = [self.bound.get(local, self.prefix + local) if local else None for local in local_names]
        while names and names[-1] is None:
            names.pop()
        return tuple(names)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain."""
    return {_domain(entry.domain): entry.version for entry in imports}


class Importer:
    """Turns the graphs of one model into `Graph`s, and gives each node a name that no other has.

    `is_defined` tells of a qualified name whether a kernel may serve the operator. A kernel gets a graph
    among its attributes as bytes. Any other operator's is a body, which may read the names around it.
    """

    def __init__(
        self,
        reader: ValueReader,
        functions: Iterable[FunctionProto] = (),
        replacements: Replacements | None = None,
        is_defined: Callable[[str], bool] = lambda operator: True,
    ) -> None:
        self._reader = reader
        self._is_defined = is_defined
        self._replacements = replacements or Replacements()
        self._functions = {
            (_domain(function.domain), function.name, function.overload): function for function in functions
        }
        self._uses_of_name: dict[str, int] = {}
        self._node_count = 0
        self._depth = 0

    def called_function(self, node: NodeProto) -> FunctionProto | None:
        """The model's own function that the node calls, if it calls one."""
        return self._functions.get((_domain(node.domain), node.op_type, node.overload))

    def graph(self, proto: GraphProto, scope: Scope) -> Graph:
        """The main graph or a subgraph, with its nodes in running order."""
        constants: dict[str, Array] = {}
        for tensor in proto.initializer:
            # The data of a tensor that is replaced is never read, so its file need not exist.
            name = scope.name(tensor.name)
            replacement = self._replacements.array_for(name, declared_spec(tensor))
            if replacement is None:
                constants[name] = self._reader.constant(tensor)
            else:
                constants[name] = self._reader.stored(replacement)
        for sparse in proto.sparse_initializer:
            name = scope.name(sparse.values.name)
            constants[name] = self._unless_replaced(name, self._reader.dense(sparse))
        inputs = tuple(value_info(scope.name(value.name), value.type) for value in proto.input)
        outputs = tuple(value_info(scope.name(value.name), value.type) for value in proto.output)
        nodes = self._nodes(proto.node, scope, constants)
        if any(node.op.name == "Loop" for node in nodes):
            declared = {scope.name(value.name): value.type for value in (*proto.value_info, *proto.output)}
            nodes = [_with_scan_outputs_declared(node, declared) for node in nodes]
        return in_running_order(Graph(inputs, outputs, tuple(nodes), constants))

    def function_graph(self, function: FunctionProto, call: NodeProto, scope: Scope) -> Graph:
        """A graph that does what `call` does, by the body of `function`."""
        constants: dict[str, Array] = {}
        nodes = self._inlined(function, call, call.op_type, scope, constants)
        inputs = tuple(ValueInfo(name) for name in call.input if name)
        outputs = tuple(ValueInfo(name) for name in call.output if name)
        return in_running_order(Graph(inputs, outputs, tuple(nodes), constants))

    def _nodes(self, protos: Sequence[NodeProto], scope: Scope, constants: dict[str, Array]) -> list[Node]:
        """The nodes that stand for `protos`. The values of Constant nodes go into `constants`."""
        # A graph that is passed to a function can multiply in ways that `SizeCheck` does not see.
        self._node_count += len(protos)
        check_limits(nodes=self._node_count, depth=self._depth)
        self._depth += 1
        nodes = []
        for proto in protos:
            if proto.op_type == "Constant" and not _domain(proto.domain):
                self._constant(proto, scope, constants)
                continue
            name = self._unique(scope.prefix + (proto.name or proto.op_type))
            if function := self.called_function(proto):
                nodes += self._inlined(function, proto, name, scope, constants)
            elif outputs := scope.names(proto.output):
                nodes.append(self._node(proto, name, outputs, scope))
        self._depth -= 1
        return nodes

    def _node(self, proto: NodeProto, name: str, outputs: tuple[str | None, ...], scope: Scope) -> Node:
        domain = _domain(proto.domain)
        operator = qualified(domain, proto.op_type)
        if operator == GROUP:
            raise ModelError(f"node {name!r} is a {GROUP}, which only Kernelbay itself may form")
        attributes = {}
        subgraphs = {}
        for key, (attribute, written_in) in _attributes(proto, scope).items():
            is_graph = attribute.type == AttributeProto.GRAPH
            if is_graph and (proto.op_type in CONTROL_FLOW or not self._is_defined(operator)):
                subgraphs[key] = self.graph(attribute.g, written_in)
            elif is_table(proto.domain, proto.op_type, key):
                attributes[key] = self._reader.table(attribute)
            else:
                keyword = f"{key}_" if key in OP_KEYWORDS else key
                attributes[keyword] = self._reader.attribute(attribute)
        op = Op(
            proto.op_type, domain=domain, opset=scope.opsets.get(domain), outputs=len(outputs), **attributes
        )
        captures = dict.fromkeys(name for graph in subgraphs.values() for name in graph.outer_names)
        return Node(name, op, scope.names(proto.input), outputs, subgraphs, tuple(captures))

    def _constant(self, proto: NodeProto, scope: Scope, constants: dict[str, Array]) -> None:
        values = _attributes(proto, scope)
        if len(values) != 1 or len(proto.output) != 1:
            raise ModelError(f"Constant (node {proto.name!r}): needs one value and one output")
        key, value = values.popitem()
        name = scope.name(proto.output[0])
        if name in constants:
            raise ModelError(f"{name!r} is assigned twice, the second time by a Constant")
        constants[name] = self._unless_replaced(name, self._reader.constant_of_node(key, value.proto))

    def _unless_replaced(self, name: str, array: Array) -> Array:
        replacement = self._replacements.array_for(name, Spec.of(array))
        return array if replacement is None else self._reader.stored(replacement)

    def _inlined(
        self, function: FunctionProto, call: NodeProto, name: str, scope: Scope, constants: dict[str, Array]
    ) -> list[Node]:
        """The nodes of the function's body, in the place of `call`, whose own name is `name`."""
        arguments = scope.names(call.input)
        results = scope.names(call.output)
        if len(arguments) > len(function.input) or len(results) > len(function.output):
            raise ModelError(
                f"{function.name} (node {name!r}): has {len(function.input)} inputs and "
                f"{len(function.output)} outputs, got {len(arguments)} and {len(results)}"
            )
        bound = dict.fromkeys(function.input) | dict(zip(function.input, arguments))
        forwards = []
        for formal, result in zip(function.output, results):
            if result and formal in bound:  # an input, or an earlier output, under a second name
                forwards.append(Node(self._unique(name), Op("Identity"), (bound[formal],), (result,)))
            elif result:
                bound[formal] = result
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        inner = Scope(opsets, prefix=f"{name}::", bound=bound)
        defaults = {default.name: ScopedAttribute(default, inner) for default in function.attribute_proto}
        inner = replace(inner, attributes=defaults | _attributes(call, scope))
        return self._nodes(function.node, inner, constants) + forwards

    def _unique(self, wanted: str) -> str:
        """`wanted`, and on later calls "wanted#2", "wanted#3" and so on."""
        name = wanted
        while name in self._uses_of_name:
            self._uses_of_name[wanted] += 1
            name = f"{wanted}#{self._uses_of_name[wanted]}"
        self._uses_of_name[name] = 1
        return name


def _with_scan_outputs_declared(node: Node, declared: Mapping[str, TypeProto]) -> Node:
    """A Loop whose body takes the types that it leaves out from what is declared of the Loop's own outputs.

    They are all that is known of a Loop over an empty sequence, whose body cannot even have a dry run.
    """
    if node.op.name != "Loop" or "body" not in node.subgraphs:
        return node
    body = node.subgraphs["body"]
    # The body gives the condition and then the node's outputs, of which the state comes first.
    outputs = list(body.outputs)
    first_scan_output = max(len(node.inputs) - 2, 0)
    for position, name in enumerate(node.outputs[: len(outputs) - 1]):
        if position >= first_scan_output and name is not None and name in declared:
            own, stacked = outputs[1 + position], value_info(name, declared[name])
            outputs[1 + position] = own._replace(
                dtype=stacked.dtype if own.dtype is None else own.dtype,
                shape=stacked.shape[1:] if own.shape is None and stacked.shape else own.shape,
            )
    return replace(node, subgraphs={**node.subgraphs, "body": replace(body, outputs=tuple(outputs))})


def _attributes(node: NodeProto, scope: Scope) -> dict[str, ScopedAttribute]:
    """The node's attributes by name. A reference to one that the function's caller left out is absent."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = ScopedAttribute(attribute, scope)
        elif attribute.ref_attr_name in scope.attributes:
            found[attribute.name] = scope.attributes[attribute.ref_attr_name]
    return found


def _domain(domain: str) -> str:
    """The default domain has two spellings."""
    return "" if domain == "ai.onnx" else domain
