"""Forming a model's groups: asking each compiler about the nodes, and putting group nodes in their place.

The compilers take turns, and each turn works on what the earlier ones left. A group's own body is formed by
the later turns, so a group that its compiler fails on, or loses, goes to the next compiler in line.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from kernelbay.errors import KernelbayError, UnknownOperatorError
from kernelbay.graph.groups import REQUIRED, GroupFacts, Known, group_node, is_group, with_bodies
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.operators import ONNXRUNTIME_ADVICE, may_be_in_onnxruntime
from kernelbay.graph.order import all_nodes, in_running_order, needed_nodes
from kernelbay.graph.seeds import may_draw
from kernelbay.groups.digests import group_digest
from kernelbay.groups.partition import largest_groups
from kernelbay.loading.exporter import inferred_values
from kernelbay.ops.definition import qualified
from kernelbay.ops.precision import HIGH
from kernelbay.plugins.registry import OfferedCompiler
from kernelbay.tensors import Array

Keep: TypeAlias = Callable[[GroupFacts, Graph], bool]
"""From the facts and the written nodes of a group that is not required, whether to form it."""


class Turn(NamedTuple):
    """One compiler's turn. In the role `REQUIRED` it is offered only the nodes that no kernel serves."""

    offered: OfferedCompiler
    role: str


class _Scope(NamedTuple):
    """What a graph knows of the names that it and the graphs around it define."""

    constants: Mapping[str, Array]
    fixed: frozenset[str | None]
    """The constants' names, and those of what follows from them alone."""


