"""Letting a repeated `model.run` go straight to its plan.

Feeds with the same names, shapes, dtypes and flags as those of an earlier run pass the same checks, and get
the same first plan. For a small model, checking them and finding that plan take longer than running it.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy import ndarray

from kernelbay.bounded import remember
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.execution.compiled_groups import CompiledGroup
from kernelbay.execution.graph_runner import GraphRunner, Route
from kernelbay.execution.group_call import GroupCall
from kernelbay.execution.lone_calls import LoneCall
from kernelbay.execution.stage import ReadyPlan
from kernelbay.graph.feeds import owned
from kernelbay.graph.groups import is_group
from kernelbay.tensors import Array

if TYPE_CHECKING:
    from kernelbay.execution.device_feeds import DeviceShortcut

_MOST_SHORTCUTS = 32


def shortcut_key(feeds: object, outputs: object) -> Hashable | None:
    """All that the checks look at, or None unless the feeds are a dict of NumPy arrays."""
    if type(feeds) is not dict:
        return None
    if outputs is None:
        key: tuple[Any, ...] = (None,)
    elif (type(outputs) is list or type(outputs) is tuple) and all(type(name) is str for name in outputs):
        key = (tuple(outputs),)
    else:
        return None
    for name, array in feeds.items():
        if type(array) is not ndarray:
            return None
        key += (name, array.shape, array.dtype, array.flags.num)
    return key


class Shortcut:
    """Runs one route on feeds of one key."""

    def __init__(self, runner: GraphRunner, route: Route, first: ReadyPlan) -> None:
        self._runner = runner
        self._route = route
        self._run_first = first.run_plain
        self._inputs = list(first.template.inputs.keys)
        self._next_position = first.template.end
        computed = first.template.computed_results
        self._is_whole = (
            self._next_position == len(route.graph.nodes)
            and len(computed) == len(first.template.schedule.results)
            and set(computed) == set(route.outputs)
        )
        """Whether the first plan's results are the outputs. They are new arrays, so they need no copy."""
        self._is_in_order = list(computed) == list(route.outputs)
        self._ending = _simple_ending(route, first)

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        inputs = []
        for name in self._inputs:
            inputs.append(feeds[name])
        results = self._run_first(inputs)
        if self._is_whole:
            return results if self._is_in_order else {name: results[name] for name in self._route.outputs}
        if self._ending is not None:
            for call in self._ending:
                call.run(results)
            return {name: results[name] for name in self._route.outputs}
        results = self._runner.run_from(self._route, {**feeds, **results}, self._next_position)
        return dict(zip(results, owned(results.values(), feeds.values())))


def _simple_ending(route: Route, first: ReadyPlan) -> list[LoneCall] | None:
    """The calls after the first plan, if they read only what has been computed and every output is new.

    A classifier ends so, with a ZipMap and with the texts of its labels.
    """
    computed = set(first.template.computed_results)
    calls = []
    for position in range(first.template.end, len(route.graph.nodes)):
        call = route.lone_calls.get(position)
        if call is None or not call.gives_new_values or not computed.issuperset(call.inputs):
            return None
        calls.append(call)
        computed.update(filter(None, call.node.outputs))
    return calls if computed.issuperset(route.outputs) else None


def _shortcut_at(
    runner: GraphRunner, route: Route, position: int, values: Mapping[str, Any]
) -> Shortcut | None:
    """The shortcut from this position on, for values like those that have just run from there."""
    if position == len(route.graph.nodes) or not all(value.flags.c_contiguous for value in values.values()):
        return None
    first = route.stage_at(position).plan_for(values)
    if first is None or first.template.end == position:
        return None
    # The key says nothing of the values' elements, so the plan must not depend on them.
    if any(own.elements is not None for own in first.template.inputs.keys.values()):
        return None
    return Shortcut(runner, route, first)


