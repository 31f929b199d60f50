"""A bucket: a run of nodes traced, rewritten and scheduled once, for all the shapes that pass its guards."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay.errors import KernelbayError, at_node
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Node
from kernelbay.planning.judge import Judge
from kernelbay.planning.launches import Family, Launch
from kernelbay.planning.placement import PlacedPlan
from kernelbay.planning.plan import Plan
from kernelbay.planning.planner import DECOMPOSITION, WIDENING, Planner
from kernelbay.planning.precision import widen
from kernelbay.planning.schedule import Schedule
from kernelbay.plugins.backend import REFERENCE
from kernelbay.rewrite.rules import rewrite
from kernelbay.tensors import CHANNELS_LAST, PLAIN, Array, Spec
from kernelbay.tracing.constants import known
from kernelbay.tracing.dataflow import Value
from kernelbay.tracing.shape_values import LONGEST
from kernelbay.tracing.sizes import Size
from kernelbay.tracing.tracer import DEAD_NODES, Untraceable


class Layout(NamedTuple):
    """A graph's nodes, and what tracing needs to know about their names."""

    nodes: Sequence[Node]
    constants: Mapping[str, Array]
    last_read: Mapping[str, int]
    """The position of the last node that reads a name. An output's lies past the end."""
    decides_shapes: Collection[str]
    labels: Mapping[str, Sequence[Any]]
    """The declared sizes of inputs."""


class Form(NamedTuple):
    """All that a plan depends on in one of its inputs."""

    shape: tuple[int, ...]
    dtype: Any
    layout: str
    elements: tuple[int, ...] | None
    """Of a few integers that decide shapes."""

    @classmethod
    def of(cls, value: Any, decides_shapes: bool) -> "Form | None":
        """None for what a plan cannot hold: a sequence, a map, an empty optional or text."""
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return None
        if value.flags.c_contiguous and not decides_shapes:
            return tuple.__new__(
                cls, (value.shape, value.dtype, PLAIN, None)
            )  # a decoder has a hundred inputs
        is_last = not value.flags.c_contiguous and Spec.of(value).is_channels_last
        is_shape = decides_shapes and value.dtype.kind == "i" and value.ndim < 2 and value.size <= LONGEST
        elements = tuple(value.ravel().tolist()) if is_shape else None
        return cls(value.shape, value.dtype, CHANNELS_LAST if is_last else PLAIN, elements)

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.shape if self.elements is None else (*self.shape, *self.elements)


class Bucket:
    def __init__(
        self, planner: Planner, layout: Layout, start: int, limit: int, live: Mapping[str, Any]
    ) -> None:
        self.end = start
        """The first node that it does not hold."""
        self.forms: dict[str, Form] = {}
        """Of its inputs, in the call that was traced."""
        self._planner, self._layout, self._live = planner, layout, live
        self._tracer = tracer = planner.tracer()
        self._variables: dict[Hashable, Size] = {}
        self._numbers: list[Any] = []
        values: dict[str, Value] = {}
        for node in layout.nodes[start:limit]:
            if not self._trace(node, values):
                break
            self.end += 1
        for name, value in values.items():
            is_own = name not in self.forms and name not in layout.constants
            if is_own and layout.last_read.get(name, -1) >= self.end:
                tracer.flow.export(name, value)
        if DEAD_NODES not in planner.disabled:
            tracer.flow.prune(list(tracer.flow.applies))
        judge = Judge(planner)
        if DECOMPOSITION not in planner.disabled:
            judge.expand_decompositions(tracer)
        if WIDENING not in planner.disabled:
            widen(tracer, judge)
        rewrite(tracer, planner.rules, judge.approves)
        self._schedule = Schedule(planner, judge, tracer.flow)
        self._families = Family.all_of(planner, self._schedule.sites)
        self._symbols = tracer.symbols
        del self._live, self._tracer

    def plan(self, forms: Mapping[str, Form | None]) -> Plan | None:
        """The plan for inputs of these forms, or None if they do not belong in this bucket."""
        numbers: list[int] = []
        for name, traced in self.forms.items():
            form = forms[name]
            if form is None or form[1:3] != traced[1:3] or len(form.shape) != len(traced.shape):
                return None
            if (form.elements is None) != (traced.elements is None) or len(form.numbers) != len(
                traced.numbers
            ):
                return None
            numbers += form.numbers
        variables: dict[Size, int] = {}
        for wanted, number in zip(self._numbers, numbers):
            if number != (variables.setdefault(wanted, number) if type(wanted) is Size else wanted):
                return None
        sizes = self._symbols.assign(variables.values()) if min(variables.values(), default=2) >= 2 else None
        if sizes is None:
            return None
        launches: list[Any] = [None] * len(self._schedule.sites)
        on_reference: list[Launch] = []
        for family in self._families:
            made: list[Launch] | None = family.launches(sizes)
            if made is None:
                return None
            for number, launch in zip(family.numbers, made):
                launches[number] = launch
            on_reference += made * (made[0].choice.chosen.backend == REFERENCE)
        plan = (PlacedPlan if self._planner.residence else Plan)(
            self._planner, self._schedule, sizes, launches
        )
        for launch in on_reference:
            self._planner.note_fallback(plan.step(launch))
        return plan

    def _trace(self, node: Node, values: dict[str, Value]) -> bool:
        if not is_tensor_node(node):
            return False
        tracer = self._tracer
        tracer.position, tracer.nodes = (self.end,), (node.name,)
        try:
            for name in node.reads:
                if name not in values:
                    values[name] = self._outer_value(name)
            outputs = tracer.apply(node.op, [values[name] if name else None for name in node.inputs])
        except Untraceable:
            return False
        except KernelbayError as error:
            raise at_node(error, node.op.name, node.name) from error.__cause__
        for name, value in zip(node.outputs, outputs):  # type: ignore[assignment]
            if name:
                values[name], value.name = value, value.name or name
        return True

    def _outer_value(self, name: str) -> Value:
        if name in self._layout.constants:
            if self._layout.constants[name].dtype.hasobject:
                raise Untraceable
            return self._planner.constants.value(self._layout.constants[name])
        form = Form.of(self._live[name], name in self._layout.decides_shapes)
        if form is None:
            raise Untraceable
        self.forms[name] = form
        shape = tuple(
            self._symbolic(form.shape, self._layout.labels.get(name, ()), form.elements is not None)
        )
        if form.elements is None:
            value = Value(Spec(shape, form.dtype).in_layout(form.layout))
        else:
            elements = np.array(list(self._symbolic(form.elements, ())), object).reshape(shape)
            is_constant = not any(type(element) is Size for element in elements.flat)
            value = (
                known(self._planner.constants.interned(elements.astype(form.dtype)))
                if is_constant
                else known(elements, form.dtype)
            )
        value.name = name
        self._tracer.flow.inputs[name] = value
        return value

    def _symbolic(self, numbers: Sequence[int], labels: Sequence[Any], fixed: bool = False) -> Iterator[Any]:
        """0 and 1 stay as they are, because broadcasting and strides treat them apart.

        Sizes that are equal, under equal labels, share a variable. When they differ it is another bucket.
        """
        for number, label in zip(numbers, [*labels, *[None] * len(numbers)]):
            size: Any = number
            if number >= 2 and not fixed and type(label) is not int:
                if (label, number) not in self._variables:
                    self._variables[label, number] = self._tracer.symbols.variable(number)
                size = self._variables[label, number]
            self._numbers.append(size)
            yield size
