"""Lowering replaces a node by several plain ones, at load."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from inspect import signature
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from kernelbay.errors import KernelbayError, ModelError, at_node
from kernelbay.graph.groups import bodies_of, is_group, with_bodies
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.order import needed_nodes
from kernelbay.ops.op import Op, frozen
from kernelbay.tensors import Array, DType

Lowering: TypeAlias = Callable[..., str | Sequence[str | None]]
"""A lowering is called as `lowering(emit, *input names, **attributes)`, and returns its outputs' names.

Absent inputs are None, and so are the outputs that it cannot give.
"""
Choose: TypeAlias = Callable[[Node], Lowering | None]
"""This gives a node's lowering, or None for a node that stays as it is."""
Operand: TypeAlias = str | Array | int | Sequence[int] | None
"""An operand is a name, an array, or None for an absent input. Integers and lists of them become int64."""

_KEEPS_RANK = (
    "Cast",
    "CastLike",
    "Identity",
    "Softmax",
    "LayerNormalization",
    "RMSNormalization",
    "Gelu",
    "Relu",
    "Widen",
)
_BROADCASTS = ("Add", "Sub", "Mul", "Div")


class Emitter:
    """An emitter builds one graph. A call appends a node and returns the name of its output.

    A call that repeats an earlier one adds nothing, and returns the same name.
    """

    def __init__(self, graph: Graph, outer: "Emitter | None" = None, *, is_inline: bool = False) -> None:
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.origin: str = outer.origin if outer else ""
        """This is the name of the node being lowered, with which the names of the new ones begin."""
        self.shared: dict[Hashable, str] = {}
        """A lowering may leave the name of a value here, for those of later layers."""
        self._outer = outer
        self._inputs: dict[str, ValueInfo] = {value.name: value for value in graph.inputs}
        self._ranks: dict[str | None, int | None] = {}
        if outer and is_inline:  # A group's nodes are lowered as they would be in the graph around it.
            self._inputs = outer._inputs
            self._ranks = outer._ranks
        self._outputs_of_calls: dict[Hashable, list[str]] = {}
        self._names_of_arrays: dict[Hashable, str] = {}
        self._serials: count[int] = outer._serials if outer else count()

    def __call__(self, op: str, /, *inputs: Operand, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def several(self, outputs: int, op: str, /, *inputs: Operand, **attributes: Any) -> list[str]:
        """Append a node with so many outputs, and return their names."""
        operator = Op(op, outputs=outputs, **attributes)
        input_names = [self._name_of(operand) for operand in inputs]
        while input_names and input_names[-1] is None:
            input_names.pop()
        key = (operator, *input_names)
        if key not in self._outputs_of_calls:
            names = [self._fresh_name(op) for _ in range(outputs)]
            self.add(Node(name=names[0], op=operator, inputs=tuple(input_names), outputs=tuple(names)))
            self._outputs_of_calls[key] = names
        return self._outputs_of_calls[key]

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        if not is_group(node):  # Its own body has told its outputs' ranks.
            self._ranks[node.outputs[0]] = self._rank_of(node)

    def like(self, numbers: float | Sequence[float], peer: str) -> str:
        """Return a constant that has the dtype of `peer`."""
        dtype = self.dtype(peer)
        if dtype is None:
            return self("CastLike", np.array(numbers, np.float32), peer)
        return self._constant(np.array(numbers, dtype))

    def plus(self, x: str, addend: str | None) -> str:
        return self("Add", x, addend) if addend else x

    def size(self, x: str, axis: int) -> str:
        return self("Gather", self("Shape", x), axis)

    def positions(self, x: str, axis: int) -> str:
        """Return 0, 1, 2 and so on, for each place along an axis of `x`."""
        return self("Range", 0, self.size(x, axis), 1)

    def value(self, name: str) -> Array | None:
        """Return a constant's contents. An input's default does not count, since a feed may replace it."""
        if name in self._inputs:
            return None
        if name in self.constants:
            return self.constants[name]
        return self._outer.value(name) if self._outer else None

    def dtype(self, name: str) -> DType | None:
        """Return the dtype of an input or a constant. Those of other values are not known at load."""
        if name in self._inputs:
            return self._inputs[name].dtype
        known = self.value(name)
        return None if known is None else known.dtype

    def rank(self, name: str | None) -> int | None:
        """Return the number of a value's axes, where that is known at load."""
        if name in self._inputs:
            shape = self._inputs[name].shape
            return None if shape is None else len(shape)
        if name in self.constants:
            return self.constants[name].ndim
        if name in self._ranks:
            return self._ranks[name]
        return self._outer.rank(name) if self._outer else None

    def _rank_of(self, node: Node) -> int | None:
        """This knows only the operators that ONNX Runtime's optimiser puts in front of its own."""
        if node.op.domain not in ("", "kernelbay") or not node.inputs:
            return None
        name = node.op.name
        if name in _KEEPS_RANK:
            return self.rank(node.inputs[0])
        if name == "Transpose":
            return len(node.op.attributes.get("perm", ())) or self.rank(node.inputs[0])
        if name == "Reshape":
            shape = self.value(node.inputs[-1] or "")
            return None if shape is None else shape.size
        ranks = [rank for rank in map(self.rank, node.inputs) if rank is not None]
        if len(ranks) < len(node.inputs):
            return None
        if name in _BROADCASTS or (name == "MatMul" and 1 not in ranks):
            return max(ranks)
        return None

    def _name_of(self, operand: Operand) -> str | None:
        if operand is None or isinstance(operand, str):
            return operand
        return self._constant(operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64))

    def _constant(self, array: Array) -> str:
        key = frozen(array)
        if key not in self._names_of_arrays:
            name = self._fresh_name("constant")
            array.flags.writeable = False
            self.constants[name] = array
            self._names_of_arrays[key] = name
        return self._names_of_arrays[key]

    def _fresh_name(self, label: str) -> str:
        return f"{self.origin}::{label}{next(self._serials)}"


