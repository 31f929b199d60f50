"""Replacing nodes by several plain ones, at load."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from kernelbay.errors import KernelbayError, ModelError, at_node
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.order import needed_nodes
from kernelbay.ops.op import Op, frozen
from kernelbay.tensors import Array

Lowering: TypeAlias = Callable[..., str | Sequence[str | None]]
"""`lowering(emit, *input names, **attributes)`: the names of the outputs.

Absent inputs are None, and so are outputs that it cannot give.
"""

_KEEP_RANK = (
    "Cast",
    "CastLike",
    "Identity",
    "Softmax",
    "LayerNormalization",
    "RMSNormalization",
    "Gelu",
    "Relu",
)
_BROADCAST = ("Add", "Sub", "Mul", "Div")


class Emitter:
    """Builds one graph. A call appends a node and gives its output's name; a repeated call gives the same."""

    def __init__(self, graph: Graph, outer: "Emitter | None" = None) -> None:
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.origin: str = outer.origin if outer else ""
        """The name of the node being lowered, which the new ones keep."""
        self.notes: dict[Hashable, Any] = {}
        """What one lowering leaves for a later one."""
        self._outer = outer
        self._inputs = {value.name: value for value in graph.inputs}
        self._ranks: dict[str | None, int | None] = {}
        self._made: dict[Hashable, list[str]] = {}
        self._numbers: count[int] = outer._numbers if outer else count()

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def several(self, outputs: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Inputs are names, None, arrays, or Python integers and lists of them, which become int64."""
        names = tuple(
            given if given is None or isinstance(given, str) else self._constant(given) for given in inputs
        )
        key = (Op(op, outputs=outputs, **attributes), names)
        if key not in self._made:
            self._made[key] = [self._fresh(op) for _ in range(outputs)]
            self.add(Node(self._made[key][0], *key, tuple(self._made[key])))
        return self._made[key]

    def choose(
        self, condition: str, then: Callable[["Emitter"], str], otherwise: Callable[["Emitter"], str]
    ) -> str:
        """An If node, for what cannot be told at load."""
        branches = {}
        for key, build in (("then_branch", then), ("else_branch", otherwise)):
            inner = Emitter(Graph((), (), (), {}), self)
            result = ValueInfo(build(inner))
            branches[key] = Graph((), (result,), tuple(inner.nodes), inner.constants)
        name = self._fresh("If")
        self.add(_with_subgraphs(Node(name, Op("If"), (condition,), (name,)), branches))
        return name

    def like(self, number: float, peer: str) -> str:
        """A scalar with the dtype of `peer`."""
        if (known := self.value(peer)) is not None:
            return self._constant(np.array(number, known.dtype))
        return self("CastLike", np.array(number, np.float32), peer)

    def plus(self, x: str, addend: str | None) -> str:
        return self("Add", x, addend) if addend else x

    def size(self, x: str, axis: int) -> str:
        return self("Gather", self("Shape", x), axis)

    def steps(self, x: str, axis: int) -> str:
        """0, 1, 2 and so on, along an axis of `x`."""
        return self("Range", 0, self.size(x, axis), 1)

    def value(self, name: str) -> Array | None:
        if name in self._inputs:
            return None
        return self.constants.get(name, self._outer.value(name) if self._outer else None)

    def rank(self, name: str | None) -> int | None:
        if name in self._inputs:
            shape = self._inputs[name].shape
            return None if shape is None else len(shape)
        if name in self.constants:
            return self.constants[name].ndim
        return self._ranks.get(name, self._outer.rank(name) if self._outer else None)

    def set_rank(self, name: str, rank: int) -> str:
        self._ranks[name] = rank
        return name

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self._ranks[node.outputs[0]] = None if node.op.domain or not node.inputs else self._rank_of(node)

    def _rank_of(self, node: Node) -> int | None:
        """Just enough for what the optimiser puts in front of its operators."""
        ranks = [rank for rank in map(self.rank, node.inputs) if rank is not None]
        if node.op.name in _KEEP_RANK:
            return self.rank(node.inputs[0])
        if node.op.name == "Transpose":
            return len(node.op.attributes.get("perm", ())) or self.rank(node.inputs[0])
        if node.op.name == "Reshape" and (shape := self.value(node.inputs[-1] or "")) is not None:
            return shape.size
        stretches = node.op.name in _BROADCAST or (node.op.name == "MatMul" and 1 not in ranks)
        return max(ranks) if stretches and len(ranks) == len(node.inputs) else None

    def _constant(self, given: Any) -> str:
        array = given if isinstance(given, np.ndarray) else np.array(given, np.int64)
        array.flags.writeable = False
        if (key := frozen(array)) not in self._made:
            self._made[key] = [self._fresh("constant")]
            self.constants[self._made[key][0]] = array
        return self._made[key][0]

    def _fresh(self, label: str) -> str:
        return f"{self.origin}::{label}{next(self._numbers)}"


def refuse(**features: object) -> None:
    """Raise, naming the first of `features` that a node uses."""
    for name, used in features.items():
        if used:
            raise ModelError(f"there is no support for {name}")


def lowered(graph: Graph, choose: Callable[[Node], Lowering | None], outer: Emitter | None = None) -> Graph:
    """The graph and its subgraphs, with each node replaced for which `choose` gives a lowering."""
    emit = Emitter(graph, outer)
    renamed: dict[str | None, str | None] = {}
    outputs = {value.name for value in graph.outputs} | {
        name for node in graph.nodes for name in node.captures
    }
    read = outputs | {name for node in graph.nodes for name in node.inputs if name}
    for node in graph.nodes:
        node = replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))
        lowering = choose(node)
        if lowering is None:
            bodies = {key: lowered(body, choose, emit) for key, body in node.subgraphs.items()}
            emit.add(_with_subgraphs(node, bodies))
            continue
        for name, result in zip(node.outputs, _apply(lowering, node, emit)):
            if result is None and name in read:
                raise at_node(
                    ModelError(f"there is no support for the output {name!r}"), node.op.name, node.name
                )
            renamed[name] = name and result
            if name in outputs:
                emit.add(Node(f"{node.name}::{name}", Op("Identity"), (result,), (name,)))
    graph = replace(graph, nodes=tuple(emit.nodes), constants=emit.constants)
    return replace(graph, nodes=tuple(needed_nodes(graph, outputs)))


def _apply(lowering: Lowering, node: Node, emit: Emitter) -> Sequence[str | None]:
    emit.origin = node.name
    try:
        results = _bound(lowering, node, emit)
        results = [results] if isinstance(results, str) else results
        if len(results) < len(node.outputs):
            raise ModelError(f"has {len(results)} outputs, {len(node.outputs)} were asked for")
    except KernelbayError as error:
        raise at_node(error, node.op.name, node.name) from None
    return results


def _bound(lowering: Lowering, node: Node, emit: Emitter) -> str | Sequence[str | None]:
    try:
        signature(lowering).bind(emit, *node.inputs, **node.op.attributes)
    except TypeError as error:
        raise ModelError(f"wrong inputs or attributes: {error}") from None
    return lowering(emit, *node.inputs, **node.op.attributes)


def _with_subgraphs(node: Node, subgraphs: Mapping[str, Graph]) -> Node:
    captures = dict.fromkeys(name for graph in subgraphs.values() for name in graph.outer_names)
    return replace(node, subgraphs=subgraphs, captures=tuple(captures))