class GroupFormer:
    """Forms the groups of one model.

    `refusals` has the error for each node that no kernel serves, by the node's name. `digest` is the graph's,
    and `precision` is the one that its nodes accept unless they say otherwise.
    """

    def __init__(
        self, graph: Graph, refusals: Mapping[str, KernelbayError], *, digest: str, precision: str
    ) -> None:
        self._graph = graph
        self._refusals = refusals
        self._digest = digest
        self._precision = precision
        self._infer = cache(partial(inferred_values, graph))
        self._reasons: dict[str, dict[str, str]] = {}
        """For each node that was declined, by its name, each backend's reason."""

    def formed(self, turns: Sequence[Turn], keep: Keep) -> Graph:
        """The graph with its groups. Raises if a node is left that neither a kernel nor a compiler serves."""
        graph = self._with_groups(self._graph, _Scope({}, frozenset()), turns, keep)
        if left := self._unserved(graph):
            raise self._refusal(left)
        return graph

    def coverage(self, offered: OfferedCompiler) -> int:
        """How many nodes of the main graph the compiler supports."""
        scope = self._scope_of(self._graph, _Scope({}, frozenset()))
        return sum(self._supports(offered, node, scope) for node in self._graph.nodes)

    def _with_groups(self, graph: Graph, outer: _Scope, turns: Sequence[Turn], keep: Keep) -> Graph:
        if not turns:
            return graph
        graph = replace(graph, nodes=tuple(needed_nodes(graph, [info.name for info in graph.outputs])))
        scope = self._scope_of(graph, outer)
        for position in range(len(turns)):
            graph = self._after_turn(graph, scope, turns[position:], keep)
        nodes = []
        for node in graph.nodes:
            if node.subgraphs and not is_group(node) and node.name not in self._refusals:
                bodies = {
                    key: self._with_groups(body, scope, turns, keep) for key, body in node.subgraphs.items()
                }
                node = with_bodies(node, bodies)
            nodes.append(node)
        return replace(graph, nodes=tuple(nodes))

    def _after_turn(self, graph: Graph, scope: _Scope, turns: Sequence[Turn], keep: Keep) -> Graph:
        """The graph with the groups of the first of `turns`."""
        turn = turns[0]
        offered = {node for node in graph.nodes if self._is_offered(turn, node, scope)}
        fixed = {node for node in graph.nodes if scope.fixed.issuperset(filter(None, node.outputs))}
        group_of: dict[Node, Node] = {}
        for members in largest_groups(graph, offered, fixed):
            written = Graph((), _outputs_of(members, graph), tuple(members), {})
            facts = self._facts(turn, written)
            is_left_to_a_later_turn = all(member.name in self._refusals for member in members)
            if turn.role == REQUIRED or (not is_left_to_a_later_turn and keep(facts, written)):
                own = self._with_groups(written, scope, turns[1:], keep)
                node = group_node(facts, written, None if self._unserved(own) else own)
                group_of.update(dict.fromkeys(members, node))
        nodes = dict.fromkeys(group_of.get(node, node) for node in graph.nodes)
        return in_running_order(replace(graph, nodes=tuple(nodes)))

    def _facts(self, turn: Turn, written: Graph) -> GroupFacts:
        compiler = turn.offered.entry.id
        lacking = dict.fromkeys(_operator(node) for node in self._unserved(written))
        return GroupFacts(
            compiler=compiler,
            package=turn.offered.package,
            role=turn.role,
            model=self._digest,
            digest=group_digest(self._digest, compiler, written.nodes),
            lacking=", ".join(lacking),
        )

    def _scope_of(self, graph: Graph, outer: _Scope) -> _Scope:
        # An input's default is no constant, since a feed may replace it.
        inputs = {info.name for info in graph.inputs}
        constants = {name: array for name, array in graph.constants.items() if name not in inputs}
        fixed = {*outer.fixed, *constants} - inputs
        for node in graph.nodes:
            can_be_folded = is_tensor_node(node) and node.name not in self._refusals and not may_draw(node)
            if can_be_folded and fixed.issuperset(node.reads):
                fixed.update(node.outputs)
        return _Scope({**outer.constants, **constants}, frozenset(fixed))

    def _is_offered(self, turn: Turn, node: Node, scope: _Scope) -> bool:
        if turn.role == REQUIRED and node.name not in self._refusals:
            return False
        return self._supports(turn.offered, node, scope)

    def _supports(self, offered: OfferedCompiler, node: Node, scope: _Scope) -> bool:
        """Whether the compiler takes the node, and all the nodes of its bodies."""
        reason = self._obstacle(offered, node, scope)
        for body in node.subgraphs.values() if reason is None else ():
            inner = self._scope_of(body, scope)
            if declined := next((own for own in body.nodes if not self._supports(offered, own, inner)), None):
                reason = f"cannot take the node {declined.name!r} in its body"
                break
        if reason is not None:
            self._reasons.setdefault(node.name, {})[offered.entry.backend] = reason
        return reason is None

    def _obstacle(self, offered: OfferedCompiler, node: Node, scope: _Scope) -> str | None:
        # The Identity that stands for a function's result is the one node without an opset in a fresh file.
        if node.op.domain == "kernelbay" or (node.op.opset is None and _operator(node) != "Identity"):
            return "cannot take a node whose domain the model does not import"
        if may_draw(node):
            return "cannot keep a model's seeds"
        if offered.compiler.precision == HIGH and (node.precision or self._precision) != HIGH:
            return f"meets only the precision {HIGH!r}"
        try:
            reason = offered.compiler.declines(node, Known(scope.constants, self._infer))
        except Exception as error:
            return f"raised {type(error).__name__} when asked: {error}"
        return f"declines: {reason}" if reason else None

    def _unserved(self, graph: Graph) -> list[Node]:
        return [node for node in all_nodes(graph) if node.name in self._refusals and not is_group(node)]

    def _refusal(self, nodes: Collection[Node]) -> KernelbayError:
        """The error for all the unknown operators at once, or else for the first node that was refused."""
        unknown: dict[str, str] = {}
        for node in nodes:
            if isinstance(self._refusals[node.name], UnknownOperatorError):
                operator = _operator(node)
                unknown.setdefault(operator, f"{operator} (node {node.name!r}{self._why_declined(node)})")
        if unknown:
            listed = ", ".join(unknown.values())
            message = f"the model has operators that no backend defines: {listed}"
            return UnknownOperatorError(f"{message}{self._advice(nodes)}")
        first = next(iter(nodes))
        error = self._refusals[first.name]
        return type(error)(f"{error}{self._why_declined(first)}{self._advice([first])}")

    def _advice(self, nodes: Collection[Node]) -> str:
        """Names the package for ONNX Runtime if that may have the nodes' operators, and was not asked."""
        unasked = [node for node in nodes if "onnxruntime" not in self._reasons.get(node.name, {})]
        return f"; {ONNXRUNTIME_ADVICE}" if may_be_in_onnxruntime(map(_operator, unasked)) else ""

    def _why_declined(self, node: Node) -> str:
        reasons = self._reasons.get(node.name, {})
        return "".join(f"; {backend} {reason}" for backend, reason in reasons.items())


def _operator(node: Node) -> str:
    return qualified(node.op.domain, node.op.name)


def _outputs_of(members: Sequence[Node], graph: Graph) -> tuple[ValueInfo, ...]:
    """What the members give to the rest: the graph's own outputs first, and in its order."""
    inside = set(members)
    made = [name for node in members for name in node.outputs if name]
    read_outside = {name for node in graph.nodes if node not in inside for name in node.reads}
    made_here = set(made)
    outputs = {info.name: info for info in graph.outputs if info.name in made_here}
    for name in made:
        if name in read_outside:
            outputs.setdefault(name, ValueInfo(name))
    return tuple(outputs.values())