class WorkingPrecision:
    """This keeps the inside of a lowered node in float32, when its inputs are in half precision.

    The node is one operator to its user, so a value that overflows only on the way must not spoil the result.
    `peers` have the node's float dtype. Where one of them tells that it is wide, no node is added.
    """

    def __init__(self, emit: Emitter, *peers: str | None) -> None:
        self._emit = emit
        present = [peer for peer in peers if peer]
        self._peer = next((peer for peer in present if emit.dtype(peer) is not None), present[0])
        dtype = emit.dtype(self._peer)
        self._is_wide = dtype is not None and dtype.itemsize >= 4

    def widen(self, x: str) -> str:
        return x if self._is_wide else self._emit("Widen", x, domain="kernelbay")

    def narrow(self, y: str) -> str:
        """Round a result to the node's own dtype."""
        return y if self._is_wide else self._emit("CastLike", y, self._peer)

    def number(self, value: float) -> str:
        return self._emit.like(value, self.widen(self._peer))

    def sum(self, first: str, *others: str | None) -> str:
        """Add up the terms that are present, and leave the sum wide."""
        total = self.widen(first)
        for term in others:
            if term:
                total = self._emit("Add", total, self.widen(term))
        return total


def refuse(**features: object) -> None:
    """Raise an error that names the first of `features` that a node uses."""
    for name, used in features.items():
        if used:
            raise ModelError(f"there is no support for {name}")


def lowered(graph: Graph, choose: Choose, refusals: dict[str, KernelbayError] | None = None) -> Graph:
    """Return the graph with each node replaced for which `choose` gives a lowering, in its subgraphs too.

    With `refusals`, a node that its lowering refuses stays as it is, and the error goes there by its name.
    """
    return _lowered(graph, Emitter(graph), choose, refusals)


def _lowered(
    graph: Graph, emit: Emitter, choose: Choose, refusals: dict[str, KernelbayError] | None
) -> Graph:
    # The graph's caller and its subgraphs know these values by their names, which must therefore stay.
    kept_names = {value.name for value in graph.outputs}
    kept_names.update(name for node in graph.nodes for name in node.captures)
    read_names = kept_names | {name for node in graph.nodes for name in node.inputs if name}
    new_names: dict[str | None, str] = {}
    for node in graph.nodes:
        node = replace(node, inputs=tuple(new_names.get(name, name) for name in node.inputs))
        lowering = choose(node)
        if lowering is None:
            bodies = {
                key: _lowered(body, Emitter(body, emit, is_inline=is_group(node)), choose, refusals)
                for key, body in bodies_of(node).items()
            }
            emit.add(with_bodies(node, bodies))
            continue
        try:
            results = _apply(lowering, node, emit, read_names)
        except KernelbayError as error:
            if refusals is None:
                raise
            refusals[node.name] = error.with_traceback(None)
            emit.add(node)
            continue
        for name, result in results.items():
            new_names[name] = result
            if name in kept_names:
                emit.add(
                    Node(name=f"{node.name}::{name}", op=Op("Identity"), inputs=(result,), outputs=(name,))
                )
    graph = replace(graph, nodes=tuple(emit.nodes), constants=emit.constants)
    return replace(graph, nodes=tuple(needed_nodes(graph, kept_names)))


def _apply(lowering: Lowering, node: Node, emit: Emitter, read_names: Collection[str]) -> dict[str, str]:
    """Emit what replaces the node, and return the new name of each of its outputs that is read."""
    emit.origin = node.name
    try:
        _check_arguments(lowering, node, emit)
        returned = lowering(emit, *node.inputs, **node.op.attributes)
        results = [returned] if isinstance(returned, str) else returned
        if len(results) < len(node.outputs):
            raise ModelError(f"has {len(results)} outputs, {len(node.outputs)} were asked for")
        new_names = {}
        for name, result in zip(node.outputs, results):
            if name is not None and name in read_names:
                if result is None:
                    raise ModelError(f"there is no support for the output {name!r}")
                new_names[name] = result
    except KernelbayError as error:
        raise at_node(error, node.op.name, node.name) from None
    return new_names


def _check_arguments(lowering: Lowering, node: Node, emit: Emitter) -> None:
    """A lowering's signature says which inputs and attributes its operator has, and which it needs."""
    declared = signature(lowering)
    try:
        bound = declared.bind(emit, *node.inputs, **node.op.attributes)
    except TypeError as error:
        raise ModelError(f"wrong inputs or attributes: {error}") from None
    for name, given in bound.arguments.items():
        if given is None and declared.parameters[name].annotation is str:
            raise ModelError(f"the input {name!r} is missing")
