"""Tracing one stage: a run of nodes whose shapes all follow from the tensors that exist before it."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from kernelbay.errors import KernelbayError, at_node
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Node
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.input_key import SMALLEST_VARIABLE, InputKey, TracedInputs
from kernelbay.planning.prepared_graph import PreparedGraph
from kernelbay.tensors import Spec
from kernelbay.tracing.constants import known
from kernelbay.tracing.dataflow import Value
from kernelbay.tracing.sizes import Size
from kernelbay.tracing.tracer import Tracer, Untraceable


class StageTrace(NamedTuple):
    inputs: TracedInputs
    values: Mapping[str, Value]
    """The outputs of the traced nodes."""
    end: int
    """The position of the first node that was not traced."""


def trace_stage(
    context: PlanningContext,
    tracer: Tracer,
    graph: PreparedGraph,
    *,
    start: int,
    limit: int,
    values: Mapping[str, Any],
) -> StageTrace:
    """Add nodes to the tracer's dataflow, from `start` up to `limit` or to one that cannot be traced."""
    stage = _StageTracer(context, tracer, graph, values)
    end = start
    while end < limit and stage.trace(graph.nodes[end], end):
        end += 1
    for name, value in stage.computed.items():
        if graph.last_read.get(name, -1) >= end:
            tracer.flow.export(name, value)
    return StageTrace(TracedInputs(stage.input_keys, stage.numbers, tracer.symbols), stage.computed, end)


class _StageTracer:
    def __init__(
        self, context: PlanningContext, tracer: Tracer, graph: PreparedGraph, given: Mapping[str, Any]
    ) -> None:
        self.computed: dict[str, Value] = {}
        self.input_keys: dict[str, InputKey] = {}
        self.numbers: list[int | Size] = []
        self._context = context
        self._tracer = tracer
        self._graph = graph
        self._given = given
        self._outer: dict[str, Value] = {}
        self._variables: dict[tuple[str | None, int], Size] = {}

    def trace(self, node: Node, position: int) -> bool:
        """Trace the node, or return False if it has to end the stage."""
        if not is_tensor_node(node):
            return False
        self._tracer.position = (position,)
        self._tracer.nodes = (node.name,)
        self._tracer.precision = self._context.precision_of(node)
        as_written = self._context.chooser.pins.wants_as_written(node)
        try:
            inputs = [self._value(name) if name else None for name in node.inputs]
            outputs = self._tracer.apply(node.op, inputs, as_written=as_written)
        except Untraceable:
            return False
        except (KernelbayError, MemoryError) as error:
            raise at_node(error, node.op.name, node.name) from error.__cause__
        for name, value in zip(node.outputs, outputs):
            if name:
                self.computed[name] = value
                value.name = value.name or name
        return True

    def _value(self, name: str) -> Value:
        if name in self.computed:
            return self.computed[name]
        if name not in self._outer:
            self._outer[name] = self._constant(name) if name in self._graph.constants else self._input(name)
        return self._outer[name]

    def _constant(self, name: str) -> Value:
        array = self._graph.constants[name]
        if array.dtype.hasobject:
            raise Untraceable
        return self._context.constants.value(array)

    def _input(self, name: str) -> Value:
        key = InputKey.of(self._given[name], name in self._graph.decides_shapes)
        if key is None:
            raise Untraceable
        self.input_keys[name] = key
        if key.elements is None:
            shape = self._symbolic(key.shape, self._graph.declared_shapes.get(name, ()))
            value = Value(Spec(tuple(shape), key.dtype).in_layout(key.layout))
        else:
            # The input is itself a shape: its length is fixed, and its elements are the variables.
            self.numbers += key.shape
            elements = np.array(self._symbolic(key.elements, ()), object).reshape(key.shape)
            if any(type(element) is Size for element in elements.flat):
                value = known(elements, key.dtype)
            else:
                value = known(self._context.constants.interned(elements.astype(key.dtype)))
        value.name = name
        self._tracer.flow.inputs[name] = value
        return value

    def _symbolic(self, numbers: Sequence[int], declared: Sequence[int | str | None]) -> list[Any]:
        """The numbers, with variables for those that may change from run to run.

        Numbers that are equal, under equal labels, share a variable. When they come to differ, the stage is
        traced again.
        """
        sizes: list[int | Size] = []
        for number, label in zip_longest(numbers, declared[: len(numbers)]):
            if number < SMALLEST_VARIABLE or isinstance(label, int):
                sizes.append(number)
                continue
            if (label, number) not in self._variables:
                self._variables[label, number] = self._tracer.symbols.variable(number)
            sizes.append(self._variables[label, number])
        self.numbers += sizes
        return sizes
