"""Running a graph as a series of plans.

A node whose output shapes depend on the data, or that runs a subgraph, cannot be part of a plan. It ends one
stage and runs alone, and the next stage begins after it.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernelbay.bounded import remember
from kernelbay.errors import KernelbayError, at_node
from kernelbay.execution.group_call import GroupCall, Surroundings
from kernelbay.execution.lone_calls import LoneCall, container_function, with_constants
from kernelbay.execution.resources import Resources
from kernelbay.execution.stage import Stage
from kernelbay.execution.stopping import current_should_stop, stop_if_asked
from kernelbay.execution.turns import PlannedTurns
from kernelbay.execution.watching import current_watcher
from kernelbay.graph.groups import OWN, is_group
from kernelbay.graph.interpreter import Evaluator, is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.sequences import CONTAINER_OPS
from kernelbay.graph.turns import Repeater
from kernelbay.ops.definition import qualified
from kernelbay.planning.caches import CacheBuffer
from kernelbay.planning.prepared_graph import PreparedGraph, prepare_graph
from kernelbay.planning.steps import PlannedStep
from kernelbay.tensors import Array

_MOST_ROUTES = 16


class Route:
    """The way through a graph from one set of given names to one set of outputs."""

    def __init__(
        self, resources: Resources, graph: PreparedGraph, outputs: Sequence[str], is_nested: bool
    ) -> None:
        self.graph = graph
        self.outputs = outputs
        self.lone_calls: dict[int, LoneCall] = {}
        """By position, the nodes that can never be part of a plan, once they have run."""
        self._resources = resources
        self._is_nested = is_nested
        self._stages: dict[int, Stage] = {}

    def stage_at(self, position: int) -> Stage:
        stage = self._stages.get(position)
        if stage is None:
            stage = Stage(self._resources, self.graph, position, self._is_nested)
            stage = self._stages.setdefault(position, stage)
        return stage


class GraphRunner(Evaluator):
    """Runs a model's graph, or one of its subgraphs. Threads share it.

    `outer` holds the enclosing graphs' constants that a subgraph reads, and is None for the main graph.
    A stream gives `caches`: the outputs that may be written into one of the inputs, and not into new memory.
    """

    def __init__(
        self,
        resources: Resources,
        graph: Graph,
        outer: Mapping[str, Array] | None = None,
        *,
        caches: Mapping[str, CacheBuffer] = {},
    ) -> None:
        super().__init__(resources.host_runner.prepare, graph, outer)
        self._resources = resources
        self._is_nested = outer is not None
        self._caches = caches
        self._is_group_body = False
        self._routes: dict[Hashable, Route] = {}
        self._groups: dict[tuple[Node, tuple[str, ...]], GroupCall] = {}

    @property
    def has_run(self) -> bool:
        return bool(self._routes)

    def run(self, values: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """The graph's outputs, or those named. One may be a constant, or one of `values`."""
        stop_if_asked()
        return self._resources.host_runner.dispatcher.registry.despite_withdrawals(
            lambda: self.run_from(self.route(values, outputs), dict(values), position=0)
        )

    def repeater(self, values: Mapping[str, Any]) -> Repeater | None:
        if current_watcher.get() is not None or current_should_stop.get() is not None:
            return None
        if self._resources.planning.chooser.accelerator is not None:
            return None
        route = self.route(values, None)
        if not route.graph.nodes:
            return None
        ready = route.stage_at(0).plan_for(values)
        if ready is None or ready.template.end < len(route.graph.nodes):
            return None
        keys = ready.template.inputs.keys
        if any(keys[info.name].elements is not None for info in self.graph.inputs if info.name in keys):
            return None
        return PlannedTurns(self.graph, ready, values, route.graph.constants)

    def route(self, values: Mapping[str, Any], outputs: Sequence[str] | None) -> Route:
        wanted = self._outputs if outputs is None else tuple(outputs)
        key = (wanted, tuple(values))
        route = self._routes.get(key)
        if route is None:
            with self._resources.planning_lock.held():
                route = self._routes.get(key)
                if route is None:
                    route = remember(self._routes, key, self._new_route(values, wanted), _MOST_ROUTES)
        return route

    def run_from(self, route: Route, live: dict[str, Any], position: int) -> dict[str, Any]:
        """Go on from a stage's beginning. `live` holds the values so far, and is used up."""
        graph = route.graph
        is_plain = current_watcher.get() is None and current_should_stop.get() is None
        lone_calls = route.lone_calls if is_plain else {}
        while position < len(graph.nodes):
            if lone_call := lone_calls.get(position):
                lone_call.run(live)
                position += 1
                continue
            ready = route.stage_at(position).plan_for(live)
            if ready is not None and ready.template.end > position:
                live.update(ready.run(live))
                # The next node may have waited only for a shape, and can now begin a stage of its own.
                position = ready.template.end
            else:
                self._run_alone(graph.nodes[position], graph, live)
                if route.stage_at(position).is_empty and (lone_call := self._lone_call(graph, position)):
                    lone_calls[position] = lone_call
                position += 1
            if position < len(graph.nodes):
                for name in [name for name in live if graph.last_read.get(name, -1) < position]:
                    del live[name]
        return {name: live[name] if name in live else graph.constants[name] for name in route.outputs}

    def group_call(self, node: Node, graph: PreparedGraph) -> GroupCall:
        """What runs a group on a route. Routes share it if the same of its inputs are constant on them."""
        constants = {name: graph.constants[name] for name in node.captures if name in graph.constants}
        key = (node, tuple(constants))
        if key not in self._groups:
            declared = {} if self._is_nested else {info.name: info for info in self.graph.inputs}
            is_whole_model = not self._is_nested and not self._is_group_body and len(graph.nodes) == 1
            surroundings = Surroundings(constants, declared, self._is_nested, is_whole_model)
            own = self._own_runner(node.subgraphs[OWN], constants) if OWN in node.subgraphs else None
            self._groups.setdefault(key, GroupCall(self._resources, node, surroundings, own))
        return self._groups[key]

    def _own_runner(self, body: Graph, constants: Mapping[str, Array]) -> "GraphRunner":
        """A group's own body is planned as the graph around it is, with any sizes that it declares."""
        if self._is_nested:
            return GraphRunner(self._resources, body, constants)
        inputs = tuple(info for info in self.graph.inputs if info.name not in constants)
        runner = GraphRunner(
            self._resources, replace(body, inputs=inputs, constants={**constants, **body.constants})
        )
        runner._is_group_body = True
        return runner

    def _new_route(self, values: Mapping[str, Any], outputs: Sequence[str]) -> Route:
        defaults = {name: array for name, array in self._defaults.items() if name not in values}
        graph = prepare_graph(
            self._resources.planning,
            self.graph,
            constants=defaults | self._fixed,
            outputs=outputs,
            is_nested=self._is_nested,
        )
        return Route(self._resources, graph._replace(caches=self._caches), outputs, self._is_nested)

    def _run_alone(self, node: Node, graph: PreparedGraph, live: dict[str, Any]) -> None:
        stop_if_asked()
        if is_group(node):
            group = self.group_call(node, graph)
            live.update(zip(group.outputs, group.run_watched([live[name] for name in group.inputs])))
            return
        given = {name: live[name] if name in live else graph.constants[name] for name in node.reads}

        def run() -> list[Any]:
            results = self.run_node(node, given)
            for name, result in zip(node.outputs, results):
                if name:
                    live[name] = result
            return results

        watcher = current_watcher.get()
        is_routine = watcher is None and node in self._prepared
        if is_routine or not is_tensor_node(node):
            run()
            return
        inputs = [given[name] if name else None for name in node.inputs]
        step = self._describe(node, inputs)
        if step.choice.chosen.entry.is_reference:
            self._resources.fallbacks.note(step)
        if watcher is None:
            run()
        else:
            watcher(step, inputs, run)

    def _lone_call(self, graph: PreparedGraph, position: int) -> LoneCall | None:
        """The quick way to repeat a node that has just run alone, unless it needs more than its inputs."""
        node = graph.nodes[position]
        operator = qualified(node.op.domain, node.op.name)
        if operator in CONTAINER_OPS:
            function = container_function(operator, node.op.attributes)
            names = list(node.inputs)
            constants: list[Any] = []
            while names and names[-1] in graph.constants:
                constants.insert(0, graph.constants[names.pop() or ""])
            if constants:
                function = with_constants(function, constants)
        elif is_group(node):
            group = self.group_call(node, graph)
            function = group.run
            names = list(group.inputs)
        elif node in self._prepared:
            function, varying = self._prepared[node]
            names = [node.inputs[number] for number in varying]
        else:
            return None
        inputs = [name for name in names if name and name not in graph.constants]
        if len(inputs) < len(names):
            return None
        touched = {*inputs, *filter(None, node.outputs)}
        last_uses = [name for name in touched if graph.last_read.get(name, -1) <= position]
        return LoneCall(node, function, inputs, last_uses)

    def _describe(self, node: Node, inputs: list[Any]) -> PlannedStep:
        """The step of a node that runs alone. Raises if no kernel serves it."""
        constants = [position for position, name in enumerate(node.inputs) if name in self._fixed]
        try:
            choice = self._resources.host_runner.explain(
                node.op,
                inputs,
                constants,
                kernel=self._pin(node),
                precision=self._resources.planning.precision_of(node),
            )
            choice.chosen  # noqa: B018  # It raises with each kernel's reason.
        except (KernelbayError, MemoryError) as error:
            raise at_node(error, node.op.name, node.name) from error.__cause__
        outputs = tuple(name or "" for name in node.outputs)
        return PlannedStep(
            nodes=(node.name,),
            outputs=outputs,
            choice=choice,
            can_be_pinned=bool(outputs and outputs[0]),
            is_nested=self._is_nested,
        )

    def _pin(self, node: Node) -> str | None:
        return self._resources.planning.chooser.pins.for_lone_node(node)

    def _prepare_node(self, node: Node, inputs: list[Any], constants: list[int]) -> Callable[..., Any]:
        return self._resources.host_runner.prepare(
            node.op,
            inputs,
            constants,
            kernel=self._pin(node),
            precision=self._resources.planning.precision_of(node),
        )

    def _for_subgraph(self, graph: Graph, outer: Mapping[str, Array]) -> Evaluator:
        return GraphRunner(self._resources, graph, outer)
