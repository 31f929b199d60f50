"""ONNX's operators that have no definition here.

Most are defined by ONNX as a function of other operators, and run as that function's body. The rest are
newer than this release, and run on `onnx.reference` with a warning.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import FunctionProto, NodeProto, helper
from onnx.defs import OpSchema

from kernelbay.bounded import remember
from kernelbay.errors import KernelbayWarning, ModelError
from kernelbay.graph.interpreter import Evaluator, Prepare, is_tensor_operator
from kernelbay.graph.sequences import with_containers_marked
from kernelbay.kernels.function import FunctionKernel, FunctionLaunch
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.loading.importer import Importer, Scope
from kernelbay.loading.schemas import (
    definition_of,
    find_schema,
    inferred_outputs,
    input_types,
    node_of,
    opsets_for,
)
from kernelbay.loading.values import ValueReader
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Emit, OpDefinition, qualified
from kernelbay.ops.op import Op
from kernelbay.tensors import Array

NodeRunner: TypeAlias = Callable[[dict[str, Array | None]], list[Array]]
"""From a node's inputs by name to its outputs."""

_MOST_BODIES = 64


def borrow(name: str, domain: str) -> tuple[OpDefinition, list[Kernel]] | None:
    """A definition and its last-resort kernels, or None if ONNX has no way to run the operator either."""
    schema = find_schema(name, domain)
    if schema is None or not is_tensor_operator(qualified(domain, name)):
        return None
    definition = definition_of(name, schema)
    takes_only_tensors = all(formal.dtypes for formal in definition.inputs)
    if not takes_only_tensors:
        return None
    if schema.all_function_opset_versions:  # type: ignore[attr-defined]
        return definition, [FunctionBody(definition, schema)]
    if _reference_knows(schema):
        return definition, [OnnxReference(definition, schema)]
    return None


class _Borrowed(FunctionKernel):
    """A kernel that turns its call into an ONNX node, and has something of ONNX's run that."""

    def __init__(self, definition: OpDefinition, schema: OpSchema) -> None:
        super().__init__(
            lambda *inputs, **attributes: None,
            op=definition.name,
            domain=definition.domain,
            name=self.name,
            priority=self.priority,
        )
        self._schema = schema

    @property
    def summary(self) -> str:
        return type(self).__doc__ or ""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> FunctionLaunch:
        node = self._node(call)
        run = self._runner(node, call, context)

        def function(*inputs: Array | None) -> list[Array]:
            return run({name: value for name, value in zip(node.input, inputs) if name})

        return FunctionLaunch(function, len(call.inputs), call, context)

    def _node(self, call: Call) -> NodeProto:
        return node_of(self._schema, call.inputs, call.attributes, call.output_count or 1)

    def _runner(self, node: NodeProto, call: Call, context: Context) -> NodeRunner:
        raise NotImplementedError


class FunctionBody(_Borrowed):
    """Runs the operator's ONNX function body, each of its nodes on its own best kernel."""

    name = "function_body"
    priority = 0

    def __init__(self, definition: OpDefinition, schema: OpSchema) -> None:
        super().__init__(definition, schema)
        self._evaluators: dict[Hashable, Evaluator] = {}

    def declines(self, call: Call) -> str | None:
        return None if self._body(self._node(call), call) else "ONNX has no function body for this call"

    def _body(self, node: NodeProto, call: Call) -> bytes:
        """The serialised function for this node, which is empty where ONNX has none."""
        schema: Any = self._schema  # ONNX's type stubs lack these members
        if versions := schema.function_opset_versions:
            return bytes(schema.get_function_with_opset_version(max(versions)))
        version = max(schema.context_dependent_function_opset_versions)
        types = [found.SerializeToString() for found in input_types(node, call.inputs)]
        return bytes(
            schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        )

    def _runner(self, node: NodeProto, call: Call, context: Context) -> NodeRunner:
        body = self._body(node, call)
        key = (body, node.SerializeToString(), context.emit)  # most bodies are the same for every shape
        evaluator = self._evaluators.get(key)
        if evaluator is None:
            evaluator = remember(self._evaluators, key, self._evaluator(body, node, context), _MOST_BODIES)
        return lambda feeds: list(evaluator.run(feeds).values())

    def _evaluator(self, body: bytes, node: NodeProto, context: Context) -> Evaluator:
        scope = Scope(opsets_for(self._schema))
        graph = Importer(ValueReader()).function_graph(FunctionProto.FromString(body), node, scope)
        if graph.outer_names:
            raise ModelError(f"its subgraphs cannot read {', '.join(map(repr, graph.outer_names))}")
        return Evaluator(_by_emitting(context.emit), with_containers_marked(graph))


class OnnxReference(_Borrowed):
    """Runs the operator in onnx.reference, which is slow and has faults of its own."""

    name = "onnx.reference"
    priority = -1
    dependable = False

    def _runner(self, node: NodeProto, call: Call, context: Context) -> NodeRunner:
        from onnx.reference import ReferenceEvaluator

        warnings.warn(
            f"{self.op} is newer than this release of Kernelbay, so it runs on onnx.reference, "
            "which is slow and not always right",
            KernelbayWarning,
            stacklevel=2,
        )
        types = zip(node.input, input_types(node, call.inputs))
        inputs = [helper.make_value_info(name, found) for name, found in types if name]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        graph = helper.make_graph([node], self.op, inputs, outputs)
        evaluator = ReferenceEvaluator(graph, opsets=opsets_for(self._schema))
        dtypes = [info.dtype for info in inferred_outputs(self._schema, node, call.inputs)]

        def run(feeds: dict[str, Array | None]) -> list[Array]:
            # The library writes to some inputs, and lets NumPy widen some results.
            results = evaluator.run(None, {name: np.array(value) for name, value in feeds.items()})
            return [np.asarray(result, dtype) for result, dtype in zip(results, dtypes)]

        return run


def _reference_knows(schema: OpSchema) -> bool:
    from onnx.reference import ReferenceEvaluator

    node = helper.make_node(schema.name, [], [], domain=schema.domain)
    try:
        ReferenceEvaluator(node, opsets=opsets_for(schema))
    except NotImplementedError:
        return False
    except Exception:  # It found the operator, and then missed the attributes that this node lacks.
        return True
    return True


def _by_emitting(emit: Emit) -> Prepare:
    """A `prepare` for an evaluator, which prepares nothing and runs each node through `emit`."""

    def prepare(op: Op, inputs: Sequence[Any], constants: list[int]) -> Callable[..., Any]:
        fixed = {position: inputs[position] for position in constants}
        count = len(inputs)

        def apply(*varying: Any) -> Any:
            rest = iter(varying)
            arranged = [fixed[position] if position in fixed else next(rest) for position in range(count)]
            return emit(op, *arranged)

        return apply

    return prepare
