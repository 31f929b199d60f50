"""How large a model will be with its functions inlined, worked out before any is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, NodeProto

from kernelbay.errors import ModelError
from kernelbay.limits import MAX_DEPTH, MAX_INLINED_BYTES, MAX_NODES

TOO_DEEP = f"the model nests subgraphs and function calls past the limit of {MAX_DEPTH} levels"


class Extent(NamedTuple):
    nodes: int = 0
    depth: int = 0
    inlined_bytes: int = 0

    def check(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ModelError(TOO_DEEP)
        if self.nodes > MAX_NODES:
            raise ModelError(
                f"the model is past the limit of {MAX_NODES:,} nodes, with its functions inlined"
            )
        if self.inlined_bytes > MAX_INLINED_BYTES:
            raise ModelError(
                f"the model's functions inline to past the limit of {MAX_INLINED_BYTES >> 30} GiB"
            )


class Surveyor:
    """Reads each function once, however often it is called. `callee` finds the function that a node calls."""

    def __init__(self, callee: Callable[[NodeProto], FunctionProto | None]) -> None:
        self._callee = callee
        self._functions: dict[int, Extent | None] = {}

    def extent(self, nodes: Sequence[NodeProto], level: int = 0) -> Extent:
        """Raises as soon as a limit is passed. `level` is how deep the nodes lie."""
        count, depth, size = len(nodes), 0, 0
        Extent(count, level).check()
        for node in nodes:
            parts = [
                self.extent(a.g.node, level + 1) for a in node.attribute if a.type == AttributeProto.GRAPH
            ]
            if function := self._callee(node):
                parts.append(self._function(function, level + 1))
            for part in parts:
                count, depth, size = count + part.nodes, max(depth, part.depth + 1), size + part.inlined_bytes
                Extent(count, level + depth, size).check()
        return Extent(count, depth, size)

    def _function(self, function: FunctionProto, level: int) -> Extent:
        if id(function) not in self._functions:
            self._functions[id(function)] = None
            body = self.extent(function.node, level)
            self._functions[id(function)] = body._replace(
                inlined_bytes=body.inlined_bytes + function.ByteSize()
            )
        if (extent := self._functions[id(function)]) is None:
            raise ModelError(f"the function {function.name!r} calls itself")
        return extent
