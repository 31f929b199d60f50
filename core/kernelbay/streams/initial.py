"""The state before a stream's first run: caches with no rows, and zeros for anything else."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError, KernelbayError
from kernelbay.graph.ir import Graph, ValueInfo
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.prepared_graph import prepare_graph
from kernelbay.planning.stage_trace import trace_stage
from kernelbay.streams.graphs import without_inputs
from kernelbay.streams.state import State
from kernelbay.tensors import Array, Shape
from kernelbay.tracing.sizes import HINTS

TOKEN_INPUTS = ("input_ids", "decoder_input_ids", "inputs_embeds")
"""Exporters' names for the input that is [batch, new tokens] or [batch, new tokens, width]."""
MASK = "attention_mask"
"""Their name for the input that is [batch, earlier and new tokens]."""


class FeedAxis(NamedTuple):
    feed: str
    axis: int


def size_sources(state: State, feeds: Sequence[ValueInfo]) -> dict[int, FeedAxis]:
    """For the state's dynamic axes, other than its length: the axis of a feed that has the same size.

    An equal label says so. Failing that, the first dynamic axis is taken for the batch.
    """
    labelled: dict[int | str | None, FeedAxis] = {}
    for info in feeds:
        for axis, label in enumerate(info.shape or ()):
            if isinstance(label, str):
                labelled.setdefault(label, FeedAxis(info.name, axis))
    dynamic = {
        axis: label
        for axis, label in enumerate(state.input.shape or ())
        if not isinstance(label, int) and axis != state.axis
    }
    sources = {axis: labelled[label] for axis, label in dynamic.items() if label in labelled}
    batched = sorted(
        (info for info in feeds if info.shape != ()), key=lambda info: info.name not in TOKEN_INPUTS
    )
    if dynamic and batched and not sources:
        sources[min(dynamic)] = FeedAxis(batched[0].name, 0)
    return sources


class InitialState:
    """Makes the first state of a model's streams."""

    def __init__(self, planning: PlanningContext, graph: Graph) -> None:
        self._planning = planning
        self._graph = graph
        self._traced_shapes: dict[str, Shape] = {}

    def make(self, states: Sequence[State], values: Mapping[str, Any]) -> dict[str, Array]:
        """A value for each of `states`, with sizes that suit the other inputs' `values`."""
        feeds = [info for info in self._graph.inputs if getattr(values.get(info.name), "ndim", 0) > 0]
        made = {}
        open_shapes = {}
        for state in states:
            if state.name in self._graph.constants:
                made[state.name] = self._graph.constants[state.name]
                continue
            # Zeros are no stand-in for an encoder's keys. No rows at all are, where the run computes them.
            needs_encoder = state.is_fixed and (state.output is None or state.axis is None)
            if needs_encoder or state.input.shape is None or state.input.dtype is None:
                raise _needs_feed(state)
            shape = [size if isinstance(size, int) else None for size in state.input.shape]
            if state.axis is not None:
                shape[state.axis] = 0
            for axis, source in size_sources(state, feeds).items():
                shape[axis] = values[source.feed].shape[source.axis]
            if None in shape:
                open_shapes[state] = shape
            else:
                made[state.name] = np.zeros(tuple(size or 0 for size in shape), state.input.dtype)

        if any(state.name not in self._traced_shapes for state in open_shapes):
            self._trace_shapes(list(open_shapes), {**values, **made})
        for state, shape in open_shapes.items():
            traced = self._traced_shapes[state.name]
            sizes = [traced[axis] if size is None else size for axis, size in enumerate(shape)]
            made[state.name] = np.zeros(sizes, state.input.dtype)
        return made

    def _trace_shapes(self, states: Sequence[State], values: Mapping[str, Any]) -> None:
        """The model builder leaves the head size open. Attention needs no past, and without one it shows."""
        graph = without_inputs(self._graph, [state.name for state in states])
        outputs = [state.output for state in states if state.output]
        constants = {name: array for name, array in graph.constants.items() if name not in values}
        for state in states:
            if not state.is_appended_to:
                raise _needs_feed(state)
        prepared = prepare_graph(self._planning, graph, constants=constants, outputs=outputs, is_nested=False)
        tracer = self._planning.new_tracer()
        try:
            trace = trace_stage(
                self._planning, tracer, prepared, start=0, limit=len(prepared.nodes), values=values
            )
        except KernelbayError as error:
            raise type(error)(f"{error} (while finding the shape of {states[0].name!r})") from error.__cause__
        for state in states:
            if state.output is None or state.output not in trace.values:
                raise _needs_feed(state)
            self._traced_shapes[state.name] = HINTS.of(trace.values[state.output].shape)


def _needs_feed(state: State) -> ArgumentError:
    if state.is_fixed:
        return ArgumentError(
            f"no feed for {state.name!r}: give the encoder's keys and values in the first run"
        )
    return ArgumentError(
        f"no feed for {state.name!r}: the other feeds do not tell its shape, so give it in the first run"
    )
