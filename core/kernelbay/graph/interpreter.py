"""Running a graph node by node. It serves any node, and on the reference it is the oracle for plans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeAlias

from kernelbay.bounded import remember
from kernelbay.errors import KernelbayError, NoKernelError, at_node
from kernelbay.graph.control_flow import CONTROL_FLOW
from kernelbay.graph.dry_run import DryRun
from kernelbay.graph.groups import OWN, facts_of, is_group
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import needed_nodes
from kernelbay.graph.seeds import for_draw, has_seed
from kernelbay.graph.sequences import CONTAINER_OPS, run_container_op
from kernelbay.graph.turns import Bodies, Repeater
from kernelbay.ops.definition import qualified
from kernelbay.ops.op import Op
from kernelbay.tensors import Array

Prepare: TypeAlias = Callable[[Op, Sequence[Any], list[int]], Callable[..., Any]]
"""As `Runtime.prepare`: from an operator, inputs and the constant positions, a function of the rest."""


_MOST_SCHEDULES = 16
"""One is kept for each list of outputs that is asked for."""


class _ScheduledNode(NamedTuple):
    node: Node
    last_uses: list[str]
    """The names that nothing needs after this node."""


class _PreparedNode(NamedTuple):
    function: Callable[..., Any]
    varying: list[int]
    """The positions of the inputs that it takes. It holds the others."""


class Preparer(Protocol):
    """Anything that prepares operators as a runtime does."""

    def prepare(
        self, op: Op, tensors: Sequence[Any], constants: list[int], *, backend: str | None
    ) -> Callable[..., Any]: ...


def is_tensor_node(node: Node) -> bool:
    """Whether `runtime.run(node.op, tensors)` serves the node, unlike control flow, containers and groups."""
    return is_tensor_operator(qualified(node.op.domain, node.op.name)) and not is_group(node)


def is_tensor_operator(qualified_name: str) -> bool:
    """Whether kernels serve the operator. Control flow and containers run only in a model."""
    return qualified_name not in CONTROL_FLOW and qualified_name not in CONTAINER_OPS


class Evaluator:
    """Runs a graph one node at a time, each operator on the function that `prepare` makes for it.

    Values are arrays, lists for sequences, dicts for maps, and None for an empty optional. It changes no
    value that it is given, but may return one. Threads can share it. For a subgraph, `outer` holds the
    constants of the enclosing graphs.
    """

    def __init__(self, prepare: Prepare, graph: Graph, outer: Mapping[str, Array] | None = None) -> None:
        self.graph = graph
        self._prepare = prepare
        self._defaults = {**(outer or {}), **graph.constants}
        """What a name stands for unless the caller feeds it."""
        inputs = {value.name for value in graph.inputs}
        self._fixed = {name: value for name, value in self._defaults.items() if name not in inputs}
        """The defaults that no feed can replace, and that kernels may therefore pack."""
        self._outputs = tuple(value.name for value in graph.outputs)
        self._schedules: dict[tuple[str, ...], list[_ScheduledNode]] = {}
        self._prepared: dict[Node, _PreparedNode] = {}
        self._bodies: dict[Node, dict[str, Evaluator]] = {}
        self._draws: dict[Node, count[int]] = {}

    def run(self, values: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """The graph's outputs, or the values named in `outputs`, running only the nodes that they need."""
        wanted = self._outputs if outputs is None else tuple(outputs)
        schedule = self._schedules.get(wanted)
        if schedule is None:
            schedule = remember(self._schedules, wanted, _schedule(self.graph, wanted), _MOST_SCHEDULES)
        live = dict(values)
        for node, last_uses in schedule:
            results = self.run_node(node, live)
            live.update((name, value) for name, value in zip(node.outputs, results) if name)
            del results  # or an output that nothing reads would outlive the next node
            for name in last_uses:
                live.pop(name, None)
        return {name: self._read(name, live) for name in wanted}

    def repeater(self, values: Mapping[str, Any]) -> Repeater | None:
        """A quicker way to run this subgraph on inputs of the same shapes and dtypes, if there is one."""
        return None

    def run_node(self, node: Node, values: Mapping[str, Any]) -> list[Any]:
        """One result for each of `node.outputs`. `values` holds what it reads, apart from constants."""
        if is_group(node):
            return self._run_group(node, values)
        inputs = [self._read(name, values) if name else None for name in node.inputs]
        name = qualified(node.op.domain, node.op.name)
        try:
            if name in CONTROL_FLOW:
                bodies = Bodies(
                    run=partial(self._run_body, node, values),
                    dry_run=partial(self._dry_run_body, node, values),
                    repeater=partial(self._body_repeater, node, values),
                )
                return CONTROL_FLOW[name](node, inputs, bodies)
            if name in CONTAINER_OPS:
                return [run_container_op(name, inputs, node.op.attributes)]
            if has_seed(node.op):
                return self._draw(node, inputs)
            return self._run_operator(node, inputs)
        except (KernelbayError, MemoryError) as error:
            raise at_node(error, node.op.name, node.name) from error.__cause__

    def _read(self, name: str, values: Mapping[str, Any]) -> Any:
        return values[name] if name in values else self._defaults[name]

    def _run_group(self, node: Node, values: Mapping[str, Any]) -> list[Any]:
        if OWN not in node.subgraphs:
            raise at_node(NoKernelError("no kernel serves it"), facts_of(node).lacking, node.name)
        return self._run_body(node, values, OWN, ())

    def _run_operator(self, node: Node, inputs: list[Any]) -> list[Any]:
        if node not in self._prepared:
            constants = [position for position, name in enumerate(node.inputs) if name in self._fixed]
            varying = [position for position in range(len(inputs)) if position not in constants]
            self._prepared[node] = _PreparedNode(self._prepare_node(node, inputs, constants), varying)
        function, varying = self._prepared[node]
        return _as_list(function(*[inputs[position] for position in varying]))

    def _prepare_node(self, node: Node, inputs: list[Any], constants: list[int]) -> Callable[..., Any]:
        return self._prepare(node.op, inputs, constants)

    def _draw(self, node: Node, inputs: list[Any]) -> list[Any]:
        op = for_draw(node.op, next(self._draws.setdefault(node, count())))
        return _as_list(self._prepare_node(replace(node, op=op), inputs, [])(*inputs))

    def _run_body(self, node: Node, values: Mapping[str, Any], key: str, inputs: Sequence[Any]) -> list[Any]:
        if node not in self._bodies:
            outer = {name: self._fixed[name] for name in node.captures if name in self._fixed}
            self._bodies[node] = {
                label: self._for_subgraph(graph, _visible(outer, graph))
                for label, graph in node.subgraphs.items()
            }
        return self._call_body(self._bodies[node][key], node, values, inputs)

    def _dry_run_body(
        self, node: Node, values: Mapping[str, Any], key: str, inputs: Sequence[Any]
    ) -> list[Any]:
        return self._call_body(Evaluator(DryRun(self._prepare), node.subgraphs[key]), node, values, inputs)

    def _call_body(
        self, body: "Evaluator", node: Node, values: Mapping[str, Any], inputs: Sequence[Any]
    ) -> list[Any]:
        results = body.run(self._body_values(body, node, values, inputs))
        return [results[info.name] for info in body.graph.outputs]

    def _body_repeater(self, node: Node, values: Mapping[str, Any], inputs: Sequence[Any]) -> Repeater | None:
        body = self._bodies[node]["body"]
        return body.repeater(self._body_values(body, node, values, inputs))

    def _body_values(
        self, body: "Evaluator", node: Node, values: Mapping[str, Any], inputs: Sequence[Any]
    ) -> dict[str, Any]:
        """What a subgraph reads from outside, and its inputs, by name."""
        captured = _visible({name: self._read(name, values) for name in node.captures}, body.graph)
        return captured | {info.name: value for info, value in zip(body.graph.inputs, inputs)}

    def _for_subgraph(self, graph: Graph, outer: Mapping[str, Array]) -> "Evaluator":
        return Evaluator(self._prepare, graph, outer)


class Interpreter(Evaluator):
    """Runs a graph on a runtime's kernels, or on those of one backend. Weights are prepared once."""

    def __init__(self, runner: Preparer, graph: Graph, backend: str | None = None) -> None:
        super().__init__(partial(runner.prepare, backend=backend), graph)


def _schedule(graph: Graph, outputs: tuple[str, ...]) -> list[_ScheduledNode]:
    """The nodes that `outputs` need, in running order."""
    needed_later = set(outputs)
    schedule = []
    for node in reversed(needed_nodes(graph, outputs)):
        touched = {*node.reads, *filter(None, node.outputs)}
        schedule.append(_ScheduledNode(node, last_uses=list(touched - needed_later)))
        needed_later |= touched
    return schedule[::-1]


def _as_list(results: Array | tuple[Array, ...]) -> list[Array]:
    return list(results) if isinstance(results, tuple) else [results]


def _visible(outer: Mapping[str, Any], graph: Graph) -> dict[str, Any]:
    """`outer` without the names that `graph` has for its own: a sibling's captures may clash with them."""
    return {name: outer[name] for name in graph.outer_names if name in outer}
