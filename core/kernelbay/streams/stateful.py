"""A model as its streams see it: a function from feeds and a state to results and the next state."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from kernelbay.bounded import remember
from kernelbay.errors import ArgumentError, OutOfRangeError, ShapeError
from kernelbay.execution.graph_runner import GraphRunner
from kernelbay.execution.resizing import Resizer
from kernelbay.execution.resources import Resources
from kernelbay.execution.shortcuts import Shortcuts, shortcut_key
from kernelbay.execution.stopping import current_should_stop
from kernelbay.execution.watching import current_watcher
from kernelbay.graph.feeds import checked_feeds, checked_outputs, owned
from kernelbay.graph.ir import Graph
from kernelbay.graph.order import needed_nodes
from kernelbay.planning.caches import CacheBuffer
from kernelbay.streams.graphs import CACHE_BRANCH, buffer_name, rows_name, with_buffers, with_cache_branch
from kernelbay.streams.held import Held, advanced, extends, in_new_buffers, row_count, with_room
from kernelbay.streams.initial import MASK, TOKEN_INPUTS, FeedAxis, InitialState, size_sources
from kernelbay.streams.limits import PositionLimits
from kernelbay.streams.padding import NO_PADDING, Padding, inputs_that_place_rows
from kernelbay.streams.shortcuts import StreamShortcut, key_and_sizes
from kernelbay.streams.state import State
from kernelbay.tensors import Array, Shape, Spec

Tune: TypeAlias = Callable[[GraphRunner, Mapping[str, Any], Sequence[str]], None]
"""Called before a run with its runner, values and outputs, for a runtime that tunes as it goes."""

_MOST_GUESSED_ROWS = 1024
_MOST_SHORTCUTS = 64


class Phase:
    """The graph for a stream's first run, or for its later ones. Only in a merged decoder do they differ."""

    def __init__(self, resources: Resources, graph: Graph, states: Sequence[State]) -> None:
        outputs = [info.name for info in graph.outputs]
        self.read = {name for node in needed_nodes(graph, outputs) for name in node.reads} | set(outputs)
        self.states = [state for state in states if state.name in self.read]
        """Those that it reads."""
        self.caches = [state for state in self.states if state.is_cache]
        buffers = {
            cache.output: CacheBuffer(buffer_name(cache.name), cache.axis)
            for cache in self.caches
            if cache.output is not None and cache.axis is not None
        }
        self.limits = PositionLimits(graph) if self.caches else None
        if self.limits is not None:
            graph = self.limits.graph
        self.runner = GraphRunner(resources, with_buffers(graph, self.caches), caches=buffers)

    def values(self, feeds: Mapping[str, Any], held: Held) -> dict[str, Any]:
        """All that the runner takes."""
        values = {name: value for name, value in feeds.items() if name in self.read}
        for state in self.states:
            if state.is_cache:
                values[buffer_name(state.name)] = held.arrays[state.name]
                values[rows_name(state.name)] = np.array([held.rows(state)], np.int64)
            else:
                values.setdefault(state.name, held.arrays[state.name])
        return values

    def whole_resizer(self, values: Mapping[str, Any], outputs: Sequence[str]) -> Resizer | None:
        """That of the template on which these values have just run, if it holds the whole graph."""
        route = self.runner.route(values, outputs)
        ready = route.stage_at(0).plan_for(values)
        return ready.resizer if ready is not None and ready.template.end == len(route.graph.nodes) else None


