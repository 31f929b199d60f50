"""Made-up feeds for a decoder. Its declarations do not say that its caches, mask and tokens must agree."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, KernelbayError
from kernelbay.graph.feeds import checked_feeds, required_inputs
from kernelbay.graph.ir import Graph, ValueInfo
from kernelbay.graph.samples import Shapes, guessed_shape, sample_feeds, sizes_by_label, with_real_shapes
from kernelbay.planning.context import PlanningContext
from kernelbay.streams.initial import MASK, TOKEN_INPUTS, InitialState
from kernelbay.streams.state import State, find_state
from kernelbay.tensors import Array


class Samples:
    """Makes up a model's feeds. Caches are empty unless their length, or the mask's, is given."""

    def __init__(self, planning: PlanningContext, graph: Graph) -> None:
        self._graph = graph
        self._initial = InitialState(planning, graph)
        required = {info.name: info for info in required_inputs(graph)}
        self._caches: list[State] = []
        with suppress(ArgumentError):  # Most models have no state.
            self._caches = [own for own in find_state(graph, None) if own.is_cache and own.name in required]
        sequences = {name: info for name, info in required.items() if len(info.shape or ()) >= 2}
        self._tokens = next((sequences[name] for name in TOKEN_INPUTS if name in sequences), None)
        mask = sequences.get(MASK)
        self._mask = mask if self._tokens and mask and len(mask.shape or ()) == 2 else None

    def make(self, shapes: Shapes, real: Mapping[str, Any]) -> dict[str, Any]:
        """See `sample_feeds`."""
        if self._caches:
            shapes = {**shapes, **self._agreeing_shapes(with_real_shapes(self._graph, shapes, real), real)}
        return sample_feeds(self._graph, shapes, real)

    def _agreeing_shapes(self, known: Shapes, real: Mapping[str, Any]) -> dict[str, Sequence[int]]:
        """Shapes for those of the caches, the mask and the tokens that have none in `known`."""
        sizes = sizes_by_label(self._graph, known)
        tokens_shape = self._tokens_shape(known, sizes)
        tokens = tokens_shape[1] if len(tokens_shape) >= 2 else 0
        lengths = [self._length_of(cache.input, cache.axis, known, sizes) for cache in self._caches]
        rows = next((length for length in lengths if length is not None), None)
        covered = None if self._mask is None else self._length_of(self._mask, 1, known, sizes)
        if rows is None:
            rows = 0 if covered is None else max(covered - tokens, 0)

        shapes: dict[str, Sequence[int]] = {}
        missing = [cache for cache in self._caches if cache.name not in known and cache.name not in real]
        empty_caches = self._empty_caches(missing, known, real, tokens)
        for cache in missing:
            shape = guessed_shape(cache.input, dict(sizes))
            for axis, label in enumerate(cache.input.shape or ()):
                if axis == cache.axis:
                    shape[axis] = rows
                elif label not in sizes and cache.name in empty_caches:
                    shape[axis] = empty_caches[cache.name].shape[axis]
            shapes[cache.name] = shape
        if self._mask and tokens and covered is None:
            shapes[MASK] = [tokens_shape[0], rows + tokens]
        # The tokens come last, so that theirs is the size of a label that a cache or the mask has too.
        if self._tokens and tokens:
            shapes[self._tokens.name] = tokens_shape
        return shapes

    def _tokens_shape(self, known: Shapes, sizes: Mapping[str, int]) -> list[int]:
        if self._tokens is None:
            return []
        given = known.get(self._tokens.name)
        return guessed_shape(self._tokens, dict(sizes)) if isinstance(given, int | None) else list(given)

    def _length_of(
        self, info: ValueInfo, axis: int | None, known: Shapes, sizes: Mapping[str, int]
    ) -> int | None:
        """The size that a cache or the mask was given along an axis, or is declared with."""
        assert info.shape is not None and axis is not None
        given = known.get(info.name)
        if not isinstance(given, int | None) and len(given) == len(info.shape):
            return given[axis]
        declared = info.shape[axis]
        if not isinstance(declared, str):
            return declared
        # Some exporters give every length one label. Its size is then meant for the tokens.
        is_shared = self._tokens is not None and declared in (self._tokens.shape or ())
        return None if is_shared else sizes.get(declared)

    def _empty_caches(
        self, caches: Sequence[State], known: Shapes, real: Mapping[str, Any], tokens: int
    ) -> dict[str, Array]:
        """The caches as a stream starts with them, which has the sizes that the model leaves open."""
        names = {cache.name for cache in self._caches}
        others = replace(
            self._graph, inputs=tuple(own for own in self._graph.inputs if own.name not in names)
        )
        feeds = sample_feeds(self._graph, known, {**real, **dict.fromkeys(names)})
        if self._mask and tokens and np.ndim(feeds[MASK]) == 2:
            feeds[MASK] = np.ones((len(feeds[MASK]), tokens), self._mask.dtype)
        values = {name: feed for name, feed in feeds.items() if name not in names}
        try:
            return self._initial.make(caches, checked_feeds(others, values))
        except KernelbayError:  # The sizes are then guessed, and a run says what is wrong with the feeds.
            return {}
