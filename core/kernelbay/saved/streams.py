"""Running a model's streams to save or warm it, since their plans need other code than its plain runs do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, OutOfRangeError, ShapeError
from kernelbay.graph.feeds import checked_feeds
from kernelbay.graph.ir import Graph
from kernelbay.model import Feeds, Model
from kernelbay.streams.initial import MASK, TOKEN_INPUTS
from kernelbay.streams.state import State, find_state
from kernelbay.streams.stream import Stream

Convention = Mapping[str, str] | None
"""An argument for `Model.stream`."""

_REFUSALS = (ArgumentError, ShapeError, OutOfRangeError)
_POSITIONS = ("position_ids", "cache_position")
_LATER_RUNS = 3


def conventions_of(model: Model, used: Sequence[Sequence[State]]) -> list[Convention]:
    """The model's state by its names, if it has one, and each other state that it has been streamed with."""
    conventions: list[Convention] = []
    by_names = None
    with suppress(ArgumentError):
        by_names = tuple(find_state(model.graph, None))
        conventions.append(None)
    for states in used:
        if tuple(states) != by_names:
            conventions.append({state.output: state.name for state in states if state.output})
    return conventions


def is_for_a_stream(feeds: object, graph: Graph, convention: Convention) -> bool:
    """Whether the feeds leave out the state, as a stream's do."""
    states = [state.name for state in find_state(graph, convention) if not state.is_fixed]
    is_required = any(name not in graph.constants for name in states)
    return is_required and isinstance(feeds, Mapping) and not any(name in feeds for name in states)


def run_as_given(stream: Stream, feeds: Feeds, graph: Graph) -> None:
    """Run feeds that are meant for a stream: as its next run if they can be, and else as a first one."""
    try:
        stream.run(feeds)
    except _REFUSALS:
        if stream.position == 0:
            raise
        stream.reset()
        stream.run(feeds)
    _go_on(stream.fork(), feeds, graph)


def run_like(stream: Stream, feeds: Feeds, graph: Graph) -> None:
    """Start afresh on a guess at a stream's feeds, from those of any run. The model may refuse the guess."""
    stream.reset()
    with suppress(*_REFUSALS):
        values = _own_values(stream, feeds, graph)
        stream.run(_feeds_at(values, position=0, tokens=_token_count(values)))
        _go_on(stream, feeds, graph)


def _go_on(stream: Stream, feeds: Feeds, graph: Graph) -> None:
    """Add one token at a time, as generating does. A model without tokens gets the same feeds again."""
    with suppress(*_REFUSALS):
        values = _own_values(stream, feeds, graph)
        for _ in range(_LATER_RUNS):
            stream.run(_feeds_at(values, stream.position, tokens=1))


def _own_values(stream: Stream, feeds: Feeds, graph: Graph) -> dict[str, Any]:
    """Those of the feeds that are no state, as arrays."""
    inputs = tuple(info for info in stream.inputs if info.name in feeds)
    declared = Graph(inputs, (), (), {}, scalars_take_any_shape=graph.scalars_take_any_shape)
    return checked_feeds(declared, {info.name: feeds[info.name] for info in inputs})


def _token_count(values: Feeds) -> int:
    """The new positions that the values hold, or 0 if they are not a decoder's."""
    shapes = [np.shape(values[name]) for name in TOKEN_INPUTS if name in values]
    return shapes[0][1] if shapes and len(shapes[0]) >= 2 else 0


def _feeds_at(values: Feeds, position: int, tokens: int) -> Feeds:
    """The values, cut to so many tokens, with the mask and the positions that go with them."""
    if _token_count(values) == 0:
        return values
    feeds = dict(values)
    for name, value in values.items():
        if name in TOKEN_INPUTS:
            feeds[name] = value[:, :tokens].copy()
        elif name == MASK and value.ndim == 2:
            feeds[name] = np.ones((len(value), position + tokens), value.dtype)
        elif name in _POSITIONS:
            positions = np.arange(position, position + tokens, dtype=value.dtype)
            feeds[name] = np.broadcast_to(positions, (*value.shape[:-1], tokens)).copy()
    return feeds