class TextShortcut:
    """Runs a route that opens with nodes which no plan can hold, as a model on text does.

    What those nodes give may have any shape, so it is the key to a shortcut for the rest.
    """

    def __init__(self, runner: GraphRunner, route: Route) -> None:
        self._runner = runner
        self._route = route
        self._opening: list[LoneCall] = []
        while call := route.lone_calls.get(len(self._opening)):
            self._opening.append(call)
        self._rests: dict[Hashable, Shortcut] = {}

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        live = dict(feeds)
        for call in self._opening:
            call.run(live)
        key = shortcut_key(live, None)
        if rest := self._rests.get(key):
            return rest.run(live)
        position = len(self._opening)
        results = self._runner.run_from(self._route, dict(live), position)
        if key is not None and (rest := _shortcut_at(self._runner, self._route, position, live)):
            remember(self._rests, key, rest, _MOST_SHORTCUTS)
        return dict(zip(results, owned(results.values(), feeds.values())))


class GroupShortcut:
    """Runs a route that is one compiled group, on feeds of the names `given`."""

    def __init__(
        self, group: GroupCall, compiled: CompiledGroup, given: Collection[str], outputs: Sequence[str]
    ) -> None:
        self._group = group
        self._function: Callable[[Any], Sequence[Any]] = compiled.function
        self._reads_every_feed = len(given) == len(group.inputs)
        self._outputs = [(name, group.outputs.index(name)) for name in outputs]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        if not self._reads_every_feed:
            feeds = {name: feeds[name] for name in self._group.inputs}
        try:
            results = self._function(feeds)
        except Exception:  # The long way round names the fault, or goes back to the other backends.
            inputs = [feeds[name] for name in self._group.inputs]
            results = owned(self._group.run(*inputs), inputs)
        outputs = {}
        for name, position in self._outputs:
            outputs[name] = results[position]
        return outputs


AnyShortcut: TypeAlias = Shortcut | TextShortcut | GroupShortcut


def shortcut_for(
    runner: GraphRunner, values: Mapping[str, Any], outputs: Sequence[str]
) -> AnyShortcut | None:
    """The shortcut for arrays like these, which have just run, if there can be one."""
    if shortcut_key(values, None) is None:
        return None
    route = runner.route(values, outputs)
    nodes = route.graph.nodes
    if len(nodes) == 1 and is_group(nodes[0]) and set(outputs) <= set(nodes[0].outputs):
        group = runner.group_call(nodes[0], route.graph)
        inputs = {name: values[name] for name in group.inputs}
        compiled = group.decision(list(inputs.values()))
        if compiled is None:
            if isinstance(group.own, GraphRunner) and tuple(outputs) == group.outputs:
                return shortcut_for(group.own, inputs, outputs)
        elif not compiled.needs_care and all(value.flags.c_contiguous for value in inputs.values()):
            return GroupShortcut(group, compiled, values, outputs)
    if 0 in route.lone_calls:
        return TextShortcut(runner, route)
    return _shortcut_at(runner, route, 0, values)


class Shortcuts:
    """A model's latest shortcuts. They are dropped whenever the perf records change."""

    key_of = staticmethod(shortcut_key)

    def __init__(self, runner: GraphRunner, dispatcher: Dispatcher) -> None:
        self._runner = runner
        self._dispatcher = dispatcher
        self._shortcuts: dict[Hashable, AnyShortcut] = {}
        self.on_device: dict[Hashable, DeviceShortcut] = {}
        """Those for feeds on a device, by `DeviceFeeds.key`. They are current once `find` has been called."""
        self._generation = dispatcher.generation

    def find(self, key: Hashable) -> AnyShortcut | None:
        if self._generation != self._dispatcher.generation:
            # With a new dict, what another thread chose before this moment lands in the old one.
            generation = self._dispatcher.generation
            self._shortcuts = {}
            self.on_device = {}
            self._generation = generation
        return self._shortcuts.get(key)

    def add(
        self, key: Hashable, feeds: Mapping[str, Any], values: Mapping[str, Any], outputs: Sequence[str]
    ) -> None:
        """Add the shortcut for feeds that have just run, if they went in as given.

        `values` is what checking made of `feeds`.
        """
        shortcuts = self._shortcuts
        for name, value in values.items():
            if name not in feeds or value is not feeds[name]:
                return
        if shortcut := shortcut_for(self._runner, values, outputs):
            remember(shortcuts, key, shortcut, _MOST_SHORTCUTS)