class StatefulModel:
    """What the streams of one model share. Threads may use it at once, each with a `Held` of its own."""

    def __init__(self, resources: Resources, graph: Graph, running: Graph, states: Sequence[State]) -> None:
        """`graph` is the model as loaded, and `running` the form of it that its plain runs take."""
        self.states = states
        self.caches = [state for state in states if state.is_cache]
        self._graph = graph
        self._kept = {state.name: state for state in states}
        self._kept_outputs = {state.output for state in states}
        self._is_merged = any(info.name == CACHE_BRANCH for info in graph.inputs)
        self.inputs = tuple(info for info in graph.inputs if info.name not in {*self._kept, CACHE_BRANCH})
        self.required_inputs = tuple(info for info in self.inputs if info.name not in graph.constants)
        self.outputs = tuple(info for info in graph.outputs if info.name not in self._kept_outputs)
        self._output_names = tuple(info.name for info in self.outputs)
        self._token_input = next((info.name for info in self.inputs if info.name in TOKEN_INPUTS), None)
        self._placing_inputs = inputs_that_place_rows(graph)
        if self._is_merged:
            self._first = Phase(resources, with_cache_branch(running, uses_cache=False), states)
            self._later = Phase(resources, with_cache_branch(running, uses_cache=True), states)
        else:
            self._first = self._later = Phase(resources, running, states)
        self._dispatcher = resources.dispatcher
        self._forms: dict[Hashable, object] = {}
        self._shortcuts: dict[Hashable, StreamShortcut] = {}
        """By the state's form, the feeds' key, and the generation of the perf records."""
        self._plain_shortcuts = Shortcuts(self._later.runner, resources.dispatcher)
        self._initial = InitialState(resources.planning, graph)

    def run(
        self, held: Held, feeds: Mapping[str, Any], outputs: Sequence[str] | None, tune: Tune | None
    ) -> tuple[dict[str, Any], Held]:
        """The results, and the state that follows `held`."""
        self._graph.require_files_unchanged()
        is_plain = tune is None and current_should_stop.get() is None and current_watcher.get() is None
        if is_plain and not self.caches:
            return self._run_without_caches(held, feeds, outputs)
        observed = key_and_sizes(feeds, outputs) if is_plain else None
        if observed is not None:
            shortcut = self._shortcuts.get((held.form, observed[0], self._dispatcher.generation))
            if (
                shortcut is not None
                and self._has_usual_elements(held, feeds)
                and (outcome := shortcut.run(held, feeds, observed[1]))
            ):
                self._graph.require_files_unchanged()
                return outcome
        return self._run_checked(held, feeds, outputs, tune, observed)

    def forked(self, held: Held) -> Held:
        """The same state in other buffers."""
        caches = [cache for cache in self.caches if cache.name in held.arrays]
        return self._with_form(in_new_buffers(held, caches, new_rows=1))

    def _has_usual_elements(self, held: Held, feeds: Mapping[str, Array]) -> bool:
        """Whether feeds of a shortcut's key may take it. The shortcut itself looks at no feed's elements."""
        if CACHE_BRANCH in feeds and not feeds[CACHE_BRANCH].all():
            return False
        if self._placing_inputs is None:
            return True
        mask = feeds[MASK]
        if held.padding is NO_PADDING and np.count_nonzero(mask) == mask.size:
            return True
        assert self._token_input is not None, "there is a shortcut only where the padding can be told"
        return self._padding_after(held, feeds, feeds[self._token_input].shape[1]) is held.padding

    def _padding_after(self, held: Held, values: Mapping[str, Any], tokens: int | None) -> Padding | None:
        """The padding that a run will leave. None if the feeds do not tell where its new rows go."""
        if self._placing_inputs is None:
            return NO_PADDING
        mask = values.get(MASK)
        if tokens is None or mask is None or np.ndim(mask) != 2 or not self._placing_inputs <= {MASK}:
            return None
        return held.padding.at(held.position).after(mask, held.position + tokens)

    def _run_without_caches(
        self, held: Held, feeds: Mapping[str, Any], outputs: Sequence[str] | None
    ) -> tuple[dict[str, Any], Held]:
        """A state of a fixed shape needs no more than a plain run's shortcuts, which a small model feels."""
        key = None
        if held.position and type(feeds) is dict and self._kept.keys().isdisjoint(feeds):
            values = {**feeds, **held.arrays}
            key = shortcut_key(values, outputs)
        if key is None or self._is_merged:
            return self._run_checked(held, feeds, outputs, None, None)
        names = self._checked_outputs(outputs)
        renewed = [state for state in self.states if not state.is_fixed]
        shortcut = self._plain_shortcuts.find(key)
        if shortcut is None:
            outcome = self._run_checked(held, feeds, outputs, None, None)
            checked = self._later.values(self._checked_feeds(feeds, self._later, held), held)
            self._plain_shortcuts.add(key, values, checked, _with_state(names, renewed))
            return outcome
        results = shortcut.run(values)
        self._graph.require_files_unchanged()
        arrays = dict(held.arrays)
        for state in renewed:
            assert state.output is not None, "only an encoder's keys and values may have no output"
            if results[state.output].shape != arrays[state.name].shape:
                self._check_result(state, results)
            arrays[state.name] = results.pop(state.output)
        position = held.position + 1
        return results, Held(arrays, position, held.dropped, earliest=position, sizes=held.sizes)

    def _run_checked(
        self,
        held: Held,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None,
        tune: Tune | None,
        observed: tuple[Hashable, list[int]] | None,
    ) -> tuple[dict[str, Any], Held]:
        generation = self._dispatcher.generation
        names = self._checked_outputs(outputs)
        is_first = not held.arrays
        fed_state = self._checked_state(feeds, is_first)
        if is_first:
            held = self._holding(held, {name: value.copy() for name, value in fed_state.items()})
        phase = self._later if held.position else self._first
        values = self._checked_feeds(feeds, phase, held)
        if not is_first:
            values.update(fed_state)
        if missing := [state for state in phase.states if state.name not in held.arrays]:
            held = self._holding(held, self._initial.make(missing, {**values, **self._values_of(held)}))
        shapes = {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}
        tokens = self._checked_tokens(held, shapes)
        new_rows = self._guessed_rows(shapes) if tokens is None else tokens
        padding = self._padding_after(held, values, tokens)
        only_appends = padding is not None and held.padding.at(held.position).covers(padding)
        may_overwrite = held.position > 0 and not only_appends
        # Such a run works on copies, so that the stream is as it was if the run fails.
        before = held
        held = (in_new_buffers if may_overwrite else with_room)(held, phase.caches, new_rows)

        # In later runs a merged decoder gives empty tensors for the encoder's keys and values.
        renewed = [state for state in self.states if not state.is_fixed or held.position == 0]
        wanted = _with_state(names, renewed)
        given = phase.values(values, held)
        results = self._owned(self._run(phase, given, wanted, held, tune), given, held)
        for state in renewed:
            self._check_result(state, results)
        following = advanced(held, renewed, results, tokens)._replace(padding=padding or NO_PADDING)
        if may_overwrite and not extends(following, before, phase.caches):
            following = following._replace(earliest=following.position)
        if is_first:
            following = following._replace(sizes=self._bound_sizes(following, shapes))
        elif observed is not None and phase.caches and only_appends:
            resizer = phase.whole_resizer(given, wanted)
            if resizer is not None and StreamShortcut.can_serve(resizer, self.caches, wanted):
                key = (self._with_form(held).form, observed[0], generation)
                shortcut = self._shortcuts.get(key)
                if shortcut is None or shortcut.resizer is not resizer:
                    shortcut = StreamShortcut(resizer, self.states, feeds, names)
                    remember(self._shortcuts, key, shortcut, _MOST_SHORTCUTS)
                shortcut.learn(held, observed[1], self._checked_tokens)
        return {name: results[name] for name in names}, self._with_form(following)

    def _with_form(self, held: Held) -> Held:
        if not self.caches:
            return held
        arrays = [(name, array.shape, array.dtype, array.flags.carray) for name, array in held.arrays.items()]
        key = (tuple(arrays), tuple(held.dropped.items()), tuple(held.sizes.items()))
        form = self._forms.get(key) or remember(self._forms, key, object(), _MOST_SHORTCUTS)
        return held._replace(form=form, inputs={})

    def _checked_tokens(self, held: Held, shapes: Mapping[str, Shape]) -> int | None:
        """How many new positions the feeds hold, if one says. Raises if they do not go with the state."""
        for (feed, axis), size in held.sizes.items():
            if feed in shapes and shapes[feed][axis : axis + 1] != (size,):
                what = "a batch" if axis == 0 else f"axis {axis}"
                raise ShapeError(
                    f"input {feed!r} has the shape {list(shapes[feed])}, but the stream holds the state for "
                    f"{what} of size {size}. To change the batch size, call reset() or make another stream"
                )
        token_shape = shapes.get(self._token_input, ()) if self._token_input else ()
        tokens = token_shape[1] if self.caches and len(token_shape) >= 2 else None
        # GroupQueryAttention would take a short mask as leave to write over the cache.
        if tokens is not None and len(shapes.get(MASK, ())) == 2 and held.dropped:
            kept = held.position - max(0, *held.dropped.values())
            if shapes[MASK][1] < kept + tokens:
                raise ShapeError(
                    f"input {MASK!r} covers {shapes[MASK][1]} positions, but it must cover the {kept} "
                    f"that the stream holds and the {tokens} new"
                )
        return tokens

    def _checked_outputs(self, outputs: Sequence[str] | None) -> tuple[str, ...]:
        if outputs is None:
            return self._output_names
        names = checked_outputs(self._graph, outputs)
        for name in names:
            if name in self._kept_outputs:
                raise ArgumentError(f"the stream keeps output {name!r} for itself; `state()` gives a copy")
        return names

    def _checked_state(self, feeds: object, is_first: bool) -> dict[str, Array]:
        """The state among the feeds. A first run starts from it. Later ones take only an encoder's keys."""
        if not isinstance(feeds, Mapping) or self._kept.keys().isdisjoint(feeds):
            return {}
        fed = [state for state in self.states if state.name in feeds]
        for state in fed:
            if not is_first and not state.is_fixed:
                raise ArgumentError(
                    f"the stream keeps input {state.name!r} itself: only a first run takes it"
                )
        declared = replace(self._graph, inputs=tuple(state.input for state in fed))
        return checked_feeds(declared, {state.name: feeds[state.name] for state in fed})

    def _holding(self, held: Held, arrays: Mapping[str, Array]) -> Held:
        """`held` with these states added. The rows that caches begin with count as positions."""
        rows = {
            cache.name: row_count(arrays[cache.name], cache) for cache in self.caches if cache.name in arrays
        }
        position = held.position if held.dropped else max(rows.values(), default=held.position)
        return held._replace(
            arrays={**held.arrays, **arrays},
            position=position,
            dropped={**held.dropped, **{name: position - count for name, count in rows.items()}},
            earliest=held.earliest if all(count == position for count in rows.values()) else position,
        )

    def _values_of(self, held: Held) -> dict[str, Array]:
        return {state.name: held.value(state) for state in self.states if state.name in held.arrays}

    def _checked_feeds(self, feeds: Mapping[str, Any], phase: Phase, held: Held) -> dict[str, Any]:
        """The feeds that are no state. One that this phase does not read may be left out."""
        if not isinstance(feeds, Mapping):
            return checked_feeds(replace(self._graph, inputs=self.inputs), feeds)
        own = {name: value for name, value in feeds.items() if name not in self._kept}
        if self._is_merged and CACHE_BRANCH in own:
            uses_cache = phase is self._later
            if np.ravel(own.pop(CACHE_BRANCH)).tolist() != [uses_cache]:
                raise ArgumentError(
                    f"input {CACHE_BRANCH!r} must be {uses_cache} at position {held.position}; "
                    "leave it out, and the stream sets it"
                )
        inputs = tuple(info for info in self.inputs if info.name in phase.read or info.name in own)
        return checked_feeds(replace(self._graph, inputs=inputs), own)

    def _guessed_rows(self, shapes: Mapping[str, Shape]) -> int:
        """How many rows a run may add. If it adds more, they are not written in place that once."""
        sizes = [
            size
            for info in self.inputs
            for size, declared in zip(shapes.get(info.name, ()), info.shape or ())
            if not isinstance(declared, int)
        ]
        return min(max([1, *sizes]), _MOST_GUESSED_ROWS)

    def _run(
        self, phase: Phase, values: Mapping[str, Any], outputs: Sequence[str], held: Held, tune: Tune | None
    ) -> dict[str, Any]:
        try:
            if tune is not None:
                tune(phase.runner, values, outputs)
            results = phase.runner.run(values, outputs)
        except (OutOfRangeError, ShapeError) as error:
            if not self.caches:
                raise
            # A model's limit shows only as an index or a slice past the end of one of its tables.
            fault = error if phase.limits is None else phase.limits.explained(error)
            raise type(fault)(
                f"{fault}. The stream stays at position {held.position}; "
                "if the run went past the model's positions, rewind or reset it"
            ) from error.__cause__
        self._graph.require_files_unchanged()
        return results

    def _owned(self, results: Mapping[str, Any], values: Mapping[str, Any], held: Held) -> dict[str, Any]:
        """The results as arrays that nothing else refers to, but for the caches that grew in place."""
        in_place = {
            cache.output: results[cache.output]
            for cache in self.caches
            if cache.output is not None
            and cache.name in held.arrays
            and np.may_share_memory(results[cache.output], held.arrays[cache.name])
        }
        others = {name: result for name, result in results.items() if name not in in_place}
        return in_place | dict(zip(others, owned(others.values(), values.values())))

    def _check_result(self, state: State, results: Mapping[str, Any]) -> None:
        if state.output is None:
            return
        result = results[state.output]
        declared = state.input.shape
        fits = declared is None or (
            result.ndim == len(declared)
            and all(size == wanted for size, wanted in zip(result.shape, declared) if isinstance(wanted, int))
        )
        if not fits or (state.input.dtype is not None and state.input.dtype != result.dtype):
            raise ShapeError(
                f"output {state.output!r} is {Spec.of(result)}, so it cannot feed input {state.name!r}, "
                f"which takes {state.input.dtype}{list(declared or ())}"
            )
        if state.is_fixed and not result.size:
            raise ArgumentError(
                f"no feed for {state.name!r}: give the encoder's keys and values in the first run"
            )

    def _bound_sizes(self, held: Held, shapes: Mapping[str, Shape]) -> dict[FeedAxis, int]:
        feeds = [info for info in self.inputs if shapes.get(info.name)]
        sizes = {}
        for state in self.states:
            for axis, source in size_sources(state, feeds).items():
                size = shapes[source.feed][source.axis]
                if state.name in held.arrays and held.arrays[state.name].shape[axis] == size:
                    sizes[source] = size
        return sizes


def _with_state(names: Sequence[str], states: Sequence[State]) -> tuple[str, ...]:
    """These outputs, and those that renew the states."""
    return (*names, *(state.output for state in states if state.output))
